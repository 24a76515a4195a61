"""GPT-2: learned positions, layer norms and a plain MLP. Its matrices are stored (inputs, outputs)."""

from ovship.graph.families.llama import ACTIVATIONS
from ovship.graph.settings import MAX_LAYERS, Settings
from ovship.graph.spec import Layer, Origin, Transformer, Weight

_NAMES = {
    "embed_tokens": "wte",
    "embed_positions": "wpe",
    "layers": "h",
    "input_layernorm": "ln_1",
    "post_attention_layernorm": "ln_2",
    "norm": "ln_f",
    "self_attn": "attn",
    "o_proj": "c_proj",
    "up_proj": "c_fc",
    "down_proj": "c_proj",
}
_FUSED = ("q_proj", "k_proj", "v_proj")


def describe(config: Settings) -> Transformer:
    config.assume(activation_function="gelu_new")
    config.ignore("n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn")
    config.ignore("summary_type", "summary_use_proj", "summary_activation", "summary_proj_to_labels")
    width, heads, positions = config.count("n_embd", 768), config.count("n_head", 12), config.count("n_positions", 1024)
    return Transformer(
        vocabulary=config.count("vocab_size", 50257),
        width=width,
        mlp_width=config.count("n_inner", 4 * width),
        heads=heads,
        kv_heads=heads,
        head_size=width // heads,
        context_length=positions,
        learned_positions=positions,
        norm_epsilon=config.number("layer_norm_epsilon", 1e-5),
        stack=(Layer(),) * config.count("n_layer", 12, limit=MAX_LAYERS),
        tied=config.flag("tie_word_embeddings", True),
        norm="layer",
        activation=config.choice("activation_function", ACTIVATIONS),
        gated=False,
        qkv_bias=True,
        output_bias=True,
        mlp_bias=True,
        attention_scale=None if config.flag("scale_attn_weights", True) else 1.0,
        prefix="transformer.",
        derived_tensors=r".*\.attn\.(masked_)?bias",
        origin=_origin,
    )


def _origin(spec: Transformer, weight: Weight) -> Origin:
    parts = weight.name.split(".")
    name = ".".join("c_attn" if part in _FUSED else _NAMES.get(part, part) for part in parts)
    transposed = weight.role == "projection"
    if parts[-2] in _FUSED:
        return Origin((name,), 3 * spec.width, _FUSED.index(parts[-2]) * spec.width, transposed)
    return Origin((name,), transposed=transposed)
