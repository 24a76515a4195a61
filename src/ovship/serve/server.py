"""Binds the port, loads the models, and serves until it is stopped."""

import os
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn

from ovship.engine.loading import load_engine, text_models
from ovship.errors import OvshipError

_SHUTDOWN_SECONDS = 10


def _bind(host: str, port: int) -> socket.socket:
    """Before the load, so that a taken port is reported at once. It accepts nothing until the models are ready."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise OvshipError(
            f"cannot listen on {host} port {port}: {error.strerror}", hint="Choose another --port or --host."
        ) from None
    return listener


def serve(path: Path, host: str, port: int, device: str | None, on_ready: Callable[[str, list[str]], None]) -> None:
    """`on_ready` is given the URL and the models' names."""
    with _bind(host, port) as listener:
        engines = [load_engine(model, device) for model in text_models(path)]
        from ovship.serve.app import create_app

        config = uvicorn.Config(create_app(engines), log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        listener.listen(config.backlog)
        shown_host = f"[{host}]" if ":" in host else host
        on_ready(f"http://{shown_host}:{listener.getsockname()[1]}", [engine.name for engine in engines])
        uvicorn.Server(config).run([listener])
