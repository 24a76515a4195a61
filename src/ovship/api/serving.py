"""What the engine is given to load."""

import os
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ovship import progress
from ovship.api.places import PathLike, find_exported, own_repository
from ovship.errors import InputError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import StoreOptions

_LOOK_SECONDS = 0.1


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
    if find_spec("transformers") is None:
        raise InputError(
            f"{text} is not an exported model, and this installation only serves",
            hint="The engine's image cannot export. Run `ovship export` elsewhere, and mount the result.",
        )
    with own_repository(str(path or text), ExportOptions(), "served") as exported:
        return exported.config_path.parent


def wait_for_models(path: Path) -> None:
    """KServe starts a modelcar and the server together, so the link to the model may come later."""
    from ovship.repository.models import holds_models

    def has_arrived() -> bool:
        with suppress(OSError, InputError):  # half written
            return path.is_file() or holds_models(path) or holds_models(path / "1") or any(path.glob("*.safetensors"))
        return False

    if not has_arrived():
        progress.note(f"Waiting for a model at {path}")
    while not has_arrived():
        time.sleep(_LOOK_SECONDS)
