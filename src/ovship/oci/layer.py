"""Layers as streams of bytes. Headers hold only constants, so equal files give equal digests."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ovship.errors import OvshipError
from ovship.files import CHUNK_BYTES, read_chunks
from ovship.oci.documents import Descriptor
from ovship.oci.layout import Layout


@dataclass(frozen=True)
class Member:
    """A file if it has a source, a link if it has a target, and otherwise a folder."""

    name: str
    source: Path | None = None
    link_target: str | None = None
    mode: int = 0o755

    @property
    def size(self) -> int:
        return self.source.stat().st_size if self.source else 0


def tar_chunks(members: Sequence[Member]) -> Iterator[bytes]:
    parents = {str(parent) for member in members for parent in PurePosixPath(member.name).parents[:-1]}
    by_name = {name: Member(name) for name in parents} | {member.name: member for member in members}
    for name in sorted(by_name, key=lambda name: name.split("/")):
        member = by_name[name]
        header = tarfile.TarInfo(name)
        header.mode, header.size, header.linkname = member.mode, member.size, member.link_target or ""
        header.type = tarfile.REGTYPE if member.source else tarfile.SYMTYPE if header.linkname else tarfile.DIRTYPE
        # GNU headers, because some scanners misread PAX sizes above 8 GiB.
        yield header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
        if member.source:
            yield from _exactly(member.source, header.size)
            yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _exactly(path: Path, size: int) -> Iterator[bytes]:
    for chunk in read_chunks(path):
        size -= len(chunk)
        yield chunk
    if size:
        raise OvshipError(f"{path} changed while it was being packed")


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)

    def read(self, size: int = -1) -> bytes:
        # tarfile's stream mode takes pieces of any size.
        return next(self._chunks, b"")


def read_members(layout: Layout, layer: Descriptor) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Each entry, with the archive to read it from. The layer's digest is checked at the end."""
    chunks = layout.blob_chunks(layer)
    try:
        with tarfile.open(fileobj=_ChunkReader(chunks), mode="r|*", bufsize=CHUNK_BYTES, encoding="utf-8") as archive:
            for header in archive:
                yield header, archive
    except tarfile.TarError as error:
        raise OvshipError(
            f"the layer {layer.digest} ({layer.media_type}) is not a plain or gzip tar: {error}"
        ) from None
    for _ in chunks:
        pass
