from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from ovship import api
from ovship.api import builds
from ovship.api.builds import BuildOutcome
from ovship.cli.image_lines import image_lines, next_command, step_after_making
from ovship.cli.job_files import append_summary, require_writable, write_lines
from ovship.cli.job_options import JobOptions
from ovship.cli.manifests import manifests
from ovship.cli.options import Push
from ovship.cli.output import Output
from ovship.cli.plan import plan
from ovship.cli.summaries import model_lines
from ovship.deploy.options import BuildRuntime
from ovship.errors import InputError, OvshipError


def build(
    out: Output,
    options: api.ExportOptions,
    image: api.ImageOptions,
    store: api.StoreOptions,
    job: JobOptions,
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="org/name, hf://org/name, or a folder.")
    ] = None,
    tag: Annotated[str | None, typer.Option("--tag", "-t", metavar="REF", help="The image's reference.")] = None,
    push: Push = False,
    runtime: Annotated[
        BuildRuntime | None, typer.Option(help="vllm and triton get the checkpoint unconverted. Default: ovms.")
    ] = None,
) -> None:
    """Export, check and pack a model as a modelcar image, or every model in a build file.

    Example: ovship build HuggingFaceTB/SmolLM2-135M-Instruct -t registry.example.com/models/smol:v1 --push

    Example: ovship build -f ovship.yaml --push
    """
    require_writable(job.digest_file, "--digest-file")
    require_writable(job.summary, "--summary")
    if job.file:
        given = _given(options, image, store) | ({"runtime": runtime} if runtime else {})
        if source or tag or given.keys() & {"name", "archive"}:
            raise InputError("with -f, the file gives each model's source, tags, name and archive")
        _build_file(out, job, job.file, given, push, store)
        return
    if job.only or job.list_names:
        raise InputError("--only and --list need a build file", hint="Give it as -f ovship.yaml.")
    if source is None or tag is None:
        missing = "SOURCE" if source is None else "--tag"
        raise InputError(f"{missing} is missing", hint="Use `ovship build SOURCE -t REF`, or `ovship build -f FILE`.")
    try:
        result = api.build(source, tag, options, image, store=store, push=push, runtime=runtime or "ovms")
    except OvshipError as error:
        append_summary(job.summary, [BuildOutcome(source, "failed", error=error)])
        raise
    report = result.report
    write_lines(job.digest_file, [result.image.digest])
    reports = [report] if report else []
    append_summary(job.summary, [BuildOutcome(report.name if report else source, "built", [result.image], reports)])
    out.result(
        {**asdict(result.image), "model": report and report.model_dump()},
        *image_lines("Built", result.image),
        *(model_lines(report) if report else []),
        step_after_making(result.image, store),
    )


def _given(*groups: Any) -> dict[str, Any]:
    values = ((field, getattr(group, field.name)) for group in groups for field in fields(group))
    return {field.name: value for field, value in values if value != field.default}


def _build_file(
    out: Output, job: JobOptions, file: Path, given: dict[str, Any], push: bool, store: api.StoreOptions
) -> None:
    if job.list_names:
        recipes = builds.read_build_file(file, only=job.only or (), overrides=given)
        listed = [{"name": recipe.name, "tags": list(recipe.tags)} for recipe in recipes]
        out.result({"models": listed}, *(recipe.name for recipe in recipes))
        return
    outcomes = builds.build_file(file, push=push, only=job.only or (), overrides=given)
    images = [image for outcome in outcomes for image in outcome.images]
    write_lines(job.digest_file, [f"{image.reference}@{image.digest}" for image in images])
    append_summary(job.summary, outcomes)
    counts = Counter(outcome.status for outcome in outcomes)
    lines = [line for outcome in outcomes for line in _lines(outcome)]
    lines.append(", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    error = _failure(outcomes, file)
    if not error:
        lines.append(next_command(store, "manifests", images[0].reference))
    out.result({"models": list(map(_document, outcomes))}, *lines, error=error)


def _failure(outcomes: Sequence[BuildOutcome], file: Path) -> OvshipError | None:
    if not (failed := [outcome.name for outcome in outcomes if outcome.error]):
        return None
    return OvshipError(
        f"{len(failed)} of {len(outcomes)} models failed: {', '.join(failed)}",
        hint=f"Once it is mended, the same command builds only what is missing from {file}.",
    )


def _lines(outcome: BuildOutcome) -> list[str]:
    if error := outcome.error:
        return [f"failed   {outcome.name}: {error.message}", *([f"         {error.hint}"] if error.hint else [])]
    return [f"{outcome.status:<9}{outcome.name}", *(f"         {i.reference}@{i.digest}" for i in outcome.images)]


def _document(outcome: BuildOutcome) -> dict[str, object]:
    document: dict[str, object] = {"name": outcome.name, "status": outcome.status}
    if error := outcome.error:
        return document | {"error": {"message": error.message, "hint": error.hint}}
    first = outcome.images[0]
    uploaded = None if first.uploaded_bytes is None else sum(image.uploaded_bytes or 0 for image in outcome.images)
    return document | asdict(first) | {"uploaded_bytes": uploaded, "tags": [i.reference for i in outcome.images]}


COMMANDS = (build, plan, manifests)
