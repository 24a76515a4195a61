import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
import requests

from support.checkpoints import SMOL
from support.served import metric, saying

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ASK = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_tokens": 40}


@pytest.mark.parametrize("prefix", ["v1", "v3"])
def test_a_joined_stream_equals_the_plain_reply(prefix, url):
    chat = openai.OpenAI(base_url=f"{url}/{prefix}", api_key="none").chat.completions
    plain = chat.create(**ASK)
    *chunks, last = chat.create(**ASK, stream=True, stream_options={"include_usage": True})
    assert "Paris" in plain.choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == plain.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == plain.choices[0].finish_reason == "stop"
    assert last.usage == plain.usage


def test_a_reply_ends_at_a_stop_string_or_at_its_length(client):
    whole = client.chat.completions.create(**ASK).choices[0].message.content
    assert client.chat.completions.create(**ASK, stop="f Fra").choices[0].message.content == whole.split("f Fra")[0]
    short = client.chat.completions.create(**ASK | {"max_tokens": 3})
    assert (short.choices[0].finish_reason, short.usage.completion_tokens) == ("length", 3)


def test_concurrent_requests_each_get_their_own_answer(client):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}

    def ask(country):
        messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
        return client.chat.completions.create(**ASK | {"messages": messages}).choices[0].message.content

    with ThreadPoolExecutor(4) as pool:
        assert all(city in reply for city, reply in zip(capitals.values(), pool.map(ask, capitals), strict=True))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": "other"}, openai.NotFoundError, "smol"),
        ({"logit_bias": {"1": 1}}, openai.BadRequestError, "logit_bias: not supported"),
        ({"top_logprobs": 3, "logprobs": True}, openai.BadRequestError, "top_logprobs: not supported"),
        ({"audio": {"voice": "alloy", "format": "wav"}}, openai.BadRequestError, "audio: not supported"),
        ({"reasoning_effort": "high"}, openai.BadRequestError, "effort is not supported"),
        ({"extra_body": {"num_assistant_tokens": 3}}, openai.BadRequestError, "needs a draft model"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, openai.BadRequestError, "not supported"),
        ({"messages": [{"role": "user"}]}, openai.BadRequestError, "needs content"),
        ({"n": 21}, openai.BadRequestError, "21.*20"),
        ({"max_tokens": 8190}, openai.BadRequestError, "8190.*8192"),
        ({"max_tokens": 9000, "stream": True}, openai.BadRequestError, "9000.*8192"),
        ({"temperature": 9}, openai.BadRequestError, "temperature"),
        ({"messages": [{"role": "user", "content": "word " * 9000}]}, openai.BadRequestError, r"90\d\d tokens.*8192"),
    ],
)
def test_a_bad_request_gets_an_error_that_the_client_understands(changes, error, message, client):
    with pytest.raises(error, match=message):
        client.chat.completions.create(**ASK | changes)


def test_health_and_config_are_as_in_ovms(url):
    assert requests.get(f"{url}/v2/health/ready").status_code == 200
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": "OK"}}
    assert requests.get(f"{url}/v1/config").json() == {"smol": {"model_version_status": [status]}}
    assert requests.get(f"{url}/v2/models/smol/ready").status_code == 200
    assert requests.get(f"{url}/v2/models/other/ready").status_code == 404


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["smol"] == [client.models.retrieve("smol").id]


def test_a_seed_repeats_its_choices_and_the_choices_differ(client):
    asked = ASK | {"messages": [{"role": "user", "content": "Tell a story."}], "temperature": 1.5, "max_tokens": 8}
    first, again = (client.chat.completions.create(**asked, n=3, seed=7) for _ in range(2))
    texts = [choice.message.content for choice in first.choices]
    assert texts == [choice.message.content for choice in again.choices]
    assert len(set(texts)) == 3
    assert first.usage.completion_tokens > 8
    with client.chat.completions.stream(**asked, n=3, seed=7) as stream:
        assert texts == [choice.message.content for choice in stream.until_done().current_completion_snapshot.choices]


def test_logprobs_spell_the_reply_and_agree_with_transformers(client):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    choice = client.chat.completions.create(**ASK, logprobs=True).choices[0]
    scores = choice.logprobs.content
    assert b"".join(bytes(score.bytes) for score in scores).decode() == choice.message.content
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    text = tokenizer.apply_chat_template(QUESTION, tokenize=False, add_generation_prompt=True) + choice.message.content
    ids = tokenizer(text, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")(ids).logits[0, :-1].softmax(-1)
    chances = expected.gather(1, ids[0, 1:, None])[-len(scores) :, 0]
    assert [math.exp(score.logprob) for score in scores] == pytest.approx(chances.tolist(), abs=0.1)


@pytest.mark.parametrize("penalty", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 2}])
def test_a_penalty_breaks_a_loop(penalty, client):
    def words(**more):
        reply = client.completions.create(model="smol", prompt="cat dog " * 2 + "cat", temperature=0, **more)
        return set(reply.choices[0].text.split())

    assert len(words(extra_body=penalty)) > len(words())


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=12)
    in_europe: bool


def test_a_schema_is_enforced(client):
    assert isinstance(client.chat.completions.parse(**ASK, response_format=Capital).choices[0].message.parsed, Capital)
    asked = saying("Describe Paris in JSON, with one key.", "smol", response_format={"type": "json_object"})
    assert client.chat.completions.create(**asked, max_tokens=8).choices[0].message.content.startswith("{")
    reply = client.responses.parse(model="smol", input=QUESTION, temperature=0, text_format=Capital)
    assert isinstance(reply.output_parsed, Capital)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "nope"},
        {"$ref": "#/absent"},
        {"type": "string", "pattern": "(?<=a"},
        {"enum": []},
        {"type": "array", "items": {"type": "integer", "multipleOf": 3}},
    ],
)
def test_a_bad_schema_is_refused_and_harms_no_other_request(schema, client):
    other = client.chat.completions.create(**ASK, stream=True)
    with pytest.raises(openai.BadRequestError, match="cannot be enforced"):
        client.chat.completions.create(
            **ASK, response_format={"type": "json_schema", "json_schema": {"schema": schema}}
        )
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in other)


def test_completions_take_texts_or_tokens(url, client):
    prompts = ["The capital of France is", "One, two, three,"]
    asked = {"model": "smol", "temperature": 0, "max_tokens": 1}
    plain = client.completions.create(**asked, prompt=prompts, logprobs=1)
    assert [choice.text for choice in plain.choices] == [" Paris", " four"]
    assert plain.choices[0].logprobs.tokens == [" Paris"]
    tokens = requests.post(f"{url}/v3/tokenize", json={"model": "smol", "text": prompts}).json()["tokens"]
    assert plain.usage.prompt_tokens == sum(map(len, tokens))
    streamed = client.completions.create(**asked, prompt=tokens[0], echo=True, stream=True)
    assert "".join(chunk.choices[0].text for chunk in streamed) == "The capital of France is Paris"
    with pytest.raises(openai.BadRequestError, match="outside the vocabulary"):
        client.completions.create(**asked, prompt=[10**6])


def test_tokenize_cuts_and_pads_as_asked(url):
    def tokens(text, **more):
        return requests.post(f"{url}/v3/tokenize", json={"model": "smol", "text": text, **more}).json()["tokens"]

    one, two, three = tokens("one two three")
    padded = tokens(["one", "one two three"], max_length=2, pad_to_max_length=True, padding_side="left")
    assert padded == [[2, one], [one, two]]
    assert tokens(["", "one two three"]) == [[], [one, two, three]]


def test_a_streamed_response_equals_the_plain_one(client):
    asked = {"model": "smol", "input": QUESTION[0]["content"], "temperature": 0}
    plain = client.responses.create(**asked)
    with client.responses.stream(**asked) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == plain.output_text
    assert plain.output_text == client.chat.completions.create(**ASK).choices[0].message.content
    assert (plain.status, plain.usage) == ("completed", events[-1].response.usage)
    cut = client.responses.create(**asked, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    with pytest.raises(openai.BadRequestError, match="previous_response_id: not supported"):
        client.responses.create(**asked, previous_response_id=plain.id)


def test_metrics_count_tokens_and_first_tokens(url, client):
    names = ("prompt_tokens_total", "generated_tokens_total", "time_to_first_token_seconds_count", "requests_total")
    before = [metric(url, name, model="smol") for name in names]
    usage = client.chat.completions.create(**ASK).usage
    gained = [metric(url, name, model="smol") - count for name, count in zip(names, before, strict=True)]
    assert gained == [usage.prompt_tokens, usage.completion_tokens, 1, 1]
