"""The options of `ovship build` that only a command has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from ovship.cli.panels import panel

_file, _job = map(panel, ("Build file", "CI"))


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    file: Path | None = None
    only: list[str] | None = None
    list_names: bool = False
    digest_file: Path | None = None
    summary: Path | None = None


JOB_GROUPS: dict[type, dict[str, Any]] = {
    JobOptions: {
        "file": _file("Build the models of this ovship.yaml. Other options beat its values.", "--file", "-f"),
        "only": _file("Just this model, by name or by position from 0. Repeat it for several.", metavar="NAME"),
        "list_names": _file("Check the file and print its models' names.", "--list"),
        "digest_file": _job("Write the digest here; with -f, a line of REF@DIGEST for each tag.", metavar="FILE"),
        "summary": typer.Option(
            help="Append a Markdown table.", metavar="FILE", envvar="GITHUB_STEP_SUMMARY", rich_help_panel="CI"
        ),
    }
}
