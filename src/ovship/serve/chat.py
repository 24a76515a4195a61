"""Chat completions."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.responses import Response

from ovship.engine.jobs import Chat, Delta, TextJob, TokenScore
from ovship.serve import wire
from ovship.serve.choices import answer
from ovship.serve.exchange import Exchange, Stream
from ovship.serve.failures import ApiError
from ovship.serve.media import load_image
from ovship.serve.wire import Strict


class TextPart(Strict):
    type: Literal["text"]
    text: str


class ImageUrl(Strict):
    url: str
    detail: Literal["auto", "high"] = "auto"


class ImagePart(Strict):
    type: Literal["image_url"]
    image_url: ImageUrl


class CalledFunction(Strict):
    name: str
    arguments: str
    parsed_arguments: Any = None
    """The `openai` client adds this, `parsed` and `index` to the messages that it hands back."""


class ToolCall(Strict):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction
    index: int | None = None


class ChatMessage(Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[Annotated[TextPart | ImagePart, Field(discriminator="type")]], wire.items()] = ""
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[ToolCall], wire.items()] = Field(default_factory=list)
    tool_call_id: str | None = None
    parsed: Any = None


class Tool(Strict):
    type: Literal["function"]
    function: wire.Function


class NamedFunction(Strict):
    name: str


class NamedTool(Strict):
    type: Literal["function"]
    function: NamedFunction


class SchemaFormat(Strict):
    type: Literal["json_schema"]
    json_schema: wire.Schema

    def schema_document(self) -> dict[str, Any]:
        return self.json_schema.document


class ChatRequest(wire.GenerationRequest):
    messages: Annotated[list[ChatMessage], wire.items()]
    max_tokens: int | None = Field(None, gt=0)
    max_completion_tokens: int | None = Field(None, gt=0)
    n: int = Field(1, gt=0, le=128)
    logprobs: bool = False
    tools: Annotated[list[Tool], wire.items(512)] = Field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    response_format: wire.PlainFormat | SchemaFormat = Field(
        default=wire.PlainFormat(type="text"), discriminator="type"
    )
    reasoning_effort: wire.Effort | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    modalities: list[Literal["text"]] = Field(default_factory=list)


def past_call(identifier: str, name: str, arguments: str) -> dict[str, Any]:
    """Templates expect the arguments as an object."""
    try:
        parsed = json.loads(arguments or "{}")
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise ApiError(400, f"the arguments of the call {identifier!r:.80} are not JSON") from None
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": parsed}}


async def _for_template(message: ChatMessage, exchange: Exchange) -> dict[str, Any]:
    if "content" not in message.model_fields_set and message.role != "assistant":
        raise ApiError(400, f"a {message.role} message needs content", param="messages")
    content: str | list[str | bytes]
    if isinstance(message.content, str):
        content = message.content
    else:
        content = [
            part.text if isinstance(part, TextPart) else await load_image(part.image_url.url, exchange)
            for part in message.content
        ]
    optional = {
        "name": message.name,
        "reasoning_content": message.reasoning_content,
        "tool_call_id": message.tool_call_id,
        "tool_calls": [past_call(call.id, call.function.name, call.function.arguments) for call in message.tool_calls],
    }
    role = "system" if message.role == "developer" else message.role
    return {"role": role, "content": content} | {name: value for name, value in optional.items() if value}


def _score(score: TokenScore) -> dict[str, Any]:
    text = score.token.decode(errors="backslashreplace")
    return {"token": text, "logprob": score.logprob, "bytes": list(score.token), "top_logprobs": []}


class _ChatShape:
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, *, logprobs: bool) -> None:
        self._logprobs = logprobs
        self._opened: set[int] = set()

    def _message(self, delta: Delta) -> dict[str, Any]:
        message: dict[str, Any] = {}
        if delta.index not in self._opened:
            self._opened.add(delta.index)
            message["role"] = "assistant"
        if delta.content or (message and not delta.calls):
            message["content"] = delta.content
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        if delta.calls:
            message["tool_calls"] = [
                {"id": wire.call_id(), "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in delta.calls
            ]
        return message

    def _scores(self, delta: Delta) -> dict[str, Any] | None:
        return {"content": list(map(_score, delta.scores))} if self._logprobs else None

    def whole(self, delta: Delta) -> dict[str, Any]:
        return {"message": {"content": None} | self._message(delta), "logprobs": self._scores(delta)}

    def chunk(self, delta: Delta) -> dict[str, Any]:
        message = self._message(delta)
        # A choice's calls all come in its last delta.
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        return {"delta": message, "logprobs": self._scores(delta)}


async def chat_completions(exchange: Exchange) -> Response | Stream:
    asked = ChatRequest.from_json(exchange)
    exchange.require(asked.model, TextJob)
    choice, only = (
        (asked.tool_choice, None)
        if isinstance(asked.tool_choice, str)
        else ("required", asked.tool_choice.function.name)
    )
    chat = Chat(
        [await _for_template(message, exchange) for message in asked.messages],
        wire.tools_of([tool.function for tool in asked.tools], choice, only, asked.parallel_tool_calls),
        wire.template_values(asked.chat_template_kwargs, asked.reasoning_effort),
    )
    sampling = asked.sampling(asked.max_completion_tokens or asked.max_tokens, logprobs=asked.logprobs)
    job = TextJob([chat], sampling, asked.n, asked.response_format.schema_document(), asked.stream)
    return await answer(exchange, asked, job, _ChatShape(logprobs=asked.logprobs))
