"""Short names for the constants and shapes that every graph needs."""

from collections.abc import Sequence

import numpy as np
from openvino import Node
from openvino import opset13 as ops
from openvino.utils.node_factory import NodeFactory

END = np.iinfo(np.int64).max
F16_LOWEST = -65504.0  # a mask must stay finite where the device computes in f16


def ints(values: int | Sequence[int]) -> Node:
    return ops.constant(np.array(values, dtype=np.int64))


def real(value: float, rank: int = 0) -> Node:
    return ops.constant(np.full((1,) * rank, value, dtype=np.float32))


def dimension(x: Node, axis: int | Sequence[int]) -> Node:
    return ops.gather(ops.shape_of(x), ints(axis), ints(0))


def cut(x: Node, start: int, stop: int, axis: int) -> Node:
    return ops.slice(x, ints([start]), ints([stop]), ints([1]), ints([axis]))


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else ops.multiply(x, real(factor))


def silu(x: Node) -> Node:
    """`ops.swish` adds a second input, and the plugins' pattern for experts matches only one."""
    return NodeFactory("opset4").create("Swish", [x.output(0)])


def named(x: Node, name: str) -> Node:
    x.output(0).get_tensor().set_names({name})
    return ops.result(x, name=name)
