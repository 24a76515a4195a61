"""Uploads a layer's first chunks while it is still being hashed: only an upload's last request names the digest."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from threading import Event

from ovship.errors import OvshipError
from ovship.oci import upload
from ovship.oci.layer import Member, tar_chunks, tar_size
from ovship.oci.layout import Layout
from ovship.oci.limits import may_take_chunks
from ovship.oci.parallel import start_thread
from ovship.oci.registry import Registry

# Each chunk goes through the layer's files from the first, which for many files costs more than it saves.
_MOST_FILES = 100


class HeadStart:
    """Does nothing unless the layer is new to the store and the repository, so that no known byte is sent again."""

    def __init__(self, registry: Registry, layout: Layout, members: Sequence[Member]) -> None:
        self._registry = registry
        self._members = members
        self._size = tar_size(members) if len(members) <= _MOST_FILES else 0
        self._session: upload.Session | None = None
        self._stop = Event()
        worthwhile = self._size > upload.CHUNK_BYTES and may_take_chunks(registry.reference)
        is_new = worthwhile and all(path.stat().st_size != self._size for path in layout.blob_paths())
        self._thread = start_thread(self._run) if is_new else None

    def _run(self) -> None:
        # Whatever goes wrong here is met again, and reported, by the push itself.
        with suppress(OvshipError, OSError, ValueError):
            reply = self._registry.call_once("GET", "tags/list?n=1", accept=(200, 404))
            listing = json.loads(reply.content) if reply.status == 200 else {}
            if not isinstance(listing, dict) or listing.get("tags"):
                return
            session = upload.begin(self._registry)
            try:
                while session.offset < self._size and not self._stop.is_set():
                    upload.send_chunk(self._registry, session, self._size, partial(tar_chunks, self._members))
            except OvshipError:
                upload.cancel(self._registry, session)
                raise
            self._session = session

    def stop(self) -> None:
        self._stop.set()

    def hand_over(self) -> upload.Session | None:
        """Waits for the chunk that is on its way."""
        self.stop()
        if self._thread:
            self._thread.join()
        return self._session
