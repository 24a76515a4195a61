"""What a model takes on disk and in memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ovship.errors import InputError
from ovship.graph.spec import Decoder
from ovship.graph.storage import StoredWeight

GIB = 1 << 30
DEFAULT_CACHE_TOKENS = 16_384
# A u8 cache keeps an f32 scale and zero point for each head of each token.
_U8_HEAD_OVERHEAD = 8
_RUNTIME_BYTES = 600_000_000
# In the order that OVMS tries them.
_CONTEXT_SETTINGS = ("max_position_embeddings", "n_positions", "seq_len", "seq_length", "n_ctx", "sliding_window")


@dataclass(frozen=True)
class Footprint:
    weights_bytes: int
    cache_heads: Sequence[tuple[int, int]]
    """Heads and head size of each key or value state."""
    context_length: int

    def kv_bytes_per_token(self, precision: str) -> int:
        return sum(
            heads * (size + _U8_HEAD_OVERHEAD if precision == "u8" else 2 * size) for heads, size in self.cache_heads
        )

    def default_cache_gb(self, precision: str) -> int:
        """`cache_size` takes whole GiB, so this rounds up."""
        return max(1, math.ceil(self.kv_bytes_per_token(precision) * DEFAULT_CACHE_TOKENS / GIB))


def footprint_of(spec: Decoder, stored: Sequence[StoredWeight]) -> Footprint:
    cache_heads = [(spec.kv_heads, spec.head_size)] * (2 * spec.layers)
    return Footprint(sum(weight.size for weight in stored), cache_heads, spec.context_length)


def context_length_of(config: Mapping[str, Any], label: str) -> int:
    for name in _CONTEXT_SETTINGS:
        if type(length := config.get(name)) is int and length > 0:
            return length
    raise InputError(f"{label}: config.json gives no context length, such as {_CONTEXT_SETTINGS[0]}")


def load_bytes(weights_bytes: int) -> int:
    """To load a model on the CPU with a tiny cache. The plugin repacks the weights; their file is only mapped."""
    return int(weights_bytes * 1.2) + _RUNTIME_BYTES
