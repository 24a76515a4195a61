"""The footprint of an architecture that no family here describes, from its config and its tensors' shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ovship.checkpoint.config import language_config
from ovship.checkpoint.tensors import FLOAT_BYTES, TensorHeader
from ovship.errors import InputError
from ovship.graph.settings import MAX_LAYERS
from ovship.graph.spec import Weight
from ovship.quantize.recipe import WHOLE_ROW, Recipe
from ovship.sizing.model import TEXT_GENERATION, Footprint, largest_layer

_EMBEDDING = re.compile(r"embed|lm_head|\b(wte|wpe|shared)\b")
_USUAL_GROUP_SIZE = 128
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num")
_WIDTHS = ("hidden_size", "n_embd", "n_embed", "d_model")


def count_of(settings: Mapping[str, Any], *names: str) -> int:
    """The first that is set, or 0."""
    return next((value for name in names if type(value := settings.get(name)) is int and value > 0), 0)


def layers_of(config: Mapping[str, Any]) -> int:
    return min(count_of(language_config(config), *_LAYERS), MAX_LAYERS)


def _cache_heads(settings: Mapping[str, Any], label: str) -> list[tuple[int, int]]:
    layers, heads = layers_of(settings), count_of(settings, *_HEADS)
    head_size = count_of(settings, "head_dim", "kv_channels") or count_of(settings, *_WIDTHS) // max(heads, 1)
    if not (layers and heads and head_size):
        raise InputError(f"{label}: config.json does not give the layers, heads and width that size a KV cache")
    shares_one_head = settings.get("multi_query") and not settings.get("new_decoder_architecture")
    return [(1 if shares_one_head else count_of(settings, *_KV_HEADS) or heads, head_size)] * (2 * layers)


def _stored_bytes(tensor: TensorHeader, asked: Recipe) -> int:
    count = math.prod(tensor.shape)
    if tensor.dtype not in FLOAT_BYTES or not count:
        return tensor.size  # already quantized, or indices
    if len(tensor.shape) < 2:
        return 4 * count
    # Stacked experts are many rows, and a convolution's kernel is one.
    width = tensor.shape[-1] if tensor.shape[-1] >= 32 else count // tensor.shape[0]
    group_size = asked.group_size or _USUAL_GROUP_SIZE
    recipe = replace(asked, group_size=WHOLE_ROW if width % group_size else group_size)
    is_embedding = _EMBEDDING.search(tensor.name)
    return recipe.store(
        Weight(tensor.name, (count // width, width), "embedding" if is_embedding else "projection")
    ).size


def footprint_of_headers(
    config: Mapping[str, Any],
    tensors: Sequence[TensorHeader],
    task: str,
    label: str,
    recipe: Recipe,
) -> Footprint:
    """Without its context length."""
    settings, generates = language_config(config), task == TEXT_GENERATION
    # GPT-2 stores its causal masks beside its weights.
    tensors = [tensor for tensor in tensors if not tensor.name.endswith((".attn.bias", ".attn.masked_bias"))]
    return Footprint(
        sum(_stored_bytes(tensor, recipe) for tensor in tensors),
        _cache_heads(settings, label) if generates else [],
        0,
        vocabulary=count_of(settings, "vocab_size"),
        task=task,
        largest_layer_parameters=largest_layer((tensor.name, math.prod(tensor.shape)) for tensor in tensors),
    )
