"""Activation-aware scales. An input channel that carries large values gets larger weights, which round less.

Whatever produces the channel is divided by the same scale, so the model computes what it did before.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ovship.checkpoint.values import Floats
from ovship.graph.spec import Transformer, layer_prefix

EXPONENT = 0.2
# Keeps activations, and the weights' f16 scales, well inside their range.
_MOST = 16.0


@dataclass
class Scales:
    columns: dict[str, Floats] = field(default_factory=dict)
    """Multiply a matrix's inputs; shaped (inputs) or (experts, inputs)."""
    rows: dict[str, Floats] = field(default_factory=dict)
    """Multiply a matrix's outputs, or a vector."""


def _from_energy(energy: Floats) -> Floats:
    logs = EXPONENT * np.log(energy + 1e-3 * np.median(energy, -1, keepdims=True) + 1e-30)
    scales: Floats = np.clip(np.exp(logs - logs.mean(-1, keepdims=True)), 1 / _MOST, _MOST).astype(np.float32)
    return scales


def channel_scales(spec: Transformer, energy: Mapping[str, Floats]) -> Scales:
    """`energy` is the mean square of each projection's inputs, for a layer named as the first."""
    layer, scales = layer_prefix(0), Scales()

    def fold(producer: str, own: Floats, readers: list[str], theirs: Floats) -> None:
        scales.rows |= {f"{layer}.{producer}.{kind}": np.reciprocal(own) for kind in ("weight", "bias")}
        scales.columns |= {f"{layer}.{name}.weight": theirs for name in readers}

    def at(name: str) -> Floats:
        return energy[f"{layer}.{name}.weight"]

    into_attention = _from_energy(at("self_attn.q_proj"))
    fold("input_layernorm", into_attention, [f"self_attn.{kind}_proj" for kind in "qkv"], into_attention)
    # Heads that share their values must share their scales.
    by_head = at("self_attn.o_proj").reshape(spec.kv_heads, -1, spec.head_size)
    values = _from_energy(by_head.mean(1).reshape(-1))
    repeated = np.broadcast_to(values.reshape(spec.kv_heads, 1, -1), by_head.shape).reshape(-1)
    fold("self_attn.v_proj", values, ["self_attn.o_proj"], repeated)
    into_mlp = _from_energy(at("mlp.up_proj").reshape(-1, spec.width)[0])
    fold("post_attention_layernorm", into_mlp, ["mlp.router", "mlp.gate_proj", "mlp.up_proj"], into_mlp)
    # Without a gate, the activation function stands between the two.
    if spec.gated:
        inner = _from_energy(at("mlp.down_proj"))
        fold("mlp.up_proj", inner, ["mlp.down_proj"], inner)
    return scales
