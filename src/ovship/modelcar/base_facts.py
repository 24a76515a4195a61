"""What a base can run. Finding out reads all its layers, so the answer is kept."""

import posixpath
import re
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from ovship import __version__, places
from ovship.files import key_of
from ovship.modelcar.host_base import PROGRAMS
from ovship.oci.image import Image
from ovship.oci.rootfs import RootFiles

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# OpenVINO's wheels take these from the system.
_ENGINE_LIBRARIES = ("libc.so.6", "libstdc++.so.6")
_NEWEST_MINOR = 30


class BaseFacts(BaseModel):
    missing_programs: list[str] = []
    missing_libraries: list[str] = []
    python: str | None = None
    python_minor: int = 0


def _python(files: RootFiles, search_path: str) -> tuple[str | None, int]:
    for program in ("python3", *(f"python3.{minor}" for minor in range(_NEWEST_MINOR, 0, -1))):
        path = files.which(program, search_path)
        if path and (match := re.fullmatch(r"python3\.(\d+)", posixpath.basename(path))):
            return path, int(match[1])
    return None, 0


def facts_of(image: Image, search_path: str) -> BaseFacts:
    path = places.home() / "bases" / key_of(__version__, image.descriptor.digest)
    with suppress(OSError, ValidationError):  # absent, or cut short by a kill
        return BaseFacts.model_validate_json(path.read_bytes())
    files = RootFiles(image)
    python, minor = _python(files, search_path)
    facts = BaseFacts(
        missing_programs=[program for program in PROGRAMS if not files.which(program, search_path)],
        missing_libraries=sorted(set(_ENGINE_LIBRARIES).difference(files.names())),
        python=python,
        python_minor=minor,
    )
    with suppress(OSError):  # under --layout, the home may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(facts.model_dump_json(), encoding="utf-8")
    return facts
