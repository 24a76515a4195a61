"""Phi-3 and Phi-4 store Q, K and V as one tensor, and gate and up as another. They may turn part of a head."""

from dataclasses import replace

from ovship.graph.families.llama import like_llama, with_layers
from ovship.graph.rotary import read_rotary, rope_values
from ovship.graph.settings import Settings
from ovship.graph.spec import Origin, Rotary, Transformer, Weight


def describe(config: Settings) -> Transformer:
    config.assume(max_position_embeddings=4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5)
    config.require("full_attn_mod", 1)
    config.require("interpolate_factor", 1)
    spec = with_layers(like_llama(config, _rotary), lambda _: True, window=config.optional_count("sliding_window"))
    return replace(spec, origin=_origin)


def _rotary(config: Settings, head_size: int) -> Rotary:
    values = rope_values(config)
    # Early checkpoints have two other names for LongRoPE.
    if values.get("rope_type", values.get("type")) in ("su", "yarn"):
        values = values | {"rope_type": "longrope"}
    return read_rotary(config, values, head_size, partial=True)


def _origin(spec: Transformer, weight: Weight) -> Origin:
    queries, keys = spec.heads * spec.head_size, spec.kv_heads * spec.head_size
    fused = {
        "q_proj": ("qkv_proj", queries + 2 * keys, 0),
        "k_proj": ("qkv_proj", queries + 2 * keys, queries),
        "v_proj": ("qkv_proj", queries + 2 * keys, queries + keys),
        "gate_proj": ("gate_up_proj", 2 * spec.mlp_width, 0),
        "up_proj": ("gate_up_proj", 2 * spec.mlp_width, spec.mlp_width),
    }
    if (own := weight.name.split(".")[-2]) not in fused:
        return Origin((weight.name,))
    name, rows, first_row = fused[own]
    return Origin((weight.name.replace(own, name),), rows, first_row)
