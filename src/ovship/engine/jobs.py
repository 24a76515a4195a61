"""What an engine is asked and what it answers. Plain values, because they travel between processes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ovship.errors import OvshipError

Message = Mapping[str, Any]
FinishReason = Literal["stop", "length", "tool_calls"]


class BusyError(OvshipError):
    """The request is fine, but there is no room for it now."""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """None leaves a value to the model's `generation_config.json`."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    ignore_eos: bool = False
    stop: Sequence[str] = ()
    include_stop: bool = False
    skip_special_tokens: bool = True
    logprobs: bool = False
    num_assistant_tokens: int | None = None
    assistant_confidence_threshold: float | None = None
    max_ngram_size: int | None = None


@dataclass(frozen=True)
class Tools:
    functions: Sequence[Mapping[str, Any]]
    """Each has a name, and may have a description, parameters and `strict`."""
    choice: Literal["auto", "required"] = "auto"
    only: str | None = None
    parallel: bool = True


@dataclass(frozen=True)
class Chat:
    messages: Sequence[Message]
    """Content is text, or a list of texts and encoded images."""
    tools: Tools | None = None
    template_values: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TextJob:
    prompts: Sequence[Chat | str | list[int]]
    sampling: Sampling = field(default_factory=Sampling)
    choices: int = 1
    """For each prompt."""
    json_schema: Mapping[str, Any] | None = None
    stream: bool = False
    echo: bool = False
    created: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class TokenizeJob:
    texts: Sequence[str]
    add_special_tokens: bool | None = None
    max_length: int | None = None
    padding_side: Literal["left", "right"] | None = None
    """None for no padding."""


@dataclass(frozen=True)
class EmbeddingJob:
    inputs: Sequence[str] | Sequence[list[int]]
    dimensions: int | None = None


@dataclass(frozen=True)
class RerankJob:
    query: str
    documents: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class TranscriptionJob:
    audio: bytes
    translate: bool = False
    language: str | None = None
    prompt: str | None = None
    temperature: float = 0
    segments: bool = False
    words: bool = False
    stream: bool = False


@dataclass(frozen=True)
class SpeechJob:
    text: str
    voice: str | None
    audio_format: str
    speed: float = 1.0
    language: str | None = None


@dataclass(frozen=True)
class ImageJob:
    model: str
    """The model's name, or the alias of one of its adapters."""
    prompt: str
    size: tuple[int, int] | None
    settings: Mapping[str, Any]
    """By the names of the runtime's generation config."""
    image_format: str = "png"
    image: bytes | None = None
    mask: bytes | None = None
    lora_alphas: Mapping[str, float] = field(default_factory=dict)


Job = TextJob | TokenizeJob | EmbeddingJob | RerankJob | TranscriptionJob | SpeechJob | ImageJob


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str


@dataclass(frozen=True)
class TokenScore:
    token: bytes
    logprob: float


@dataclass
class Delta:
    """What one choice has gained."""

    index: int = 0
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    scores: list[TokenScore] = field(default_factory=list)
    finish_reason: FinishReason | None = None


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True)
class Embeddings:
    vectors: list[bytes]
    """Little-endian float32."""
    tokens: int


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str
    seconds: float
    segments: list[tuple[float, float, str]]
    words: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Accepted:
    """The job passed its checks, so a streamed reply may begin."""


@dataclass(frozen=True)
class Done:
    result: Any


Event = Accepted | Delta | Done | OvshipError
"""A job's last event is `Done` or an error."""


@dataclass
class Activity:
    """The first three are levels; the rest count from the previous report."""

    running: int = 0
    waiting: int = 0
    cache_usage: float = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    first_token_seconds: list[float] = field(default_factory=list)


class Engine(Protocol):
    """One thread drives it: submit jobs under keys of its choice, and step while it is busy."""

    @property
    def is_busy(self) -> bool: ...

    def submit(self, key: int, job: Any) -> None:
        """Raises `InputError` for a job that cannot be done."""

    def cancel(self, key: int) -> None: ...

    def step(self) -> list[tuple[int, Event]] | None:
        """None if the work has not moved on. An exception means that the engine is beyond use."""

    def take_activity(self) -> Activity: ...

    def tokenize(self, job: TokenizeJob) -> list[list[int]]: ...
