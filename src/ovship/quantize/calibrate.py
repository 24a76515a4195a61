"""Calibrated weights, a layer at a time: run it on the samples, scale its channels, then search or feed back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from openvino import Node
from openvino import opset13 as ops

from ovship import progress
from ovship.checkpoint.values import RAW_TYPES, Floats, Values, to_float32
from ovship.graph.layerwise import Arrays, Layerwise
from ovship.graph.nodes import ints
from ovship.graph.spec import Transformer, layer_prefix
from ovship.graph.storage import StoredWeight
from ovship.quantize import ranges
from ovship.quantize.feedback import Feedback
from ovship.quantize.resume import Journal
from ovship.quantize.scales import Scales, channel_scales
from ovship.quantize.search import FEW, MANY, Matrix, Search
from ovship.quantize.stream import in_order, part_bytes, stream_weights


def energy_by_row(x: Node) -> Node:
    return ops.reduce_mean(ops.multiply(x, x), ints([-2]), True)


class CalibratedLayer:
    """One layer's weights, with what its projections read. Names are those of the first layer."""

    def __init__(
        self, spec: Transformer, index: int, tensors: Mapping[str, Values], arrays: Arrays, seen: Mapping[str, Floats]
    ) -> None:
        self._prefix, self._tensors, self._arrays = layer_prefix(index), tensors, arrays
        # (experts, rows or tokens, inputs), where a dense projection counts as one expert.
        self.seen = {
            name: found if len(arrays[name].shape) == 3 else found.reshape(1, -1, found.shape[-1])
            for name, found in seen.items()
        }
        self._scales = Scales()
        self._energy: dict[str, Floats] = {}
        self._spec = spec

    def scale_channels(self, energy: Mapping[str, Floats]) -> None:
        self._energy = {name: np.nan_to_num(found, nan=1, posinf=1) for name, found in energy.items()}
        self._scales = channel_scales(self._spec, self._energy)

    def own_name(self, stored: StoredWeight) -> str:
        return layer_prefix(0) + stored.weight.name.removeprefix(self._prefix)

    def matrices(self, stored: StoredWeight) -> list[Matrix]:
        """One for each expert. A vector is one column."""
        name, tensor, shape = self.own_name(stored), self._tensors[stored.weight.name], stored.weight.shape
        rows, width = (shape[0], 1) if len(shape) == 1 else shape[-2:]
        raw = self._arrays[name].data.view(RAW_TYPES[tensor.dtype]).reshape(-1, rows, width)

        def each(found: Floats | None, size: int) -> Floats:
            return np.broadcast_to(np.float32(1) if found is None else found.reshape(-1, size), (len(raw), size)).copy()

        by_row, by_column = each(self._scales.rows.get(name), rows), each(self._scales.columns.get(name), width)
        energy = each(self._energy.get(name), width) / by_column**2
        largest = ranges.peak(raw, tensor.dtype)
        ranges.require_storable(largest, tensor, stored)
        if len(shape) > 1:
            ranges.require_not_vanishing(largest, tensor)
        if largest * by_row.max() * by_column.max() > ranges.QUANTIZED_MAX:
            scaled = to_float32(raw, tensor.dtype) * by_row[..., None] * by_column[:, None]
            ranges.require_storable(float(np.abs(scaled).max()), tensor, stored)
        return [Matrix(*parts) for parts in zip(raw, [tensor.dtype] * len(raw), by_row, by_column, energy, strict=True)]


def scaled_floats(matrix: Matrix) -> Floats:
    return to_float32(matrix.raw, matrix.dtype) * matrix.rows[:, None] * matrix.columns


def _encoded(
    layer: CalibratedLayer, stored: Sequence[StoredWeight], search: Search, feeds_back: bool
) -> Iterator[memoryview]:
    feedback: tuple[object, Feedback] | None = None
    for weight in stored:
        experts: list[list[NDArray[Any]]] = []
        for expert, matrix in enumerate(layer.matrices(weight)):
            if not weight.is_quantized:
                experts.append([scaled_floats(matrix).astype(np.float32 if weight.bits == 32 else np.float16)])
                continue
            values, scale, *zero = parts = search(matrix, weight)[0]
            if feeds_back and weight.bits == 4:
                inputs = layer.seen[layer.own_name(weight)][expert]
                # Q, K and V read the same, as do gate and up.
                if feedback is None or feedback[0] != inputs.ctypes.data:
                    feedback = (inputs.ctypes.data, Feedback.of(inputs / matrix.columns))
                zeros = zero[0] if zero else np.zeros_like(scale)
                found = feedback[1].round(scaled_floats(matrix), scale[..., 0], zeros[..., 0], weight.element_type)
                parts[0] = found.astype(values.dtype, order="C")
            experts.append(parts)
        for part, pieces in zip(weight.parts(), zip(*experts, strict=True), strict=True):
            yield from part_bytes(part, pieces)


def stream_calibrated(
    spec: Transformer,
    stored: Sequence[StoredWeight],
    tensors: Mapping[str, Values],
    get_rows: Callable[[], list[list[int]]],
    journal: Journal | None,
) -> Iterator[memoryview]:
    """The bytes of the weights file. With a journal, errors are fed back, and finished layers are kept in it."""
    by_name = {weight.weight.name: weight for weight in stored}
    # These need no tokens, so they are written while the tokenizer is still being converted.
    yield from stream_weights([by_name[weight.name] for weight in spec.input_weights()], tensors)
    model = Layerwise(spec, tensors, exact=False, observe=(lambda x: x) if journal else energy_by_row)
    search, x = Search(MANY if journal else FEW), model.embed(get_rows())

    def calibrated(index: int) -> list[memoryview]:
        nonlocal x
        arrays = model.load_layer(index)
        x, seen = model.layer(index, x, arrays)
        if journal and (finished := journal.finished(index)):
            return [memoryview(finished)]
        layer = CalibratedLayer(spec, index, tensors, arrays, seen)
        layer.scale_channels(
            {name: (np.square(found) if journal else found).mean(1) for name, found in layer.seen.items()}
        )
        own = [by_name[weight.name] for weight in spec.layer_weights(index)]
        chunks = list(_encoded(layer, own, search, bool(journal)))
        if journal:
            journal.record(index, chunks)
        return chunks

    if journal and journal.finished(0):
        progress.note("Resuming an interrupted calibration")
    jobs = (partial(calibrated, index) for index in range(spec.layers))
    # A thread works on the next layer while this one is written, unless Ctrl-C would have to wait long for it.
    for chunks in (job() for job in jobs) if journal else in_order(jobs, 1):
        yield from chunks
    yield from stream_weights([by_name[weight.name] for weight in spec.output_weights()], tensors)
    if journal:
        journal.close()
