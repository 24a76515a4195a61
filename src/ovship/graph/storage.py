"""How each weight lies in `openvino_model.bin`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ovship.graph.spec import Weight

BITS = {"f32": 32, "f16": 16, "u8": 8, "i8": 8, "u4": 4, "i4": 4}
# Parts start on a cache line, since the runtime uses them straight from the mapped file.
ALIGNMENT = 64


@dataclass(frozen=True)
class Part:
    name: str
    element_type: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return (math.prod(self.shape) * BITS[self.element_type] + 7) // 8

    @property
    def padding(self) -> int:
        return -self.size % ALIGNMENT


@dataclass(frozen=True)
class StoredWeight:
    """Integers are `(value - zero_point) * scale`; signed ones have no zero point."""

    weight: Weight
    element_type: str
    group_size: int | None = None
    """Inputs that share a scale. None is the whole row."""

    @property
    def bits(self) -> int:
        return BITS[self.element_type]

    @property
    def is_quantized(self) -> bool:
        return not self.element_type.startswith("f")

    @property
    def is_symmetric(self) -> bool:
        return self.element_type.startswith("i")

    @property
    def group_width(self) -> int:
        return self.group_size or self.weight.shape[-1]

    def describe(self) -> str:
        return f"int{self.bits}" + (f"/{self.group_size}" if self.group_size else "")

    def parts(self) -> list[Part]:
        """The values, then the scales, then the zero points, as far as each exists."""
        name, shape = self.weight.name, self.weight.shape
        if self.weight.role == "vector":
            shape = (1, 1, *shape)  # the rank of what it scales, as the plugins expect
        if self.group_size:
            shape = (*shape[:-1], shape[-1] // self.group_size, self.group_size)
        parts = [Part(name, self.element_type, shape)]
        if self.is_quantized:
            parts.append(Part(f"{name}/scale", "f16", (*shape[:-1], 1)))
            if not self.is_symmetric:
                parts.append(Part(f"{name}/zero_point", self.element_type, (*shape[:-1], 1)))
        return parts

    @property
    def size(self) -> int:
        return sum(part.size + part.padding for part in self.parts())


def part_places(stored: Sequence[StoredWeight]) -> dict[str, tuple[int, Part]]:
    """Each part with its offset, when the weights are written in this order."""
    places, offset = {}, 0
    for part in (part for weight in stored for part in weight.parts()):
        places[part.name] = (offset, part)
        offset += part.size + part.padding
    return places
