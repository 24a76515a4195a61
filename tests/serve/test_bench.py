import json

import pytest

from ovship.serve.bench import percentiles
from ovship.serve.workload import Workload
from support.commands import free_port, ovship, ovship_json, refusal
from support.served import metric
from support.servers import http_server

SMALL = ("-c", 2, "-n", 4, "--input-tokens", 12, "--output-tokens", 3)


def test_it_counts_what_the_server_counts(url):
    before = metric(url, "generated_tokens_total")
    result = ovship_json("bench", f"{url}/v3", "--route", "completions", *SMALL)
    assert (result["model"], result["requests"], result["output_tokens"]) == ("smol", 4, 12)
    assert 48 <= result["prompt_tokens"] <= 52
    assert metric(url, "generated_tokens_total") - before == 12 + 3
    assert result["total_tokens_per_second"] * result["seconds"] == pytest.approx(result["prompt_tokens"] + 12)
    assert "first token" in ovship("bench", url, *SMALL).stdout


def test_failures_are_reported_and_the_key_is_not():
    bodies = []

    def answer(handler):
        bodies.append(json.loads(handler.read_body()))
        usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
        if len(bodies) == 3:
            handler.reply(429, {"error": {"message": f"slow down, {handler.headers['Authorization']}"}})
        else:
            handler.reply(200, f"data: {json.dumps(usage)}\r\n\r\ndata: [DONE]\r\n\r\n".encode())

    with http_server(answer) as host:
        arguments = (f"http://{host}/v1", "--model", "m", "-c", 1, "-n", 4, "--allow-eos", "--api-key-env", "KEY")
        result = ovship_json("bench", *arguments, env={"KEY": "s3cret"}, status=1)
    assert (result["requests"], result["output_tokens"]) == (3, 6)
    assert result["error"]["message"].endswith("slow down, Bearer ***")
    assert "ignore_eos" not in bodies[0]


def test_a_wrong_url_is_one_clear_error():
    assert "refused" in refusal("bench", f"http://127.0.0.1:{free_port()}/v1", status=1)
    assert "must look like" in refusal("bench", "localhost:8000")


def test_prompts_share_only_what_was_asked():
    prompts = Workload(input_tokens=20, shared_tokens=8, seed=1).prompts()
    words = [next(prompts).split() for _ in range(50)]
    assert {len(each) for each in words} == {20}
    assert (len({tuple(each[:8]) for each in words}), len({tuple(each[8:]) for each in words})) == (1, 50)


def test_percentiles_are_by_nearest_rank():
    assert percentiles(range(100, 0, -1)) == {"p50": 50_000, "p90": 90_000, "p99": 99_000, "max": 100_000}
