"""One blob into a registry: mounted, or in chunks that can be resumed, or in one PUT."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from ovship import places
from ovship.errors import OvshipError
from ovship.files import key_of
from ovship.oci.connection import Body
from ovship.oci.documents import Descriptor
from ovship.oci.errors import NotFoundError, RefusedError, TransientError
from ovship.oci.limits import may_take_chunks
from ovship.oci.parallel import Meter
from ovship.oci.registry import Registry, Reply
from ovship.staging import locked

# Under the 100 MB that common proxies allow in a request, and large enough that a request's own cost vanishes.
CHUNK_BYTES = 64 << 20
_OCTETS = {"Content-Type": "application/octet-stream"}
# Some registries and proxies refuse a chunk by hanging up or with a 500.
_FRUITLESS_CHUNKS = 3
# A registry may hash or copy the whole blob before it answers the last request.
_COMMIT_BYTES_PER_SECOND = 20e6

Read = Callable[[int, int], Iterator[bytes]]


@dataclass
class Session:
    location: str
    offset: int = 0
    least_chunk: int = 0

    @classmethod
    def of(cls, reply: Reply) -> "Session":
        if not reply.location:
            raise OvshipError("the registry began an upload without saying where to send it")
        least = reply.headers.get("OCI-Chunk-Min-Length", "")
        return cls(reply.location, least_chunk=int(least) if re.fullmatch(r"\d{1,15}", least) else 0)


def _held_bytes(reply: Reply) -> int | None:
    match = re.fullmatch(r"(?:bytes[= ])?0-(-?\d{1,15})", reply.headers.get("Range", ""))
    # An empty upload is also written 0-0.
    return (int(match[1]) + 1 if int(match[1]) > 0 else 0) if match else None


def begin(registry: Registry) -> Session:
    return Session.of(registry.call_once("POST", "blobs/uploads/", accept=(202,)))


def cancel(registry: Registry, session: Session) -> None:
    with suppress(OvshipError):  # the registry drops it in time anyway
        registry.call_once("DELETE", session.location, accept=(202, 204))


def send_chunk(registry: Registry, session: Session, size: int, read: Read) -> None:
    start = session.offset
    end = min(size, start + max(CHUNK_BYTES, session.least_chunk))
    headers = _OCTETS | {"Content-Range": f"{start}-{end - 1}"}
    body = Body(end - start, lambda: read(start, end))
    reply = registry.call_once("PATCH", session.location, headers, body, accept=(202, 204))
    if end > 1 and _held_bytes(reply) not in (None, end):
        raise RefusedError(f"{registry.host} did not add a chunk to the upload", reply.status)
    session.location, session.offset = reply.location or session.location, end


class Upload:
    def __init__(self, registry: Registry, blob: Descriptor, read: Read, meter: Meter) -> None:
        self.sent_bytes = 0
        self._registry = registry
        self._blob = blob
        self._read = read
        self._meter = meter
        self._backoff = registry.connection.backoff()
        self._in_chunks = blob.size > CHUNK_BYTES and may_take_chunks(registry.reference)
        self._took_a_chunk = False
        self._session: Session | None = None
        self._interrupted = False
        self._record = _record_path(registry, blob)

    def run(self, mount_from: Sequence[str] = (), started: Session | None = None) -> None:
        """`started` already holds the blob's first bytes."""
        # Two runs must not write into one session.
        with locked(self._record) if self._in_chunks else nullcontext():
            self._session = started
            if self._in_chunks and not started:
                self._recall()
            while not self._try(mount_from):
                pass
            self._record.unlink(missing_ok=True)
        self._meter.reach(self._blob.size)

    def _try(self, mount_from: Sequence[str]) -> bool:
        inherited = self._session is not None
        try:
            # The last try may have ended well, with only its answer lost.
            if self._interrupted and self._registry.has_blob(self._blob):
                return True
            if self._interrupted and self._session:
                self._catch_up(self._session)
            if not self._session and self._mount(mount_from):
                return True
            self._session = self._session or begin(self._registry)
            self._finish(self._session)
            return True
        except TransientError as error:
            self._backoff.wait(error)
            self._interrupted = True
            if not self._took_a_chunk and self._backoff.failures >= _FRUITLESS_CHUNKS:
                self._in_chunks = False
            if not self._in_chunks:
                self._abandon()
        except (RefusedError, NotFoundError):
            if not (self._in_chunks and self._session):
                raise
            # An old session may just have expired. A new one that is refused means that chunks are.
            self._in_chunks = inherited
            self._abandon()
        return False

    def _mount(self, repositories: Sequence[str]) -> bool:
        for repository in repositories:
            self._abandon()
            path = "blobs/uploads/?" + urlencode({"mount": self._blob.digest, "from": repository})
            with suppress(RefusedError, NotFoundError):  # this user may not read that repository
                reply = self._registry.call_once("POST", path, accept=(201, 202), also_pull=repository)
                if reply.status == 201:
                    return True
                self._session = Session.of(reply)
        return False

    def _catch_up(self, session: Session) -> None:
        reply = self._registry.call_once("GET", session.location, accept=(200, 202, 204))
        held = _held_bytes(reply)
        if held is None or held > self._blob.size:
            raise RefusedError(f"{self._registry.host} does not say how much of an upload it holds", reply.status)
        session.location, session.offset = reply.location or session.location, held
        self._reached(held)

    def _finish(self, session: Session) -> None:
        size = self._blob.size
        while self._in_chunks and session.offset < size:
            self._remember(session)
            send_chunk(self._registry, session, size, self._counted)
            self._reached(session.offset)
        url = f"{session.location}{'&' if '?' in session.location else '?'}digest={self._blob.digest}"
        body = b"" if self._in_chunks or not size else Body(size, lambda: self._counted(0, size))
        self._registry.call_once("PUT", url, _OCTETS, body, accept=(201, 204), patience=size / _COMMIT_BYTES_PER_SECOND)

    def _reached(self, offset: int) -> None:
        self._took_a_chunk |= offset > 0
        self._backoff.reached(offset)

    def _counted(self, start: int, end: int) -> Iterator[bytes]:
        for chunk in self._read(start, end):
            yield chunk
            start += len(chunk)
            self.sent_bytes += len(chunk)
            self._meter.reach(start)

    def _abandon(self) -> None:
        if self._session:
            cancel(self._registry, self._session)
            self._session = None
            self._record.unlink(missing_ok=True)

    def _remember(self, session: Session) -> None:
        self._record.touch(mode=0o600)  # a location may be signed
        self._record.write_text(f"{session.least_chunk} {session.location}\n", encoding="utf-8")

    def _recall(self) -> None:
        self._interrupted = True  # or finished, by the run that held the lock
        with suppress(FileNotFoundError):
            # Without its line end, the record was cut short.
            if match := re.fullmatch(r"(\d+) (.+)\n", self._record.read_text(encoding="utf-8", errors="replace")):
                self._session = Session(match[2], least_chunk=int(match[1]))


def _record_path(registry: Registry, blob: Descriptor) -> Path:
    place = (registry.connection.access.plain_http, registry.host, registry.reference.api_repository)
    return places.home() / "uploads" / key_of(place, blob.digest)
