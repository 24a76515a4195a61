import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ovship import api
from ovship.repository.graph_file import read_graph
from ovship.targets import environment
from ovship.targets.releases import INSTALLED, RELEASES, find_release
from support.checkpoints import SMOL
from support.commands import ovship, ovship_json, refusal

IN_CI = ("2024.4", "2025.4", "2026.2")


def release_cases():
    return [pytest.param(r, id=r.name, marks=[] if r.number in IN_CI else pytest.mark.slow) for r in RELEASES]


@pytest.mark.parametrize("release", release_cases())
def test_an_export_generates_on_its_own_release(release, tmp_path):
    result = api.export(SMOL, tmp_path, api.ExportOptions(target=release.name))
    assert result.report.target == release.name
    statuses = {check.name: check.status for check in result.report.checks}
    assert statuses["generation"] == statuses["tokenizer"] == "passed"
    ask = "import importlib.metadata as m; print(m.version('openvino-genai'))"
    assert subprocess.check_output([environment.python_for(release), "-c", ask], text=True).strip() == release.genai
    has_contexts = any("CONTEXTS" in packet for packet in read_graph(result.folder / "graph.pbtxt").side_packets)
    assert has_contexts == (release.version >= (2026, 2))


@pytest.mark.parametrize("spelling", ["ovms-2025.4", "2025.4.0", " OVMS-2025.4 ", "v2025.4"])
def test_a_target_is_found_as_people_type_it(spelling):
    assert find_release(spelling).name == "ovms-2025.4"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "ovms-2023.1"], "unknown target"),
        (["--target", "ovms-2025.1", "--tool-parser", "hermes3"], "ovms-2025.3 or later"),
        (["--target", "ovms-2025.3", "--tool-parser", "qwen3coder"], "ovms-2025.4 or later"),
        (["--target", "ovms-2025.3", "--cache-size", "0"], "ovms-2025.4 or later"),
        (["--target", "ovms-2024.5", "--draft-source", "a/b"], "ovms-2025.0 or later"),
    ],
)
def test_an_option_that_the_release_lacks_is_refused_before_any_download(arguments, message, tmp_path):
    assert message in refusal("export", "nobody/nothing", *arguments, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})


def test_an_environment_that_cannot_be_fetched_says_so(tiny, tmp_path):
    offline = {"OVSHIP_HOME": str(tmp_path / "home"), "UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "uv")}
    message = refusal("export", tiny, "-o", tmp_path / "out", "--target", "ovms-2025.4", env=offline, status=1)
    assert "package index cannot be reached" in message


def test_a_missing_python_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("OVSHIP_HOME", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    with pytest.raises(api.OvshipError, match=r"needs Python 3\.10 to 3\.9"):
        environment.python_for(replace(find_release("2024.4"), newest_python="3.9"))


def test_concurrent_runs_share_one_new_environment(tiny, tmp_path):
    def export(index):
        arguments = ("export", tiny, "-o", tmp_path / str(index), "--target", "ovms-2025.4", "--no-verify")
        return ovship(*arguments, env={"OVSHIP_HOME": str(tmp_path / "home")}).stderr

    with ThreadPoolExecutor(3) as pool:
        assert sum("Installing the libraries" in errors for errors in pool.map(export, range(3))) == 1


def test_pips_index_and_certificate_reach_uv(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "SSL_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = http://127.0.0.1/simple\ncert = /ca.pem\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    settings = environment.uv_environment()
    assert (settings["UV_DEFAULT_INDEX"], settings["SSL_CERT_FILE"]) == ("http://127.0.0.1/simple", "/ca.pem")


def test_doctor_shows_the_machine():
    found = ovship_json("doctor")
    assert found["versions"]["openvino"] == INSTALLED.openvino
    assert "CPU" in found["devices"]


@pytest.mark.parametrize("command", [["doctor"], ["export", "nobody/nothing"], ["serve", "nobody/nothing"]])
def test_a_mismatched_install_is_caught_with_the_command_that_fixes_it(command, tmp_path):
    (other := tmp_path / "openvino-2025.4.0.dist-info").mkdir()
    (other / "METADATA").write_text("Name: openvino\nVersion: 2025.4.0\n")
    message = refusal(*command, env={"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1"}, cwd=tmp_path, status=1)
    assert "openvino 2025.4.0" in message
    assert f"{sys.executable} -m pip install openvino=={INSTALLED.openvino}" in message
