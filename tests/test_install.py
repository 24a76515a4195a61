"""Installed as users install it, and run from another folder."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from ovship.targets.environment import uv_environment
from support.checkpoints import SMOL
from support.commands import program
from support.peers import ROOT

pytestmark = pytest.mark.slow
CASES = [
    ("pip", "wheel", "", "3.11"),
    ("pip", "git", "[optimum]", "3.11"),
    ("uv tool", "git", "", "3.14"),
    ("uv tool", "wheel", "[optimum]", "3.13"),
]


@pytest.mark.parametrize(("installer", "origin", "extra", "python"), CASES)
def test_an_installation_does_the_main_job(installer, origin, extra, python, tiny, tmp_path):
    tools = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    env = {name: value for name, value in (uv_environment() | tools).items() if name != "PYTHONPATH"}

    def call(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    found = subprocess.run([find_uv_bin(), "python", "find", "--system", python], capture_output=True, text=True)
    if found.returncode:
        pytest.skip(f"Python {python} is not on PATH")
    if origin == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    else:
        url = f"git+file://localhost{ROOT}@{call(program('git'), '-C', ROOT, 'rev-parse', 'HEAD').strip()}"
    if installer == "pip":
        call(found.stdout.strip(), "-m", "venv", tmp_path)
        call(tmp_path / "bin" / "pip", "install", f"ovship{extra} @ {url}")
    else:
        call(find_uv_bin(), "tool", "install", "--python", found.stdout.strip(), f"ovship{extra} @ {url}")
    ovship = tmp_path / "bin" / "ovship"
    assert bool(list(tmp_path.glob("**/site-packages/torch"))) == bool(extra)
    call(ovship, "build", SMOL, "-t", "smol:1", "--base", "host", "--weight-format", "int4", "--layout", "store")
    assert "Paris" in call(ovship, "run", "oci://smol:1", "What is the capital of France?", "--layout", "store")
    if extra:
        call(ovship, "export", tiny, "--route", "optimum")
    shutil.rmtree(tmp_path)
