"""gzip and zstd as streams. The bytes do not depend on the number of cores."""

import gzip
import io
import os
import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, cast

import zstandard

from ovship.files import CHUNK_BYTES

DAMAGE = (gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError)
_THREADS = min(os.cpu_count() or 1, 4)
# Deflate, no name, no time, no system.
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Weights hardly repeat, so a longer search costs time and saves nothing.
_GZIP_LEVEL = 1


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def _deflate(block: bytes) -> bytes:
    deflater = zlib.compressobj(_GZIP_LEVEL, wbits=-zlib.MAX_WBITS)
    return deflater.compress(block) + deflater.flush(zlib.Z_SYNC_FLUSH)


def _gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks are deflated side by side into one gzip member, since KServe's reader stops after the first."""
    source, checksum, size = io.BufferedReader(_ChunkReader(chunks)), 0, 0
    pending: deque[Future[bytes]] = deque()
    yield _GZIP_HEADER
    with ThreadPoolExecutor(_THREADS) as pool:
        while block := source.read(CHUNK_BYTES):
            checksum, size = zlib.crc32(block, checksum), size + len(block)
            pending.append(pool.submit(_deflate, block))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    yield zlib.compressobj(wbits=-zlib.MAX_WBITS).flush() + struct.pack("<II", checksum, size % 2**32)


def _zstd(chunks: Iterable[bytes]) -> Iterator[bytes]:
    parameters = zstandard.ZstdCompressionParameters.from_level(3, threads=_THREADS, job_size=2 * CHUNK_BYTES)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def compressed(chunks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    return {"gzip": _gzip, "zstd": _zstd}[compression](chunks)


def decompressed(chunks: Iterable[bytes]) -> IO[bytes]:
    """Goes by the first bytes, as container runtimes do: some tools label a plain tar as gzip."""
    source = io.BufferedReader(_ChunkReader(chunks))
    start = source.peek(len(_ZSTD_MAGIC))
    if start.startswith(_GZIP_HEADER[:3]):
        return cast(IO[bytes], gzip.GzipFile(fileobj=source))
    if start.startswith(_ZSTD_MAGIC):
        return zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
    return source
