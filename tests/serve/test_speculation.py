from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.commands import serving, wait_until
from support.served import client_of, metric, quoted, saying, variants

SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"enum": ["tick_tock_tick_tock_tick_"]}}}


@pytest.fixture(scope="module")
def url(scripted, tmp_path_factory):
    repository = variants(
        scripted,
        tmp_path_factory.mktemp("speculation"),
        plain={},
        draft={"draft_models_path": quoted("../plain")},
        lookup={"plugin_config": quoted({"prompt_lookup": True})},
    )
    with serving(repository, "--cache-tokens", 1024) as (address, _):
        yield address


@pytest.mark.parametrize("model", ["draft", "lookup"])
def test_replies_are_those_of_plain_decoding_in_fewer_steps(model, url):
    chat = client_of(url).chat.completions
    asked = [
        saying("@split"),
        saying("@forever", max_tokens=31),
        saying("@forever"),
        saying("tick_tock_tick_@forever", stop="ck_tick_to"),
        saying("@forever", response_format=SCHEMA, max_tokens=40),
    ]

    def reply(body, name):
        answer = chat.create(**body | {"model": name})
        return answer.choices[0].message.content, answer.choices[0].finish_reason, answer.usage

    with ThreadPoolExecutor(len(asked)) as pool:
        assert list(pool.map(reply, asked, [model] * 5)) == list(pool.map(reply, asked, ["plain"] * 5))
    assert len(list(chat.create(**saying("@forever", model), max_tokens=60, stream=True))) < 40


@pytest.mark.parametrize("model", ["draft", "lookup"])
def test_dropped_requests_leave_the_engine_sound(model, url):
    chat = client_of(url).chat.completions
    for _ in range(10):
        chat.create(**saying("@forever", model), n=3, stream=True).close()
    wait_until(lambda: not metric(url, "sequences_running"))
    assert chat.create(**saying("@split", model)).choices[0].message.content.endswith("after")
    assert not metric(url, "requests_total", status="500")
    with pytest.raises(openai.BadRequestError, match="logprobs"):
        chat.create(**saying("@split", model), logprobs=True)
