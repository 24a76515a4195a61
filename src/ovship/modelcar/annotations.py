"""The report's headline facts on the manifest, where they can be read without any weights."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ovship.errors import InputError, OvshipError
from ovship.files import read_text
from ovship.oci.documents import TITLE
from ovship.oci.layer import Member
from ovship.report import REPORT_FILE, Report, first_problem, read_report

BASE = "io.ovship.base"
ENGINE = "io.ovship.engine"
ENGINE_PACKAGES = "io.ovship.engine.packages"
MODELS = "io.ovship.models"
PACKING = "io.ovship.packing"
STOCK_RUNTIME = "io.ovship.stock-runtime"
TARGET = "io.ovship.target"
BASE_DIGEST = "org.opencontainers.image.base.digest"
LICENSES = "org.opencontainers.image.licenses"
_HEADLINES = {"name", "task", "source", "recipe", "target", "device", "fingerprint", "sizes", "quality"}
_MODEL_CARD = "readme.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
# A value after the key, or the first item of a list under it. The Hub's licence names are single words.
_LICENCE = r"""^{key}:[ \t]*(?:\n[ \t]*-[ \t]+|\[)?["']?([\w.+-]{{1,100}})"""


class _Headline(BaseModel):
    """The shape that readers rely on. An image from a registry may hold anything."""

    name: str
    license: str | None = None
    source: dict[str, Any] = {}
    recipe: dict[str, Any] = {}
    sizes: dict[str, Any] = {}
    quality: dict[str, Any] | None = None
    checks: dict[str, str] = {}


def _licence(folder: Path, files: set[Path]) -> str | None:
    """As the model card's front matter names it."""
    for card in (path for path in sorted(folder.iterdir()) if path in files and path.name.lower() == _MODEL_CARD):
        with suppress(InputError):  # any folder may be packed, whatever its README is
            if matter := _FRONT_MATTER.match(read_text(card)):
                found = (re.search(_LICENCE.format(key=key), matter[1], re.M) for key in ("license_name", "license"))
                return next((match[1] for match in found if match), None)
    return None


def _headline(report: Report, licence: str | None) -> dict[str, Any]:
    facts = report.model_dump(include=_HEADLINES) | {"license": licence}
    checks = {check.name: check.status for check in report.checks}
    return {name: value for name, value in facts.items() if value is not None} | {"checks": checks}


def annotations_for(folder: Path, members: Sequence[Member]) -> dict[str, str]:
    files = {member.source for member in members if member.source}
    folders = sorted(path.parent for path in files if path.name == REPORT_FILE)
    headlines = [_headline(report, _licence(path, files)) for path in folders if (report := read_report(path))]
    annotations = {}
    if headlines:
        annotations[MODELS] = json.dumps(headlines, separators=(",", ":"))
        annotations[TARGET] = ",".join(sorted({headline["target"] for headline in headlines}))
    if len(headlines) == 1:
        annotations[TITLE] = headlines[0]["name"]
    if licences := set(filter(None, (_licence(folder, files), *(headline.get("license") for headline in headlines)))):
        annotations[LICENSES] = " AND ".join(sorted(licences))
    return annotations


def headlines_of(annotations: Mapping[str, str]) -> list[dict[str, Any]]:
    try:
        headlines = TypeAdapter(list[dict[str, Any]]).validate_json(annotations.get(MODELS, "[]"))
        for headline in headlines:
            _Headline.model_validate(headline)
        return headlines
    except ValidationError as error:
        raise OvshipError(f"the image's annotation {MODELS} is damaged: {first_problem(error)}") from None
