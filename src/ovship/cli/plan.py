import shlex
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ovship import api
from ovship.api import plans
from ovship.cli.options import Source
from ovship.cli.output import Output
from ovship.export.options import flag
from ovship.progress import human_bytes

if TYPE_CHECKING:
    from ovship.deploy.planning import Plan

_Count = int | None


def plan(
    out: Output,
    source: Source,
    options: api.ExportOptions,
    context: Annotated[_Count, typer.Option(metavar="N", help="Tokens in one request, with its reply.")] = None,
    concurrency: Annotated[_Count, typer.Option(metavar="N", help="Requests at once.")] = None,
    device: Annotated[str | None, typer.Option(help="Fit this machine's CPU, GPU or NPU.")] = None,
    tag: Annotated[
        str | None, typer.Option("--tag", "-t", metavar="REF", help="Check this registry's limit on a layer.")
    ] = None,
) -> None:
    """Show the route, the sizes and what fits, before any weights are downloaded.

    Example: ovship plan HuggingFaceTB/SmolLM2-1.7B-Instruct --memory 4Gi --context 4096 --concurrency 4
    """
    result = plans.plan(source, options, context=context, concurrency=concurrency, device=device, tag=tag)
    document, fit = asdict(replace(result, problem=None)), result.recommended
    del document["problem"]
    document["recommended"] = fit and {
        "weight_format": fit.weight_format,
        "cache_size_gb": fit.cache_gb,
        "memory_limit_bytes": fit.memory.needed,
    }
    lines = [*_heading(result), "", *_table(result), ""]
    if fit and not result.problem:
        lines.append(f"Recommended: {fit.flags}, which needs {fit.memory.describe()}")
        lines.append(f"Next: ovship export {shlex.join([source, *_flags(plans.following(result, options))])}")
    out.result(document, *lines, error=result.problem)


def _flags(options: api.ExportOptions) -> list[str]:
    words: list[str] = []
    for field in fields(options):
        value: Any = getattr(options, field.name)
        if value == field.default:
            continue
        if isinstance(value, bool):
            words.append(flag(field.name if value else f"no_{field.name}"))
        else:
            words += [flag(field.name), str(value)]
    return words


def _heading(result: "Plan") -> list[str]:
    from ovship.sizing.quantities import human_memory

    lines = [
        f"{result.source}: {result.architecture}, {result.task}",
        f"  route     {result.route}",
        f"  download  {human_bytes(result.download_bytes) if result.download_bytes else 'nothing'}",
    ]
    if load := result.load:
        requests = f"{load.concurrency:,} x {load.context:,} tokens"
        lines.append(f"  load      {requests}, in a KV cache of {result.cache_size_gb} GiB")
    if result.budget_bytes is not None:
        lines.append(f"  memory    {human_memory(result.budget_bytes)} on {result.device}")
    return lines


def _table(result: "Plan") -> list[str]:
    from ovship.sizing.quantities import human_memory

    formats = result.formats
    rows = {
        "": [row.weight_format for row in formats],
        "size": [human_bytes(row.size_bytes) for row in formats],
        "largest layer": [human_bytes(row.largest_layer_bytes) for row in formats],
        "disk to export": [human_bytes(row.export_disk_bytes) for row in formats],
        "memory to export": [human_memory(row.export_memory_bytes) for row in formats],
    }
    if result.load:
        rows["KV bytes per token"] = [f"{row.kv_bytes_per_token:,}" for row in formats]
        rows["memory at this load"] = [human_memory(row.serving_memory_bytes) for row in formats]
        rows["  as ps counts it"] = [human_memory(row.resident_bytes) for row in formats]
    limit = "memory, cache full" if result.load else "memory to serve"
    rows[limit] = [human_memory(row.memory_limit_bytes) for row in formats]
    if any(row.fits is not None for row in formats):
        rows["fits"] = ["yes" if row.fits else "no" for row in formats]
    return [f"  {label:<20}" + "".join(f"{cell:>12}" for cell in cells) for label, cells in rows.items()]
