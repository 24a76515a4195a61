"""The option groups that commands share. Types and defaults come from the API's dataclasses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ovship.cli.deploy_options import DEPLOY_GROUPS
from ovship.cli.export_options import EXPORT_GROUPS
from ovship.cli.image_options import IMAGE_GROUPS
from ovship.cli.job_options import JOB_GROUPS
from ovship.cli.output import Output

GROUPS = EXPORT_GROUPS | IMAGE_GROUPS | DEPLOY_GROUPS | JOB_GROUPS

Source = Annotated[str, typer.Argument(metavar="SOURCE", help="org/name, hf://org/name, or a folder.")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="An image reference, with or without oci://.")]
Servable = Annotated[
    str, typer.Argument(metavar="MODEL", help="A repository, a model's folder, oci://REF or a Hub id.")
]
Tag = Annotated[str, typer.Option("--tag", "-t", metavar="REF", help="The image's reference.")]
Push = Annotated[bool, typer.Option("--push", help="Push the image to its registry.")]
Device = Annotated[str | None, typer.Option(help="CPU, GPU, ... Default: the graph's device.")]
_AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer each field of a group parameter as an option, and `Output` as --json."""
    parameters = inspect.signature(command).parameters.values()
    groups = {parameter.name: parameter.annotation for parameter in parameters if parameter.annotation in GROUPS}
    own = [_keyword(p.name, p.annotation, p.default) for p in parameters if p.annotation not in (*GROUPS, Output)]
    shared = [
        _keyword(field.name, Annotated[field.type, GROUPS[group][field.name]], field.default)
        for group in groups.values()
        for field in dataclasses.fields(group)
    ]

    @functools.wraps(command)
    def run(*, as_json: bool, **values: Any) -> None:
        built = {name: group(**{key: values.pop(key) for key in GROUPS[group]}) for name, group in groups.items()}
        command(out=Output(as_json), **built, **values)

    shown = [*own, *shared, _keyword("as_json", _AsJson, False)]
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
