from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests

from support.commands import serving
from support.images import files_under

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ASK = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_tokens": 40}


@pytest.fixture(scope="module")
def url(smol_repository):
    before = files_under(smol_repository).keys()
    with serving(smol_repository) as (address, _):
        yield address
    assert files_under(smol_repository).keys() == before


@pytest.fixture
def client(url):
    return openai.OpenAI(base_url=f"{url}/v3", api_key="none", max_retries=0)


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
