"""The process that runs one model.

The runtime's step holds the interpreter lock throughout, so in the server's own process a long step would
silence its probes. A crash in native code also ends only this process.
"""

import os
import pickle
import select
import signal
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ovship.engine.jobs import Accepted, Activity, Done, Engine, Event, Job, TokenizeJob
from ovship.engine.loading import load_engine
from ovship.engine.placement import Placement
from ovship.errors import OvshipError, root_cause
from ovship.repository.models import ServedModel

_HEADER = struct.Struct("<Q")
_READ_BYTES = 1 << 18
# Steps with nothing to show are reported this often. Waking the server for each would cost the engine a core.
_QUIET_SECONDS = 0.25
# Under a flood of requests, those that are running still get their steps.
_INTAKE_SECONDS = 0.1

Order = tuple[int, Job | None]
"""A job under its key, or None to cancel it."""


@dataclass(frozen=True)
class Pulse:
    """The first tells that the model is loaded. An `OvshipError` in place of one is the worker's last word."""

    events: list[tuple[int, Event]]
    activity: Activity
    is_busy: bool
    has_moved: bool


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _HEADER.pack(len(data)) + data


def take_frames(buffer: bytearray) -> Iterator[Any]:
    """The whole messages at the buffer's start. Both ends of the socket are ours, so pickle is safe."""
    while len(buffer) >= _HEADER.size and len(buffer) >= (end := _HEADER.size + _HEADER.unpack_from(buffer)[0]):
        message = pickle.loads(buffer[_HEADER.size : end])
        del buffer[:end]
        yield message


def _orders(link: socket.socket, buffer: bytearray, *, wait: bool) -> Iterator[Order]:
    until = None
    while select.select([link], [], [], None if wait else 0)[0]:
        wait, until = False, until or time.monotonic() + _INTAKE_SECONDS
        if not (data := link.recv(_READ_BYTES)):
            raise ConnectionResetError
        buffer += data
        yield from take_frames(buffer)
        if time.monotonic() > until:
            return


def _start(engine: Engine, key: int, job: Job) -> Event | None:
    try:
        if isinstance(job, TokenizeJob):
            return Done(engine.tokenize(job))
        engine.submit(key, job)
    except OvshipError as error:
        return error
    except Exception as error:  # one request's fault must not end the others
        return OvshipError(f"the request could not be prepared: {root_cause(str(error)) or type(error).__name__}")
    return Accepted() if getattr(job, "stream", False) else None


def _run(link: socket.socket, engine: Engine) -> None:
    buffer = bytearray()
    reported = 0.0
    while True:
        events: list[tuple[int, Event]] = []
        for key, job in _orders(link, buffer, wait=not engine.is_busy):
            if job is None:
                engine.cancel(key)
            elif event := _start(engine, key, job):
                events.append((key, event))
        stepped = engine.step() if engine.is_busy else []
        events += stepped or ()
        is_due = stepped is not None and time.monotonic() - reported > _QUIET_SECONDS
        if events or is_due or not engine.is_busy:
            link.sendall(frame(Pulse(events, engine.take_activity(), engine.is_busy, stepped is not None)))
            reported = time.monotonic()


def work(link: socket.socket, model: ServedModel, placement: Placement) -> None:
    # A terminal or a service manager signals the whole group, but the server has to drain first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # The runtime prints, and standard output is for the server's own result.
    os.dup2(2, 1)
    link.setblocking(True)
    with suppress(ConnectionError):  # the server has ended
        try:
            engine = load_engine(model, placement)
            link.sendall(frame(Pulse([], Activity(), is_busy=False, has_moved=True)))
            _run(link, engine)
        except OvshipError as error:
            link.sendall(frame(error))
    # The runtime's destructors complain about requests in progress, and nothing needs saving.
    os._exit(0)
