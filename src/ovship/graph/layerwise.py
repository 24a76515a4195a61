"""Runs a model from its source's weights, one layer at a time, on the same blocks as the written graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import Node, Type
from openvino import opset13 as ops

from ovship.checkpoint.values import Floats, Values, read_raw
from ovship.graph import blocks
from ovship.graph.nodes import dimension
from ovship.graph.positions import Positions, counted_positions
from ovship.graph.spec import EMBEDDINGS, Layer, Transformer, layer_prefix

SOURCE_TYPES = {"BF16": Type.bf16, "F16": Type.f16, "F32": Type.f32}
_HEAD_ROWS = 8192
Arrays = Mapping[str, openvino.Tensor]
Observer = Callable[[Node], Node]


def as_tensor(raw: NDArray[Any], dtype: str) -> openvino.Tensor:
    return openvino.Tensor(raw, openvino.Shape(raw.shape), SOURCE_TYPES[dtype])


def _read(values: Values) -> openvino.Tensor:
    raw = read_raw(values)
    return as_tensor(raw.reshape(1, 1, -1) if raw.ndim == 1 else raw, values.dtype)


def _load(tensors: Mapping[str, Values], names: Sequence[str]) -> dict[str, openvino.Tensor]:
    return {name: _read(tensors[name]) for name in names}


class _Inputs(blocks.Weights):
    """Weights as inputs, so that one compiled layer serves all. Remembers what each projection reads."""

    def __init__(self, arrays: Arrays) -> None:
        self.parameters = {name: ops.parameter(array.shape, array.element_type) for name, array in arrays.items()}
        self.read_by: dict[str, Node] = {}

    def find(self, name: str) -> Node | None:
        return ops.convert(self.parameters[name], Type.f32) if name in self.parameters else None

    def linear(self, x: Node, name: str) -> Node:
        self.read_by[f"{name}.weight"] = x
        return super().linear(x, name)


class _Step:
    def __init__(
        self,
        build: Callable[[_Inputs, Node], Node],
        x: NDArray[Any],
        arrays: Arrays,
        observe: Observer | None,
        exact: bool,
    ) -> None:
        weights, given = _Inputs(arrays), ops.parameter(x.shape, Type(x.dtype))
        outputs = [build(weights, given)]
        self._names = list(arrays)
        self._observed: dict[str, int] = {}
        if observe:
            distinct = list({id(node): node for node in weights.read_by.values()}.values())
            outputs += map(observe, distinct)
            places = {id(node): at for at, node in enumerate(distinct, 1)}
            self._observed = {name: places[id(node)] for name, node in weights.read_by.items()}
        model = openvino.Model(outputs, [given, *weights.parameters.values()])
        settings = {"ENABLE_CPU_PINNING": False} | ({"INFERENCE_PRECISION_HINT": "f32"} if exact else {})
        self._request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()

    def __call__(self, x: NDArray[Any], arrays: Arrays) -> tuple[Floats, dict[str, Floats]]:
        self._request.set_input_tensors(dict(enumerate([openvino.Tensor(x), *map(arrays.get, self._names)])))
        self._request.start_async()
        self._request.wait()
        outputs = [tensor.data.copy() for tensor in self._request.output_tensors]
        return outputs[0], {name: outputs[at] for name, at in self._observed.items()}


class Layerwise:
    """`observe` makes a statistic of each projection's input. Projections that read the same share one array."""

    def __init__(
        self, spec: Transformer, tensors: Mapping[str, Values], *, exact: bool, observe: Observer | None = None
    ) -> None:
        self._spec, self._tensors, self._exact, self._observe = spec, tensors, exact, observe
        self._steps: dict[object, _Step] = {}
        self._buffers: dict[object, openvino.Tensor] = {}

    def _run(
        self, kind: object, build: Callable[[_Inputs, Node], Node], x: NDArray[Any], arrays: Arrays
    ) -> tuple[Floats, dict[str, Floats]]:
        key = (
            kind,
            x.shape,
            tuple((name, str(array.shape), str(array.element_type)) for name, array in arrays.items()),
        )
        if key not in self._steps:
            self._steps[key] = _Step(build, x, arrays, self._observe, self._exact)
        return self._steps[key](x, arrays)

    def embed(self, rows: list[list[int]]) -> Floats:
        """Only the rows of the table that these tokens use are read."""
        used, ids = np.unique(np.array(rows, np.int64), return_inverse=True)
        table = self._tensors[EMBEDDINGS]
        names = [weight.name for weight in self._spec.input_weights() if weight.name != EMBEDDINGS]
        raw = np.concatenate([read_raw(table, min(int(id_), table.shape[0] - 1), 1) for id_ in used])

        def build(weights: _Inputs, ids: Node) -> Node:
            return blocks.embed(ids, counted_positions(_unmasked(rows)), None, weights, self._spec)

        arrays = _load(self._tensors, names) | {EMBEDDINGS: as_tensor(raw, table.dtype)}
        return self._run("embed", build, ids.reshape(len(rows), -1), arrays)[0]

    def load_layer(self, index: int) -> dict[str, openvino.Tensor]:
        """Named as if it were the first layer. The last layer's memory is used again, as new pages are slow."""
        arrays = {}
        for weight in self._spec.layer_weights(index):
            values, name = self._tensors[weight.name], weight.name.replace(layer_prefix(index), layer_prefix(0), 1)
            array = self._buffers.get((name, values.shape, values.dtype))
            if array is None:
                array = self._buffers[name, values.shape, values.dtype] = _read(values)
            else:
                values.read_into(array.data.view(np.uint8).data.cast("B"))
            arrays[name] = array
        return arrays

    def layer(self, index: int, x: Floats, arrays: Arrays) -> tuple[Floats, dict[str, Floats]]:
        layer = _for_length(self._spec.stack[index], x.shape[1])

        def build(weights: _Inputs, given: Node) -> Node:
            mask = _unmasked(x[..., 0])
            positions = Positions(self._spec, counted_positions(mask), mask, dimension(given, 1))
            return blocks.transformer_layer(given, weights, layer_prefix(0), self._spec, layer, positions)

        return self._run(layer, build, x, arrays)

    def logits(self, x: Floats) -> Floats:
        spec, table = self._spec, self._tensors[self._spec.head_name]
        norm = _load(self._tensors, [weight.name for weight in spec.output_weights() if weight.role == "vector"])
        found = np.empty((*x.shape[:2], spec.vocabulary), np.float32)
        for first in range(0, spec.vocabulary, _HEAD_ROWS):
            part = as_tensor(read_raw(table, first, min(_HEAD_ROWS, spec.vocabulary - first)), table.dtype)
            arrays = norm | {spec.head_name: part}
            found[..., first : first + _HEAD_ROWS] = self._run(
                "head", lambda w, y: blocks.logits(y, w, spec), x, arrays
            )[0]
        return found


def _unmasked(like: Any) -> Node:
    return ops.constant(np.ones(np.shape(like), np.int64))


def _for_length(layer: Layer, tokens: int) -> Layer:
    switch = layer.rotary.switch if layer.rotary else None
    return replace(layer, rotary=switch[1]) if switch and tokens > switch[0] else layer


def source_logits(
    spec: Transformer, tensors: Mapping[str, Values], rows: list[list[int]], scored: int, *, exact: bool
) -> Floats:
    """If not `exact`, in the CPU's own precision, which may be bf16."""
    model = Layerwise(spec, tensors, exact=exact)
    x = model.embed(rows)
    for index in range(spec.layers):
        x = model.layer(index, x, model.load_layer(index))[0]
    return model.logits(np.ascontiguousarray(x[:, -scored:]))
