"""What may happen to a model folder that already exists."""

import os
from collections.abc import Sequence
from pathlib import Path

from ovship.errors import InputError
from ovship.graph.reader import MODEL_XML
from ovship.report import REPORT_FILE, Report, changed_files, read_report
from ovship.repository.graph_file import GRAPH_FILE
from ovship.repository.server_config import Entry

_OVERWRITE = "Pass --overwrite to replace it, or choose another --name."


def is_occupied(folder: Path) -> bool:
    return os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir()))


def require_safe_to_replace(folder: Path, name: str, entries: Sequence[Entry], sources: Sequence[Path]) -> None:
    """Even --overwrite replaces only this model: never a source, another model or unrelated files."""
    real = Path(os.path.realpath(folder))
    for source in sources:
        if Path(os.path.realpath(source)).is_relative_to(real):
            raise InputError(f"exporting to {folder} would replace the source", hint="Choose another -o or --name.")
    for entry in entries:
        other = Path(os.path.realpath(entry.folder))
        lies_in_other = real.is_relative_to(other) and (other / REPORT_FILE).exists()
        if other != real and (other.is_relative_to(real) or lies_in_other) and entry.name != name:
            raise InputError(f"{folder} overlaps the folder of the model {entry.name!r}", hint="Choose another --name.")
    if not is_occupied(folder):
        return
    is_export = any((folder / file).is_file() for file in (REPORT_FILE, GRAPH_FILE, MODEL_XML))
    if not is_export or any(folder.glob("*.safetensors")):
        raise InputError(
            f"{folder} exists and holds something other than an exported model",
            hint="Remove it yourself, or choose another -o or --name.",
        )


def finished_report(folder: Path, fingerprint: str) -> Report:
    """The report of an occupied folder, if it holds exactly this export."""
    try:
        report = read_report(folder)
    except InputError as error:
        raise InputError(error.message, hint=error.hint or _OVERWRITE) from None
    if report is None:
        raise InputError(f"{folder} already holds a model that ovship did not export", hint=_OVERWRITE)
    if report.fingerprint != fingerprint:
        raise InputError(
            f"{folder} already holds an export ({report.recipe.describe()}, for {report.target}) "
            "of other content, settings or library versions",
            hint=_OVERWRITE,
        )
    if changed := changed_files(folder, report, trust_times=True):
        raise InputError(f"{folder} has changed since it was exported: {', '.join(changed)}", hint=_OVERWRITE)
    return report
