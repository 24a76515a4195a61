"""Rotary frequencies, from either spelling of the config (`rope_scaling`, or `rope_parameters` since 5.0)."""

import math
from typing import Any

from ovship.graph.settings import Settings
from ovship.graph.spec import Rotary


def rope_values(config: Settings) -> dict[str, Any]:
    old, new = config.get("rope_scaling"), config.get("rope_parameters")
    if old and new and old != new:
        raise config.invalid("rope_scaling", "absent when rope_parameters is given")
    if not isinstance(values := old or new or {}, dict):
        raise config.invalid("rope_scaling" if old else "rope_parameters", "an object")
    return values


def read_rotary(
    config: Settings, values: dict[str, Any], head_size: int, *, theta_name: str = "rope_theta", partial: bool = False
) -> Rotary:
    """Only a family whose attention splits its heads may be `partial`."""
    rope = Settings(values, f"{config.label}, rotary settings")
    theta = rope.number("rope_theta", config.number(theta_name, 10_000.0))
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1.0))
    turned = int(head_size * share)
    if share > 1 or turned % 2 or not turned or (share < 1 and not partial):
        raise config.unsupported("partial_rotary_factor" if share != 1 else "head_dim")
    frequencies = [theta ** (-index / turned) for index in range(0, turned, 2)]
    context_length = config.count("max_position_embeddings")
    name = "original_max_position_embeddings"
    trained_length = config.count(name, rope.count(name, context_length))
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            rotary = Rotary(tuple(frequencies))
        case "linear":
            rotary = Rotary(tuple(frequency / rope.number("factor") for frequency in frequencies))
        case "llama3":
            rotary = _llama3(frequencies, rope, trained_length)
        case "yarn":
            rotary = _yarn(frequencies, rope, theta, trained_length, context_length)
        case "longrope":
            rotary = _longrope(frequencies, rope, trained_length, context_length)
        case _:
            raise rope.unsupported("rope_type" if "rope_type" in values else "type")
    rope.finish()
    return rotary


def _stretched(frequency: float, factor: float, kept: float) -> float:
    return frequency * (kept + (1 - kept) / factor)


def _llama3(frequencies: list[float], rope: Settings, trained_length: int) -> Rotary:
    """Slow waves are stretched by `factor`, fast ones are kept, and those between are blended."""
    factor, low, high = (rope.number(name) for name in ("factor", "low_freq_factor", "high_freq_factor"))
    if high < low:
        raise rope.invalid("high_freq_factor", "at least low_freq_factor")

    def kept(turns: float) -> float:
        return 0.0 if turns <= low else 1.0 if turns >= high else (turns - low) / (high - low)

    return Rotary(tuple(_stretched(f, factor, kept(trained_length * f / math.tau)) for f in frequencies))


def _yarn(frequencies: list[float], rope: Settings, theta: float, trained_length: int, context_length: int) -> Rotary:
    """The same idea, blended by channel number, with sharper attention to make up for it."""
    factor = rope.number("factor", context_length / trained_length)
    if theta <= 1:
        raise rope.invalid("rope_theta", "above 1")
    first, last = (
        len(frequencies) * math.log(trained_length / (turns * math.tau), theta)
        for turns in (rope.number("beta_fast", 32), rope.number("beta_slow", 1))
    )
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(frequencies) - 1)
    ramp = [min(max((index - first) / (last - first or 0.001), 0), 1) for index in range(len(frequencies))]
    gain = rope.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    return Rotary(tuple(_stretched(f, factor, 1 - slow) for f, slow in zip(frequencies, ramp, strict=True)), gain)


def _longrope(frequencies: list[float], rope: Settings, trained_length: int, context_length: int) -> Rotary:
    factor = rope.number("factor", context_length / trained_length)
    gain = rope.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), max(trained_length, 2))))

    def table(name: str) -> tuple[float, ...]:
        factors = rope.listed(name, len(frequencies), lambda value: type(value) in (int, float) and value > 0)
        if factors is None:
            raise rope.invalid(name, f"a list of {len(frequencies)} numbers")
        return tuple(frequency / each for frequency, each in zip(frequencies, factors, strict=True))

    return Rotary(table("short_factor"), gain, (trained_length, Rotary(table("long_factor"), gain)))
