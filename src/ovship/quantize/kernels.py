"""Round to nearest as small compiled graphs, with the same arithmetic as NNCF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import Node, Type
from openvino import opset13 as ops

from ovship.graph.layerwise import SOURCE_TYPES
from ovship.graph.nodes import ints, real
from ovship.graph.storage import BITS

# A fixed shape compiles to one fused loop, four times faster than a dynamic one, and this size stays in cache.
BLOCK_ELEMENTS = 1 << 20
_EPSILON = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class KernelShape:
    source_dtype: str
    element_type: str
    group_width: int

    @property
    def groups(self) -> int:
        return max(1, BLOCK_ELEMENTS // self.group_width)


def _divide(a: Node, b: Node) -> Node:
    quotient = ops.divide(a, b)
    # Otherwise it becomes a product with the reciprocal, which rounds differently.
    quotient.get_rt_info()["nonconvertable_divide_0"] = True
    return quotient


def _nearest(x: Node) -> Node:
    return ops.round(x, "half_to_even")


def level_range(element_type: str) -> tuple[int, int]:
    count = 2 ** BITS[element_type]
    return (-count // 2, count // 2 - 1) if element_type.startswith("i") else (0, count - 1)


def grid(low: Node, high: Node, element_type: str) -> tuple[Node, Node]:
    """The scale and zero point that cover this range."""
    bottom, top = level_range(element_type)
    if bottom:
        # There is one more negative level than positive, so the scale's sign gives it to the extreme value.
        extreme = ops.select(ops.greater_equal(ops.abs(low), high), ops.abs(low), ops.negative(high))
        scale = _divide(extreme, real(-bottom))
        return ops.select(ops.less(ops.abs(scale), real(_EPSILON)), real(_EPSILON), scale), real(0)
    low, high = ops.minimum(low, real(0)), ops.maximum(high, real(0))
    scale = ops.maximum(_divide(ops.subtract(high, low), real(top)), real(_EPSILON))
    return scale, ops.clamp(_nearest(_divide(ops.negative(low), scale)), 0, top)


def levels(w: Node, scale: Node, zero_point: Node, element_type: str) -> Node:
    return ops.clamp(_nearest(ops.add(_divide(w, scale), zero_point)), *level_range(element_type))


def stored_parts(values: Node, scale: Node, zero_point: Node, element_type: str) -> list[Node]:
    """With 4-bit values one to a byte."""
    if element_type.startswith("i"):
        return [ops.convert(values, Type.i8), ops.convert(scale, Type.f16)]
    return [ops.convert(values, Type.u8), ops.convert(scale, Type.f16), ops.convert(zero_point, Type.u8)]


def compile_kernel(core: openvino.Core, shape: KernelShape, threads: int) -> openvino.CompiledModel:
    """Takes (groups, width) source values, and gives the weight's parts."""
    block = ops.parameter([shape.groups, shape.group_width], SOURCE_TYPES[shape.source_dtype])
    w, kind = ops.convert(block, Type.f32), shape.element_type
    if kind == "f16":
        outputs = [ops.convert(w, Type.f16)]
    else:
        scale, zero_point = grid(ops.reduce_min(w, ints([1]), True), ops.reduce_max(w, ints([1]), True), kind)
        outputs = stored_parts(levels(w, scale, zero_point, kind), scale, zero_point, kind)
    return compile_for_threads(core, openvino.Model(outputs, [block]), threads)


def compile_for_threads(core: openvino.Core, model: openvino.Model, threads: int) -> openvino.CompiledModel:
    """Each request runs on one thread, so that no sum depends on how many there are."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": str(threads),
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    return core.compile_model(model, "CPU", settings)


def pack_nibbles(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Two 4-bit values to a byte, the first in the low half."""
    flat = values.reshape(-1).view(np.uint8)
    pairs = (np.append(flat, np.uint8(0)) if flat.size % 2 else flat).view("<u2")
    if values.dtype == np.int8:
        pairs = pairs & np.uint16(0x0F0F)
    return np.asarray(pairs | (pairs >> np.uint16(4)), dtype=np.uint8)
