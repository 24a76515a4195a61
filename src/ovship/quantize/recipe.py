"""Which storage each weight gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from ovship.errors import InputError
from ovship.graph.spec import Weight
from ovship.graph.storage import StoredWeight

WHOLE_ROW = -1
_GROUP_SIZES = (128, 64, 32, 16)
_NEARLY_FREE = 1.025


@dataclass(frozen=True)
class Recipe:
    weight_format: str
    sym: bool = False
    group_size: int | None = None
    """For int4; `WHOLE_ROW` is one scale per row."""

    def store(self, weight: Weight) -> StoredWeight:
        if weight.role == "vector":
            return StoredWeight(weight, "f32")
        if self.weight_format == "fp16" or weight.role == "sensitive":
            return StoredWeight(weight, "f16")
        sign = "i" if self.sym else "u"
        if self.weight_format == "int8":
            return StoredWeight(weight, f"{sign}8")
        if weight.role == "embedding":
            # The first and last layers lose too much at 4 bits.
            return StoredWeight(weight, "u8")
        return StoredWeight(weight, f"{sign}4", None if self.group_size == WHOLE_ROW else self.group_size)


def fit_group_size(weights: Sequence[Weight], requested: int | None, label: str) -> int:
    """The largest usual size that divides every projection's inputs, or the requested one if it does."""
    return fit_widths(sorted({weight.shape[-1] for weight in weights if weight.role == "projection"}), requested, label)


def fit_widths(widths: Sequence[int], requested: int | None, label: str) -> int:
    listed = " and ".join(map(str, widths))
    if any(width % 2 for width in widths):
        raise InputError(f"{label}: int4 needs even widths, and this model has {listed}", hint="Use int8.")
    fitting = [size for size in _GROUP_SIZES if all(width % size == 0 for width in widths)]
    if requested is None:
        return fitting[0] if fitting else WHOLE_ROW
    if requested != WHOLE_ROW and any(width % requested for width in widths):
        choices = ", ".join(map(str, [*fitting, WHOLE_ROW]))
        raise InputError(
            f"{label}: group size {requested} does not divide the model's widths ({listed})",
            hint=f"Leave out --group-size, or use one of {choices} (-1 is a scale per row).",
        )
    return requested


def with_wide_values(stored: Sequence[StoredWeight]) -> list[StoredWeight]:
    """8 bits for attention's values, if that is nearly free. Where heads share them, they are few and sensitive."""
    wider = [
        StoredWeight(each.weight, f"{each.element_type[0]}8") if each.weight.name.endswith("v_proj.weight") else each
        for each in stored
    ]
    growth = sum(each.size for each in wider) / sum(each.size for each in stored)
    return wider if growth <= _NEARLY_FREE else list(stored)
