"""The pieces of a transformer, in the shapes that OpenVINO's plugins and continuous batching recognise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from openvino import Node
from openvino import opset13 as ops

from ovship.graph.spec import Decoder

_F16_LOWEST = -65504.0  # a mask must stay finite where the device computes in f16


class Weights(Protocol):
    """Gives tensors by their checkpoint names."""

    def get(self, name: str) -> Node:
        """In f32. A vector has the shape (1, 1, n)."""

    def linear(self, x: Node, name: str) -> Node:
        """`x` through the projection `name`, and its bias if it has one."""


@dataclass(frozen=True)
class Positions:
    """What every layer's attention shares."""

    cos: Node
    sin: Node
    mask: Node
    remember: Callable[[Node, str], Node]
    """Appends keys or values to the cache of that name, and gives the whole sequence."""


def ints(values: int | Sequence[int]) -> Node:
    return ops.constant(np.array(values, dtype=np.int64))


def real(value: float, rank: int = 0) -> Node:
    return ops.constant(np.full((1,) * rank, value, dtype=np.float32))


def dimension(x: Node, axis: int | Sequence[int]) -> Node:
    return ops.gather(ops.shape_of(x), ints(axis), ints(0))


def rms_norm(x: Node, gain: Node, epsilon: float) -> Node:
    mean_square = ops.reduce_mean(ops.power(x, real(2, 3)), ints([-1]), keep_dims=True)
    inverse_root = ops.divide(real(1, 3), ops.sqrt(ops.add(mean_square, real(epsilon, 3))))
    return ops.multiply(gain, ops.multiply(x, inverse_root))


def rotary_tables(position_ids: Node, frequencies: Sequence[float]) -> tuple[Node, Node]:
    positions = ops.convert(ops.unsqueeze(position_ids, ints(1)), "f32")
    column = ops.constant(np.array(frequencies, dtype=np.float32).reshape(1, -1, 1))
    angles = ops.transpose(ops.matmul(column, positions, False, False), ints([0, 2, 1]))
    doubled = ops.concat([angles, angles], -1)
    return ops.unsqueeze(ops.cos(doubled), ints(1)), ops.unsqueeze(ops.sin(doubled), ints(1))


def rotate(x: Node, positions: Positions, head_size: int) -> Node:
    half, step, axis = ints([head_size // 2]), ints([1]), ints([3])
    first = ops.slice(x, ints([0]), half, step, axis)
    second = ops.slice(x, half, ints([np.iinfo(np.int64).max]), step, axis)
    turned = ops.concat([ops.multiply(second, real(-1)), first], -1)
    return ops.add(ops.multiply(x, positions.cos), ops.multiply(turned, positions.sin))


def causal_mask(attention_mask: Node, new_tokens: Node) -> Node:
    """(batch, 1, new, all): a token sees itself and what came before, except padding."""
    all_tokens = dimension(attention_mask, 1)
    keys = ops.range(ints(0), all_tokens, ints(1), "i64")
    queries = ops.range(ops.subtract(all_tokens, new_tokens), all_tokens, ints(1), "i64")
    earlier = ops.less_equal(ops.unsqueeze(keys, ints([0, 1, 2])), ops.unsqueeze(queries, ints([0, 1, 3])))
    present = ops.unsqueeze(ops.convert(attention_mask, "boolean"), ints([1, 2]))
    return ops.select(ops.logical_and(earlier, present), real(0), real(_F16_LOWEST))


def _share_heads(x: Node, spec: Decoder) -> Node:
    """Continuous batching only recognises grouped heads as Unsqueeze, Broadcast, Reshape."""
    if spec.kv_heads == spec.heads:
        return x
    copies = ints([1, 1, spec.heads // spec.kv_heads, 1, 1])
    repeated = ops.broadcast(ops.unsqueeze(x, ints(2)), copies, broadcast_spec="BIDIRECTIONAL")
    return ops.reshape(repeated, ints([0, spec.heads, -1, spec.head_size]), special_zero=True)


def attention(x: Node, weights: Weights, name: str, spec: Decoder, positions: Positions) -> Node:
    def project(projection: str, heads: int) -> Node:
        flat = weights.linear(x, f"{name}.{projection}")
        split = ops.reshape(flat, ints([0, 0, heads, spec.head_size]), special_zero=True)
        return ops.transpose(split, ints([0, 2, 1, 3]))

    query = rotate(project("q_proj", spec.heads), positions, spec.head_size)
    key = rotate(project("k_proj", spec.kv_heads), positions, spec.head_size)
    value = project("v_proj", spec.kv_heads)
    keys = _share_heads(positions.remember(key, f"{name}.key"), spec)
    values = _share_heads(positions.remember(value, f"{name}.value"), spec)
    mixed = ops.scaled_dot_product_attention(query, keys, values, positions.mask, real(spec.head_size**-0.5))
    by_token = ops.transpose(mixed, ints([0, 2, 1, 3]))
    joined = ops.reshape(by_token, ints([0, 0, spec.heads * spec.head_size]), special_zero=True)
    return weights.linear(joined, f"{name}.o_proj")


def gated_mlp(x: Node, weights: Weights, name: str) -> Node:
    gate = ops.swish(weights.linear(x, f"{name}.gate_proj"))
    return weights.linear(ops.multiply(gate, weights.linear(x, f"{name}.up_proj")), f"{name}.down_proj")


def decoder_layer(x: Node, weights: Weights, name: str, spec: Decoder, positions: Positions) -> Node:
    normed = rms_norm(x, weights.get(f"{name}.input_layernorm.weight"), spec.norm_epsilon)
    x = ops.add(x, attention(normed, weights, f"{name}.self_attn", spec, positions))
    normed = rms_norm(x, weights.get(f"{name}.post_attention_layernorm.weight"), spec.norm_epsilon)
    return ops.add(x, gated_mlp(normed, weights, f"{name}.mlp"))
