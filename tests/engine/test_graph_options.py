import random

import pytest

from ovship import api
from ovship.engine.jobs import Chat, Done, Sampling, TextJob
from ovship.engine.loading import choose_text_model, load_engine
from ovship.engine.placement import Planner
from ovship.errors import InputError
from support.served import quoted, variants

HELLO = Chat([{"role": "user", "content": "Hello"}])


def engine_with(tiny_repository, folder, **options):
    model = choose_text_model(variants(tiny_repository / "tiny", folder, tiny=options), None)
    return load_engine(model, Planner(cache_tokens=1024).place(model))


def reply(engine, prompt=HELLO, max_tokens=4):
    [delta] = engine.answer(TextJob([prompt], Sampling(max_tokens=max_tokens, temperature=0, ignore_eos=True)))
    return delta.content


@pytest.mark.parametrize(
    "options",
    [
        {"chat_template_mode": "MINJA"},
        {"max_num_seqs": 1, "max_num_batched_tokens": 4},
        {"cache_eviction_config": "{ start_size: 32 recent_size: 32 max_cache_size: 128 kv_crush_config {} }"},
        {"sparse_attention_config": "{ mode: TRISHAPE num_last_dense_tokens_in_prefill: 100 }"},
    ],
)
def test_scheduling_options_load_and_leave_a_short_reply_alone(options, tiny_repository, tmp_path):
    expected = reply(engine_with(tiny_repository, tmp_path / "plain"))
    assert reply(engine_with(tiny_repository, tmp_path / "other", **options)) == expected != ""


def test_a_prompt_that_one_batch_cannot_hold_is_refused(tiny_repository, tmp_path):
    engine = engine_with(tiny_repository, tmp_path, dynamic_split_fuse="false", max_num_batched_tokens=32)
    with pytest.raises(InputError, match="33 tokens, and the graph's limit is 32"):
        reply(engine, [5] * 33)
    assert reply(engine, [5] * 32)


def test_sampled_requests_with_a_draft_and_a_shared_prefix_all_finish(tiny_original, tiny_repository, tmp_path):
    rough = api.ExportOptions(weight_format="int4", quality="fast", verify=False)
    draft = quoted(str(api.export(tiny_original, tmp_path / "draft", rough).folder))
    engine = engine_with(tiny_repository, tmp_path / "main", draft_models_path=draft, enable_prefix_caching="true")
    chance, events = random.Random(0), []
    for key in range(60):
        sampling = Sampling(max_tokens=chance.choice([1, 20, 60]), temperature=0.8, seed=key)
        engine.submit(key, TextJob([[5, 6, 7, 8] * chance.randint(1, 20) + [9]], sampling))
        events += engine.step() + engine.step()
    while engine.is_busy:
        events += engine.step()
    assert sorted(key for key, event in events if isinstance(event, Done)) == list(range(60))
