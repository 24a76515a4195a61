"""What exists is complete: work happens beside its destination and is published by rename."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ovship import progress
from ovship.errors import OvshipError
from ovship.files import key_of

WORK_FOLDER = ".ovship"
_NEARLY_FULL_BYTES = 1_000_000


def _work_path(destination: Path, suffix: str) -> Path:
    # Case is folded so that two spellings of one folder share a lock on macOS and Windows.
    return destination.parent / WORK_FOLDER / f"{key_of(destination.name.casefold())[:16]}.{suffix}"


@contextmanager
def locked(destination: Path) -> Iterator[None]:
    """Hold the right to change `destination`, after finishing what a killed run left half done."""
    lock_path = _work_path(destination, "lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        progress.note(f"Waiting for another run that is writing {destination}")
        lock.acquire()
    try:
        _recover(destination)
        yield
    finally:
        lock.release()


def _recover(destination: Path) -> None:
    old = _work_path(destination, "old")
    if old.exists() and not destination.exists():
        old.rename(destination)
    for leftover in [old, *old.parent.glob(_work_path(destination, "new-*").name)]:
        remove(leftover)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def disk_full_explained(destination: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # OpenVINO reports a failed write without its cause, so look at the disk too.
        no_space = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if no_space or shutil.disk_usage(destination.parent).free < _NEARLY_FULL_BYTES:
            raise OvshipError(
                f"the disk is full: no space left to write {destination}",
                hint="Free some space, or write to another disk.",
            ) from error
        raise


@contextmanager
def _scratch(destination: Path) -> Iterator[Path]:
    # The name is new each time: a child of a killed run may still be writing to the last one.
    path = _work_path(destination, f"new-{uuid.uuid4().hex[:8]}")
    try:
        with disk_full_explained(destination):
            yield path
    finally:
        remove(path)


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `destination` if the block succeeds. Call under `locked`."""
    with _scratch(destination) as folder:
        folder.mkdir()
        yield folder
        try:
            if destination.exists():
                destination.rename(_work_path(destination, "old"))
            folder.rename(destination)
        finally:
            _recover(destination)


def replace_file(destination: Path, content: bytes, *, within: Path | None = None) -> None:
    """Swap a file's content in one step, keeping its mode. Call with it, or the folder `within`, locked."""
    with _scratch(within or destination) as path:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if destination.exists():
            shutil.copymode(destination, path)
        path.replace(destination)
