"""Scores documents against a query, from the same tokens that OVMS would build."""

from typing import Any

import numpy as np
import openvino

from ovship.engine.encoder import EncoderEngine, Rows
from ovship.engine.jobs import RerankJob
from ovship.engine.placement import Placement
from ovship.engine.tokens import encode_all
from ovship.errors import InputError
from ovship.repository.models import ServedModel
from ovship.repository.pairs import PairLayout

_DEFAULT_MAX_CHUNKS = 10_000


class RerankEngine(EncoderEngine):
    _special_tokens_by_default = False

    def __init__(self, model: ServedModel, placement: Placement) -> None:
        super().__init__(model, placement)
        self._layout = PairLayout.of(model.folder, lambda text: self._encode([text])[0])
        self._pad_token = self._layout.pad
        self._max_chunks = self._options.get("max_allowed_chunks", _DEFAULT_MAX_CHUNKS)
        if self._limit <= 2 * len(self._layout.pair([], [])):
            raise InputError(f"{self.name}: max_position_embeddings is {self._limit}, which leaves no room for text")

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return encode_all(self._tokenizer, texts, add_special_tokens=False)

    def _finish_graph(self, graph: Any) -> Any:
        return openvino.Model([graph.output("logits").get_node()], graph.get_parameters())

    def _rows(self, job: RerankJob) -> Rows:
        self._require_few(len(job.documents))
        if not self._layout.framed:
            return self._joined(job)
        query, *documents = self._encode([job.query, *job.documents])
        query = query[: self._limit // 2]
        room = self._limit - len(self._layout.pair(query, []))
        rows = Rows([])
        for owner, document in enumerate(documents):
            for start in range(0, len(document) or 1, room):
                rows.ids.append(self._layout.pair(query, document[start : start + room]))
                rows.owners.append(owner)
                self._require_few(len(rows.ids))
        return rows

    def _joined(self, job: RerankJob) -> Rows:
        """For rerankers built on a decoder, whose callers write the prompt around the query and the document."""
        rows = []
        for index, document in enumerate(job.documents):
            rows += self._encode([job.query + document])
            if not 0 < len(rows[-1]) <= self._limit:
                raise InputError(
                    f"the query and document {index} have {len(rows[-1])} tokens, "
                    f"and {self.name} takes 1 to {self._limit}"
                )
        return Rows(rows, list(range(len(rows))))

    def _require_few(self, chunks: int) -> None:
        if chunks > self._max_chunks:
            raise InputError(
                f"the documents make {chunks} chunks or more, and max_allowed_chunks is {self._max_chunks}"
            )

    def _result(self, rows: Rows) -> list[float]:
        """A document scores as its best chunk."""
        logits = np.array(rows.results, np.float64)
        scores = np.zeros(rows.owners[-1] + 1)
        np.maximum.at(scores, rows.owners, np.exp(-np.logaddexp(0, -logits[:, min(1, logits.shape[1] - 1)])))
        return [float(score) for score in scores]
