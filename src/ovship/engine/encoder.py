"""What embeddings and rerank share: rows of tokens from all waiting jobs, run in batches of like length."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from ovship.engine.jobs import Activity, Done, Event, TokenizeJob
from ovship.engine.placement import Placement
from ovship.engine.tokens import tokenize
from ovship.errors import OvshipError, root_cause
from ovship.files import read_json
from ovship.graph.reader import MODEL_XML
from ovship.repository.models import ServedModel
from ovship.sizing.model import context_length_of

# A step is the unit in which jobs take turns, and a batch is what stays in the processor's cache.
_STEP_TOKENS = 8192
_BATCH_TOKENS = 1024
_MAX_PADDING = 0.15


@dataclass
class Rows:
    """One job's sequences, and what the model gave for each."""

    ids: list[list[int]]
    owners: list[int] = field(default_factory=list)
    """The input that each came from, where inputs are cut into several."""
    results: list[Any] = field(default_factory=list)
    todo: list[int] = field(default_factory=list)


_Row = tuple[Rows, int]


def _length(row: _Row) -> int:
    return len(row[0].ids[row[1]])


def batches_of(rows: list[_Row], most_tokens: int) -> Iterator[list[_Row]]:
    """Longest first. A batch ends when it is full, or when padding would waste too much of it."""
    batch: list[_Row] = []
    used = 0
    for row in sorted(rows, key=_length, reverse=True):
        padded = (len(batch) + 1) * _length(batch[0]) if batch else 0
        if padded > most_tokens or padded - used - _length(row) > _MAX_PADDING * max(padded, _BATCH_TOKENS // 4):
            yield batch
            batch, used = [], 0
        batch.append(row)
        used += _length(row)
    if batch:
        yield batch


class EncoderEngine(ABC):
    _special_tokens_by_default = True

    def __init__(self, model: ServedModel, placement: Placement) -> None:
        self.name, self._options = model.name, model.graph.options
        self._config = read_json(model.folder / "config.json")
        self._limit: int = self._options.get("max_position_embeddings") or context_length_of(self._config, model.name)
        self._tokenizer = genai.Tokenizer(model.folder)
        self._pad_token = max(self._tokenizer.get_pad_token_id(), 0)
        core = openvino.Core()
        graph = self._finish_graph(core.read_model(model.folder / MODEL_XML))
        self._inputs = {port.any_name: port.get_element_type().to_dtype() for port in graph.inputs}
        self._requests = openvino.AsyncInferQueue(core.compile_model(graph, placement.device, dict(placement.settings)))
        self._requests.set_callback(self._keep_results)
        self._jobs: dict[int, Rows] = {}
        self._activity = Activity()

    @abstractmethod
    def _finish_graph(self, graph: Any) -> Any:
        """The graph with one output, which has a row for each sequence."""

    @abstractmethod
    def _rows(self, job: Any) -> Rows: ...

    @abstractmethod
    def _result(self, rows: Rows) -> Any: ...

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def tokenize(self, job: TokenizeJob) -> list[list[int]]:
        return tokenize(self._tokenizer, job, special_by_default=self._special_tokens_by_default)

    def submit(self, key: int, job: Any) -> None:
        rows = self._jobs[key] = self._rows(job)
        rows.results = [None] * len(rows.ids)
        rows.todo = sorted(range(len(rows.ids)), key=lambda index: len(rows.ids[index]))

    def cancel(self, key: int) -> None:
        self._jobs.pop(key, None)

    def _take_rows(self) -> list[_Row]:
        """One from each job in turn, so that a large job does not hold up the small ones."""
        taken: list[_Row] = []
        turns, tokens = deque(self._jobs.values()), 0
        while turns and tokens < _STEP_TOKENS:
            rows = turns.popleft()
            taken.append((rows, rows.todo.pop()))
            tokens += _length(taken[-1])
            if rows.todo:
                turns.append(rows)
        self._activity.prompt_tokens += tokens
        return taken

    def _feed(self, batch: list[_Row]) -> dict[str, Any]:
        lengths = np.array([_length(row) for row in batch])
        positions = np.broadcast_to(np.arange(lengths[0]), (len(batch), lengths[0]))
        mask = positions < lengths[:, None]
        ids = np.full(mask.shape, self._pad_token)
        ids[mask] = [token for rows, index in batch for token in rows.ids[index]]
        known = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        return {name: np.array(known.get(name, np.zeros_like(ids)), kind) for name, kind in self._inputs.items()}

    @staticmethod
    def _keep_results(request: Any, batch: list[_Row]) -> None:
        for (rows, index), result in zip(batch, request.get_output_tensor().data.copy(), strict=True):
            rows.results[index] = result

    def step(self) -> list[tuple[int, Event]]:
        taken = self._take_rows()
        # Each stream gets a batch, even when there is little to do.
        most_tokens = min(_BATCH_TOKENS, int(sum(map(_length, taken)) * (1 + _MAX_PADDING) / len(self._requests)) + 1)
        try:
            for batch in batches_of(taken, most_tokens):
                self._requests.start_async(self._feed(batch), batch)
            self._requests.wait_all()
        except RuntimeError as error:
            raise OvshipError(f"{self.name} failed: {root_cause(str(error))}") from None
        finished = [key for key, rows in self._jobs.items() if not rows.todo]
        return [(key, Done(self._result(self._jobs.pop(key)))) for key in finished]

    def take_activity(self) -> Activity:
        activity, self._activity = self._activity, Activity()
        activity.running = len(self._jobs)
        return activity
