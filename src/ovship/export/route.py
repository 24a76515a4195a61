"""What every way of producing the IR offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.report import RecipeRecord
from ovship.sizing.model import Footprint
from ovship.tokenizer.convert import Conversion

if TYPE_CHECKING:
    from ovship.checkpoint.values import Floats


@dataclass(frozen=True)
class Written:
    """The recipe and the sizes as they came out."""

    recipe: RecipeRecord
    footprint: Footprint
    digests: dict[str, str] = field(default_factory=dict)
    """Of the files that were hashed as they were written."""


class Route(ABC):
    """Made from the small files alone, before any weights are downloaded."""

    name: str
    recipe: RecipeRecord
    footprint: Footprint
    weight_files: list[str]
    source_bytes: int
    """About the size of `weight_files` together."""
    omitted: str | None = None
    """A setting of the model that the runtime cannot express."""

    @abstractmethod
    def write(self, folder: Path, tokenizer: Conversion | None) -> Written: ...

    def reference_logits(self, rows: list[list[int]], scored: int, *, as_written: bool = False) -> "Floats | None":
        """From the source's weights, for each row's last `scored` tokens. `as_written` leaves `omitted` out."""
        return None
