"""An export that would answer wrongly on its target is limited or refused, and what is left out is measured."""

import json

import numpy as np
import pytest

from ovship import api
from ovship.targets.releases import RELEASES
from support.checkpoints import make_checkpoint
from support.families import FAMILIES, GEMMA, SETTINGS
from support.logits import kl, random_ids, reference_logits, stateful_logits


def export(checkpoint, tmp_path, **options):
    return api.export(checkpoint, tmp_path / "out", api.ExportOptions(weight_format="fp16", overwrite=True, **options))


def served_context(folder):
    return json.loads((folder / "config.json").read_text())["max_position_embeddings"]


def test_a_window_that_the_target_ignores_limits_the_context_or_is_refused(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", "mistral", sliding_window=128)
    assert served_context(export(checkpoint, tmp_path).folder) == 256
    assert "ignores the sliding window" in str(api.verify(tmp_path / "out", "ovms-2025.4").failures)
    result = export(checkpoint, tmp_path, target="ovms-2025.4")
    assert served_context(result.folder) == result.report.sizes.context_length == 128
    assert "sliding window needs ovms-2026.0" in result.report.limits[0]
    with pytest.raises(api.InputError, match="would answer wrongly past 128 tokens"):
        export(checkpoint, tmp_path, target="ovms-2024.4")


def test_longrope_is_served_with_the_table_that_suits_the_context(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", "phi3", **SETTINGS["longrope"][1])
    assert served_context(export(checkpoint, tmp_path).folder) == 128
    result = export(checkpoint, tmp_path, max_context=256, max_kl=10)
    ids = random_ids(1, 200)
    assert kl(reference_logits(checkpoint, ids), stateful_logits(result.folder, ids)).max() < 1e-5
    assert "LongRoPE's table" in result.report.checks[-1].detail


def test_the_cost_of_the_attention_cap_is_measured(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", "gemma2", **GEMMA, attn_logit_softcapping=1.0)
    result = export(checkpoint, tmp_path)
    assert "soft cap of 1" in result.report.limits[0]
    assert result.report.checks[-1].name == "omitted setting"
    ids = random_ids(2, 128)
    cost = kl(reference_logits(checkpoint, ids), stateful_logits(result.folder, ids)).mean()
    assert result.report.quality.kl == pytest.approx(cost, rel=0.5)
    with pytest.raises(api.OvshipError, match="most allowed is KL"):
        export(checkpoint, tmp_path, max_kl=cost / 10)


def test_a_family_is_refused_for_a_release_that_cannot_run_it(tmp_path):
    with pytest.raises(api.InputError, match="mixture of experts, which needs"):
        export(make_checkpoint(tmp_path / "source", "mixtral"), tmp_path, target="ovms-2024.4")
    with pytest.raises(api.InputError, match=r"norms its queries and keys, which needs ovms-2024\.5"):
        export(make_checkpoint(tmp_path / "qwen3", "qwen3"), tmp_path, target="ovms-2024.4")


def test_a_draft_must_share_the_vocabulary(tiny, tmp_path):
    draft = make_checkpoint(tmp_path / "draft")
    text = (draft / "tokenizer.json").read_text()
    (draft / "tokenizer.json").write_text(text.replace("<|im_start|>", "<|other|>"))
    with pytest.raises(api.InputError, match="vocabulary differs from the model's, first at token 1"):
        export(tiny, tmp_path, draft_source=str(draft))


@pytest.mark.slow
@pytest.mark.parametrize("release", [r for r in RELEASES if r.number.count(".") == 1], ids=lambda release: release.name)
def test_each_family_follows_transformers_on_each_release_that_it_is_exported_for(release, tmp_path):
    from ovship.targets.runtime import Runtime

    for family, settings in FAMILIES.items():
        checkpoint = make_checkpoint(tmp_path / family, family, **settings, eos_token_id=0)
        try:
            result = export(checkpoint, tmp_path, target=release.name, verify=False)
        except api.InputError as error:
            assert " needs ovms-" in error.message  # noqa: PT017
            continue
        prompt = random_ids(1, min(40, result.report.sizes.context_length - 8))[0].tolist()
        with Runtime(release) as runtime:
            ask = {"folder": str(result.folder), "prompt": "Hello", "prompt_ids": prompt, "max_new_tokens": 8}
            exact = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
            reply = runtime.call("generate", **ask, scheduler={"num_kv_blocks": 16, "cache_size": 0}, properties=exact)
        assert reply["ids"], family
        # The oldest releases take and give only text.
        if release.version >= (2025, 0):
            logits = reference_logits(checkpoint, np.array([prompt + reply["ids"]]))[0, len(prompt) - 1 : -1]
            assert (logits.max(-1) - logits[np.arange(len(logits)), reply["ids"]]).max() < 0.01, family
