"""Mistral is Llama with a sliding window. Mixtral has experts in place of the MLP."""

from dataclasses import replace

from ovship.graph.families.llama import like_llama, with_layers, with_windows
from ovship.graph.settings import MAX_EXPERTS, Settings
from ovship.graph.spec import Experts, Origin, Transformer, Weight

_EXPERT_NAMES = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


def describe(config: Settings) -> Transformer:
    config.assume(num_key_value_heads=8, max_position_embeddings=131_072, sliding_window=4096)
    return with_windows(like_llama(config), config, config.optional_count("sliding_window"), lambda _: True)


def describe_mixtral(config: Settings) -> Transformer:
    config.assume(rms_norm_eps=1e-5, rope_theta=1e6, sliding_window=None)
    spec = describe(config)
    count = config.count("num_local_experts", 8, limit=MAX_EXPERTS)
    experts = Experts(count, config.count("num_experts_per_tok", 2, limit=count), spec.mlp_width, renormalize=True)
    return replace(with_layers(spec, lambda _: True, experts=experts), origin=_origin)


def _origin(_: Transformer, weight: Weight) -> Origin:
    layer, _mlp, rest = weight.name.partition(".mlp.")
    if rest == "router.weight":
        return Origin((f"{layer}.block_sparse_moe.gate.weight",))
    if not rest:
        return Origin((weight.name,))
    name = _EXPERT_NAMES[rest.removesuffix(".weight")]
    return Origin(tuple(f"{layer}.block_sparse_moe.experts.{at}.{name}.weight" for at in range(weight.shape[0])))
