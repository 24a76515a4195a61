"""Granite is Llama with four multipliers."""

from dataclasses import replace

from ovship.graph.families import llama
from ovship.graph.settings import Settings
from ovship.graph.spec import Transformer


def describe(config: Settings) -> Transformer:
    return replace(
        llama.describe(config),
        embedding_scale=config.number("embedding_multiplier", 1.0),
        attention_scale=config.number("attention_multiplier", 1.0),
        residual_scale=config.number("residual_multiplier", 1.0),
        logit_scale=1 / config.number("logits_scaling", 1.0),
    )
