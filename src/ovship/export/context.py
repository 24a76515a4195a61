"""How many tokens an export answers rightly on its target. OVMS enforces what `config.json` says."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ovship.checkpoint.config import language_config, sliding_window_of
from ovship.errors import InputError
from ovship.sizing.model import context_length_of
from ovship.targets.features import CONTEXT_LIMIT, SLIDING_WINDOWS
from ovship.targets.releases import Release


@dataclass(frozen=True)
class Context:
    length: int
    reason: str | None = None
    """Why it is shorter than the model's."""

    def at_most(self, length: int | None, reason: str, release: Release, label: str) -> "Context":
        if length is None or length >= self.length:
            return self
        if not release.has(CONTEXT_LIMIT):
            raise InputError(
                f"{label} would answer wrongly past {length} tokens on {release.name}, because {reason}",
                hint=f"Export it for {CONTEXT_LIMIT}, which can be held to that length.",
            )
        return Context(length, f"the context is limited to {length} tokens, because {reason}")


def stated_context(config: Mapping[str, Any]) -> int:
    """0 for a model that has none, such as a diffusion pipeline."""
    config = language_config(config)
    with suppress(InputError):
        length = context_length_of(config, "")
        # These count their positions from after the padding token's.
        return length - 2 if config.get("model_type") in ("roberta", "xlm-roberta", "camembert", "mpnet") else length
    return next((config[name] for name in ("max_seq_len", "model_max_length") if type(config.get(name)) is int), 0)


def longrope_length(config: Mapping[str, Any]) -> int | None:
    config = language_config(config)
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(rope, dict) or "long_factor" not in rope:
        return None
    length = config.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings")
    return length if type(length) is int else None


def limit_for_target(context: Context, config: Mapping[str, Any], release: Release, label: str) -> Context:
    if release.has(SLIDING_WINDOWS):
        return context
    reason = f"its sliding window needs {SLIDING_WINDOWS}"
    return context.at_most(sliding_window_of(config), reason, release, label)
