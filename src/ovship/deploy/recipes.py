"""One image to build: its tags, and the models in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from ovship.deploy.options import BuildRuntime
from ovship.errors import InputError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions


@dataclass(frozen=True)
class Member:
    source: str
    options: ExportOptions


@dataclass(frozen=True)
class ImageRecipe:
    name: str
    tags: Sequence[str]
    members: Sequence[Member]
    image: ImageOptions
    store: StoreOptions
    runtime: BuildRuntime = "ovms"

    def __post_init__(self) -> None:
        if self.runtime not in (choices := get_args(BuildRuntime)):
            raise InputError(f"--runtime must be one of {', '.join(choices)}, not {self.runtime!r}")
