"""Llama 1 to 3, and the reading that most other decoders start from. Defaults are those of transformers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from ovship.graph.rotary import read_rotary, rope_values
from ovship.graph.settings import MAX_HEAD_SIZE, MAX_LAYERS, Settings
from ovship.graph.spec import Layer, Rotary, Transformer

ACTIVATIONS: dict[str, Literal["silu", "gelu", "gelu_tanh"]] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_SLIDING, _FULL = "sliding_attention", "full_attention"


def _one_rotary(config: Settings, head_size: int) -> Rotary:
    return read_rotary(config, rope_values(config), head_size)


def like_llama(
    config: Settings, rotary: Callable[[Settings, int], Rotary] = _one_rotary, activation: str = "hidden_act"
) -> Transformer:
    config.assume(hidden_act="silu", max_position_embeddings=2048)
    width = config.count("hidden_size", 4096)
    heads = config.count("num_attention_heads", 32)
    kv_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", width // heads, limit=MAX_HEAD_SIZE)
    if heads % kv_heads:
        raise config.invalid("num_key_value_heads", f"a divisor of the {heads} attention heads")
    return Transformer(
        vocabulary=config.count("vocab_size", 32000),
        width=width,
        mlp_width=config.count("intermediate_size", 11008),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        context_length=config.count("max_position_embeddings"),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        stack=(Layer(rotary(config, head_size)),) * config.count("num_hidden_layers", 32, limit=MAX_LAYERS),
        tied=config.flag("tie_word_embeddings"),
        activation=config.choice(activation, ACTIVATIONS),
    )


def with_attention_bias(spec: Transformer, config: Settings) -> Transformer:
    return replace(spec, qkv_bias=config.flag("attention_bias"), output_bias=config.flag("attention_bias"))


def with_layers(spec: Transformer, applies: Callable[[int], bool], **changes: Any) -> Transformer:
    stack = (replace(layer, **changes) if applies(index) else layer for index, layer in enumerate(spec.stack))
    return replace(spec, stack=tuple(stack))


def with_windows(spec: Transformer, config: Settings, window: int | None, slides: Callable[[int], bool]) -> Transformer:
    """`slides` is the family's own pattern, for a config with no `layer_types`."""
    types = config.listed("layer_types", spec.layers, lambda kind: kind in (_SLIDING, _FULL))
    return with_layers(spec, lambda index: types[index] == _SLIDING if types else slides(index), window=window)


def describe(config: Settings) -> Transformer:
    return replace(with_attention_bias(like_llama(config), config), mlp_bias=config.flag("mlp_bias"))
