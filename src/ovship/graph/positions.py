"""What attention knows of where tokens are: rotary tables and masks."""

from collections.abc import Callable
from functools import cache

import numpy as np
from openvino import Node
from openvino import opset13 as ops

from ovship.graph.nodes import END, F16_LOWEST, cut, dimension, ints, real, scaled
from ovship.graph.spec import Rotary, Transformer


class Positions:
    """Shared by the layers of one graph, which get one table for each rotary and one mask for each window."""

    def __init__(
        self,
        spec: Transformer,
        position_ids: Node,
        attention_mask: Node,
        new_tokens: Node,
        remember: Callable[[Node, str], Node] = lambda x, _: x,
    ) -> None:
        """`remember` appends keys or values to the cache of that name, and gives the whole sequence."""
        self.remember = remember
        self._head_size = spec.head_size
        self._tables = cache(lambda rotary: _tables(position_ids, rotary))
        self.mask: Callable[[int | None], Node] = cache(
            lambda window: _causal(attention_mask, new_tokens, window) if spec.causal else _padding(attention_mask)
        )

    def rotate(self, x: Node, rotary: Rotary | None) -> Node:
        if rotary is None:
            return x
        cos, sin = self._tables(rotary)
        half = len(rotary.frequencies)
        whole = 2 * half == self._head_size
        part = x if whole else cut(x, 0, 2 * half, 3)
        swapped = ops.concat([ops.multiply(cut(part, half, END, 3), real(-1)), cut(part, 0, half, 3)], -1)
        turned = ops.add(ops.multiply(part, cos), ops.multiply(swapped, sin))
        return turned if whole else ops.concat([turned, cut(x, 2 * half, END, 3)], -1)


def counted_positions(attention_mask: Node) -> Node:
    """For a graph that is given no position ids. Padding on either side takes no place."""
    return ops.maximum(ops.subtract(ops.cum_sum(attention_mask, ints(1)), ints(1)), ints(0))


def _tables(position_ids: Node, rotary: Rotary) -> tuple[Node, Node]:
    positions = ops.convert(ops.unsqueeze(position_ids, ints(1)), "f32")
    column = ops.constant(np.array(rotary.frequencies, dtype=np.float32).reshape(1, -1, 1))
    angles = ops.transpose(ops.matmul(column, positions, False, False), ints([0, 2, 1]))
    doubled = ops.concat([angles, angles], -1)
    cos, sin = (ops.unsqueeze(scaled(wave(doubled), rotary.gain), ints(1)) for wave in (ops.cos, ops.sin))
    return cos, sin


def _present(attention_mask: Node) -> Node:
    return ops.unsqueeze(ops.convert(attention_mask, "boolean"), ints([1, 2]))


def _additive(visible: Node) -> Node:
    return ops.select(visible, real(0), real(F16_LOWEST))


def _padding(attention_mask: Node) -> Node:
    return _additive(_present(attention_mask))


def _causal(attention_mask: Node, new_tokens: Node, window: int | None) -> Node:
    """(batch, 1, new, all): a token sees itself and what came before, except padding."""
    all_tokens = dimension(attention_mask, 1)
    keys = ops.unsqueeze(ops.range(ints(0), all_tokens, ints(1), "i64"), ints([0, 1, 2]))
    queries = ops.unsqueeze(
        ops.range(ops.subtract(all_tokens, new_tokens), all_tokens, ints(1), "i64"), ints([0, 1, 3])
    )
    earlier = ops.less_equal(keys, queries)
    if window is None:
        return _additive(ops.logical_and(earlier, _present(attention_mask)))
    # Continuous batching reads the window from exactly this chain, idle steps included, and else ignores it:
    # Add, Greater, four BitwiseAnd, Broadcast, Select, Slice.
    true = ops.constant(np.array(True))
    near = ops.bitwise_and(true, ops.greater(keys, ops.add(queries, ints([[[[-window]]]]))))  # type: ignore[list-item]
    visible = ops.bitwise_and(ops.bitwise_and(true, ops.bitwise_and(near, earlier)), _present(attention_mask))
    return cut(_additive(ops.broadcast(visible, ints([1, 1, 1, 1]), broadcast_spec="BIDIRECTIONAL")), 0, END, 3)
