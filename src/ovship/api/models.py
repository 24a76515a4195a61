"""Export and verify."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.api.places import PathLike, find_exported
from ovship.api.plans import fitted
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

    options = fitted(source, options)
    return export_model(os.fspath(source), Path(repository), options, Path(config_path) if config_path else None)


def verify(
    what: PathLike,
    target: str | None = None,
    *,
    store: StoreOptions = StoreOptions(),
    source: PathLike | None = None,
    context: int = 2048,
    max_kl: float = ExportOptions.max_kl,
    timeout: float = 180,
    trust_remote_code: bool = False,
) -> "Verdict":
    """Check a repository, a model's folder or an image. A failed check is a result, not an exception.

    With `source`, the error against that checkpoint is measured, on short texts and at the end of `context` tokens.
    """
    from ovship.repository.models import find_entries
    from ovship.targets.releases import find_release, require_matching_install
    from ovship.verify.suite import Verdict, verify_entry

    require_matching_install()
    release = find_release(target) if target else None
    path = find_exported(os.fspath(what), store)
    if path is None:
        raise InputError(
            f"{what} is neither a path nor a stored image", hint="For a registry's image, write oci://REF."
        )
    entries, comparison = find_entries(path), None
    if source is not None:
        from ovship.export.checks import comparison_with
        from ovship.export.model import plan_model

        if len(entries) > 1:
            raise InputError(f"{what} holds several models, and --source is one", hint="Name that model's folder.")
        options = ExportOptions(task="text_generation", trust_remote_code=trust_remote_code)
        (model := plan_model(os.fspath(source), None, options, find_release(None))).require_route()
        comparison = comparison_with(model, max_kl, context)
    return Verdict(
        [
            verify_entry(entry, release, comparison, timeout=timeout, trust_remote_code=trust_remote_code)
            for entry in entries
        ]
    )
