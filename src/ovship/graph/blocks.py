"""The pieces of a transformer, in the shapes that OpenVINO's plugins and continuous batching recognise."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from openvino import Node
from openvino import opset13 as ops

from ovship.graph.nodes import dimension, ints, real, scaled, silu
from ovship.graph.positions import Positions
from ovship.graph.spec import EMBEDDINGS, POSITIONS, TOKEN_TYPES, Experts, Layer, Transformer

_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "silu": silu,
    "gelu": lambda x: ops.gelu(x, "erf"),
    "gelu_tanh": lambda x: ops.gelu(x, "tanh"),
}


class Weights(ABC):
    """Gives the spec's weights as f32 nodes. A vector has the shape (1, 1, n)."""

    @abstractmethod
    def find(self, name: str) -> Node | None: ...

    def __getitem__(self, name: str) -> Node:
        if (node := self.find(name)) is None:
            raise KeyError(name)
        return node

    def plus_bias(self, x: Node, name: str) -> Node:
        bias = self.find(f"{name}.bias")
        return x if bias is None else ops.add(x, bias)

    def linear(self, x: Node, name: str) -> Node:
        return self.plus_bias(ops.matmul(x, self[f"{name}.weight"], False, True, name=name), name)


def norm(x: Node, weights: Weights, name: str, spec: Transformer) -> Node:
    if spec.norm == "layer":
        standard = ops.mvn(x, ints([-1]), True, spec.norm_epsilon, "inside_sqrt")
        return weights.plus_bias(ops.multiply(standard, weights[f"{name}.weight"]), name)
    mean_square = ops.reduce_mean(ops.power(x, real(2, 3)), ints([-1]), keep_dims=True)
    inverse_root = ops.divide(real(1, 3), ops.sqrt(ops.add(mean_square, real(spec.norm_epsilon, 3))))
    return ops.multiply(weights[f"{name}.weight"], ops.multiply(x, inverse_root))


def _capped(x: Node, cap: float | None) -> Node:
    return x if cap is None else scaled(ops.tanh(scaled(x, 1 / cap)), cap)


def embed(ids: Node, position_ids: Node, type_ids: Node | None, weights: Weights, spec: Transformer) -> Node:
    def rows(table: str, indices: Node) -> Node:
        return ops.gather(weights[table], ops.convert(indices, "i32"), ints(0))

    x = scaled(rows(EMBEDDINGS, ids), spec.embedding_scale)
    if spec.learned_positions:
        x = ops.add(x, rows(POSITIONS, ops.add(position_ids, ints(spec.first_position))))
    if spec.token_types:
        x = ops.add(x, rows(TOKEN_TYPES, ints([0]) if type_ids is None or spec.token_types == 1 else type_ids))
    return norm(x, weights, "embed_norm", spec) if spec.norm_place == "after" else x


def _share_heads(x: Node, spec: Transformer) -> Node:
    """Continuous batching only recognises grouped heads as Unsqueeze, Broadcast, Reshape."""
    if spec.kv_heads == spec.heads:
        return x
    copies = ints([1, 1, spec.heads // spec.kv_heads, 1, 1])
    repeated = ops.broadcast(ops.unsqueeze(x, ints(2)), copies, broadcast_spec="BIDIRECTIONAL")
    return ops.reshape(repeated, ints([0, spec.heads, -1, spec.head_size]), special_zero=True)


def attention(x: Node, weights: Weights, name: str, spec: Transformer, layer: Layer, positions: Positions) -> Node:
    def project(kind: str, heads: int) -> Node:
        flat = weights.linear(x, f"{name}.{kind}_proj")
        split = ops.reshape(flat, ints([0, 0, heads, spec.head_size]), special_zero=True)
        if spec.qk_norm and kind != "v":
            split = norm(split, weights, f"{name}.{kind}_norm", spec)
        return ops.transpose(split, ints([0, 2, 1, 3]))

    query = positions.rotate(project("q", spec.heads), layer.rotary)
    key = positions.rotate(project("k", spec.kv_heads), layer.rotary)
    keys = _share_heads(positions.remember(key, "key"), spec)
    values = _share_heads(positions.remember(project("v", spec.kv_heads), "value"), spec)
    mask, scale = positions.mask(layer.window), spec.attention_scale or spec.head_size**-0.5
    if spec.attention_cap is None:
        mixed = ops.scaled_dot_product_attention(query, keys, values, mask, real(scale))
    else:
        # Paged attention has no such step, so only the reference for the checks takes this branch.
        scores = _capped(scaled(ops.matmul(query, keys, False, True), scale), spec.attention_cap)
        mixed = ops.matmul(ops.softmax(ops.add(scores, mask), -1), values, False, False)
    by_token = ops.transpose(mixed, ints([0, 2, 1, 3]))
    joined = ops.reshape(by_token, ints([0, 0, spec.heads * spec.head_size]), special_zero=True)
    return weights.linear(joined, f"{name}.o_proj")


def mlp(x: Node, weights: Weights, name: str, spec: Transformer) -> Node:
    activate = _ACTIVATIONS[spec.activation]
    if spec.gated:
        inner = ops.multiply(activate(weights.linear(x, f"{name}.gate_proj")), weights.linear(x, f"{name}.up_proj"))
    else:
        inner = activate(weights.linear(x, f"{name}.up_proj"))
    return weights.linear(inner, f"{name}.down_proj")


def mixture(x: Node, weights: Weights, name: str, spec: Transformer, experts: Experts) -> Node:
    """Written as if every expert saw every token. The plugins match this form, and run only the chosen ones."""
    tokens = ops.reshape(x, ints([-1, spec.width]), special_zero=False)
    best = ops.topk(
        ops.softmax(weights.linear(tokens, f"{name}.router"), -1), experts.active, -1, "max", "value", "i64"
    )
    shares, chosen = best.output(0), ops.convert(best.output(1), "i32")
    if experts.renormalize:
        shares = ops.divide(shares, ops.reduce_sum(shares, ints([-1]), keep_dims=True))
    shares = ops.slice(shares, ints([0, 0]), ops.shape_of(chosen), ints([1, 1]), ints([0, 1]))
    nobody = ops.broadcast(real(0), ops.concat([dimension(tokens, [0]), ints([experts.count])], 0))
    by_expert = ops.transpose(ops.scatter_elements_update(nobody, chosen, shares, ints(1)), ints([1, 0]))
    by_expert = ops.unsqueeze(ops.reshape(by_expert, ints([experts.count, 0]), special_zero=True), ints([2]))

    tiled = ops.reshape(ops.tile(tokens, ints([experts.count, 1])), ints([experts.count, -1, spec.width]), False)
    each = ops.reshape(mlp(tiled, weights, name, spec), ints([experts.count, 0, spec.width]), special_zero=True)
    return ops.reshape(ops.reduce_sum(ops.multiply(each, by_expert), ints([0])), ops.shape_of(x), special_zero=False)


def transformer_layer(
    x: Node, weights: Weights, name: str, spec: Transformer, layer: Layer, positions: Positions
) -> Node:
    def residual(x: Node, block: Callable[[Node], Node], first_norm: str, output_norm: str) -> Node:
        if spec.norm_place == "after":
            return norm(ops.add(block(x), x), weights, f"{name}.{first_norm}", spec)
        y = block(norm(x, weights, f"{name}.{first_norm}", spec))
        if spec.norm_place == "around":
            y = norm(y, weights, f"{name}.{output_norm}", spec)
        return ops.add(x, scaled(y, spec.residual_scale))

    def attend(x: Node) -> Node:
        return attention(x, weights, f"{name}.self_attn", spec, layer, positions)

    def feed_forward(x: Node) -> Node:
        if layer.experts:
            return mixture(x, weights, f"{name}.mlp", spec, layer.experts)
        return mlp(x, weights, f"{name}.mlp", spec)

    x = residual(x, attend, "input_layernorm", "attention_output_norm")
    return residual(x, feed_forward, "post_attention_layernorm", "mlp_output_norm")


def final_norm(x: Node, weights: Weights, spec: Transformer) -> Node:
    return x if spec.norm_place == "after" else norm(x, weights, "norm", spec)


def logits(x: Node, weights: Weights, spec: Transformer) -> Node:
    raw = ops.matmul(final_norm(x, weights, spec), weights[spec.head_name], False, True, name="lm_head")
    return _capped(scaled(raw, spec.logit_scale), spec.logit_cap)
