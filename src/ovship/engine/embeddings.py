"""Text embeddings, pooled and normalized as the graph says."""

from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from ovship.engine.encoder import EncoderEngine, Rows
from ovship.engine.jobs import EmbeddingJob, Embeddings
from ovship.engine.placement import Placement
from ovship.engine.tokens import encode_all, require_known_ids
from ovship.errors import InputError
from ovship.files import read_json
from ovship.repository.models import ServedModel

_SENTENCE_TRANSFORMERS_MODES = {"pooling_mode_mean_tokens": "MEAN", "pooling_mode_lasttoken": "LAST"}


def _pooling_of(model: ServedModel) -> str:
    options = model.graph.options
    if "pooling" in options or options.get("mean_pooling"):
        return str(options.get("pooling", "MEAN"))
    path = model.folder / "1_Pooling" / "config.json"
    modes = read_json(path) if path.is_file() else {}
    return next((name for key, name in _SENTENCE_TRANSFORMERS_MODES.items() if modes.get(key)), "CLS")


class EmbeddingEngine(EncoderEngine):
    def __init__(self, model: ServedModel, placement: Placement) -> None:
        self._pooling = _pooling_of(model)
        super().__init__(model, placement)

    def _finish_graph(self, graph: Any) -> Any:
        """Pools inside the graph, so that a batch's hidden states are never copied out."""
        ports = [port for port in graph.outputs if len(port.get_partial_shape()) == 3]
        if not ports:
            raise InputError(f"{self.name} has no output of hidden states")
        states = ports[0].get_node().input_value(0)
        self._width = states.get_partial_shape()[2]
        mask = graph.input("attention_mask")
        if self._pooling == "CLS":
            pooled = ops.gather(states, 0, 1)
        elif self._pooling == "LAST":
            last = ops.subtract(ops.convert(ops.reduce_sum(mask, [1]), "i64"), np.int64(1))
            pooled = ops.gather(states, last, 1, batch_dims=1)
        else:
            weights = ops.unsqueeze(ops.convert(mask, states.get_element_type()), 2)
            pooled = ops.divide(ops.reduce_sum(ops.multiply(states, weights), [1]), ops.reduce_sum(weights, [1]))
        return openvino.Model([ops.convert(pooled, "f32")], graph.get_parameters())

    def _rows(self, job: EmbeddingJob) -> Rows:
        if job.dimensions and self._width.is_static and job.dimensions != self._width.get_length():
            raise InputError(f"dimensions is {job.dimensions}, and {self.name} gives {self._width.get_length()}")
        truncate = self._options.get("truncate", False)
        if texts := [text for text in job.inputs if isinstance(text, str)]:
            cut = {"max_length": self._limit, "truncation": True} if truncate else {}
            rows = encode_all(self._tokenizer, texts, add_special_tokens=True, **cut)
        else:
            rows = [ids[: self._limit] if truncate else ids for ids in job.inputs if isinstance(ids, list)]
            for ids in rows:
                require_known_ids(ids, self._config.get("vocab_size", 0))
        for index, ids in enumerate(rows):
            if not 0 < len(ids) <= self._limit:
                raise InputError(f"input {index} has {len(ids)} tokens, and {self.name} takes 1 to {self._limit}")
        return Rows(rows)

    def _result(self, rows: Rows) -> Embeddings:
        vectors = np.array(rows.results, "<f4")
        if self._options.get("normalize_embeddings", True):
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return Embeddings([vector.tobytes() for vector in vectors], sum(map(len, rows.ids)))
