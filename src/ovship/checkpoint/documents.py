"""The model card and the licence, which travel with the weights."""

import re
import shutil
from pathlib import Path

from ovship import progress
from ovship.checkpoint.source import Source, leads_outside

_DOCUMENT = re.compile(r"(readme|licen[cs]e|notice|use_policy|copying)([-_][\w-]+)?(\.(md|txt|rst))?", re.I)


def document_names(source: Source) -> list[str]:
    return sorted(filter(_DOCUMENT.fullmatch, source.files))


def copy_unread(source: Source, name: str, folder: Path) -> None:
    """Copy a file that nothing parses. A link could make it any secret on this machine."""
    if leads_outside(source.path(name), source.folder):
        progress.note(f"Leaving out {name}: it is a link that leads out of {source.label}")
    else:
        shutil.copyfile(source.path(name), folder / name)
