"""Binds the port, answers probes while the models load, serves, and drains when it is told to stop."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from ovship.errors import OvshipError
from ovship.serve.app import create_app
from ovship.serve.catalog import Catalog, in_background
from ovship.serve.exchange import Service
from ovship.serve.metrics import Metrics
from ovship.serve.options import ServerOptions

_UNSENT_BYTES = 1 << 15
# Longer than the minute after which most proxies drop an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
_GOODBYE_SECONDS = 2
Announce = Callable[[str, list[str]], None]


def _listen(options: ServerOptions) -> socket.socket:
    host, port = options.host, options.port
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(2048)
    except OSError as error:
        raise OvshipError(
            f"cannot listen on {host} port {port}: {error.strerror}", hint="Choose another --port or --host."
        ) from None
    # Without these, the system buffers megabytes for a client that has stopped reading, and keeps its connection.
    for name, value in (("TCP_NOTSENT_LOWAT", _UNSENT_BYTES), ("TCP_USER_TIMEOUT", int(options.send_seconds * 1000))):
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Its own handlers would close the port at once."""
        yield


@contextmanager
def _signals(catalog: Catalog) -> Iterator[list[int]]:
    received: list[int] = []

    def receive(number: int, _: object) -> None:
        received.append(number)
        catalog.is_draining = True

    previous = {number: signal.signal(number, receive) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


async def _run(service: Service, listener: socket.socket, locate: Callable[[], Path], announce: Announce) -> None:
    options, catalog = service.options, service.catalog

    async def manage() -> None:
        await catalog.open(await in_background(locate))
        host = f"[{options.host}]" if ":" in options.host else options.host
        loaded = [name for name, slot in catalog.slots.items() if slot.runner]
        announce(f"http://{host}:{listener.getsockname()[1]}", loaded)
        await catalog.watch()

    server = _Server(_config(service))
    with _signals(catalog) as received:
        serving, managing = asyncio.create_task(server.serve([listener])), asyncio.create_task(manage())
        try:
            while not (received or managing.done() or serving.done()):
                await asyncio.sleep(0.05)
            # New requests now get 503 and readiness fails, while those in progress finish. A second signal ends that.
            deadline = time.monotonic() + options.drain_seconds
            while service.requests and len(received) == 1 and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            if managing.done():
                managing.result()
        finally:
            managing.cancel()
            await catalog.close()
            server.should_exit = True
            await serving
    if received[:1] == [signal.SIGINT]:
        raise KeyboardInterrupt


def _config(service: Service) -> uvicorn.Config:
    return uvicorn.Config(
        create_app(service),
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GOODBYE_SECONDS,
    )


def _is_news(record: logging.LogRecord) -> bool:
    """ASGI's only way to drop a client that has stopped reading is to leave its response unfinished."""
    return "without completing response" not in str(record.msg) and "without starting response" not in str(record.msg)


def serve(label: str, locate: Callable[[], Path], options: ServerOptions, announce: Announce) -> None:
    """`locate` may take long, and until then `label` stands for the models. `announce` gets the URL and their names."""
    metrics = Metrics()
    service = Service(options, Catalog(label, options, metrics), metrics)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    with _listen(options) as listener, asyncio.Runner(loop_factory=uvicorn.Config("").get_loop_factory()) as runner:
        runner.run(_run(service, listener, locate, announce))
