"""What every request for a model goes through: the key, the limits, the deadline, and a client that leaves."""

import asyncio
import hmac
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ovship.engine.jobs import Done, Job
from ovship.engine.loading import TASKS
from ovship.errors import InputError, OvshipError
from ovship.serve.catalog import Catalog
from ovship.serve.failures import ApiError
from ovship.serve.metrics import Metrics
from ovship.serve.options import ServerOptions
from ovship.serve.runner import Events

_CLIENT_LEFT = 499
# All bodies in memory together may be this many times the largest.
_LARGE_BODIES = 16
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def json_response(document: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(document, inf_nan_mode="null"), status, headers, "application/json")


def error_response(error: OvshipError) -> Response:
    failure = ApiError.of(error)
    return json_response(failure.body, failure.status, failure.headers)


def event(document: object, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + to_json(document) + b"\n\n"


@dataclass(frozen=True)
class Stream:
    chunks: AsyncGenerator[bytes]
    last_word: Callable[[ApiError], bytes] = lambda error: event(error.body)
    """For a failure after the status has been sent."""


@dataclass
class Service:
    options: ServerOptions
    catalog: Catalog
    metrics: Metrics
    requests: int = 0
    body_bytes: int = 0

    def authorize(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        # Any page that the user opens could otherwise post to a server on their own machine.
        if scope["method"] == "POST" and headers.get("sec-fetch-site") == "cross-site":
            raise ApiError(403, "requests from other sites' pages are refused")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        key = self.options.api_key
        if key and not (
            scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
        ):
            raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")


class Exchange:
    def __init__(self, service: Service, scope: Scope) -> None:
        self.service = service
        self.headers = Headers(scope=scope)
        self.body = bytearray()
        self.model = ""
        self.status = _CLIENT_LEFT
        self.cleanup = AsyncExitStack()
        self._held_bytes = 0
        self.cleanup.callback(self._release)

    def hold(self, count: int) -> None:
        """Counts a body, or the images that it names, against the limits."""
        limit = self.service.options.max_body_mib
        self._held_bytes += count
        self.service.body_bytes += count
        if self._held_bytes > limit << 20:
            raise ApiError(413, f"the request is larger than the limit of {limit} MiB", code="request_too_large")
        if self.service.body_bytes > _LARGE_BODIES * limit << 20:
            raise ApiError(429, "the server holds too many large requests", code="server_busy")

    def _release(self) -> None:
        self.service.body_bytes -= self._held_bytes

    def require(self, model: str, kind: type) -> None:
        task = TASKS[self.service.catalog.runner(model).model.graph.calculator]
        self.model = model
        if kind not in task.jobs:
            raise InputError(f"{model} is for {task.label}, and does not answer on this route")

    def start(self, model: str, job: Job) -> Events:
        """The job is cancelled when the exchange ends, however it does."""
        self.require(model, type(job))
        events = self.service.catalog.runner(model).run(job)
        self.cleanup.push_async_callback(events.aclose)
        return events

    async def result(self, model: str, job: Job) -> Any:
        return next(item.result for item in [each async for each in self.start(model, job)] if isinstance(item, Done))


Handler = Callable[[Exchange], Awaitable[Response | Stream]]


class Endpoint:
    """An ASGI application around one handler."""

    def __init__(self, service: Service, route: str, handler: Handler) -> None:
        self._service, self._route, self._handler = service, route, handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, began = self._service, time.monotonic()
        exchange = Exchange(service, scope)
        service.requests += 1
        try:
            await self._answer(exchange, scope, receive, send)
        except ConnectionAbortedError:
            exchange.status = _CLIENT_LEFT
        finally:
            service.requests -= 1
            service.metrics.count_request(exchange.model, self._route, exchange.status, time.monotonic() - began)

    async def _answer(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> None:
        options = self._service.options
        reply: Response | Stream | None = None
        try:
            async with exchange.cleanup, _Deadline(options.request_seconds) as deadline:
                self._service.authorize(scope)
                if self._service.requests > options.max_requests:
                    raise ApiError(429, f"the server is full with {options.max_requests} requests", code="server_busy")
                await _read_body(exchange, receive, options.send_seconds)
                deadline.end_when_client_leaves(receive)
                reply = await self._handler(exchange)
                if isinstance(reply, Stream):
                    await self._stream(reply, send)
            exchange.status = 200
            ending = b""
        except OvshipError as error:
            failure = ApiError.of(error)
            exchange.status = failure.status
            if isinstance(reply, Stream):
                ending = reply.last_word(failure)
            else:
                reply = error_response(failure)
        if isinstance(reply, Stream):
            await self._send(send, ending, more=False)
        elif reply:
            await reply(scope, receive, send)

    async def _stream(self, reply: Stream, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        async with aclosing(reply.chunks):
            async for chunk in reply.chunks:
                await self._send(send, chunk, more=True)

    async def _send(self, send: Send, chunk: bytes, *, more: bool) -> None:
        try:
            async with asyncio.timeout(self._service.options.send_seconds):
                await send({"type": "http.response.body", "body": chunk, "more_body": more})
        except TimeoutError:
            raise ConnectionAbortedError from None


class _Deadline:
    """Interrupts its block when the time is up, or sooner if the client leaves."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(seconds)
        self._watcher: asyncio.Task[None] | None = None

    def end_when_client_leaves(self, receive: Receive) -> None:
        async def watch() -> None:
            # With the body read, the only message left to receive is the client's leaving.
            await receive()
            if not self._timeout.expired():
                self._timeout.reschedule(0)

        self._watcher = asyncio.create_task(watch())

    async def __aenter__(self) -> "_Deadline":
        await self._timeout.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> None:
        has_left = self._watcher is not None and not self._watcher.cancel()
        try:
            await self._timeout.__aexit__(*raised)
        except TimeoutError:
            if has_left:
                raise ConnectionAbortedError from None
            raise ApiError(504, f"the request passed its deadline of {self._seconds:g} s", code="timeout") from None


async def _read_body(exchange: Exchange, receive: Receive, patience: float) -> None:
    limit = exchange.service.options.max_body_mib << 20
    if (declared := int(exchange.headers.get("content-length", 0))) > limit:
        exchange.hold(declared)
    while True:
        try:
            async with asyncio.timeout(patience):
                message = await receive()
        except TimeoutError:
            raise ApiError(408, f"the request's body stopped arriving for {patience:g} s") from None
        if message["type"] == "http.disconnect":
            raise ConnectionAbortedError
        exchange.hold(len(message["body"]))
        exchange.body += message["body"]
        if not message.get("more_body"):
            return
