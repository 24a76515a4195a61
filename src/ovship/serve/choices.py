"""What chat completions and completions share: an envelope around choices, whole or streamed."""

import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any, Protocol

from starlette.responses import Response

from ovship.engine.jobs import Delta, Done, TextJob, Usage
from ovship.serve.exchange import Exchange, Stream, event, json_response
from ovship.serve.runner import Events
from ovship.serve.wire import GenerationRequest


class Shape(Protocol):
    id_prefix: str
    whole_kind: str
    chunk_kind: str

    def whole(self, delta: Delta) -> dict[str, Any]: ...

    def chunk(self, delta: Delta) -> dict[str, Any]: ...


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


async def _chunks(events: Events, envelope: dict[str, Any], shape: Shape, *, with_usage: bool) -> AsyncGenerator[bytes]:
    async for item in events:
        if isinstance(item, Delta):
            choice = {"index": item.index, **shape.chunk(item), "finish_reason": item.finish_reason}
            yield event(envelope | {"choices": [choice]})
        elif isinstance(item, Done):
            usage = event(envelope | {"choices": [], "usage": _usage(item.result)}) if with_usage else b""
            yield usage + b"data: [DONE]\n\n"


async def answer(exchange: Exchange, asked: GenerationRequest, job: TextJob, shape: Shape) -> Response | Stream:
    events = exchange.start(asked.model, job)
    envelope = {
        "id": f"{shape.id_prefix}-{uuid.uuid4().hex}",
        "object": shape.chunk_kind if job.stream else shape.whole_kind,
        "created": int(time.time()),
        "model": asked.model,
    }
    if job.stream:
        # Until the engine has accepted the job, a refusal can still be a status.
        await anext(events)
        return Stream(_chunks(events, envelope, shape, with_usage=asked.stream_options.include_usage))
    *deltas, done = [item async for item in events]
    assert isinstance(done, Done)
    choices = [
        {"index": delta.index, **shape.whole(delta), "finish_reason": delta.finish_reason}
        for delta in sorted((item for item in deltas if isinstance(item, Delta)), key=lambda delta: delta.index)
    ]
    return json_response(envelope | {"choices": choices, "usage": _usage(done.result)})
