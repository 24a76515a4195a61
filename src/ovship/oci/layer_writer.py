"""Writes layers into a layout, and remembers them so that unchanged files are not read again."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ovship import __version__, progress
from ovship.errors import OvshipError
from ovship.files import key_of
from ovship.oci.documents import LAYER, Descriptor, digest_of
from ovship.oci.layer import Member, tar_chunks
from ovship.oci.layout import Layout
from ovship.progress import Advance

# A file written this recently could be written again with no change in its times.
SETTLED_SECONDS = 2.0


class Layer(BaseModel):
    blob: Descriptor
    diff_id: str
    """The digest before compression."""


def records_folder(layout: Layout) -> Path:
    return layout.work / "layers"


def recall(layout: Layout, key: str) -> Layer | None:
    with suppress(OSError, ValidationError):  # absent, or cut short by a kill
        layer = Layer.model_validate_json((records_folder(layout) / key).read_bytes())
        return layer if layout.has_blob(layer.blob) else None
    return None


def remember(layout: Layout, key: str, layer: Layer) -> None:
    records_folder(layout).mkdir(exist_ok=True)
    (records_folder(layout) / key).write_text(layer.model_dump_json(exclude_none=True), encoding="utf-8")


def _state(member: Member) -> list[int]:
    if member.source is None:
        return [0]
    status = member.source.stat()
    # The inode's change time is included because, unlike the other, no tool can set it back.
    return [
        max(status.st_mtime_ns, status.st_ctime_ns),
        status.st_mtime_ns,
        status.st_size,
        status.st_ino,
        status.st_dev,
    ]


class LayerJob:
    def __init__(self, layout: Layout, members: Sequence[Member], compression: str = "none") -> None:
        self.members = members
        self.size = sum(member.size for member in members)
        self._layout = layout
        self._compression = compression
        self._started = time.time()
        self._states = [_state(member) for member in members]
        entries = [(m.name, str(m.source), m.link_target, m.mode, digest_of(m.content or b"")) for m in members]
        self._key = key_of(__version__, compression, entries, self._states)
        self.known = recall(layout, self._key)

    def write(self, advance: Advance = lambda _: None) -> Layer:
        if self.known:
            return self.known
        layer = self._add(progress.counted(tar_chunks(self.members), advance))
        for member, before in zip(self.members, self._states, strict=True):
            if member.source and (_state(member) != before or before[2] != member.size):
                raise OvshipError(f"{member.source} changed while it was being packed")
        if max(state[0] for state in self._states) / 1e9 + SETTLED_SECONDS < self._started:
            remember(self._layout, self._key, layer)
        return layer

    def _add(self, chunks: Iterator[bytes]) -> Layer:
        if self._compression == "none":
            blob = self._layout.add_blob(chunks, LAYER)
            return Layer(blob=blob, diff_id=blob.digest)
        from ovship.oci.compression import compressed

        plain = hashlib.sha256()

        def hashed() -> Iterator[bytes]:
            for chunk in chunks:
                plain.update(chunk)
                yield chunk

        blob = self._layout.add_blob(compressed(hashed(), self._compression), f"{LAYER}+{self._compression}")
        return Layer(blob=blob, diff_id=f"sha256:{plain.hexdigest()}")
