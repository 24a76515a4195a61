"""Finished layers of a slow calibration, kept so that an interrupted export goes on where it stopped."""

import shutil
import time
import uuid
from collections.abc import Sequence

from ovship import __version__, places
from ovship.files import key_of

_ABANDONED_SECONDS = 7 * 24 * 3600


class Journal:
    def __init__(self, *inputs: object) -> None:
        self._folder = places.home() / "resume" / key_of(__version__, inputs)[:32]

    def finished(self, index: int) -> bytes | None:
        try:
            return (self._folder / str(index)).read_bytes()
        except FileNotFoundError:
            return None

    def record(self, index: int, chunks: Sequence[memoryview]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / uuid.uuid4().hex
        partial.write_bytes(b"".join(chunks))
        partial.replace(self._folder / str(index))

    def close(self) -> None:
        for folder in self._folder.parent.glob("*"):
            if folder == self._folder or time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
