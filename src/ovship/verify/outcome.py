"""A check is a function that returns what it found, or raises what is wrong."""

from collections.abc import Callable
from dataclasses import dataclass

from ovship.errors import OvshipError
from ovship.report import CheckResult, Status


@dataclass(frozen=True)
class Outcome:
    detail: str
    """Stored in the report, so it holds nothing that differs between machines."""
    status: Status = "passed"


def run_check(name: str, check: Callable[[], Outcome], hint: str | None = None) -> CheckResult:
    try:
        outcome = check()
    except OvshipError as error:
        return CheckResult(name=name, status="failed", detail=error.message, hint=error.hint or hint)
    return CheckResult(name=name, status=outcome.status, detail=outcome.detail)
