"""The report's headline facts on the manifest, where they can be read without any weights."""

import json
from collections.abc import Sequence

from ovship.oci.layer import Member
from ovship.report import REPORT_FILE, Report, read_report

BASE = "io.ovship.base"
MODELS = "io.ovship.models"
TARGET = "io.ovship.target"


def _headline(report: Report) -> dict[str, object]:
    facts = report.model_dump(include={"name", "task", "source", "recipe", "target", "device", "fingerprint", "sizes"})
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
