"""The whole stateful decoder, with a placeholder for each stored weight."""

from collections.abc import Sequence

from openvino import Model, Node, PartialShape, Type
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from ovship.graph.blocks import Positions, causal_mask, decoder_layer, dimension, ints, real, rms_norm, rotary_tables
from ovship.graph.spec import EMBEDDINGS, FINAL_NORM, HEAD, Decoder, layer_prefix
from ovship.graph.storage import StoredWeight

DECOMPRESS_SUFFIX = "/decompress"


class Placeholders:
    """Weights as Parameters, so that no weight is in memory. The writer turns them into constants."""

    def __init__(self, stored: Sequence[StoredWeight]) -> None:
        self.parameters: list[Node] = []
        self._nodes = {weight.weight.name: self._decompressed(weight) for weight in stored}

    def get(self, name: str) -> Node:
        return self._nodes[name]

    def linear(self, x: Node, name: str) -> Node:
        y = ops.matmul(x, self.get(f"{name}.weight"), False, True, name=name)
        return ops.add(y, self.get(f"{name}.bias")) if f"{name}.bias" in self._nodes else y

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

    def __init__(self, spec: Decoder, batch: Node, beam_idx: Node) -> None:
        self.sinks: list[Node] = []
        self._shape = PartialShape([-1, spec.kv_heads, -1, spec.head_size])
        self._empty_shape = ops.concat([batch, ints([spec.kv_heads]), ints([0]), ints([spec.head_size])], 0)
        self._beam_idx = beam_idx

    def remember(self, x: Node, name: str) -> Node:
        # The NPU plugin and GenAI find a layer's cache by this spelling.
        slot = f"{len(self.sinks) // 2}.{name.rpartition('.')[2]}"
        info = VariableInfo()
        info.data_shape, info.data_type = self._shape, Type.f32
        info.variable_id = f"past_key_values.{slot}present.{slot}"
        variable = Variable(info)
        past = ops.read_value(ops.broadcast(real(0), self._empty_shape), variable)
        whole = ops.concat([ops.gather(past, self._beam_idx, ints(0)), x], -2)
        self.sinks.append(ops.assign(whole, variable))
        return whole


def build_decoder(spec: Decoder, stored: Sequence[StoredWeight]) -> Model:
    input_ids, attention_mask, position_ids = (
        ops.parameter([-1, -1], Type.i64, name=name) for name in ("input_ids", "attention_mask", "position_ids")
    )
    beam_idx = ops.parameter([-1], Type.i32, name="beam_idx")
    weights = Placeholders(stored)
    cache = _Cache(spec, dimension(input_ids, [0]), beam_idx)
    cos, sin = rotary_tables(position_ids, spec.rotary_frequencies)
    positions = Positions(cos, sin, causal_mask(attention_mask, dimension(input_ids, 1)), cache.remember)

    x = ops.gather(weights.get(EMBEDDINGS), ops.convert(input_ids, Type.i32), ints(0))
    for index in range(spec.layers):
        x = decoder_layer(x, weights, layer_prefix(index), spec, positions)
    x = rms_norm(x, weights.get(FINAL_NORM), spec.norm_epsilon)
    logits = ops.matmul(x, weights.get(EMBEDDINGS if spec.tied else HEAD), False, True, name="lm_head")
    logits.output(0).get_tensor().set_names({"logits"})

    inputs = [input_ids, attention_mask, position_ids, beam_idx]
    model = Model([ops.result(logits, name="logits")], cache.sinks, inputs + weights.parameters, spec.architecture)
    # Keeps activations inside f16's range on GPUs.
    model.set_rt_info("8.0", ["runtime_options", "ACTIVATIONS_SCALE_FACTOR"])
    if not any(weight.is_quantized for weight in stored):
        model.set_rt_info("f16", ["runtime_options", "KV_CACHE_PRECISION"])
    return model
