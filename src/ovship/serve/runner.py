"""The server's end of one worker process."""

import asyncio
import itertools
import multiprocessing
import socket
import time
from collections.abc import AsyncGenerator, Callable
from typing import cast

from ovship.engine.jobs import Accepted, Activity, Delta, Done, Event, Job
from ovship.engine.placement import Placement
from ovship.errors import OvshipError
from ovship.repository.models import ServedModel
from ovship.serve.worker import Pulse, frame, take_frames, work

Events = AsyncGenerator[Accepted | Delta | Done]


class Runner(asyncio.Protocol):
    def __init__(self, model: ServedModel, placement: Placement, on_activity: Callable[[Activity], None]) -> None:
        self.model, self.placement = model, placement
        self.failure: OvshipError | None = None
        self._on_activity = on_activity
        self._keys = itertools.count()
        self._listeners: dict[int, asyncio.Queue[Event]] = {}
        self._buffer = bytearray()
        self._has_answered = asyncio.Event()
        self._silent_since: float | None = None
        self._link: asyncio.WriteTransport | None = None
        self._process: multiprocessing.process.BaseProcess | None = None

    async def start(self) -> None:
        """Returns once the model is loaded."""
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = (theirs, self.model, self.placement)
            process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
            process.start()
            self._process = process
            await asyncio.get_running_loop().create_connection(lambda: self, sock=ours)
        await self._has_answered.wait()
        if self.failure:
            raise self.failure

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._link = cast(asyncio.WriteTransport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        for message in take_frames(self._buffer):
            if isinstance(message, Pulse):
                self._deliver(message)
            else:
                self.stop(message)
            self._has_answered.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.stop(OvshipError(f"the process of {self.model.name} ended", hint="It crashed, or ran out of memory."))

    def _deliver(self, pulse: Pulse) -> None:
        for key, event in pulse.events:
            if listener := self._listeners.get(key):
                listener.put_nowait(event)
                if isinstance(event, Done | OvshipError):
                    del self._listeners[key]
        self._on_activity(pulse.activity)
        if not (pulse.is_busy or self._listeners):
            self._silent_since = None
        elif pulse.has_moved or self._silent_since is None:
            self._silent_since = time.monotonic()

    def _order(self, key: int, job: Job | None) -> None:
        if self._link and not self.failure:
            self._link.write(frame((key, job)))
            self._silent_since = self._silent_since or time.monotonic()

    @property
    def has_jobs(self) -> bool:
        return bool(self._listeners)

    @property
    def silent_seconds(self) -> float:
        """How long it has had work without moving on."""
        return time.monotonic() - self._silent_since if self._silent_since else 0

    async def run(self, job: Job) -> Events:
        """Ends with `Done`. Closing it early frees the job."""
        if self.failure:
            raise self.failure
        key = next(self._keys)
        listener = self._listeners[key] = asyncio.Queue()
        try:
            self._order(key, job)
            while True:
                if isinstance(event := await listener.get(), OvshipError):
                    raise event
                yield event
                if isinstance(event, Done):
                    return
        finally:
            if self._listeners.pop(key, None):
                self._order(key, None)

    def stop(self, reason: OvshipError) -> None:
        if self.failure:
            return
        self.failure = reason
        for listener in self._listeners.values():
            listener.put_nowait(reason)
        self._listeners.clear()
        self._has_answered.set()
        self._on_activity(Activity())
        if self._process:
            self._process.kill()
        if self._link:
            self._link.abort()

    async def ended(self) -> None:
        """After `stop`: its memory is free again."""
        while self._process and self._process.is_alive():
            await asyncio.sleep(0.01)
