"""What a build leaves for the CI job around it: digests, and a summary for the job's page."""

import re
from collections.abc import Sequence
from pathlib import Path

from ovship.api.builds import BuildOutcome
from ovship.errors import InputError
from ovship.progress import human_bytes


def require_writable(path: Path | None, option: str) -> None:
    """Before the build, which can take an hour."""
    if path is None:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists()
        path.open("a").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise InputError(f"{option} {path} cannot be written: {error.strerror}") from None


def write_lines(path: Path | None, lines: Sequence[str]) -> None:
    if path:
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def _text(value: str) -> str:
    """Names and messages come from checkpoints and registries, and must not become links or markup."""
    return re.sub(r"[\\`*_\[\]<>|&~$!]|(?<=\w):(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(value.split()))


def _row(outcome: BuildOutcome) -> list[str]:
    if outcome.error:
        return [
            _text(outcome.name),
            "**failed**",
            "",
            "",
            _text(f"{outcome.error.message}. {outcome.error.hint or ''}"),
        ]
    first, uploads = outcome.images[0], [image.uploaded_bytes for image in outcome.images]
    details = [
        f"{report.recipe.describe()} for {report.target}, "
        + (", ".join(f"{check.name} {check.status}" for check in report.checks) or "not checked")
        for report in outcome.reports
    ]
    details.append(human_bytes(first.size))
    if first.uploaded_bytes is not None:
        details.append(f"{human_bytes(sum(filter(None, uploads)))} uploaded")
    tags = "<br>".join(f"`{image.reference}`" for image in outcome.images)
    return [_text(outcome.name), outcome.status, tags, f"`{first.digest}`", _text("; ".join(details))]


def append_summary(path: Path | None, outcomes: Sequence[BuildOutcome]) -> None:
    """Appended, as GitHub expects of a step."""
    if path:
        rows = [["Model", "Result", "Tags", "Digest", "Details"], ["---"] * 5, *map(_row, outcomes)]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        with path.open("ab") as file:
            file.write(f"\n### ovship build\n\n{table}".encode(errors="replace"))
