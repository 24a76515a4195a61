"""Rotary frequencies, from either spelling of the config (`rope_scaling`, or `rope_parameters` since 5.0)."""

import math

from ovship.graph.settings import Settings


def rotary_frequencies(config: Settings, head_size: int, context_length: int) -> tuple[float, ...]:
    old, new = config.get("rope_scaling"), config.get("rope_parameters")
    name = "rope_scaling" if old else "rope_parameters"
    if old and new and old != new:
        raise config.invalid("rope_scaling", "absent when rope_parameters is given")
    if not isinstance(values := old or new or {}, dict):
        raise config.invalid(name, "an object")
    rope = Settings(values, f"{config.label}, {name}")
    theta = rope.number("rope_theta", config.number("rope_theta", 10_000.0))
    for settings in (config, rope):
        settings.require("partial_rotary_factor", 1.0)
    frequencies = [theta ** (-index / head_size) for index in range(0, head_size, 2)]
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            pass
        case "linear":
            frequencies = [frequency / rope.number("factor") for frequency in frequencies]
        case "llama3":
            frequencies = _llama3(frequencies, rope, context_length)
        case _:
            raise rope.unsupported("rope_type" if "rope_type" in values else "type")
    rope.finish()
    return tuple(frequencies)


def _llama3(frequencies: list[float], rope: Settings, context_length: int) -> list[float]:
    """Slow waves are stretched by `factor`, fast ones are kept, and those between are blended."""
    factor, low, high = (rope.number(name) for name in ("factor", "low_freq_factor", "high_freq_factor"))
    trained_length = rope.count("original_max_position_embeddings", context_length)
    if high < low:
        raise rope.invalid("high_freq_factor", "at least low_freq_factor")

    def scaled(frequency: float) -> float:
        turns = trained_length * frequency / (2 * math.pi)
        kept = 0.0 if turns <= low else 1.0 if turns >= high else (turns - low) / (high - low)
        return frequency * (kept + (1 - kept) / factor)

    return [scaled(frequency) for frequency in frequencies]
