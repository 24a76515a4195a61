"""Kills, oversized input, odd places and the network."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from urllib.parse import quote

import pytest

from ovship import api
from ovship.report import changed_files, read_report
from ovship.staging import _work_path, locked
from support.checkpoints import edit_json
from support.commands import OVSHIP, background, ovship, program, refusal, require_mount_namespaces, wait_until


@pytest.mark.parametrize("rounds", [6, pytest.param(40, marks=pytest.mark.slow)])
def test_a_killed_overwrite_leaves_the_old_model_or_the_new_one(rounds, tiny, tmp_path):
    command = ["export", tiny, "-o", tmp_path / "out", "--overwrite", "--no-verify"]
    ovship(*command)
    folder, chance = tmp_path / "out" / "tiny", random.Random(0)
    for index in range(rounds):
        with background([*OVSHIP, *command, "--weight-format", ["fp16", "int8"][index % 2]]) as process:
            # Half of the kills fall into the last moments, when the folders are swapped.
            last = "graph.pbtxt" if index % 4 < 2 else "config.json"
            known = set(tmp_path.glob(f"out/.ovship/*/{last}"))
            wait_until(lambda: process.poll() is not None or set(tmp_path.glob(f"out/.ovship/*/{last}")) - known)  # noqa: B023
            time.sleep(chance.uniform(0, 0.005 if last == "graph.pbtxt" else 1))
            process.send_signal(signal.SIGKILL)
        with locked(folder):
            assert changed_files(folder, read_report(folder)) == []
    assert ovship("verify", tmp_path / "out").returncode == 0


def test_a_kill_between_the_two_renames_is_finished_by_the_next_run(tiny, tmp_path):
    folder = api.export(tiny, tmp_path / "out", options := api.ExportOptions(verify=False)).folder
    folder.rename(_work_path(folder, "old"))
    assert api.export(tiny, tmp_path / "out", options).up_to_date


def sparse(path, size):
    with path.open("ab") as file:
        file.truncate(size)


OVERSIZED = {
    "the limit is 256.0 MB": lambda folder: sparse(folder / "config.json", 5_000_000_000),
    "not valid JSON": lambda folder: (folder / "config.json").write_text("[" * 1_000_000),
    "num_hidden_layers must be": lambda folder: edit_json(folder / "config.json", num_hidden_layers=10**9),
    "head_dim must be": lambda folder: edit_json(folder / "config.json", head_dim=10**10),
    "does not start with": lambda folder: (folder / "model.safetensors").write_bytes((2**40).to_bytes(8, "little")),
}


@pytest.mark.parametrize("message", OVERSIZED)
def test_oversized_input_is_refused_under_a_memory_cap(message, tiny, tmp_path):
    OVERSIZED[message](tiny)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    assert message in refusal("export", tiny, "-o", tmp_path / "out", preexec_fn=cap)


def test_a_local_export_and_a_server_open_no_outside_connection(tiny, tmp_path):
    trace = [
        program("strace"),
        "--follow-forks",
        "--seccomp-bpf",
        "--trace=connect,sendto,sendmmsg",
        "--output-append-mode",
    ]
    prefix = [*trace, "--output", tmp_path / "calls"]
    # OpenVINO's telemetry keeps quiet by itself where it sees a CI job.
    env = {name: value for name, value in os.environ.items() if name not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")}
    subprocess.run(
        [*prefix, *OVSHIP, "export", tiny, "-o", tmp_path / "out", "--weight-format", "nf4"], env=env, check=True
    )
    serve = [*prefix, *OVSHIP, "serve", tmp_path / "out", "--port", "0"]
    with background(serve, stdout=subprocess.PIPE, env=env, start_new_session=True) as process:
        assert process.stdout.readline().startswith(b"Serving")
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()
    calls = (tmp_path / "calls").read_text()
    assert "exited with 0" in calls
    assert [line for line in calls.splitlines() if "AF_INET" in line] == []


def test_a_read_only_home_and_paths_with_spaces_and_accents_work(tiny, tmp_path):
    require_mount_namespaces()
    (home := tmp_path / "home").mkdir()
    prefix = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o ro none {home} && exec "$@"', "sh"]
    where = {"env": {"HOME": str(home), "XDG_CACHE_HOME": "", "OVSHIP_HOME": ""}, "prefix": prefix, "cwd": tmp_path}
    source = tiny.rename(tmp_path / "mein Modell é")
    ovship("export", source, "-o", "dépôt à moi", **where)
    assert (
        json.loads(ovship("run", "dépôt à moi", "Hi", "--max-tokens", 2, "--json", **where).stdout)["model"]
        == source.name
    )
    ovship("pack", "dépôt à moi", "-t", "m", "--base", "host", "--layout", "mes images", **where)
    assert "OVSHIP_HOME" in refusal("pack", "dépôt à moi", "-t", "m", "--base", "host", status=1, **where)


@pytest.mark.parametrize("name", ["it's {{ 7+7 }}", "$(touch x) #1", "a b/c%2F"])
def test_an_odd_name_stays_text_from_export_to_manifest(name, tiny, tmp_path):
    import yaml

    store = api.StoreOptions(layout=tmp_path / "store")
    api.build(
        tiny, "r.example/m:1", api.ExportOptions(name=name, verify=False), api.ImageOptions(base="host"), store=store
    )
    text = ovship("manifests", "r.example/m:1", "--layout", store.layout).stdout
    documents = list(yaml.safe_load_all(text))
    assert {document["kind"] for document in documents} == {"ServingRuntime", "InferenceService"}
    assert f"/v2/models/{quote(name, safe='')}/ready" in text
    api.pull("r.example/m@" + api.list_images(store=store)[0].digest, tmp_path / "out", store=store)
    assert read_report(tmp_path / "out" / name).name == name


def test_a_name_that_the_output_cannot_encode_does_not_end_the_run(tiny, tmp_path):
    done = ovship("export", tiny, "--name", "模型", "--no-verify", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert "Exported \\u6a21\\u578b" in done.stdout
