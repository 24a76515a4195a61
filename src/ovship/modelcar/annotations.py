"""The report's headline facts on the manifest, where they can be read without any weights."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ovship.errors import OvshipError
from ovship.oci.layer import Member
from ovship.report import REPORT_FILE, Report, first_problem, read_report

BASE = "io.ovship.base"
MODELS = "io.ovship.models"
TARGET = "io.ovship.target"
_HEADLINES = {"name", "task", "source", "recipe", "target", "device", "fingerprint", "sizes", "quality"}


def _headline(report: Report) -> dict[str, object]:
    facts = {name: value for name, value in report.model_dump(include=_HEADLINES).items() if value is not None}
    return facts | {"checks": {check.name: check.status for check in report.checks}}


def annotations_for(members: Sequence[Member], base_name: str) -> dict[str, str]:
    folders = [member.source.parent for member in members if member.source and member.source.name == REPORT_FILE]
    reports = [report for folder in folders if (report := read_report(folder))]
    annotations = {BASE: base_name}
    if reports:
        annotations[MODELS] = json.dumps([_headline(report) for report in reports], separators=(",", ":"))
        annotations[TARGET] = ",".join(sorted({report.target for report in reports}))
    if len(reports) == 1:
        annotations["org.opencontainers.image.title"] = reports[0].name
    return annotations


def headlines_of(annotations: Mapping[str, str]) -> list[dict[str, Any]]:
    try:
        return TypeAdapter(list[dict[str, Any]]).validate_json(annotations.get(MODELS, "[]"))
    except ValidationError as error:
        raise OvshipError(f"the image's annotation {MODELS} is damaged: {first_problem(error)}") from None
