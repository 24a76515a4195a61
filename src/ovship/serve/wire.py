"""What the routes' request types share. A parameter that is not supported is refused, not ignored."""

import secrets
import string
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ovship.engine.jobs import Sampling, Tools
from ovship.errors import InputError
from ovship.serve.exchange import Exchange
from ovship.serve.failures import ApiError

MAX_ITEMS = 10_000
_Stop = Annotated[str, Field(max_length=1000)]
# Lower temperatures overflow the sampler, and mean the same as none.
_COLDEST = 1e-4
_DEFAULT_TOP_K, _WHOLE_VOCABULARY = 40, 2**64 - 1
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh"]


def items(most: int = MAX_ITEMS, least: int = 1) -> Any:
    return Field(min_length=least, max_length=most, fail_fast=True)


def call_id() -> str:
    """Mistral's template takes nine letters or digits, and nothing else."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def _refusal(error: ValidationError) -> ApiError:
    # Of a union's failures, the one that got furthest into the value is the one meant.
    problem = max(error.errors(include_input=False, include_url=False), key=lambda problem: len(problem["loc"]))
    steps = [str(step) for step in problem["loc"] if step not in ("str", "int") and not {"[", "-"} & set(str(step))]
    place = ".".join(steps)[:200]
    if problem["type"] == "extra_forbidden":
        return ApiError(400, f"{place}: not supported", code="unsupported_parameter", param=place)
    text = problem["msg"].removeprefix("Value error, ")[:500]
    if problem["type"] == "literal_error":
        text = text.replace("Input should be", "not supported with this value; it should be")
    return ApiError(400, f"{place}: {text}" if place else text, param=place or None)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, data: Any) -> Any:
        """Clients send null for what they do not use, and return our own messages with such fields."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, [])}

    @classmethod
    def from_json(cls, exchange: Exchange) -> Self:
        try:
            return cls.model_validate_json(exchange.body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            raise _refusal(error) from None

    @classmethod
    async def from_form(cls, exchange: Exchange) -> Self:
        async def body() -> Any:
            yield bytes(exchange.body)

        if not exchange.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise InputError("this route takes multipart/form-data")
        parser = MultiPartParser(exchange.headers, body(), max_files=4, max_fields=64)
        # The root file system may be read-only.
        parser.spool_max_size = len(exchange.body)
        fields: dict[str, Any] = {}
        try:
            for name, value in (await parser.parse()).multi_items():
                content = await value.read() if isinstance(value, UploadFile) else value
                if name.endswith("[]"):
                    fields.setdefault(name, []).append(content)
                else:
                    fields[name] = content
            return cls.model_validate(fields)
        except ValidationError as error:
            raise _refusal(error) from None
        except (MultiPartException, ValueError, LookupError) as error:
            raise InputError(f"the form is damaged: {error}") from None


class ModelRequest(Strict):
    model: str
    # Labels for the caller's own records, which ask nothing of the model.
    user: str | None = None


class StreamOptions(Strict):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class GenerationRequest(ModelRequest):
    """OpenAI's sampling parameters, and those that OVMS adds."""

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int = Field(_DEFAULT_TOP_K, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, lt=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=4)] = []
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    num_assistant_tokens: int | None = Field(None, gt=0, le=64)
    assistant_confidence_threshold: float | None = Field(None, gt=0, le=1)
    max_ngram_size: int | None = Field(None, gt=0, le=64)
    metadata: dict[str, str] = {}
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    # Accepted only with the value that asks for nothing.
    store: Literal[False] = False
    service_tier: Literal["auto", "default"] = "auto"
    best_of: Literal[1] = 1
    top_logprobs: Literal[0] = 0
    logit_bias: dict[str, float] = {}

    @field_validator("logit_bias")
    @classmethod
    def _refuse_bias(cls, bias: dict[str, float]) -> dict[str, float]:
        if bias:
            raise ValueError("not supported")
        return bias

    def sampling(self, max_tokens: int | None, *, logprobs: bool = False) -> Sampling:
        return Sampling(
            max_tokens=max_tokens,
            temperature=self.temperature if self.temperature >= _COLDEST else 0,
            top_p=self.top_p,
            top_k=self.top_k if self.top_k > 0 else _WHOLE_VOCABULARY,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            seed=self.seed,
            ignore_eos=self.ignore_eos,
            stop=[self.stop] if isinstance(self.stop, str) else self.stop,
            include_stop=self.include_stop_str_in_output,
            skip_special_tokens=self.skip_special_tokens,
            logprobs=logprobs,
            num_assistant_tokens=self.num_assistant_tokens,
            assistant_confidence_threshold=self.assistant_confidence_threshold,
            max_ngram_size=self.max_ngram_size,
        )


class Function(Strict):
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Schema(Strict):
    name: str | None = None
    description: str | None = None
    document: dict[str, Any] = Field(alias="schema")
    strict: bool | None = None
    """A schema is always enforced."""


class PlainFormat(Strict):
    type: Literal["text", "json_object"]

    def schema_document(self) -> dict[str, Any] | None:
        return {"type": "object"} if self.type == "json_object" else None


def tools_of(functions: Sequence[Function], choice: str, only: str | None, parallel: bool) -> Tools | None:
    names = [function.name for function in functions]
    if len(set(names)) < len(names):
        raise ApiError(400, "tools: two functions have the same name", param="tools")
    if (only and only not in names) or (choice == "required" and not names):
        raise ApiError(400, "tool_choice asks for a function that is not in tools", param="tool_choice")
    if choice == "none" or not names:
        return None
    described = [function.model_dump(exclude_none=True, exclude={"type"}) for function in functions]
    return Tools(described, "required" if choice == "required" else "auto", only, parallel)


def template_values(given: Mapping[str, Any], effort: Effort | None) -> dict[str, Any]:
    if reserved := given.keys() & {"messages", "tools", "add_generation_prompt"}:
        raise ApiError(400, f"chat_template_kwargs.{min(reserved)}: not supported", param="chat_template_kwargs")
    return ({"enable_thinking": effort != "none", "reasoning_effort": effort} if effort else {}) | dict(given)
