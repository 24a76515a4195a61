"""Export and verify."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.api.places import PathLike, find_exported
from ovship.errors import InputError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import StoreOptions

if TYPE_CHECKING:
    from ovship.export.pipeline import ExportResult
    from ovship.verify.suite import Verdict


def export(
    source: PathLike,
    repository: PathLike = "models",
    options: ExportOptions = ExportOptions(),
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
    store: StoreOptions = StoreOptions(),
    timeout: float = 180,
    trust_remote_code: bool = False,
) -> "Verdict":
    """Check a repository, a model's folder or an image. A failed check is a result, not an exception."""
    from ovship.targets.releases import find_release, require_matching_install
    from ovship.verify.suite import verify_path

    require_matching_install()
    release = find_release(target) if target else None
    path = find_exported(os.fspath(what), store)
    if path is None:
        raise InputError(
            f"{what} is neither a path nor a stored image", hint="For a registry's image, write oci://REF."
        )
    return verify_path(path, release, timeout=timeout, trust_remote_code=trust_remote_code)
