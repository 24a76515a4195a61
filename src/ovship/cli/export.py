import shlex
from pathlib import Path
from typing import Annotated

import typer

from ovship import api
from ovship.cli.options import Source
from ovship.cli.output import Output
from ovship.cli.summaries import model_lines


def export(
    out: Output,
    source: Source,
    options: api.ExportOptions,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="REPO", help="The repository.")] = Path("models"),
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The server's config. Default: config.json in REPO.")
    ] = None,
) -> None:
    """Convert a checkpoint, check it, and add it to a model repository.

    Example: ovship export HuggingFaceTB/SmolLM2-135M-Instruct --weight-format int4 --target ovms-2025.4

    It also takes the arguments of OVMS's export_model.py: ovship export text_generation --source_model ...
    """
    result = api.export(source, output, options, config_path=config)
    report = result.report
    paths = {"path": str(result.folder), "config": str(result.config_path)}
    out.result(
        {**paths, "up_to_date": result.up_to_date, **report.model_dump()},
        f"{result.folder} is up to date" if result.up_to_date else f"Exported {report.name} to {result.folder}",
        *model_lines(report),
        f"Next: ovship serve {shlex.quote(str(config or output))}",
    )
