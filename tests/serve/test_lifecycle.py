"""Starting, loading, reloading, failing and stopping."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import psutil
import pytest
import requests

from support.commands import OVSHIP, background, free_port, ovship_json, refusal, serving, wait_until
from support.served import client_of, metric, saying, set_options, states, status_of, variants, workers_of, write_config


def text_from(url, model="scripted", **client):
    return client_of(url, **client).chat.completions.create(**saying("@split", model)).choices[0].message.content


def is_live(url):
    with suppress(requests.ConnectionError):
        return status_of(url, "/v2/health/live") == 200


def test_it_waits_for_its_path_and_says_loading_meanwhile(scripted, tmp_path):
    url, link = f"http://127.0.0.1:{(port := free_port())}", tmp_path / "models"
    command = [*OVSHIP, "serve", "--model_path", link, "--model_name", "org/name", "--rest_port", port]
    with background(command, env=os.environ | {"MODEL_INIT_MODE": "async"}) as process:

        def check_loading():
            assert states(url) == {"org/name": "LOADING"}
            paths = ("/v2/health/ready", "/v2/models/org%2Fname/ready", "/v3/models")
            assert {status_of(url, path) for path in paths} == {503}
            assert requests.post(f"{url}/v3/chat/completions", json=saying("hi", "org/name")).status_code == 503

        wait_until(lambda: is_live(url))
        check_loading()
        (tmp_path / "versions").mkdir()
        (tmp_path / "versions" / "1").symlink_to(scripted)
        link.symlink_to(tmp_path / "versions")
        [worker] = wait_until(lambda: workers_of(process))
        worker.suspend()
        check_loading()
        worker.resume()
        wait_until(lambda: status_of(url, "/v2/models/org%2Fname/ready") == 200)
        assert status_of(url, "/v2/models/org/name/ready") == 200
        assert text_from(url, "org/name").startswith("é")
        assert client_of(url).models.retrieve("org/name").id == "org/name"
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_models_follow_the_config_and_their_graphs(scripted, tmp_path):
    variants(scripted, tmp_path, a={}, b={}, broken={})
    (tmp_path / "broken" / "openvino_model.bin").write_bytes(b"cut")
    write_config(tmp_path, "a")
    with serving("--config_path", tmp_path / "config.json", "--poll-seconds", 0.1) as (url, process):
        write_config(tmp_path, "a", "b", "broken")
        wait_until(lambda: states(url) == {"a": "AVAILABLE", "b": "AVAILABLE", "broken": "END"})
        assert [status_of(url, f"/v2/{path}/ready") for path in ("health", "models/a", "models/broken")] == [
            503,
            200,
            503,
        ]
        (tmp_path / "config.json").write_text("{")
        assert requests.post(f"{url}/v1/config/reload").status_code == 400
        assert text_from(url, "a") == text_from(url, "b")
        write_config(tmp_path, "a", "b")
        before = workers_of(process)
        (tmp_path / "a" / ".graph.pbtxt.swp").touch()
        assert requests.post(f"{url}/v1/config/reload").ok
        assert workers_of(process) == before
        set_options(tmp_path / "b", max_tokens_limit=2)
        write_config(tmp_path, "b")
        assert list(requests.post(f"{url}/v1/config/reload").json()) == ["b"]
        assert (text_from(url, "b"), status_of(url, "/v2/health/ready")) == ("é", 200)
        assert (status_of(url, "/v2/models/a/ready"), len(workers_of(process))) == (404, 1)


def test_a_stall_fails_readiness_and_a_crash_is_recovered_from(scripted):
    with serving(scripted, "--stall-seconds", 2) as (url, process), ThreadPoolExecutor() as pool:
        [worker] = workers_of(process)
        worker.suspend()
        waiting = pool.submit(text_from, url)
        wait_until(lambda: status_of(url, "/v2/health/ready") == 503)
        assert status_of(url, "/v2/health/live") == 200
        with pytest.raises(openai.InternalServerError, match="no progress"):
            text_from(url)
        worker.resume()
        assert waiting.result().startswith("é")
        assert status_of(url, "/v2/health/ready") == 200
        stream = client_of(url).chat.completions.create(**saying("@forever"), stream=True)
        worker.kill()
        with pytest.raises(openai.APIError, match="crashed"):
            list(stream)
        assert status_of(url, "/v2/health/ready") == 503
        wait_until(lambda: status_of(url, "/v2/health/ready") == 200)
        assert text_from(url).startswith("é")


def test_sigterm_drains(scripted):
    with serving(scripted, "--drain-seconds", 120) as (url, process), ThreadPoolExecutor() as pool:
        [worker] = workers_of(process)
        worker.suspend()
        waiting = pool.submit(text_from, url)
        wait_until(lambda: metric(url, "requests_in_progress"))
        for each in (process, worker):
            each.send_signal(signal.SIGTERM)
        wait_until(lambda: status_of(url, "/v2/health/ready") == 503)
        with pytest.raises(openai.InternalServerError, match="unloading"):
            text_from(url)
        worker.resume()
        assert waiting.result().endswith("after")
        assert process.wait(60) == 0
        assert not worker.is_running()


def test_the_key_guards_the_models_but_not_the_probes(scripted, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfs3cret \r\nsecond line\r\n")
    with serving(scripted, "--api_key_file", tmp_path / "key") as (url, process):
        assert text_from(url, key="s3cret").startswith("é")
        for call in (lambda: text_from(url, key="s3cre"), client_of(url).models.list):
            with pytest.raises(openai.AuthenticationError):
                call()
        assert requests.post(f"{url}/v1/config/reload").status_code == 401
        assert {status_of(url, path) for path in ("/v2/health/ready", "/v2/models/scripted/ready", "/metrics")} == {200}
        foreign = {"Authorization": "Bearer s3cret", "Sec-Fetch-Site": "cross-site"}
        assert requests.post(f"{url}/v3/chat/completions", json=saying("@split"), headers=foreign).status_code == 403
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_a_server_that_can_load_nothing_says_why(scripted, tmp_path):
    assert "this machine has CPU" in refusal("serve", scripted, "--port", 0, "--device", "NPU.7", status=1)
    assert "does not exist" in refusal("serve", tmp_path / "absent", "--port", 0)
    assert "give one of" in refusal("serve")
    shutil.copytree(scripted, tmp_path / "cut")
    (tmp_path / "cut" / "openvino_model.bin").write_bytes(b"cut")
    assert "could not be loaded" in refusal("serve", tmp_path / "cut", "--port", 0, status=1)


def test_an_image_is_pulled_and_served(scripted, registry):
    reference = f"{registry}/served/scripted:1"
    ovship_json("pack", scripted, "-t", reference, "--base", "host", "--push", "--plain-http")
    ovship_json("rm", reference)
    with serving(f"oci://{reference}", "--plain-http") as (url, _):
        assert text_from(url).startswith("é")


def test_a_checkpoint_is_exported_and_served(tiny):
    with serving(tiny) as (url, _):
        assert client_of(url).completions.create(model="tiny", prompt="a", max_tokens=1).usage.total_tokens == 2


def test_run_answers_without_the_exporters_libraries(scripted):
    command = [OVSHIP[0], "-X", "importtime", *OVSHIP[1:], "run", scripted, "@hermes", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["reasoning"] == "It_may_rain."
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"transformers", "nncf", "uv"}
