"""From what a user names to a folder on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.export.options import ExportOptions
from ovship.modelcar.options import StoreOptions

if TYPE_CHECKING:
    from ovship.export.pipeline import ExportResult

PathLike = str | os.PathLike[str]


def find_exported(text: str, store: StoreOptions) -> Path | None:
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
def own_repository(source: str, options: ExportOptions, purpose: str) -> Iterator["ExportResult"]:
    """One per model name, kept so that the next run can skip the export."""
    from ovship import places
    from ovship.api.plans import fitted
    from ovship.export.pipeline import export_model, model_name
    from ovship.files import key_of
    from ovship.staging import locked

    options = fitted(source, options)
    repository = places.home() / purpose / key_of(model_name(source, options))[:16]
    with locked(repository):
        yield export_model(source, repository, options, replace_stale=True)
