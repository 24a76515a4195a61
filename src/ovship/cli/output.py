"""Results go to standard output, as text or as one JSON document. Progress and errors go to standard error."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ovship.errors import OvshipError
from ovship.progress import Advance, human_bytes

# Text from a checkpoint or a registry must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    return _CONTROL.sub("", text)


def say(text: str, *, end: str = "\n") -> None:
    sys.stdout.write(plain(text) + end)
    sys.stdout.flush()


def remark(text: str) -> None:
    sys.stderr.write(plain(text) + "\n")
    sys.stderr.flush()


@dataclass(frozen=True)
class Output:
    as_json: bool

    def result(self, document: Mapping[str, object], *lines: str, error: OvshipError | None = None) -> None:
        """With an error, this also ends the process."""
        if error:
            document = {**document, "error": {"message": error.message, "hint": error.hint}}
        if self.as_json or lines:
            say(json.dumps(document, indent=2) if self.as_json else "\n".join(lines))
        if error:
            remark(f"error: {error.message}" + (f"\n{error.hint}" if error.hint else ""))
            sys.exit(error.exit_status)


class TerminalReporter:
    """Bars on a terminal, and plain lines anywhere else."""

    def note(self, text: str) -> None:
        remark(text)

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            remark(f"{label}: {human_bytes(total_bytes)}" if total_bytes else label)
            yield lambda _: None
            return
        from rich import progress as bars
        from rich.console import Console

        text = bars.TextColumn("{task.description}", markup=False)
        measured = (text, bars.BarColumn(), bars.DownloadColumn(), bars.TimeRemainingColumn(elapsed_when_finished=True))
        columns = measured if total_bytes else (bars.SpinnerColumn(finished_text="·"), text, bars.TimeElapsedColumn())
        with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(plain(label), total=total_bytes)
            yield lambda count: bar.advance(task, count)
            bar.update(task, total=total_bytes or 1, completed=total_bytes or 1)
