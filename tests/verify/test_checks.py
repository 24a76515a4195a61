"""Every check fails on an export that is damaged in the way it looks for."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import psutil
import pytest

from ovship import api
from ovship.targets.releases import INSTALLED
from ovship.targets.runtime import Runtime, RuntimeFailedError
from ovship.verify import generation
from support.checkpoints import SMOL, edit_json
from support.commands import ovship, ovship_json, refusal, wait_until
from support.peers import peer_program
from support.served import scripted_checkpoint


def swap(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def drop_merges(model):
    document = json.loads((model / "tokenizer.json").read_text())
    del document["model"]["merges"][10:]
    (model / "tokenizer.json").write_text(json.dumps(document))


def never_stop(model):
    for name in ("config.json", "generation_config.json"):
        edit_json(model / name, eos_token_id=5)


def zero_weights(model):
    (model / "openvino_model.bin").write_bytes(bytes((model / "openvino_model.bin").stat().st_size))


DAMAGE = [
    ("config", "does not exist", lambda m: m.rename(m.with_name("moved"))),
    ("digests", "generation_config.json", lambda m: edit_json(m / "generation_config.json", top_k=3)),
    ("graph", "needs ovms-2024.4 to ovms-2024.5", lambda m: swap(m / "graph.pbtxt", "cache_size", "block_size")),
    ("graph", "cache_sise", lambda m: swap(m / "graph.pbtxt", "cache_size", "cache_sise")),
    ("graph", "LOOPBACK", lambda m: swap(m / "graph.pbtxt", "back_edge: true", "")),
    ("paths", "elsewhere", lambda m: swap(m / "graph.pbtxt", '"./"', '"elsewhere"')),
    ("paths", "is missing", lambda m: (m / "openvino_detokenizer.xml").unlink()),
    ("paths", "truncated", lambda m: os.truncate(m / "openvino_model.bin", 1000)),
    ("versions", "opset 99", lambda m: swap(m / "openvino_model.xml", "opset13", "opset99")),
    ("versions", "2099.1", lambda m: swap(m / "openvino_tokenizer.xml", 'value="2026.4.1.0', 'value="2099.1.0.0')),
    ("tokenizer", "at token", drop_merges),
    ("chat template", "at character", lambda m: swap(m / "openvino_tokenizer.xml", "assistant", "robot")),
    ("generation", "never stop", never_stop),
    ("generation", "", zero_weights),
]


def failures(verdict):
    return {check.name: check.detail for check in verdict.failures}


@pytest.fixture
def repository(tiny_repository, tmp_path):
    return shutil.copytree(tiny_repository, tmp_path / "copy")


@pytest.mark.parametrize(("check", "message", "damage"), DAMAGE, ids=[f"{name} {text}" for name, text, _ in DAMAGE])
def test_a_check_finds_its_damage(check, message, damage, repository):
    damage(repository / "tiny")
    assert message in failures(api.verify(repository))[check]


@pytest.mark.parametrize(("opening", "status"), [("", "warning"), ("<think>", "passed")])
def test_a_long_reply_is_a_warning_unless_it_is_reasoning(opening, status, tmp_path):
    source = scripted_checkpoint(tmp_path / "source")
    # The script goes on for ever from the prompt's last token, which is then made the opening of a thought.
    (source / "chat_template.jinja").write_text("{{ messages[0].content }}" + (opening or "@forever"))
    if opening:
        swap(source / "tokenizer.json", "<think>", "<other>")
        swap(source / "tokenizer.json", "@forever", opening)
    checks = api.export(source, tmp_path / "out").report.checks
    (check,) = (check for check in checks if check.name == "generation")
    assert (check.status, "64 tokens" in check.detail) == (status, True)


def test_a_whole_export_passes_in_a_table(smol_repository):
    rows = ovship("verify", smol_repository).stdout.splitlines()[1:]
    assert len(rows) >= 8
    assert all(" passed " in row for row in rows)


@pytest.mark.parametrize(("sent", "ending"), [(signal.SIGSEGV, "crashed with SIGSEGV"), (signal.SIGSTOP, "hung for")])
def test_a_crash_or_a_hang_is_an_error_and_the_next_call_works(sent, ending):
    def workers():
        return [child for child in psutil.Process().children() if "worker.py" in " ".join(child.cmdline())]

    with Runtime(INSTALLED) as runtime:
        runtime.send("import_libraries")
        wait_until(workers)[0].send_signal(sent)
        with pytest.raises(RuntimeFailedError, match=ending):
            runtime.receive(timeout=2)
        assert "CPU" in runtime.call("devices")


def test_a_model_too_large_for_this_machine_skips_only_the_load(tiny_repository, monkeypatch):
    monkeypatch.setattr(generation, "available_memory", lambda: 1000)
    checks = {check.name: check for check in api.verify(tiny_repository).models[0].checks}
    assert (checks["tokenizer"].status, checks["generation"].status) == ("passed", "skipped")
    assert "more than this machine has" in checks["generation"].detail


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["run", "Hello"]])
def test_the_engine_refuses_a_newer_tokenizer(command, repository):
    swap(repository / "tiny" / "openvino_tokenizer.xml", 'value="2026.4.1.0', 'value="2099.1.0.0')
    assert "2099.1, a newer release" in refusal(command[0], repository, *command[1:], status=1)


def repair_as_suggested(folder, work):
    result = ovship_json("verify", folder, "--target", "ovms-2025.4", status=1)
    assert "OpenVINO Tokenizers 2026.4, a newer release" in result["error"]["message"]
    ovship(*shlex.split(result["error"]["hint"].partition(": ovship ")[2]), cwd=work)
    assert ovship_json("verify", work / "repaired", "--target", "ovms-2025.4")["passed"]
    weights = [
        path.read_bytes() for path in (folder / "openvino_model.bin", *work.glob("repaired/*/openvino_model.bin"))
    ]
    assert weights[0] == weights[1]


def test_an_export_for_a_newer_server_is_explained_and_repaired(tiny_repository, tmp_path):
    repair_as_suggested(shutil.copytree(tiny_repository / "tiny", tmp_path / "another name"), tmp_path)
    assert (tmp_path / "repaired" / "tiny").is_dir(), "clients still ask for it by its own name"


@pytest.mark.slow
def test_a_default_optimum_export_is_explained_and_repaired(tmp_path):
    subprocess.run([peer_program("optimum-cli"), "export", "openvino", "-m", SMOL, tmp_path / "theirs"], check=True)
    repair_as_suggested(tmp_path / "theirs", tmp_path)
