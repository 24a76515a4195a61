"""Completions of plain text."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, model_validator
from starlette.responses import Response

from ovship.engine.jobs import Delta, TextJob
from ovship.serve import wire
from ovship.serve.choices import answer
from ovship.serve.exchange import Exchange, Stream

_MAX_SEQUENCES = 256
TokenIds = Annotated[list[StrictInt], wire.items(1 << 22)]


class CompletionRequest(wire.GenerationRequest):
    prompt: str | Annotated[list[str], wire.items()] | TokenIds | Annotated[list[TokenIds], wire.items()]
    max_tokens: int = Field(16, gt=0)
    n: int = Field(1, gt=0)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=1)

    @property
    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (sequences := len(self.prompts) * self.n) > _MAX_SEQUENCES:
            raise ValueError(f"the prompts and n make {sequences} choices; the limit is {_MAX_SEQUENCES}")
        if self.echo and self.logprobs is not None:
            raise ValueError("logprobs are not supported with echo")
        # The runtime gives only the chosen token's probability.
        is_penalized = self.frequency_penalty or self.presence_penalty or self.repetition_penalty not in (None, 1)
        if self.logprobs and (self.temperature or is_penalized):
            raise ValueError("logprobs 1 is supported only at temperature 0 without penalties; use logprobs 0")
        return self


class _CompletionShape:
    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, logprobs: int | None) -> None:
        self._logprobs = logprobs
        self._offsets: Counter[int] = Counter()

    def chunk(self, delta: Delta) -> dict[str, Any]:
        if self._logprobs is None:
            return {"text": delta.content, "logprobs": None}
        tokens = [score.token.decode(errors="backslashreplace") for score in delta.scores]
        values = [score.logprob for score in delta.scores]
        offsets = []
        for score in delta.scores:
            offsets.append(self._offsets[delta.index])
            # A character counts at its first byte.
            self._offsets[delta.index] += sum(byte & 0xC0 != 0x80 for byte in score.token)
        likeliest = [{token: value} for token, value in zip(tokens, values, strict=True)] if self._logprobs else None
        scores = {"tokens": tokens, "token_logprobs": values, "top_logprobs": likeliest, "text_offset": offsets}
        return {"text": delta.content, "logprobs": scores}

    def whole(self, delta: Delta) -> dict[str, Any]:
        return self.chunk(delta)


async def completions(exchange: Exchange) -> Response | Stream:
    asked = CompletionRequest.from_json(exchange)
    sampling = asked.sampling(asked.max_tokens, logprobs=asked.logprobs is not None)
    job = TextJob(asked.prompts, sampling, asked.n, stream=asked.stream, echo=asked.echo)
    return await answer(exchange, asked, job, _CompletionShape(asked.logprobs))
