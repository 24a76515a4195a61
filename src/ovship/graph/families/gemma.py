"""Gemma norms each block's output too, stores gains less one, and mixes sliding with full attention."""

from dataclasses import replace
from typing import Any

from ovship.graph.families.llama import like_llama, with_attention_bias, with_layers, with_windows
from ovship.graph.rotary import read_rotary, rope_values
from ovship.graph.settings import Settings
from ovship.graph.spec import Origin, Rotary, Transformer, Weight

_DEFAULTS = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
    "sliding_window": 4096,
}
_NORMS = {
    "attention_output_norm": "post_attention_layernorm",
    "post_attention_layernorm": "pre_feedforward_layernorm",
    "mlp_output_norm": "post_feedforward_layernorm",
}


def _like_gemma(spec: Transformer, config: Settings, period: int) -> Transformer:
    config.ignore("hidden_act", "sliding_window_size")
    spec = with_windows(spec, config, config.count("sliding_window"), lambda index: (index + 1) % period != 0)
    return replace(
        with_attention_bias(spec, config),
        norm_place="around",
        embedding_scale=spec.width**0.5,
        attention_scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
        logit_cap=config.optional_number("final_logit_softcapping"),
        origin=_origin,
    )


def describe_gemma2(config: Settings) -> Transformer:
    config.assume(**_DEFAULTS, max_position_embeddings=8192, final_logit_softcapping=30.0, attn_logit_softcapping=50.0)
    spec = _like_gemma(like_llama(config, activation="hidden_activation"), config, 2)
    return replace(spec, attention_cap=config.optional_number("attn_logit_softcapping"))


def describe_gemma3(config: Settings) -> Transformer:
    config.assume(**_DEFAULTS, max_position_embeddings=131_072, rope_theta=1e6)
    values = rope_values(config)
    by_kind: dict[str, Any] = values if "full_attention" in values else {"full_attention": values}
    if by_kind.keys() - {"full_attention", "sliding_attention"} or any(type(v) is not dict for v in by_kind.values()):
        raise config.unsupported("rope_parameters")

    def full(config: Settings, head_size: int) -> Rotary:
        return read_rotary(config, by_kind["full_attention"], head_size)

    spec = like_llama(config, full, "hidden_activation")
    spec = _like_gemma(spec, config, config.count("sliding_window_pattern", 6))
    local = read_rotary(config, by_kind.get("sliding_attention", {}), spec.head_size, theta_name="rope_local_base_freq")
    return replace(with_layers(spec, lambda index: bool(spec.stack[index].window), rotary=local), qk_norm=True)


def _origin(_: Transformer, weight: Weight) -> Origin:
    name = ".".join(_NORMS.get(part, part) for part in weight.name.split("."))
    return Origin((name,), plus_one=name.endswith("norm.weight"))
