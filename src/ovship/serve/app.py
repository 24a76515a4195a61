"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ovship.engine.text import TextEngine
from ovship.errors import InputError, OvshipError
from ovship.report import first_problem
from ovship.serve.batcher import Batcher
from ovship.serve.wire import ChatRequest, Reply, error_body

MAX_BODY_BYTES = 16 << 20
_CLIENT_LEFT = 499


def _describe(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        return error.detail, error.status_code
    if isinstance(error, ClientDisconnect):
        return "the client left", _CLIENT_LEFT
    return str(error), 400 if isinstance(error, InputError) else 500


async def _error_response(_: Request, error: Exception) -> Response:
    message, status = _describe(error)
    return JSONResponse(error_body(message, status), status)


async def _read_chat(request: Request) -> ChatRequest:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the request is larger than {MAX_BODY_BYTES >> 20} MiB")
    try:
        return ChatRequest.model_validate_json(body)
    except ValidationError as error:
        raise InputError(first_problem(error).replace("Extra inputs are not permitted", "not supported")) from None


async def _joined(pieces: AsyncGenerator[str], request: Request) -> str:
    async def join() -> str:
        return "".join([piece async for piece in pieces])

    # With the body read, the only message left to receive is the client's leaving.
    reply, leaving = asyncio.ensure_future(join()), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((reply, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise ClientDisconnect
        return reply.result()
    finally:
        reply.cancel()
        leaving.cancel()


async def _events(reply: Reply, pieces: AsyncGenerator[str], *, include_usage: bool) -> AsyncIterator[str]:
    def event(document: object) -> str:
        return f"data: {json.dumps(document)}\n\n"

    opening = {"role": "assistant"}
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                yield event(reply.chunk(opening | {"content": piece}))
                opening = {}
    except OvshipError as error:
        yield event(error_body(*_describe(error)))
        return
    yield event(reply.chunk(opening, reply.generation.finish_reason))
    if include_usage:
        yield event(reply.usage_chunk())
    yield "data: [DONE]\n\n"


def _model_status(batcher: Batcher) -> dict[str, object]:
    failure = batcher.failure
    status = {"error_code": "UNKNOWN" if failure else "OK", "error_message": failure.message if failure else "OK"}
    return {"model_version_status": [{"version": "1", "state": "END" if failure else "AVAILABLE", "status": status}]}


def create_app(engines: Sequence[TextEngine]) -> Starlette:
    batchers = {engine.name: Batcher(engine) for engine in engines}
    started = int(time.time())

    async def chat(request: Request) -> Response:
        asked = await _read_chat(request)
        if (batcher := batchers.get(asked.model)) is None:
            raise HTTPException(404, f"there is no model {asked.model!r}; this server has {', '.join(batchers)}")
        if batcher.failure:
            raise HTTPException(503, batcher.failure.message)
        messages = [message.for_template() for message in asked.messages]
        reply = Reply(asked.model, batcher.engine.submit_chat(messages, asked.sampling()))
        pieces = batcher.follow(reply.generation)
        if not asked.stream:
            return JSONResponse(reply.whole(await _joined(pieces, request)))
        events = _events(reply, pieces, include_usage=asked.stream_options.include_usage)
        return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    async def models(_: Request) -> Response:
        data = [{"id": name, "object": "model", "created": started, "owned_by": "ovship"} for name in batchers]
        return JSONResponse({"object": "list", "data": data})

    async def config(_: Request) -> Response:
        return JSONResponse({name: _model_status(batcher) for name, batcher in batchers.items()})

    async def live(_: Request) -> Response:
        return Response()

    async def ready(_: Request) -> Response:
        return Response(status_code=503 if any(batcher.failure for batcher in batchers.values()) else 200)

    routes = [Route("/v1/config", config), Route("/v2/health/live", live), Route("/v2/health/ready", ready)]
    for prefix in ("/v1", "/v3"):
        routes += [Route(f"{prefix}/chat/completions", chat, methods=["POST"]), Route(f"{prefix}/models", models)]
    expected = (HTTPException, OvshipError, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(expected, _error_response))
