"""Limits, clients that misbehave, and load."""

import http.client
import json
import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import openai
import psutil
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from support.commands import serving, wait_until
from support.served import client_of, metric, saying, status_of

CHAT = "/v3/chat/completions"
SPLIT = "é€😀<STOP>after"


@contextmanager
def sent(url, body, path=CHAT, receive_buffer=None):
    """A request whose reply is read only if the test chooses."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        connection.sock = socket.socket()
        if receive_buffer:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.sock.connect((connection.host, connection.port))
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body))
        yield connection


def is_idle(url):
    return not any(metric(url, name) for name in ("sequences_running", "sequences_waiting", "requests_in_progress"))


@pytest.fixture(scope="module")
def strict(scripted):
    limits = ("--max-requests", 2, "--max-body-mib", 1, "--send-seconds", 0.5, "--cache-tokens", 32768)
    with serving(scripted, *limits) as (url, _):
        yield url


@pytest.fixture
def idle(strict):
    wait_until(lambda: is_idle(strict))
    return strict


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_sequence(stream, idle):
    before = metric(idle, "generated_tokens_total")
    with sent(idle, saying("@forever", stream=stream)):
        wait_until(lambda: metric(idle, "sequences_running") and metric(idle, "kv_cache_usage_ratio"))
        assert client_of(idle).chat.completions.create(**saying("@split")).choices[0].message.content == SPLIT
    wait_until(lambda: is_idle(idle))
    assert metric(idle, "generated_tokens_total") - before < 30_000
    assert metric(idle, "kv_cache_usage_ratio") == 0


@pytest.mark.skipif(not hasattr(socket, "TCP_NOTSENT_LOWAT"), reason="the system would buffer the whole reply")
def test_a_client_that_stops_reading_is_dropped(idle):
    tokens, left = metric(idle, "generated_tokens_total"), metric(idle, "requests_total", status="499")
    with sent(idle, saying("@forever", stream=True, logprobs=True), receive_buffer=4096):
        wait_until(lambda: metric(idle, "requests_total", status="499") > left and is_idle(idle))
    assert metric(idle, "generated_tokens_total") - tokens < 30_000


def test_a_full_server_says_429_and_still_answers_probes(idle):
    with sent(idle, saying("@forever")), sent(idle, saying("@forever")):
        wait_until(lambda: metric(idle, "sequences_running") == 2)
        with pytest.raises(openai.RateLimitError) as raised:
            client_of(idle).chat.completions.create(**saying("@split"))
        assert raised.value.response.headers["Retry-After"] == "1"
        assert status_of(idle, "/v2/health/ready") == 200


@pytest.mark.parametrize("declared", [True, False])
def test_a_large_body_gets_413(declared, idle):
    body = json.dumps(saying("x" * (1 << 20))).encode()
    response = requests.post(idle + CHAT, body if declared else iter([body]))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")


def test_a_body_that_stops_arriving_gets_408(idle):
    with closing(http.client.HTTPConnection(urlsplit(idle).netloc)) as connection:
        connection.request("POST", CHAT, b"{", {"Content-Length": "100"})
        assert connection.getresponse().status == 408


def test_a_request_ends_at_its_deadline(scripted):
    with serving(scripted, "--request-seconds", 0.2) as (url, _):
        with pytest.raises(openai.InternalServerError, match=r"504.*deadline"):
            client_of(url).chat.completions.create(**saying("@forever"))
        with pytest.raises(openai.APIError, match="deadline"):
            list(client_of(url).chat.completions.create(**saying("@forever"), stream=True))
        wait_until(lambda: is_idle(url))


def test_a_small_cache_refuses_what_cannot_fit_and_serves_the_rest_in_turn(scripted):
    with serving(scripted, "--cache-tokens", 512) as (url, _):
        client = client_of(url)
        with pytest.raises(openai.BadRequestError, match=r"600 tokens.*KV cache.*512 tokens"):
            client.completions.create(model="scripted", prompt=[5] * 600)

        def ask(index):
            return client.chat.completions.create(**saying(f"{index} " + "@llama" * 20 * index + "@forever"))

        with ThreadPoolExecutor(12) as pool:
            replies = list(pool.map(ask, range(12)))
        assert {(reply.usage.total_tokens, reply.choices[0].finish_reason) for reply in replies} == {(512, "length")}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "role", "content"]), inner),
    max_leaves=6,
)
FIELDS = ["messages", "prompt", "input", "text", "stop", "seed", "n", "tools", "tool_choice", "top_k", "top_p", "model"]
BODIES = {
    CHAT: saying("@split", temperature=1, max_tokens=4),
    "/v3/completions": {"model": "scripted", "prompt": "@split"},
    "/v3/responses": {"model": "scripted", "input": "@split"},
    "/v3/tokenize": {"model": "scripted", "text": "@split"},
}


@given(st.sampled_from(sorted(BODIES)), st.sampled_from(FIELDS), JSON)
def test_no_value_causes_a_server_error(strict, path, name, value):
    response = requests.post(strict + path, json.dumps(BODIES[path] | {name: value}))
    assert response.status_code in (200, 400, 404)
    assert response.ok or response.json()["error"]["message"]


MALFORMED = [b"{", b"\xff\xfe", b"[]", b"[" * 5000, b'{"model": "\\ud800"}', json.dumps(saying("", n=0)).encode()]


def mixed_request(url, seed, ask):
    """`ask` gives a request, and a check of its reply's text."""
    chance = random.Random(seed)
    fate = chance.choices(["dropped", "malformed", "plain", "streamed"], [6, 2, 5, 5])[0]
    body, is_right = ask(chance)
    if fate == "dropped":
        with sent(
            url, body | {"stream": (streams := chance.random() < 0.8), "ignore_eos": True, "max_tokens": 200}
        ) as connection:
            if streams:
                with connection.getresponse() as response:
                    response.readline()
        return fate
    body = chance.choice(MALFORMED) if fate == "malformed" else body | {"stream": fate == "streamed"}

    def answered():
        with sent(url, body) as connection:
            response = connection.getresponse()
            return response.status != 429 and (response.status, response.read().decode())

    status, data = wait_until(answered)
    assert status == (400 if fate == "malformed" else 200), data
    if fate == "streamed":
        *events, last, _ = data.split("\n\n")
        assert last == "data: [DONE]"
        assert is_right("".join(json.loads(each[6:])["choices"][0]["delta"].get("content", "") for each in events)), (
            data
        )
    elif fate == "plain":
        assert is_right(json.loads(data)["choices"][0]["message"]["content"]), data
    return fate


def memory_of(process):
    server = psutil.Process(process.pid)
    return sum(each.memory_info().rss for each in (server, *server.children()))


def ask_in_many_shapes(url, count):
    """The runtime compiles kernels for each new number of tokens in a step."""
    client = client_of(url)
    model = client.models.list().data[0].id
    for length in range(1, count + 1):
        tokens = random.Random(length).choices(range(10, 200), k=length)
        requests.post(
            f"{url}/v3/completions", json={"model": model, "prompt": tokens, "max_tokens": 1}
        ).raise_for_status()


def test_memory_does_not_grow_with_the_number_of_prompt_lengths(scripted):
    with serving(scripted, "--cache-tokens", 1024) as (url, process):
        before = memory_of(process)
        ask_in_many_shapes(url, 256)
        # With the runtime's own limits it is 400 MB.
        assert memory_of(process) - before < 100_000_000


def check_under_load(arguments, ask):
    with serving(*arguments, "--max-requests", 56) as (url, process), ThreadPoolExecutor(64) as pool:
        ask_in_many_shapes(url, 256)  # fills the cache of kernels, which is bounded
        fates, memory = Counter(), []
        for start in range(0, 2000, 500):
            fates.update(pool.map(lambda seed: mixed_request(url, seed, ask), range(start, start + 500)))
            wait_until(lambda: is_idle(url))
            memory.append(memory_of(process))
        assert 600 < fates["dropped"] < 730
        assert min(fates["plain"], fates["streamed"], fates["malformed"]) > 150, fates
        assert memory[-1] < memory[1] * 1.05, memory
        assert metric(url, "kv_cache_usage_ratio") == metric(url, "requests_total", status="500") == 0
        assert status_of(url, "/v2/health/ready") == 200


def test_2000_mixed_requests_from_64_clients(scripted):
    def ask(chance):
        count = chance.randint(1, 10)
        key, expected = chance.choice([("@split", SPLIT), ("@hermes", "Looking."), ("@forever", "tick_tock_" * count)])
        body = saying(
            f"{chance.random()} " * chance.randint(0, 8) + key, max_tokens=2 * count if key == "@forever" else 20
        )
        return body, lambda text: text == expected or (key == "@hermes" and text.startswith(expected))

    check_under_load([scripted, "--cache-tokens", 8192], ask)


@pytest.mark.slow
def test_2000_mixed_requests_to_a_real_model(smol_repository):
    capitals = [("France", "Paris"), ("Japan", "Tokyo"), ("Italy", "Rome"), ("Germany", "Berlin")]

    def ask(chance):
        country, city = chance.choice(capitals)
        return saying(f"What is the capital of {country}?", "smol", max_tokens=12), lambda text: city in text

    # The cache takes its pages as they are first used, so it is small enough to have them all by the first reading.
    check_under_load([smol_repository, "--cache-tokens", 2048], ask)


@pytest.mark.parametrize(
    "extreme",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "#"}}}},
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"schema": {"type": "integer", "minimum": 5, "maximum": 1}},
            }
        },
        {"top_p": 1e-300},
        {"temperature": 0.0001, "top_k": -1, "min_p": 0.999999999},
        {"top_k": 2**31 - 1, "seed": -(2**70), "repetition_penalty": 0.01, "logprobs": True},
        {"frequency_penalty": -2, "presence_penalty": -2, "stop": ["", "\0"]},
    ],
)
def test_extreme_values_leave_the_engine_sound(extreme, idle):
    response = requests.post(idle + CHAT, json=saying("@split", max_tokens=6) | {"temperature": 1} | extreme)
    assert response.status_code in (200, 400), response.text
    assert client_of(idle).chat.completions.create(**saying("@split")).choices[0].message.content == SPLIT
