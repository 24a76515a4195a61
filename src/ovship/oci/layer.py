"""Layers as streams of bytes. Headers hold only constants, so equal files give equal digests."""

import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from ovship.errors import OvshipError
from ovship.files import CHUNK_BYTES
from ovship.oci.documents import Descriptor
from ovship.oci.layout import Layout

WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"
# tarfile copies what is left of its buffer at every read, which a larger one makes slow for small files.
_TAR_BUFFER_BYTES = 1 << 16
# Long names and attributes, which tarfile reads into memory whole.
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")
_MAX_EXTENSION_BYTES = 1 << 20
_BAD_HEADER = (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError, ValueError, RecursionError)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Member:
    """A file if it has a source or content, a link if it has a target, and otherwise a folder."""

    name: str
    source: Path | None = None
    link_target: str | None = None
    mode: int = 0o755
    content: bytes | None = None

    @property
    def is_file(self) -> bool:
        return self.source is not None or self.content is not None

    @cached_property
    def size(self) -> int:
        return self.source.stat().st_size if self.source else len(self.content or b"")


def file_range(path: Path, start: int, end: int) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while start < end:
            if not (chunk := file.read(min(CHUNK_BYTES, end - start))):
                raise OvshipError(f"{path} became shorter while it was being read")
            start += len(chunk)
            yield chunk


def _parts(members: Sequence[Member]) -> Iterator[tuple[bytes | Path, int]]:
    parents = {str(parent) for member in members for parent in PurePosixPath(member.name).parents[:-1]}
    by_name = {name: Member(name) for name in parents} | {member.name: member for member in members}
    for name in sorted(by_name, key=lambda name: name.split("/")):
        member = by_name[name]
        info = tarfile.TarInfo(name)
        info.mode, info.size, info.linkname = member.mode, member.size, member.link_target or ""
        info.type = tarfile.REGTYPE if member.is_file else tarfile.SYMTYPE if info.linkname else tarfile.DIRTYPE
        # GNU headers, because some scanners misread PAX sizes above 8 GiB.
        header = info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
        padding = -member.size % tarfile.BLOCKSIZE
        yield header, len(header)
        yield member.source or member.content or b"", member.size
        yield bytes(padding), padding
    yield bytes(2 * tarfile.BLOCKSIZE), 2 * tarfile.BLOCKSIZE


def tar_size(members: Sequence[Member]) -> int:
    return sum(size for _, size in _parts(members))


def tar_chunks(members: Sequence[Member], start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """The archive, or a range of it."""
    position = 0
    for part, size in _parts(members):
        first, last = max(start - position, 0), size if end is None else min(end - position, size)
        if first < last:
            yield from file_range(part, first, last) if isinstance(part, Path) else [part[first:last]]
        position += size


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except _BAD_HEADER as error:
            # tarfile takes a damaged header for the archive's end, and the files after it would be missing.
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> object:
        """tarfile's hook for subclasses."""
        if self.size < 0 or (self.type in _EXTENSIONS and self.size > _MAX_EXTENSION_BYTES):
            raise tarfile.ReadError(f"a header has a size of {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def read_members(layout: Layout, layer: Descriptor) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Each entry, with the archive to read it from. The layer's digest is checked at the end."""
    from ovship.oci.compression import decompressed

    chunks = layout.blob_chunks(layer)
    with tarfile.open(
        fileobj=decompressed(chunks), mode="r|", bufsize=_TAR_BUFFER_BYTES, encoding="utf-8", tarinfo=_StrictHeader
    ) as archive:
        for header in archive:
            yield header, archive
    for _ in chunks:
        pass


@contextmanager
def damage_explained(layer: Descriptor) -> Iterator[None]:
    """Goes around a loop over `read_members`, whose body reads from the archive too."""
    from ovship.oci.compression import DAMAGE

    try:
        yield
    except (tarfile.TarError, *DAMAGE) as error:
        raise OvshipError(f"the layer {layer.digest} ({layer.media_type}) is not a valid tar: {error}") from None
