"""Where images are kept, how registries are reached, and what an image is built on."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    layout: Path | None = None
    plain_http: bool = False


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    base: str | None = None
    platform: str | None = None
