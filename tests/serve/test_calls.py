"""Function calls, reasoning and awkward text, from a model that says what the test chose."""

import json

import jsonschema
import openai
import pytest

from support.commands import serving
from support.served import client_of, quoted, saying, set_options, variants, write_config

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
FUNCTIONS = [{"name": "weather", "parameters": CITY | {"additionalProperties": False}}, {"name": "time"}]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
WEATHER = ("weather", {"city": "Paris"})


@pytest.fixture(scope="module")
def client(scripted, tmp_path_factory):
    repository = variants(
        scripted,
        tmp_path_factory.mktemp("formats"),
        scripted={},
        llama3={"tool_parser": quoted("llama3")},
        mistral={"tool_parser": quoted("mistral")},
        stateful={"pipeline_type": "LM"},
    )
    with serving(repository) as (url, _):
        yield client_of(url)


def summary(choice):
    message = choice.message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    return getattr(message, "reasoning_content", None), message.content or "", calls, choice.finish_reason


def both_ways(client, **asked):
    plain = summary(client.chat.completions.create(**asked).choices[0])
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**asked, stream=True):
        state.handle_chunk(chunk)
    assert summary(state.current_completion_snapshot.choices[0]) == plain
    return plain


@pytest.mark.parametrize(
    ("model", "key", "expected"),
    [
        ("scripted", "@hermes", ("It_may_rain.", "Looking.", [WEATHER], "tool_calls")),
        ("stateful", "@hermes", ("It_may_rain.", "Looking.", [WEATHER], "tool_calls")),
        ("llama3", "@llama", (None, "", [WEATHER], "tool_calls")),
        ("mistral", "@mistral", (None, "", [WEATHER, ("time", {})], "tool_calls")),
    ],
)
def test_calls_and_reasoning_are_the_same_streamed_and_plain(model, key, expected, client):
    assert both_ways(client, **saying(key, model), tools=TOOLS) == expected


def test_parallel_calls_can_be_turned_off(client):
    assert both_ways(client, **saying("@mistral", "mistral"), tools=TOOLS, parallel_tool_calls=False)[2] == [WEATHER]


def test_a_call_that_is_cut_short_stays_text(client):
    _, content, calls, reason = both_ways(client, **saying("@hermes"), tools=TOOLS, max_tokens=6)
    assert (content, calls, reason) == ('Looking.\n<tool_call>\n{"name":"weather","argu', [], "length")


def test_no_call_is_made_when_the_choice_is_none(client):
    assert both_ways(client, **saying("@hermes"), tools=TOOLS, tool_choice="none")[2:] == ([], "stop")


def test_a_call_and_its_result_go_back_through_the_template(client):
    asked = saying("@hermes", tools=TOOLS)
    first = client.chat.completions.create(**asked)
    message = first.choices[0].message
    asked["messages"] += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "@split"}]
    second = client.chat.completions.create(**asked)
    assert second.choices[0].message.content.startswith("é€😀")
    rendered = client.completions.create(model="scripted", prompt="weather time @hermesParisLooking.@split")
    assert second.usage.prompt_tokens == rendered.usage.prompt_tokens


def test_responses_have_an_item_for_each_part_and_take_them_back(client):
    asked = {"model": "scripted", "temperature": 0, "tools": [{"type": "function", **each} for each in FUNCTIONS]}
    plain = client.responses.create(**asked, input="@hermes")
    with client.responses.stream(**asked, input="@hermes") as stream:
        streamed = stream.get_final_response()
    for response in (plain, streamed):
        thought, _, call = response.output
        assert (thought.content[0].text, response.output_text) == ("It_may_rain.", "Looking.")
        assert (call.name, json.loads(call.arguments)) == WEATHER
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "@split"}
        assert client.responses.create(**asked, input=[*response.output, result]).output_text.startswith("é€😀")


@pytest.mark.parametrize("model", ["scripted", "stateful"])
def test_characters_and_stop_strings_that_span_tokens(model, client):
    assert both_ways(client, **saying("@split", model))[1:] == ("é€😀<STOP>after", [], "stop")
    assert both_ways(client, **saying("@split", model), stop="STO")[1] == "é€😀<"
    assert both_ways(client, **saying("@split", model), stop="<STOPS")[1] == "é€😀<STOP>after"
    assert both_ways(client, **saying("@split", model), max_tokens=3)[1:] == ("é\ufffd", [], "length")
    kept = both_ways(client, **saying("@split", model), stop="STO", extra_body={"include_stop_str_in_output": True})
    assert kept[1] == "é€😀<STO"


def test_logprobs_give_the_bytes_of_part_of_a_character(client):
    scores = client.chat.completions.create(**saying("@split"), logprobs=True).choices[0].logprobs.content
    assert b"".join(bytes(score.bytes) for score in scores).decode() == "é€😀<STOP>after"


@pytest.mark.parametrize(
    "form",
    ["hermes3", "mistral", "llama3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("phi4", "devstral"))],
)
def test_a_real_model_is_held_to_a_required_call(form, smol_repository, tmp_path):
    (tmp_path / "smol").mkdir()
    for path in (smol_repository / "smol").iterdir():
        (tmp_path / "smol" / path.name).symlink_to(path)
    set_options(tmp_path / "smol", tool_parser=quoted(form), enable_tool_guided_generation="true")
    write_config(tmp_path, "smol")
    with serving(tmp_path) as (url, _):
        asked = saying("What is the weather in Paris?", "smol", tools=TOOLS, max_tokens=80)
        named = {"type": "function", "function": {"name": "weather"}}
        _, content, [(name, arguments)], reason = both_ways(client_of(url), **asked, tool_choice=named)
        assert (content, name, reason) == ("", "weather", "tool_calls")
        jsonschema.validate(arguments, CITY)
        guided = client_of(url).chat.completions.create(**saying("What is the capital of France?", "smol", tools=TOOLS))
        assert "Paris" in guided.choices[0].message.content
