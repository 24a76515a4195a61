"""SmolLM3 is Llama with no rotary positions in some layers, and only those may slide."""

from ovship.graph.families import llama
from ovship.graph.settings import Settings
from ovship.graph.spec import Transformer


def describe(config: Settings) -> Transformer:
    config.assume(num_key_value_heads=4, max_position_embeddings=32_768, rope_theta=2e6, tie_word_embeddings=True)
    config.ignore("max_window_layers")
    spec = llama.describe(config)
    interval = config.count("no_rope_layer_interval", 4)
    # Despite its name, 1 in this list means that the layer has rotary positions.
    turns = config.listed("no_rope_layers", spec.layers, lambda value: value in (0, 1))
    turns = turns or [(index + 1) % interval for index in range(spec.layers)]
    spec = llama.with_layers(spec, lambda index: not turns[index], rotary=None)
    slides, window = config.flag("use_sliding_window"), config.optional_count("sliding_window")
    return llama.with_windows(spec, config, window, lambda index: slides and not turns[index])
