"""One reply in progress."""

from collections.abc import Sequence
from typing import Any, Literal

import openvino_genai as genai

from ovship.engine.stops import StopFilter
from ovship.errors import InputError


class Generation:
    def __init__(self, handle: Any, tokenizer: Any, prompt_tokens: int, stops: Sequence[str]) -> None:
        self.prompt_tokens = prompt_tokens
        self.completion_tokens = 0
        self.finish_reason: Literal["stop", "length"] | None = None
        self._handle = handle
        self._pieces: list[str] = []
        # It waits for the rest of a character that is split over tokens.
        self._detokenizer = genai.TextStreamer(tokenizer, self._pieces.append)
        self._stops = StopFilter(stops)

    def take_text(self) -> str:
        """The text that the engine's steps have added since the last call."""
        ended = None
        while self._handle.can_read():
            for output in self._handle.read().values():
                self.completion_tokens += len(output.generated_ids)
                self._detokenizer.write(output.generated_ids)
                ended = output.finish_reason
        status = self._handle.get_status()
        if status == genai.GenerationStatus.IGNORED:
            # The runtime ends such a request as if it had succeeded.
            raise InputError(
                f"the request's {self.prompt_tokens + self.completion_tokens} tokens do not fit the KV cache",
                hint="Shorten it, or export with a larger --cache-size.",
            )
        is_over = status != genai.GenerationStatus.RUNNING
        if is_over:
            self._detokenizer.end()
        text = self._stops.feed("".join(self._pieces))
        self._pieces.clear()
        if self._stops.stopped:
            self.cancel()
            self.finish_reason = "stop"
        elif is_over:
            text += self._stops.flush()
            self.finish_reason = "length" if ended == genai.GenerationFinishReason.LENGTH else "stop"
        return text

    def cancel(self) -> None:
        """The next step frees its cache."""
        if self._handle.get_status() == genai.GenerationStatus.RUNNING:
            self._handle.cancel()
