"""The runtime's two ways to generate, behind one interface: continuous batching, and one sequence at a time."""

import itertools
import queue
import threading
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import numpy as np
import openvino
import openvino_genai as genai

from ovship.engine.prompts import Prompt

Ending = Literal["stop", "length", "no_room"]
Tokens = tuple[list[int], Sequence[float], Ending | None]
POLL_SECONDS = 0.02
_REMEMBERED_IMAGE_SIZES = 256


class Handle(Protocol):
    def read(self) -> Tokens:
        """The new tokens, their log probabilities, and the ending if it has come."""

    def cancel(self) -> None: ...


def _tensor(prompt: Prompt) -> Any:
    return openvino.Tensor(np.array([prompt.ids], np.int64))


class _BatchedHandle:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._ending: Ending = "stop"

    def read(self) -> Tokens:
        ids: list[int] = []
        scores: list[float] = []
        while self._handle.can_read():
            for output in self._handle.read().values():
                ids += output.generated_ids
                scores += output.generated_log_probs
                if output.finish_reason == genai.GenerationFinishReason.LENGTH:
                    self._ending = "length"
        status = self._handle.get_status()
        if status == genai.GenerationStatus.RUNNING:
            return ids, scores, None
        # The runtime ends a request that it has no cache for as if it had succeeded.
        return ids, scores, "no_room" if status == genai.GenerationStatus.IGNORED else self._ending

    def cancel(self) -> None:
        """The next step frees its cache."""
        if self._handle.get_status() == genai.GenerationStatus.RUNNING:
            self._handle.cancel()


class Batched:
    def __init__(self, pipeline: Any, *, sees: bool, max_sequences: int) -> None:
        self._pipeline, self._sees = pipeline, sees
        self._request_ids = itertools.count()
        self._image_tokens: dict[tuple[tuple[int, ...], ...], int] = {}
        self.max_sequences = max_sequences
        self.tokenizer = pipeline.get_tokenizer()

    def default_config(self) -> Any:
        return self._pipeline.get_config()

    def _add(self, prompt: Prompt, config: Any) -> Any:
        inputs = (prompt.text, list(prompt.images)) if self._sees else (_tensor(prompt),)
        return self._pipeline.add_request(next(self._request_ids), *inputs, config)

    def add(self, prompt: Prompt, config: Any) -> Handle:
        return _BatchedHandle(self._add(prompt, config))

    def count_tokens(self, prompt: Prompt, config: Any) -> int:
        """Only an ended request tells how many tokens its images became, so new sizes cost a cancelled one."""
        if not prompt.images:
            return len(prompt.ids)
        sizes = tuple(tuple(image.shape) for image in prompt.images)
        if sizes not in self._image_tokens:
            if len(self._image_tokens) == _REMEMBERED_IMAGE_SIZES:
                self._image_tokens.clear()
            handle = self._add(prompt, config)
            handle.cancel()
            self._pipeline.step()
            self._image_tokens[sizes] = handle.get_perf_metrics().get_num_input_tokens() - len(prompt.ids)
        return len(prompt.ids) + self._image_tokens[sizes]

    @property
    def is_busy(self) -> bool:
        return bool(self._pipeline.has_non_finished_requests())

    @property
    def takes_more(self) -> bool:
        return True

    @property
    def cache_usage(self) -> float:
        return float(self._pipeline.get_metrics().cache_usage / 100) if self.is_busy else 0

    def step(self) -> bool:
        self._pipeline.step()
        return True


class _Streamer(genai.StreamerBase):  # type: ignore[misc]
    """A `Handle` for a sequence that another thread generates."""

    def __init__(self, moved: threading.Event, config: Any) -> None:
        super().__init__()
        self._moved = moved
        self._end_tokens = set() if config.ignore_eos else config.stop_token_ids
        self._tokens: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._ending: Ending = "length"
        self._cancelled = False
        self.is_over = False

    def write(self, tokens: int | list[int]) -> Any:
        for token in tokens if isinstance(tokens, list) else [tokens]:
            self._tokens.put(token)
            self._ending = "stop" if token in self._end_tokens else "length"
        self._moved.set()
        return genai.StreamingStatus.CANCEL if self._cancelled else genai.StreamingStatus.RUNNING

    def end(self) -> None:
        self._moved.set()

    def read(self) -> Tokens:
        was_over = self.is_over
        ids = [self._tokens.get() for _ in range(self._tokens.qsize())]
        return ids, [0.0] * len(ids), self._ending if was_over else None

    def cancel(self) -> None:
        self._cancelled = True


class Sequential:
    """An NPU has no continuous batching. `generate` lets go of the interpreter lock, so it runs in a thread."""

    max_sequences = 1
    cache_usage = 0.0

    def __init__(self, pipeline: Any, *, sees: bool) -> None:
        self._pipeline, self._sees = pipeline, sees
        self._moved = threading.Event()
        self._current: _Streamer | None = None
        self._failure: Exception | None = None
        self.tokenizer = pipeline.get_tokenizer()

    def default_config(self) -> Any:
        return self._pipeline.get_generation_config()

    def _generate(self, prompt: Prompt, config: Any, streamer: _Streamer | None) -> Any:
        if self._sees:
            streaming = {"streamer": streamer} if streamer else {}
            return self._pipeline.generate(
                prompt.text, images=list(prompt.images), generation_config=config, **streaming
            )
        return self._pipeline.generate(_tensor(prompt), config, streamer)

    def add(self, prompt: Prompt, config: Any) -> Handle:
        streamer = self._current = _Streamer(self._moved, config)

        def generate() -> None:
            try:
                self._generate(prompt, config, streamer)
                streamer.is_over = True
            except Exception as error:  # raised by the next step
                self._failure = error
            self._moved.set()

        threading.Thread(target=generate, daemon=True).start()
        return streamer

    def count_tokens(self, prompt: Prompt, config: Any) -> int:
        """This pipeline counts an image's tokens only by running them, which has to wait for its turn."""
        if not prompt.images:
            return len(prompt.ids)
        while not (self.takes_more or self._failure):
            self._moved.wait(POLL_SECONDS)
            self._moved.clear()
        return int(self._generate(prompt, config, None).perf_metrics.get_num_input_tokens())

    @property
    def is_busy(self) -> bool:
        return not self.takes_more

    @property
    def takes_more(self) -> bool:
        return self._current is None or self._current.is_over

    def step(self) -> bool:
        moved = self.takes_more or self._moved.wait(POLL_SECONDS)
        self._moved.clear()
        if self._failure:
            raise self._failure
        return moved
