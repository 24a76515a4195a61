import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from ovship import api
from support.checkpoints import SMOL, make_checkpoint
from support.registries import docker_registry

# A shell ignores SIGINT for its background jobs, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def user_state(tmp_path_factory):
    """No test reads or changes the user's own store or credentials."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVSHIP_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("DOCKER_CONFIG", str(tmp_path_factory.mktemp("docker")))
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        for name in [name for name in os.environ if name.startswith(("OVSHIP_REGISTRY", "OVSHIP_CA_FILE"))]:
            patch.delenv(name)
        for name in ("REGISTRY_AUTH_FILE", "DOCKER_AUTH_CONFIG", "API_KEY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def smol_repository(tmp_path_factory) -> Path:
    """A real model, exported with the defaults. Tests that change it take `smol_copy`."""
    return api.export(SMOL, tmp_path_factory.mktemp("smol"), api.ExportOptions(name="smol")).config_path.parent


@pytest.fixture
def smol_copy(smol_repository, tmp_path) -> Path:
    yield shutil.copytree(smol_repository, tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy", ignore_errors=True)


@pytest.fixture(scope="session")
def tiny_original(tmp_path_factory) -> Path:
    return make_checkpoint(tmp_path_factory.mktemp("checkpoint") / "tiny")


@pytest.fixture
def tiny(tiny_original, tmp_path) -> Path:
    return shutil.copytree(tiny_original, tmp_path / "tiny")


@pytest.fixture(scope="session")
def tiny_repository(tiny_original, tmp_path_factory) -> Path:
    return api.export(tiny_original, tmp_path_factory.mktemp("tiny"), api.ExportOptions()).config_path.parent


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as host:
        yield host
