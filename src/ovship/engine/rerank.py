"""Scores documents against a query, from the same tokens that OVMS would build."""

from typing import Any

import numpy as np
import openvino

from ovship.engine.encoder import EncoderEngine, Rows
from ovship.engine.jobs import RerankJob
from ovship.engine.placement import Placement
from ovship.engine.tokens import encode_all
from ovship.errors import InputError
from ovship.files import read_json
from ovship.repository.models import ServedModel

_DEFAULT_MAX_CHUNKS = 10_000
_SPECIAL_TOKENS = 4


class RerankEngine(EncoderEngine):
    _special_tokens_by_default = False

    def __init__(self, model: ServedModel, placement: Placement) -> None:
        super().__init__(model, placement)
        path = model.folder / "tokenizer_config.json"
        self._tokenizer_config = read_json(path) if path.is_file() else {}
        self._bos, self._eos = self._token("bos_token"), self._token("eos_token")
        separator = self._config.get("sep_token_id")
        if type(separator) is not int:
            separator = self._configured("eos_token") or self._spelled("sep_token")
        self._sep = self._eos if separator is None else separator
        self._pad_token = self._token("pad_token")
        self._max_chunks = self._options.get("max_allowed_chunks", _DEFAULT_MAX_CHUNKS)
        if self._limit <= 2 * _SPECIAL_TOKENS:
            raise InputError(f"{self.name}: max_position_embeddings is {self._limit}, which leaves no room for text")

    def _configured(self, name: str) -> int | None:
        value = self._config.get(f"{name}_id")
        return value if type(value) is int else None

    def _spelled(self, name: str) -> int | None:
        text = self._tokenizer_config.get(name)
        ids = self._encode([text])[0] if isinstance(text, str) else []
        return ids[0] if len(ids) == 1 else None

    def _token(self, name: str) -> int:
        """For OVMS, an id of 0 in the config counts as unset."""
        return self._configured(name) or self._spelled(name) or 0

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return encode_all(self._tokenizer, texts, add_special_tokens=False)

    def _finish_graph(self, graph: Any) -> Any:
        return openvino.Model([graph.output("logits").get_node()], graph.get_parameters())

    def _rows(self, job: RerankJob) -> Rows:
        self._require_few(len(job.documents))
        if self._tokenizer_config.get("add_bos_token") is False:
            return self._joined(job)
        query, *documents = self._encode([job.query, *job.documents])
        opening = [self._bos, *query[: self._limit // 2], self._eos, self._sep]
        room = self._limit - len(opening) - 1
        chunks = [(owner, at) for owner, ids in enumerate(documents) for at in range(0, len(ids) or 1, room)]
        self._require_few(len(chunks))
        rows = [[*opening, *documents[owner][at : at + room], self._eos] for owner, at in chunks]
        return Rows(rows, [owner for owner, _ in chunks])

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
            raise InputError(f"the documents make {chunks} chunks, and max_allowed_chunks is {self._max_chunks}")

    def _result(self, rows: Rows) -> list[float]:
        """A document scores as its best chunk."""
        logits = np.array(rows.results, np.float64)
        scores = np.zeros(rows.owners[-1] + 1)
        np.maximum.at(scores, rows.owners, np.exp(-np.logaddexp(0, -logits[:, min(1, logits.shape[1] - 1)])))
        return [float(score) for score in scores]
