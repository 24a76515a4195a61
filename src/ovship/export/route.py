"""What every way of producing `openvino_model.xml` and its weights offers."""

from pathlib import Path
from typing import Protocol

from ovship.report import RecipeRecord
from ovship.sizing.model import Footprint


class Route(Protocol):
    """Made from the small files alone, before any weights are downloaded."""

    name: str
    recipe: RecipeRecord
    footprint: Footprint
    weight_files: list[str]
    source_bytes: int
    """About the size of `weight_files` together."""

    def write(self, folder: Path) -> str:
        """Write the IR, and return the SHA-256 of its weights file."""
