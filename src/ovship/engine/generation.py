"""One choice of a reply, from its tokens to its deltas."""

from collections.abc import Collection
from typing import Any

from ovship.engine.jobs import BusyError, Delta, Sampling, TokenScore
from ovship.engine.parsing import ReplyParser
from ovship.engine.pipelines import Handle
from ovship.engine.prompts import Prompt
from ovship.engine.stops import StopFilter
from ovship.engine.tokens import Detokenizer, Vocabulary

# OpenAI's value for a token that is all but impossible; JSON has no infinity.
_LOWEST_LOGPROB = -9999.0


class Generation:
    def __init__(
        self,
        index: int,
        prompt: Prompt,
        prompt_tokens: int,
        config: Any,
        sampling: Sampling,
        vocabulary: Vocabulary,
        parser: ReplyParser | None,
        *,
        opens_text: bool,
    ) -> None:
        self.prompt, self.prompt_tokens, self.config = prompt, prompt_tokens, config
        self.max_tokens: int = config.max_new_tokens
        self.completion_tokens = self.reasoning_tokens = 0
        self.handle: Handle | None = None
        self.delta = Delta(index)
        self._sampling, self._vocabulary, self._parser = sampling, vocabulary, parser
        self._end_tokens: Collection[int] = () if sampling.ignore_eos else config.stop_token_ids
        self._stops = StopFilter(sampling.stop)
        self._detokenizer = Detokenizer(
            vocabulary,
            opens_text=opens_text,
            skip_special=sampling.skip_special_tokens,
            markers={marker for marker in parser.markers if marker} if parser else (),
        )

    def advance(self) -> None:
        """Add the last step's tokens to `delta`, one by one, so that a reply is the same however they arrive."""
        assert self.handle
        ids, scores, ending = self.handle.read()
        for token, score in zip(ids, scores, strict=True):
            self.completion_tokens += 1
            if token in self._end_tokens:
                self._finish("stop")
                return
            if self._sampling.logprobs:
                logprob = min(score, 0.0) if score > _LOWEST_LOGPROB else _LOWEST_LOGPROB
                self.delta.scores.append(TokenScore(self._vocabulary.bytes_of(token), logprob))
            if self._parser and self._parser.is_thinking:
                self.reasoning_tokens += 1
            self._show(self._stops.feed(self._detokenizer.feed(token)))
            if self._stops.matched or self.completion_tokens == self.max_tokens:
                self._finish("length")
                return
        if ending == "no_room":
            raise BusyError("the KV cache is full of other requests", hint="Try again.")
        if ending:
            self._finish(ending)

    def take_delta(self) -> Delta | None:
        delta = self.delta
        if not (delta.content or delta.reasoning or delta.scores or delta.finish_reason):
            return None
        self.delta = Delta(delta.index)
        return delta

    def cancel(self) -> None:
        if self.handle:
            self.handle.cancel()

    def _show(self, text: str) -> None:
        if self._parser:
            self._parser.feed(text, self.delta)
        else:
            self.delta.content += text

    def _finish(self, ending: str) -> None:
        self.cancel()
        self._show(self._stops.feed(self._detokenizer.flush()) + self._stops.flush())
        if self._sampling.include_stop:
            self._show(self._stops.matched)
        if self._parser:
            self._parser.finish(self.delta)
        if ending == "length" and not self._stops.matched:
            self.delta.finish_reason = "length"
        else:
            self.delta.finish_reason = "tool_calls" if self.delta.calls else "stop"
