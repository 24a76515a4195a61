"""The Responses API's request. The server keeps no conversations, so each request brings its whole input."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag
from starlette.responses import Response

from ovship.engine.jobs import Chat, TextJob
from ovship.serve import wire
from ovship.serve.chat import past_call
from ovship.serve.exchange import Exchange, Stream, json_response
from ovship.serve.media import load_image
from ovship.serve.response_items import ResponseWriter
from ovship.serve.wire import Strict


class TextPart(Strict):
    type: Literal["input_text", "output_text", "reasoning_text", "summary_text"]
    text: str
    parsed: Any = None


class ImagePart(Strict):
    type: Literal["input_image"]
    image_url: str
    detail: Literal["auto", "high"] = "auto"


Content = str | Annotated[list[Annotated[TextPart | ImagePart, Field(discriminator="type")]], wire.items()]


class _Item(Strict):
    id: str | None = None
    status: str | None = None


class MessageItem(_Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(_Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str
    parsed_arguments: Any = None


class CallOutputItem(_Item):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


class ReasoningItem(_Item):
    type: Literal["reasoning"]
    summary: list[TextPart] = Field(default_factory=list)
    content: list[TextPart] = Field(default_factory=list)


Item = Annotated[
    Annotated[MessageItem, Tag("message")]
    | Annotated[CallItem, Tag("function_call")]
    | Annotated[CallOutputItem, Tag("function_call_output")]
    | Annotated[ReasoningItem, Tag("reasoning")],
    Discriminator(
        lambda item: str(item.get("type") or "message") if isinstance(item, dict) else None,
        custom_error_type="unsupported_item",
        custom_error_message="not supported: an item is a message, a function call, its output, or reasoning",
    ),
]


class Tool(wire.Function):
    type: Literal["function"]


class NamedTool(Strict):
    type: Literal["function"]
    name: str


class SchemaFormat(wire.Schema):
    type: Literal["json_schema"]

    def schema_document(self) -> dict[str, Any]:
        return self.document


class TextOptions(Strict):
    format: wire.PlainFormat | SchemaFormat = Field(default=wire.PlainFormat(type="text"), discriminator="type")


class Reasoning(Strict):
    effort: wire.Effort | None = None


class ResponsesRequest(wire.GenerationRequest):
    input: str | Annotated[list[Item], wire.items()]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, gt=0)
    tools: Annotated[list[Tool], wire.items(512)] = Field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    truncation: Literal["disabled"] = "disabled"
    background: Literal[False] = False


_ECHOED = {
    "model", "instructions", "max_output_tokens", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning",
    "temperature", "top_p", "metadata", "truncation", "store",
}  # fmt: skip


async def _content(content: Content, exchange: Exchange) -> str | list[str | bytes]:
    if isinstance(content, str):
        return content
    return [part.text if isinstance(part, TextPart) else await load_image(part.image_url, exchange) for part in content]


async def _messages(asked: ResponsesRequest, exchange: Exchange) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": asked.instructions}] if asked.instructions else []

    def turn(*, is_over_with: tuple[str, ...] = ()) -> dict[str, Any]:
        """A chat has one message for the reasoning, text and calls that are separate items here."""
        if not messages or messages[-1]["role"] != "assistant" or any(map(messages[-1].get, is_over_with)):
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    for item in [MessageItem(role="user", content=asked.input)] if isinstance(asked.input, str) else asked.input:
        if isinstance(item, ReasoningItem):
            thought = "\n".join(part.text for part in item.content or item.summary)
            turn(is_over_with=("content", "tool_calls", "reasoning_content"))["reasoning_content"] = thought
        elif isinstance(item, CallItem):
            turn().setdefault("tool_calls", []).append(past_call(item.call_id, item.name, item.arguments))
        elif isinstance(item, CallOutputItem):
            output = await _content(item.output, exchange)
            messages.append({"role": "tool", "content": output, "tool_call_id": item.call_id})
        elif item.role == "assistant":
            turn(is_over_with=("content", "tool_calls"))["content"] = await _content(item.content, exchange)
        else:
            role = "system" if item.role == "developer" else item.role
            messages.append({"role": role, "content": await _content(item.content, exchange)})
    return messages


async def responses(exchange: Exchange) -> Response | Stream:
    asked = ResponsesRequest.from_json(exchange)
    exchange.require(asked.model, TextJob)
    choice, only = (
        (asked.tool_choice, None) if isinstance(asked.tool_choice, str) else ("required", asked.tool_choice.name)
    )
    chat = Chat(
        await _messages(asked, exchange),
        wire.tools_of(asked.tools, choice, only, asked.parallel_tool_calls),
        wire.template_values(asked.chat_template_kwargs, asked.reasoning.effort),
    )
    job = TextJob([chat], asked.sampling(asked.max_output_tokens), 1, asked.text.format.schema_document(), asked.stream)
    events = exchange.start(asked.model, job)
    writer = ResponseWriter(asked.model_dump(include=_ECHOED, by_alias=True))
    if asked.stream:
        await anext(events)
        return Stream(writer.stream(events), writer.failure)
    async for _ in writer.stream(events):
        pass
    return json_response(writer.response)
