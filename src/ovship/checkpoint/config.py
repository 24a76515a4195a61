"""Facts that any architecture's `config.json` states in the same way."""

from collections.abc import Mapping
from typing import Any


def language_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A vision-language model nests its language model's settings."""
    nested = config.get("text_config") or config.get("llm_config")
    return {**config, **nested} if isinstance(nested, dict) else config


def sliding_window_of(config: Mapping[str, Any]) -> int | None:
    """None where no layer has one."""
    config = language_config(config)
    window, kinds = config.get("sliding_window"), config.get("layer_types")
    if type(window) is not int or config.get("use_sliding_window") is False:
        return None
    if isinstance(kinds, list):
        return window if "sliding_attention" in kinds else None
    first, layers = config.get("max_window_layers"), config.get("num_hidden_layers")
    none_slide = config.get("model_type") in ("qwen2", "qwen3") and (first or 0) >= (layers or 1)
    return None if none_slide else window


def has_experts(config: Mapping[str, Any]) -> bool:
    return any(language_config(config).get(name) for name in ("num_local_experts", "num_experts", "n_routed_experts"))


def source_bits(config: Mapping[str, Any]) -> int:
    """Of each weight, for files that have no header to say."""
    config = language_config(config)
    return 16 if "16" in str(config.get("dtype") or config.get("torch_dtype")) else 32
