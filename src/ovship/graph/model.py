"""The whole graph, with a placeholder for each stored weight."""

from collections.abc import Sequence

from openvino import Model, Node, PartialShape, Type
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from ovship.graph.blocks import Weights, embed, final_norm, logits, transformer_layer
from ovship.graph.nodes import cut, dimension, ints, named, real
from ovship.graph.positions import Positions, counted_positions
from ovship.graph.spec import Transformer, layer_prefix
from ovship.graph.storage import StoredWeight

DECOMPRESS_SUFFIX = "/decompress"


class Placeholders(Weights):
    """Weights as Parameters, so that no weight is in memory. The writer turns them into constants."""

    def __init__(self, stored: Sequence[StoredWeight]) -> None:
        self.parameters: list[Node] = []
        self._nodes = {weight.weight.name: self._decompressed(weight) for weight in stored}

    def find(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def _decompressed(self, stored: StoredWeight) -> Node:
        parts = [ops.parameter(part.shape, getattr(Type, part.element_type), name=part.name) for part in stored.parts()]
        self.parameters += parts
        values = parts[0]
        if stored.element_type == "f32":
            return values
        if stored.is_quantized:
            values = ops.convert(values, Type.f16)
            if not stored.is_symmetric:
                values = ops.subtract(values, ops.convert(parts[2], Type.f16))
            values = ops.multiply(values, parts[1])
            if stored.group_size:
                values = ops.reshape(values, ints(stored.weight.shape), special_zero=False)
        return ops.convert(values, Type.f32, name=stored.weight.name + DECOMPRESS_SUFFIX)


class _Cache:
    """ReadValue, Gather by beam, Concat, Assign: the pattern that becomes paged attention."""

    def __init__(self, spec: Transformer, batch: Node, beam_idx: Node) -> None:
        self.sinks: list[Node] = []
        self._shape = PartialShape([-1, spec.kv_heads, -1, spec.head_size])
        self._empty_shape = ops.concat([batch, ints([spec.kv_heads]), ints([0]), ints([spec.head_size])], 0)
        self._beam_idx = beam_idx

    def remember(self, x: Node, name: str) -> Node:
        # The NPU plugin and GenAI find a layer's cache by this spelling.
        slot = f"{len(self.sinks) // 2}.{name}"
        info = VariableInfo()
        info.data_shape, info.data_type = self._shape, Type.f32
        info.variable_id = f"past_key_values.{slot}present.{slot}"
        variable = Variable(info)
        past = ops.read_value(ops.broadcast(real(0), self._empty_shape), variable)
        whole = ops.concat([ops.gather(past, self._beam_idx, ints(0)), x], -2)
        self.sinks.append(ops.assign(whole, variable))
        return whole


def _token_input(name: str) -> Node:
    return ops.parameter([-1, -1], Type.i64, name=name)


def _through_layers(x: Node, weights: Weights, spec: Transformer, positions: Positions) -> Node:
    for index, layer in enumerate(spec.stack):
        x = transformer_layer(x, weights, layer_prefix(index), spec, layer, positions)
    return x


def _generator(spec: Transformer, weights: Placeholders) -> Model:
    ids, mask, position_ids = inputs = [_token_input(name) for name in ("input_ids", "attention_mask", "position_ids")]
    beam_idx = ops.parameter([-1], Type.i32, name="beam_idx")
    cache = _Cache(spec, dimension(ids, [0]), beam_idx)
    positions = Positions(spec, position_ids, mask, dimension(ids, 1), cache.remember)
    x = _through_layers(embed(ids, position_ids, None, weights, spec), weights, spec, positions)
    return Model([named(logits(x, weights, spec), "logits")], cache.sinks, [*inputs, beam_idx, *weights.parameters])


def _encoder(spec: Transformer, weights: Placeholders) -> Model:
    ids, mask = _token_input("input_ids"), _token_input("attention_mask")
    types = _token_input("token_type_ids") if spec.token_types > 1 else None
    position_ids = counted_positions(mask)
    positions = Positions(spec, position_ids, mask, dimension(ids, 1))
    x = _through_layers(embed(ids, position_ids, types, weights, spec), weights, spec, positions)
    if spec.output == "score":
        pooled = ops.tanh(weights.linear(cut(x, 0, 1, 1), "pooler"))
        result = named(ops.squeeze(weights.linear(pooled, "classifier"), ints([1])), "logits")
    else:
        result = named(final_norm(x, weights, spec), "last_hidden_state")
    return Model([result], [ids, mask, *([] if types is None else [types]), *weights.parameters])


def build_model(spec: Transformer, stored: Sequence[StoredWeight]) -> Model:
    generates = spec.output == "logits"
    model = (_generator if generates else _encoder)(spec, Placeholders(stored))
    model.set_friendly_name(spec.output)
    if spec.causal:
        # Keeps activations inside f16's range on GPUs.
        model.set_rt_info("8.0", ["runtime_options", "ACTIVATIONS_SCALE_FACTOR"])
    if generates and not any(weight.is_quantized for weight in stored):
        model.set_rt_info("f16", ["runtime_options", "KV_CACHE_PRECISION"])
    return model
