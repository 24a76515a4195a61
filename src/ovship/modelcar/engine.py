"""The layers and settings that make an image run `ovship serve`."""

import re
import shlex
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ovship import __version__, places, progress
from ovship.errors import InputError
from ovship.files import key_of
from ovship.modelcar.annotations import ENGINE, ENGINE_PACKAGES
from ovship.modelcar.bases import Base
from ovship.modelcar.engine_packages import EnginePackages
from ovship.oci.documents import digest_of
from ovship.oci.layer import Member
from ovship.oci.layer_writer import Layer, LayerJob, recall, remember
from ovship.oci.layout import Layout
from ovship.staging import remove

ENGINE_BASES = {
    "CPU": "docker.io/library/python:3.12.11-slim-bookworm",
    # Ubuntu's Python with Intel's GPU drivers. Its own copy of OpenVINO is not used.
    "GPU": "docker.io/openvino/ubuntu24_runtime:2026.0.0",
}
PORT = 8000
_OLDEST_MINOR = 11
_ROOT = "opt/ovship"
_LIB = f"{_ROOT}/lib"
# A base's own OpenVINO would be loaded in place of ours, and the two do not share a binary interface.
_FOREIGN_OPENVINO = re.compile(r"openvino", re.IGNORECASE)
_DROPPED_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


def _own_files(python: str) -> list[Member]:
    """The installed ovship itself, the same from a wheel and from a checkout."""
    package = Path(places.__file__).parent
    sources = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    templates = places.templates()
    sources |= {f"templates/{p.relative_to(templates).as_posix()}": p for p in templates.rglob("*") if p.is_file()}
    contents = {f"ovship/{name}": path.read_bytes() for name, path in sources.items()}
    details = f"Metadata-Version: 2.1\nName: ovship\nVersion: {__version__}\n"
    contents[f"ovship-{__version__}.dist-info/METADATA"] = details.encode()
    launcher = f'#!/bin/sh\nPYTHONPATH=/{_LIB} exec {shlex.quote(python)} -BPs -m ovship "$@"\n'
    return [
        *(Member(f"{_LIB}/{name}", content=content, mode=0o644) for name, content in sorted(contents.items())),
        Member(f"{_ROOT}/bin/ovship", content=launcher.encode()),
        Member("tmp", mode=0o1777),
    ]


@dataclass(frozen=True)
class Engine:
    packages: EnginePackages
    own_files: list[Member]

    @classmethod
    def on(cls, base: Base) -> "Engine":
        facts, hint = base.facts, f"Leave --base out, or name an image like {ENGINE_BASES['CPU']}."
        if facts.python is None or facts.python_minor < _OLDEST_MINOR:
            raise InputError(f"the engine needs Python 3.{_OLDEST_MINOR} or later on the PATH of its base", hint=hint)
        if facts.missing_libraries:
            raise InputError(f"OpenVINO needs {' and '.join(facts.missing_libraries)}, which the base lacks", hint=hint)
        return cls(EnginePackages.of(facts.python_minor, base.platform), _own_files(facts.python))

    @property
    def key(self) -> str:
        return key_of(asdict(self.packages), [(m.name, digest_of(m.content or b"")) for m in self.own_files])

    def write(self, layout: Layout, compression: str) -> list[Layer]:
        """The libraries first: a new ovship then changes only a small layer."""
        return [self._libraries(layout, compression), LayerJob(layout, self.own_files, compression).write()]

    def _libraries(self, layout: Layout, compression: str) -> Layer:
        key = key_of(__version__, asdict(self.packages), compression)
        if known := recall(layout, key):
            return known
        scratch = layout.work / f"blob-{uuid.uuid4().hex}"
        scratch.mkdir()
        try:
            with progress.task(f"Fetching the engine's libraries for {self.packages.platform}"):
                files = self.packages.install(scratch)
            members = [Member(f"{_LIB}/{name}", path, mode=0o644) for name, path in files.items()]
            job = LayerJob(layout, members, compression)
            with progress.task("Packing the engine", job.size) as advance:
                layer = job.write(advance)
        finally:
            remove(scratch)
        found = (re.fullmatch(r"([^/]+)-([^/-]+)\.dist-info/METADATA", name) for name in files)
        versions = sorted(f"{match[1].lower().replace('_', '-')}=={match[2]}" for match in found if match)
        layer.blob = layer.blob.model_copy(update={"annotations": {ENGINE_PACKAGES: " ".join(versions)}})
        remember(layout, key, layer)
        return layer


def engine_annotations() -> dict[str, str]:
    return {ENGINE: __version__}


def engine_settings(base: Base, models: str, device: str | None) -> dict[str, Any]:
    environment = {}
    for name, value in base.environment.items():
        kept = [part for part in value.split(":") if not _FOREIGN_OPENVINO.search(part)]
        if kept and name not in _DROPPED_VARIABLES:
            environment[name] = ":".join(kept)
    environment |= {"PATH": f"/{_ROOT}/bin:{base.environment['PATH']}", "HOME": "/tmp", "OVSHIP_HOME": "/tmp/ovship"}
    command = ["ovship", "serve", models, "--host", "0.0.0.0", "--port", str(PORT)]
    return {
        "Env": [f"{name}={value}" for name, value in environment.items()],
        "Cmd": command + (["--device", device] if device else []),
        "ExposedPorts": {f"{PORT}/tcp": {}},
    }
