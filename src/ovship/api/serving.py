"""What the engine is given to load."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.api.places import PathLike, find_exported, own_repository
from ovship.export.options import ExportOptions
from ovship.modelcar.options import StoreOptions

if TYPE_CHECKING:
    pass


def locate(what: PathLike, *, store: StoreOptions = StoreOptions()) -> Path:
    """A path that the engine can load: the path itself, an unpacked image, or a cached export."""
    from ovship.checkpoint.source import HUB_SCHEME
    from ovship.repository.models import holds_models
    from ovship.targets.releases import require_matching_install

    require_matching_install()
    text = os.fspath(what)
    path = None if text.startswith(HUB_SCHEME) else find_exported(text, store)
    if path and (holds_models(path) or not any(path.glob("*.safetensors"))):
        return path
    with own_repository(str(path or text), ExportOptions(), "served") as exported:
        return exported.config_path.parent
