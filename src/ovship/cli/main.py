"""The `ovship` command: every expected failure ends here as one message and an exit status."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ovship import __version__, places, progress
from ovship.cli import build, doctor, dropin, export, images, serve, verify
from ovship.cli.options import with_groups
from ovship.cli.output import Output, TerminalReporter, say
from ovship.errors import InputError, OvshipError

_INTERRUPTED = 130
_COMMANDS = {
    "Models": (export.export, verify.verify, *build.COMMANDS),
    "Images": images.COMMANDS,
    "Serving": (*serve.COMMANDS, doctor.doctor),
}

app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(with_groups(command))


class _Interrupted(OvshipError):
    exit_status = _INTERRUPTED


@app.callback(invoke_without_command=True)
def _ovship(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """From a Hugging Face checkpoint to a checked OpenVINO modelcar image, and a server for it."""
    if version or context.invoked_subcommand is None:
        say(f"ovship {__version__}" if version else context.get_help())
        raise typer.Exit


def _run(arguments: list[str]) -> OvshipError | None:
    try:
        with progress.reporting(TerminalReporter()):
            status = app(dropin.translate(arguments), prog_name="ovship", standalone_mode=False)
    except OvshipError as error:
        return error
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        return InputError(error.format_message(), hint=f"See `{context.command_path if context else 'ovship'} --help`.")
    except OSError as error:
        in_home = error.filename and Path(error.filename).is_relative_to(places.home().parent)
        return OvshipError(
            f"{error.filename}: {error.strerror}" if error.filename else str(error),
            hint="Set OVSHIP_HOME to a folder that can be written." if in_home else None,
        )
    except KeyboardInterrupt:
        status = _INTERRUPTED
    if status == _INTERRUPTED:
        return _Interrupted("interrupted")
    if status:
        sys.exit(status)  # typer's own failure, such as a shell that it cannot complete for, which it has explained
    return None


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # A pipe on Windows has a narrow encoding, and a name that it lacks must not end the run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # numpy's idle threads would spin on the cores that OpenVINO's need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    # A cancelled CI job gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if error := _run(arguments):
        Output(as_json="--json" in arguments).result({}, error=error)
