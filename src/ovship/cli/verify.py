import shutil
import sys
import textwrap
from typing import Annotated

import typer

from ovship import api
from ovship.cli.output import Output
from ovship.errors import OvshipError

_INDENT = " " * 29


def verify(
    out: Output,
    what: Annotated[str, typer.Argument(metavar="PATH|REF", help="A repository, a model's folder or an image.")],
    store: api.StoreOptions,
    target: Annotated[
        str | None, typer.Option(help="The server release. Default: the export's own, else the installed one.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="Measure the error against this checkpoint.")] = None,
    context: Annotated[int, typer.Option(min=0, help="With --source, also measure after this many tokens.")] = 2048,
    max_kl: Annotated[float, typer.Option(min=0, help="With --source, fail above this error.")] = 1.0,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds before the runtime counts as hung.")] = 180,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run the tokenizer code in the folder.")
    ] = False,
) -> None:
    """Check that an export, ours or anyone's, runs on a server release.

    Example: ovship verify models --target ovms-2025.4
    """
    verdict = api.verify(
        what,
        target,
        store=store,
        source=source,
        context=context,
        max_kl=max_kl,
        timeout=timeout,
        trust_remote_code=trust_remote_code,
    )
    document = {
        "passed": not verdict.failures,
        "models": [
            {
                "name": model.name,
                "target": model.target,
                "checks": [check.model_dump() for check in model.checks],
                "quality": model.quality and model.quality.model_dump(),
            }
            for model in verdict.models
        ],
    }
    table = []
    for model in verdict.models:
        table.append(f"{model.name} on {model.target}")
        table += [_row(f"  {check.name:<17} {check.status:<8} {check.detail}") for check in model.checks]
    errors = (
        OvshipError(f"the {check.name} check failed: {check.detail}", hint=check.hint) for check in verdict.failures
    )
    out.result(document, *table, error=next(errors, None))


def _row(text: str) -> str:
    if not sys.stdout.isatty():
        return text
    return textwrap.fill(text, max(60, shutil.get_terminal_size().columns), subsequent_indent=_INDENT)
