"""Round to nearest as small compiled graphs, with the same arithmetic as NNCF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import Node, Type
from openvino import opset13 as ops

from ovship.graph.blocks import ints, real
from ovship.graph.storage import BITS

# A fixed shape compiles to one fused loop, four times faster than a dynamic one, and this size stays in cache.
BLOCK_ELEMENTS = 1 << 20
SOURCE_TYPES = {"BF16": Type.bf16, "F16": Type.f16, "F32": Type.f32}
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


def _asymmetric(w: Node, low: Node, high: Node, bits: int) -> list[Node]:
    top = 2**bits - 1
    low, high = ops.minimum(low, real(0)), ops.maximum(high, real(0))
    scale = ops.maximum(_divide(ops.subtract(high, low), real(top)), real(_EPSILON))
    zero_point = ops.clamp(_nearest(_divide(ops.negative(low), scale)), 0, top)
    values = ops.clamp(_nearest(ops.add(_divide(w, scale), zero_point)), 0, top)
    return [ops.convert(values, Type.u8), ops.convert(scale, Type.f16), ops.convert(zero_point, Type.u8)]


def _symmetric(w: Node, low: Node, high: Node, bits: int) -> list[Node]:
    # There is one more negative level than positive, so the scale's sign gives it to the extreme value.
    half = 2 ** (bits - 1)
    extreme = ops.select(ops.greater_equal(ops.abs(low), high), ops.abs(low), ops.negative(high))
    scale = _divide(extreme, real(half))
    scale = ops.select(ops.less(ops.abs(scale), real(_EPSILON)), real(_EPSILON), scale)
    values = ops.clamp(_nearest(_divide(w, scale)), -half, half - 1)
    return [ops.convert(values, Type.i8), ops.convert(scale, Type.f16)]


def compile_kernel(core: openvino.Core, shape: KernelShape, threads: int) -> openvino.CompiledModel:
    """Takes (groups, width) source values; gives the weight's parts, with 4-bit values one to a byte."""
    block = ops.parameter([shape.groups, shape.group_width], SOURCE_TYPES[shape.source_dtype])
    w = ops.convert(block, Type.f32)
    if shape.element_type == "f16":
        outputs = [ops.convert(w, Type.f16)]
    else:
        round_off = _symmetric if shape.element_type.startswith("i") else _asymmetric
        low, high = ops.reduce_min(w, ints([1]), True), ops.reduce_max(w, ints([1]), True)
        outputs = round_off(w, low, high, BITS[shape.element_type])
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": str(threads),
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    return core.compile_model(openvino.Model(outputs, [block]), "CPU", settings)


def pack_nibbles(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Two 4-bit values to a byte, the first in the low half."""
    flat = values.reshape(-1).view(np.uint8)
    pairs = (np.append(flat, np.uint8(0)) if flat.size % 2 else flat).view("<u2")
    if values.dtype == np.int8:
        pairs = pairs & np.uint16(0x0F0F)
    return np.asarray(pairs | (pairs >> np.uint16(4)), dtype=np.uint8)
