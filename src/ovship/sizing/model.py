"""What a model takes on disk and in memory."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ovship.errors import InputError
from ovship.graph.spec import Transformer
from ovship.graph.storage import StoredWeight

GIB = 1 << 30
DEFAULT_CACHE_TOKENS = 16_384
TEXT_GENERATION = "text_generation"
CACHE_BLOCK_TOKENS = 32
# An f32 scale and zero point. In a u8 cache, values have a pair for each head of each token,
# and keys for each channel of each block.
_U8_SCALE_BYTES = 8
_RUNTIME_BYTES = 600_000_000
# In the order that OVMS tries them.
_CONTEXT_SETTINGS = ("max_position_embeddings", "n_positions", "seq_len", "seq_length", "n_ctx", "sliding_window")
_TASKS = {"logits": TEXT_GENERATION, "hidden": "embeddings", "score": "rerank"}
_LAYER = re.compile(r".*?\.\d+\.")


@dataclass(frozen=True)
class Footprint:
    weights_bytes: int
    cache_heads: Sequence[tuple[int, int]]
    """Heads and head size of each key or value state."""
    context_length: int
    vocabulary: int = 0
    """0 where it is not known, as for the fields below."""
    task: str = TEXT_GENERATION
    weight_format: str = ""
    largest_layer_parameters: int = 0

    def kv_bytes_per_token(self, precision: str) -> int:
        if precision != "u8":
            return sum(heads * size * (4 if precision == "f32" else 2) for heads, size in self.cache_heads)
        # Keys and values come in pairs of one shape, so each state counts as half of each.
        per_pair = (
            heads * (2 * size + _U8_SCALE_BYTES + size * _U8_SCALE_BYTES / CACHE_BLOCK_TOKENS)
            for heads, size in self.cache_heads
        )
        return math.ceil(sum(per_pair) / 2)

    def cache_gb_for(self, tokens: int, precision: str) -> int:
        """`cache_size` takes whole GiB, so this rounds up."""
        return max(1, math.ceil(self.kv_bytes_per_token(precision) * tokens / GIB))

    def default_cache_gb(self, precision: str) -> int:
        return self.cache_gb_for(DEFAULT_CACHE_TOKENS, precision)


def footprint_of(spec: Transformer, stored: Sequence[StoredWeight]) -> Footprint:
    return Footprint(
        sum(weight.size for weight in stored),
        spec.cache_heads,
        spec.context_length,
        vocabulary=spec.vocabulary,
        task=_TASKS[spec.output],
        largest_layer_parameters=largest_layer((item.weight.name, item.weight.count) for item in stored),
    )


def largest_layer(counts: Iterable[tuple[str, int]]) -> int:
    """The parameters of the largest numbered block, from each tensor's name and count."""
    layers: Counter[str] = Counter()
    for name, count in counts:
        if layer := _LAYER.match(name):
            layers[layer[0]] += count
    return max(layers.values(), default=0)


def context_length_of(config: Mapping[str, Any], label: str) -> int:
    for name in _CONTEXT_SETTINGS:
        if type(length := config.get(name)) is int and length > 0:
            return length
    raise InputError(f"{label}: config.json gives no context length, such as {_CONTEXT_SETTINGS[0]}")


def load_bytes(weights_bytes: int) -> int:
    """To load a model on the CPU with a tiny cache. The plugin repacks the weights; their file is only mapped."""
    return int(weights_bytes * 1.2) + _RUNTIME_BYTES
