"""Llama 1 to 3, and the models that share its architecture. Defaults are those of transformers."""

from ovship.graph.rotary import rotary_frequencies
from ovship.graph.settings import MAX_HEAD_SIZE, MAX_LAYERS, Settings
from ovship.graph.spec import Decoder

ARCHITECTURE = "LlamaForCausalLM"


def describe(config: Settings) -> Decoder:
    config.require("model_type", "llama")
    config.require("hidden_act", "silu", "swish")
    width = config.count("hidden_size", 4096)
    heads = config.count("num_attention_heads", 32)
    kv_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", width // heads, limit=MAX_HEAD_SIZE)
    context_length = config.count("max_position_embeddings", 2048)
    if heads % kv_heads:
        raise config.invalid("num_key_value_heads", f"a divisor of the {heads} attention heads")
    if head_size % 2:
        raise config.invalid("head_dim", f"even for rotary embeddings (it comes to {head_size})")
    return Decoder(
        architecture=ARCHITECTURE,
        vocabulary=config.count("vocab_size", 32000),
        width=width,
        mlp_width=config.count("intermediate_size", 11008),
        layers=config.count("num_hidden_layers", 32, limit=MAX_LAYERS),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        context_length=context_length,
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        rotary_frequencies=rotary_frequencies(config, head_size, context_length),
        tied=config.flag("tie_word_embeddings"),
        attention_bias=config.flag("attention_bias"),
        mlp_bias=config.flag("mlp_bias"),
    )
