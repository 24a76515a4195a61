"""Qwen2 has biases on Q, K and V. Qwen3 norms Q and K instead, and may have experts."""

from dataclasses import replace

from ovship.graph.families.llama import like_llama, with_attention_bias, with_layers, with_windows
from ovship.graph.settings import MAX_EXPERTS, Settings
from ovship.graph.spec import Experts, Origin, Transformer, Weight


def _like_qwen(config: Settings, *, all_slide: bool = False) -> Transformer:
    config.assume(max_position_embeddings=32_768, num_key_value_heads=32, sliding_window=4096)
    config.ignore("sliding_window")
    window = config.optional_count("sliding_window") if config.flag("use_sliding_window") else None
    if type(first := config.get("max_window_layers", 28)) is not int:
        raise config.invalid("max_window_layers", "a whole number")
    return with_windows(like_llama(config), config, window, lambda index: all_slide or index >= first)


def describe_qwen2(config: Settings) -> Transformer:
    return replace(_like_qwen(config), qkv_bias=True)


def describe_qwen3(config: Settings) -> Transformer:
    config.assume(head_dim=128)
    return replace(with_attention_bias(_like_qwen(config), config), qk_norm=True)


def describe_qwen3_moe(config: Settings) -> Transformer:
    config.assume(num_key_value_heads=4)
    spec = with_attention_bias(_like_qwen(config, all_slide=True), config)
    count = config.count("num_local_experts", config.count("num_experts", 128), limit=MAX_EXPERTS)
    active = config.count("num_experts_per_tok", 8, limit=count)
    experts = Experts(count, active, config.count("moe_intermediate_size", 768), config.flag("norm_topk_prob"))
    step = config.count("decoder_sparse_step", 1)
    if not isinstance(dense := config.get("mlp_only_layers", []), list):
        raise config.invalid("mlp_only_layers", "a list")
    spec = with_layers(spec, lambda index: index not in dense and (index + 1) % step == 0, experts=experts)
    return replace(spec, qk_norm=True, origin=_origin)


def _origin(_: Transformer, weight: Weight) -> Origin:
    if len(weight.shape) == 3:
        return Origin(tuple(weight.name.replace(".mlp.", f".mlp.experts.{at}.") for at in range(weight.shape[0])))
    return Origin((weight.name.replace(".router.", ".gate."),))
