"""The environment that `make test-slow` sets up for optimum-intel, which needs its own transformers."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def peer_program(name):
    if not (path := ROOT / ".venv-peer" / "bin" / name).exists():
        pytest.skip(f"{name} is not installed; `make test-slow` installs it")
    return path
