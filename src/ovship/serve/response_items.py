"""Builds a Responses API reply, and the events that tell of each part as it is built."""

import time
import uuid
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from ovship.engine.jobs import Call, Delta, Done, Usage
from ovship.serve.exchange import event
from ovship.serve.failures import ApiError
from ovship.serve.runner import Events
from ovship.serve.wire import call_id

# For each kind of text: its item, and what its part and its events carry besides.
_TEXTS: dict[str, tuple[str, dict[str, Any], dict[str, Any], dict[str, Any]]] = {
    "reasoning_text": ("rs", {"type": "reasoning", "summary": []}, {}, {}),
    "output_text": ("msg", {"type": "message", "role": "assistant"}, {"annotations": []}, {"logprobs": []}),
}


def _identifier(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


class ResponseWriter:
    def __init__(self, echoed: dict[str, Any]) -> None:
        self._output: list[dict[str, Any]] = []
        self.response = echoed | {
            "id": _identifier("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "usage": None,
        }
        self._sequence = -1
        self._open_kind: str | None = None
        self._pieces: list[str] = []
        self._status = "completed"

    def _event(self, name: str, /, **fields: Any) -> bytes:
        self._sequence += 1
        return event({"type": f"response.{name}", "sequence_number": self._sequence, **fields}, f"response.{name}")

    def _about_item(self, name: str, /, **fields: Any) -> bytes:
        return self._event(name, output_index=len(self._output) - 1, item_id=self._output[-1]["id"], **fields)

    def _open_item(self, prefix: str, fields: dict[str, Any]) -> bytes:
        self._output.append({"id": _identifier(prefix), "status": "in_progress", **fields})
        return self._event("output_item.added", output_index=len(self._output) - 1, item=self._output[-1])

    def _close_item(self, status: str, **fields: Any) -> bytes:
        self._output[-1] |= {"status": status, **fields}
        return self._event("output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _add_text(self, kind: str, text: str) -> Iterator[bytes]:
        prefix, item, part, extra = _TEXTS[kind]
        if self._open_kind != kind:
            yield from self._close_text("completed")
            self._open_kind = kind
            yield self._open_item(prefix, item | {"content": []})
            yield self._about_item("content_part.added", content_index=0, part={"type": kind, "text": "", **part})
        self._pieces.append(text)
        yield self._about_item(f"{kind}.delta", content_index=0, delta=text, **extra)

    def _close_text(self, status: str) -> Iterator[bytes]:
        if (kind := self._open_kind) is None:
            return
        text, self._pieces, self._open_kind = "".join(self._pieces), [], None
        _, _, part, extra = _TEXTS[kind]
        part = {"type": kind, "text": text, **part}
        yield self._about_item(f"{kind}.done", content_index=0, text=text, **extra)
        yield self._about_item("content_part.done", content_index=0, part=part)
        yield self._close_item(status, content=[part])

    def _add_call(self, call: Call) -> Iterator[bytes]:
        yield self._open_item("fc", {"type": "function_call", "call_id": call_id(), "name": call.name, "arguments": ""})
        yield self._about_item("function_call_arguments.delta", delta=call.arguments)
        yield self._about_item("function_call_arguments.done", name=call.name, arguments=call.arguments)
        yield self._close_item("completed", arguments=call.arguments)

    def _add(self, delta: Delta) -> Iterator[bytes]:
        if delta.reasoning:
            yield from self._add_text("reasoning_text", delta.reasoning)
        if delta.content or (delta.finish_reason and not (self._output or delta.calls)):
            yield from self._add_text("output_text", delta.content)
        if delta.finish_reason:
            self._status = "incomplete" if delta.finish_reason == "length" else "completed"
            yield from self._close_text(self._status)
        for call in delta.calls:
            yield from self._add_call(call)

    def _finish(self, usage: Usage) -> bytes:
        self.response["status"] = self._status
        if self._status == "incomplete":
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        self.response["usage"] = {
            "input_tokens": usage.prompt_tokens,
            # The runtime does not tell how much of a prompt its prefix cache had.
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }
        return self._event(self._status, response=self.response)

    async def stream(self, events: Events) -> AsyncGenerator[bytes]:
        yield self._event("created", response=self.response) + self._event("in_progress", response=self.response)
        async for item in events:
            if isinstance(item, Delta):
                yield b"".join(self._add(item))
            elif isinstance(item, Done):
                yield self._finish(item.result)

    def failure(self, error: ApiError) -> bytes:
        code = "rate_limit_exceeded" if error.status == 429 else "server_error"
        self.response |= {"status": "failed", "error": {"code": code, "message": error.message}}
        return self._event("failed", response=self.response)
