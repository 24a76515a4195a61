"""An image's files in a folder: the user's, or a cached one for the engine. A killed run leaves neither half full."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ovship import places
from ovship.errors import InputError
from ovship.files import key_of
from ovship.modelcar.extraction import extract
from ovship.oci.image import Image
from ovship.staging import WORK_FOLDER, disk_full_explained, locked, remove, staged_folder

_SCRATCH = f"{WORK_FOLDER}-pull"
_MOVING = "moving.json"


def _cache_path(digest: str) -> Path:
    return places.home() / "unpacked" / digest.removeprefix("sha256:")


def cached_folder(image: Image) -> Path:
    folder = _cache_path(image.descriptor.digest)
    if not folder.exists():
        with locked(folder):
            if not folder.exists():
                with staged_folder(folder) as staged:
                    extract(image, staged)
    return folder


def forget_unpacked(digest: str) -> int:
    """Returns the bytes that this frees."""
    folder = _cache_path(digest)
    if not folder.exists():
        return 0
    with locked(folder):
        # Renamed first, or a kill would leave a part that passes for the whole.
        remove(doomed := folder.with_suffix(".removed"))
        with suppress(FileNotFoundError):
            folder.rename(doomed)
        size = sum(path.stat().st_size for path in doomed.rglob("*") if path.is_file())
        remove(doomed)
    return size


def _half_moved(folder: Path) -> set[str]:
    """What a killed run had begun to move into the folder."""
    with suppress(OSError, ValueError):
        return set(json.loads((folder / _SCRATCH / _MOVING).read_bytes())) & set(os.listdir(folder))
    return set()


def require_empty(folder: Path) -> None:
    ours = {"lost+found", _SCRATCH, *_half_moved(folder)}
    if os.path.lexists(folder) and (not folder.is_dir() or set(os.listdir(folder)) - ours):
        raise InputError(f"{folder} is not an empty folder", hint="Give -o a new folder; nothing is overwritten.")


def unpack_into(image: Image, folder: Path) -> None:
    with locked(places.home() / "outputs" / key_of(os.path.realpath(folder))):
        require_empty(folder)
        # An existing folder may be a mount point, which cannot be replaced, so that one is filled from inside.
        existed = folder.exists()
        scratch = folder / _SCRATCH if existed else folder.parent / f"{_SCRATCH}-{key_of(folder.name)[:16]}"
        staged = scratch / "models"

        def take_back() -> None:
            for leftover in (*(folder / name for name in _half_moved(folder)), scratch):
                remove(leftover)

        take_back()
        try:
            staged.mkdir(parents=True)
            with disk_full_explained(folder):
                extract(image, staged)
            if not existed:
                staged.rename(folder)
                return
            remove(staged / _SCRATCH)
            (scratch / _MOVING).write_text(json.dumps(os.listdir(staged)), encoding="utf-8")
            # Folders first: the config that makes it look like a repository is a file.
            for path in sorted(staged.iterdir(), key=Path.is_file):
                path.rename(folder / path.name)
            (scratch / _MOVING).unlink()
        finally:
            take_back()
