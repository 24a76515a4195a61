"""What Python callers use. Failures are `OvshipError`; `reporting` turns progress on.

Each function imports its own libraries, which keeps the command's start quick.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.errors import InputError, OvshipError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.progress import Reporter, reporting

if TYPE_CHECKING:
    from ovship.export.pipeline import ExportResult
    from ovship.modelcar.store import ImageResult
    from ovship.report import Report
    from ovship.verify.suite import Verdict

__all__ = [
    "BuildResult",
    "ExportOptions",
    "ImageOptions",
    "InputError",
    "OvshipError",
    "Reporter",
    "StoreOptions",
    "build",
    "export",
    "locate",
    "pack",
    "pull",
    "push",
    "reporting",
    "verify",
]

PathLike = str | os.PathLike[str]
_EXPORT, _IMAGE, _STORE = ExportOptions(), ImageOptions(), StoreOptions()


@dataclass(frozen=True)
class BuildResult:
    image: "ImageResult"
    report: "Report"


def export(
    source: PathLike,
    repository: PathLike = "models",
    options: ExportOptions = _EXPORT,
    *,
    config_path: PathLike | None = None,
) -> "ExportResult":
    """Add a checkpoint (a Hub id or a folder) to a model repository."""
    from ovship.export.pipeline import export_model

    return export_model(os.fspath(source), Path(repository), options, Path(config_path) if config_path else None)


def verify(
    what: PathLike,
    target: str | None = None,
    *,
    store: StoreOptions = _STORE,
    timeout: float = 180,
    trust_remote_code: bool = False,
) -> "Verdict":
    """Check a repository, a model's folder or an image. A failed check is a result, not an exception."""
    from ovship.targets.releases import find_release, require_matching_install
    from ovship.verify.suite import verify_path

    require_matching_install()
    release = find_release(target) if target else None
    path = _find_exported(os.fspath(what), store)
    if path is None:
        raise InputError(
            f"{what} is neither a path nor a stored image", hint="For a registry's image, write oci://REF."
        )
    return verify_path(path, release, timeout=timeout, trust_remote_code=trust_remote_code)


def pack(
    folder: PathLike, tag: str, image: ImageOptions = _IMAGE, *, store: StoreOptions = _STORE, push: bool = False
) -> "ImageResult":
    """Make any folder a modelcar image, with its content under /models."""
    from ovship.modelcar.store import PlannedImage

    return PlannedImage.of(tag, image, store, push=push).fill(Path(folder))


def push(reference: str, *, store: StoreOptions = _STORE) -> "ImageResult":
    from ovship.modelcar import store as images

    return images.push(reference, store)


def pull(reference: str, output: PathLike | None = None, *, store: StoreOptions = _STORE) -> "ImageResult":
    """Fetch an image into the store, and with `output` unpack its /models there."""
    from ovship.modelcar import store as images

    return images.pull(reference, store, Path(output) if output else None)


def build(
    source: PathLike,
    tag: str,
    options: ExportOptions = _EXPORT,
    image: ImageOptions = _IMAGE,
    *,
    store: StoreOptions = _STORE,
    push: bool = False,
) -> BuildResult:
    """Export, check and pack one model, and push it if asked."""
    from ovship.export.serving import requested_fields
    from ovship.modelcar.store import PlannedImage
    from ovship.targets.releases import find_release

    requested_fields(options, find_release(options.target))  # refused before a base is downloaded
    planned = PlannedImage.of(tag, image, store, push=push)
    with _own_repository(os.fspath(source), options, "builds") as exported:
        return BuildResult(planned.fill(exported.config_path.parent), exported.report)


def locate(what: PathLike, *, store: StoreOptions = _STORE) -> Path:
    """A path that the engine can load: the path itself, an unpacked image, or a cached export."""
    from ovship.checkpoint.source import HUB_SCHEME
    from ovship.repository.models import holds_models

    text = os.fspath(what)
    path = None if text.startswith(HUB_SCHEME) else _find_exported(text, store)
    if path and (holds_models(path) or not any(path.glob("*.safetensors"))):
        return path
    with _own_repository(str(path or text), _EXPORT, "served") as exported:
        return exported.config_path.parent


def _find_exported(text: str, store: StoreOptions) -> Path | None:
    """A scheme decides, then an existing path, then the store, then the look of a registry's reference."""
    from ovship.oci.reference import SCHEME, names_a_registry

    if os.path.exists(text) and not text.startswith(SCHEME):
        return Path(text)
    from ovship.modelcar.store import find_image, is_stored
    from ovship.modelcar.unpack import cached_folder

    if text.startswith(SCHEME) or is_stored(text, store) or names_a_registry(text):
        return cached_folder(find_image(text, store))
    return None


@contextmanager
def _own_repository(source: str, options: ExportOptions, purpose: str) -> Iterator["ExportResult"]:
    """One per model name, kept so that the next run can skip the export."""
    from ovship import places
    from ovship.export.pipeline import export_model, model_name
    from ovship.files import key_of
    from ovship.staging import locked

    repository = places.home() / purpose / key_of(model_name(source, options))[:16]
    with locked(repository):
        yield export_model(source, repository, options, replace_stale=True)
