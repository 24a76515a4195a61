"""The state of this installation and this machine."""

import platform
from dataclasses import dataclass

from ovship import __version__, places
from ovship.errors import OvshipError
from ovship.sizing.machine import available_memory, free_disk
from ovship.targets.environment import is_ready
from ovship.targets.releases import INSTALLED, RELEASES, installed_version, require_matching_install
from ovship.targets.runtime import Runtime

_DEVICE_QUERY_SECONDS = 30


@dataclass(frozen=True)
class Diagnosis:
    versions: dict[str, str | None]
    default_target: str
    ready_targets: list[str]
    devices: dict[str, str]
    memory_available_bytes: int
    home: str
    disk_free_bytes: int
    problem: OvshipError | None


def diagnose() -> Diagnosis:
    devices, problem = {}, None
    try:
        require_matching_install()
        # A broken GPU driver can crash the query, so it runs in the worker.
        with Runtime(INSTALLED, _DEVICE_QUERY_SECONDS) as runtime:
            devices = runtime.call("devices")
    except OvshipError as error:
        problem = error
    packages = {package: installed_version(package) for package in INSTALLED.pins}
    return Diagnosis(
        versions={"ovship": __version__, "python": platform.python_version(), **packages},
        default_target=INSTALLED.name,
        ready_targets=[release.name for release in RELEASES if is_ready(release)],
        devices=devices,
        memory_available_bytes=available_memory(),
        home=str(places.home()),
        disk_free_bytes=free_disk(places.home()),
        problem=problem,
    )
