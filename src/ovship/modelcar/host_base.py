"""A base layer from this Linux machine's own programs, for builds that cannot reach a registry."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ovship.errors import InputError
from ovship.oci.layer import Member

# What KServe's init container and sidecar run.
PROGRAMS = ("sh", "ls", "ln", "mkdir", "sleep")
_MOUNT_POINTS = (Member("dev"), Member("etc"), Member("mnt"), Member("proc"), Member("sys"), Member("tmp", mode=0o1777))
# Not the user's PATH, where `ls` may be a wrapper script or a build that needs more than its libraries.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_OTHER_BASE = "Name an image with --base, or oci-layout:DIR."


def _output(*command: str) -> str:
    return os.fsdecode(subprocess.run(command, capture_output=True, env={"PATH": _SYSTEM_PATH}).stdout)


def _find(program: str) -> str:
    if path := shutil.which(program, path=_SYSTEM_PATH):
        return path
    raise InputError(f"--base host needs the program {program}, which this machine lacks", hint=_OTHER_BASE)


def _libraries(program: str) -> list[str]:
    return re.findall(r"(/\S+) \(0x", _output(_find("ldd"), program))


def busybox_members() -> list[Member] | None:
    busybox = shutil.which("busybox", path=_SYSTEM_PATH)
    if not busybox or _libraries(busybox) or not set(PROGRAMS) <= set(applets := _output(busybox, "--list").split()):
        return None
    links = [Member(f"bin/{applet}", link_target="busybox") for applet in applets if applet != "busybox"]
    return [Member("bin/busybox", Path(busybox)), *links]


def system_members() -> list[Member]:
    programs = {name: _find(name) for name in PROGRAMS}
    libraries = {library for path in programs.values() for library in _libraries(path)}
    return [
        *(Member(f"bin/{name}", Path(path)) for name, path in programs.items()),
        *(Member(library.lstrip("/"), Path(library)) for library in libraries),
    ]


def host_members() -> list[Member]:
    if sys.platform != "linux":
        raise InputError("--base host needs a Linux machine", hint=_OTHER_BASE)
    return [*_MOUNT_POINTS, *(busybox_members() or system_members())]
