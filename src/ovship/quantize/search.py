"""Chooses each group's range by trying narrower ones, and weighing each error by its input's energy."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import Node, Type
from openvino import opset13 as ops

from ovship.checkpoint.values import Floats
from ovship.graph.layerwise import SOURCE_TYPES, as_tensor
from ovship.graph.nodes import ints, real
from ovship.graph.storage import BITS, StoredWeight
from ovship.quantize.kernels import compile_for_threads, grid, levels, stored_parts
from ovship.quantize.stream import in_order, thread_count

# Each candidate passes over the block again, so it has to stay in a core's own cache.
BLOCK_ELEMENTS = 1 << 17
Candidates = tuple[tuple[float, float], ...]
# How much of a group's lowest and highest value each candidate keeps.
FEW: Candidates = ((1, 1), (0.9, 0.9), (0.8, 1), (1, 0.8), (0.78, 0.78))
MANY: Candidates = tuple((low, high) for low in (1, 0.92, 0.84, 0.74) for high in (1, 0.92, 0.84, 0.74))


@dataclass(frozen=True)
class Matrix:
    """One projection, or one expert's. What is stored is `raw * rows[:, None] * columns`."""

    raw: NDArray[Any]
    dtype: str
    rows: Floats
    columns: Floats
    energy: Floats
    """Of the inputs after they are scaled."""


def _kernel(shape: tuple[int, int, int], dtype: str, element_type: str, candidates: Candidates) -> openvino.Model:
    """Gives the parts of the best candidate, and each row's weighted error."""
    block, by_row = ops.parameter(shape, SOURCE_TYPES[dtype]), ops.parameter([shape[0], 1, 1], Type.f32)
    by_column, energy = (ops.parameter([1, *shape[1:]], Type.f32) for _ in range(2))
    w = ops.multiply(ops.multiply(ops.convert(block, Type.f32), by_row), by_column)
    low, high = ops.reduce_min(w, ints([2]), True), ops.reduce_max(w, ints([2]), True)
    best: list[Node] = []
    for keep_low, keep_high in candidates if BITS[element_type] == 4 else candidates[:1]:
        scale, zero = grid(ops.multiply(low, real(keep_low)), ops.multiply(high, real(keep_high)), element_type)
        miss = ops.subtract(w, ops.multiply(ops.subtract(levels(w, scale, zero, element_type), zero), scale))
        error = ops.reduce_sum(ops.multiply(ops.multiply(miss, miss), energy), ints([2]), True)
        trial = [error, scale, zero]
        best = (
            [ops.select(ops.less(error, best[0]), *pair) for pair in zip(trial, best, strict=True)] if best else trial
        )
    error, scale, zero = best
    parts = stored_parts(levels(w, scale, zero, element_type), scale, zero, element_type)
    return openvino.Model([*parts, error], [block, by_row, by_column, energy])


class Search:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._threads = candidates, thread_count()
        self._core = openvino.Core()
        self._kernels: dict[object, openvino.CompiledModel] = {}

    def __call__(self, matrix: Matrix, stored: StoredWeight) -> tuple[list[NDArray[Any]], float]:
        """The values (one to a byte), scales and zero points, each (rows, groups, n); and the summed error."""
        rows, width = matrix.raw.shape
        step = min(rows, max(1, BLOCK_ELEMENTS // width))
        key = ((step, width // stored.group_width, stored.group_width), matrix.dtype, stored.element_type)
        if key not in self._kernels:
            self._kernels[key] = compile_for_threads(self._core, _kernel(*key, self._candidates), self._threads)
        compiled = self._kernels[key]
        outputs = [np.empty((rows, *port.shape[1:]), port.element_type.to_dtype()) for port in compiled.outputs]
        # The last block overlaps the one before it, so that every block has the compiled shape.
        starts = [min(first, rows - step) for first in range(0, rows, step)]
        jobs = (partial(self._run, key, matrix, starts[at :: self._threads], outputs) for at in range(self._threads))
        list(in_order(jobs, self._threads))
        return outputs[:-1], float(outputs[-1].sum(dtype=np.float64))

    def _run(self, key: Any, matrix: Matrix, starts: list[int], outputs: list[NDArray[Any]]) -> None:
        request, shape = self._kernels[key].create_infer_request(), key[0]
        for at, vector in ((2, matrix.columns), (3, matrix.energy)):
            request.set_input_tensor(
                at, openvino.Tensor(np.ascontiguousarray(vector, np.float32).reshape(1, *shape[1:]))
            )
        for first in starts:
            part = slice(first, first + shape[0])
            request.set_input_tensor(0, as_tensor(matrix.raw[part].reshape(shape), matrix.dtype))
            request.set_input_tensor(1, openvino.Tensor(matrix.rows[part].reshape(-1, 1, 1)))
            request.start_async()
            request.wait()
            for whole, found in zip(outputs, request.output_tensors, strict=True):
                whole[part] = found.data
