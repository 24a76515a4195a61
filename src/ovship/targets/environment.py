"""A cached Python environment with one release's exact packages, made with uv."""

import configparser
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from ovship import places, progress
from ovship.errors import OvshipError
from ovship.files import key_of
from ovship.staging import locked
from ovship.targets.releases import INSTALLED, Release, parse_version

# Tokenizers of different kinds need these, and no release pins them.
_HELPERS = ("jinja2", "protobuf", "sentencepiece", "tiktoken")
_OLDEST_PYTHON = "3.10"
_READY = "ovship-ready"
_UV_NAMES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
}
_UNREACHABLE = re.compile(r"network|offline|failed to (fetch|download)|connect|dns|certificate", re.IGNORECASE)


def environment_folder(release: Release) -> Path:
    return places.home() / "environments" / f"{release.openvino}-{key_of(release.pins, _HELPERS)[:8]}"


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def is_ready(release: Release) -> bool:
    folder = environment_folder(release)
    # The interpreter is a link, which dangles once the Python it was made from is removed.
    return release is INSTALLED or ((folder / _READY).exists() and _python_in(folder).exists())


def python_for(release: Release) -> Path:
    if release is INSTALLED:
        return Path(sys.executable)
    folder = environment_folder(release)
    if not is_ready(release):
        with locked(folder):
            if not is_ready(release):
                with progress.task(f"Installing the libraries of {release.name} (once, about 400 MB)"):
                    _create(release, folder)
    return _python_in(folder)


def _create(release: Release, folder: Path) -> None:
    # An environment cannot be moved, so it is built in place and marked when it is whole.
    shutil.rmtree(folder, ignore_errors=True)
    newest = parse_version(release.newest_python)
    pythons = f">={_OLDEST_PYTHON},<{newest[0]}.{newest[1] + 1}"
    python = sys.executable if sys.version_info[:2] <= newest else pythons
    if problem := run_uv("venv", "--no-project", "--python", python, str(folder)):
        raise OvshipError(
            f"{release.name} needs Python {_OLDEST_PYTHON} to {release.newest_python}, "
            f"and none could be found or downloaded: {problem}",
            hint=f"Install Python {release.newest_python} and put it on PATH.",
        )
    pins = [f"{package}=={version}" for package, version in release.pins.items()]
    options = ["--python", str(_python_in(folder)), "--only-binary", ":all:"]
    if problem := run_uv("pip", "install", *options, *pins, *_HELPERS):
        shutil.rmtree(folder, ignore_errors=True)
        offline = _UNREACHABLE.search(problem)
        raise OvshipError(
            f"the libraries of {release.name} could not be installed"
            f"{', because the package index cannot be reached' if offline else ''}: {problem}",
            hint="Run this once with access to your package index; the environment is then cached."
            if offline
            else "Check that your package index has these versions for this platform.",
        )
    (folder / _READY).touch()


def run_uv(*arguments: str) -> str | None:
    """Run uv, and return what it said if it failed."""
    from uv import find_uv_bin

    done = subprocess.run(
        [find_uv_bin(), *arguments, "--quiet", "--color", "never"],
        env=uv_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode == 0:
        return None
    return re.sub(r"://[^/@\s]+@", "://", " ".join(done.stderr.split())).removeprefix("error: ")


def uv_environment() -> dict[str, str]:
    """uv reads its own settings but not pip's, which is where most users keep their index and CA."""
    settings = _pip_settings()
    if os.environ.keys() & {"UV_INDEX_URL", "UV_DEFAULT_INDEX"}:
        settings.pop("index-url", None)
    translated = {
        _UV_NAMES[name]: ("," if name == "find-links" else " ").join(value.split())
        for name, value in settings.items()
        if name in _UV_NAMES and value
    }
    if "UV_EXTRA_INDEX_URL" in translated:
        translated["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # how pip treats several indexes
    return translated | dict(os.environ)


def _pip_settings() -> dict[str, str]:
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    folders = [
        Path("/etc"),
        platformdirs.site_config_path("pip", appauthor=False),
        Path.home() / ".pip",
        Path.home() / ".config" / "pip",
        platformdirs.user_config_path("pip", appauthor=False, roaming=True),
        Path(sys.prefix),
    ]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    config = configparser.RawConfigParser()
    if chosen != os.devnull:
        config.read([*(folder / name for folder in folders), chosen], encoding="utf-8-sig")
    sections = [config[section] for section in ("global", "install") if section in config]
    pairs = [pair for section in sections for pair in section.items()]
    pairs += [(key[4:].lower(), value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.replace("_", "-"): value for key, value in pairs}
