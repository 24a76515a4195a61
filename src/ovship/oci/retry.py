"""Waiting between tries: doubling, or as long as the registry asks."""

import random
import time
from concurrent.futures import CancelledError
from email.utils import mktime_tz, parsedate_tz
from threading import Event

from ovship import progress
from ovship.errors import UnavailableError
from ovship.oci.errors import TransientError

FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_WAIT_SECONDS = 600


def retry_after(header: str) -> float | None:
    """The header holds seconds or a date."""
    if header.strip().isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return max(0.0, mktime_tz(date) - time.time()) if date else None


class Backoff:
    def __init__(self, retries: int, closed: Event) -> None:
        self._retries = retries
        self._closed = closed
        self._furthest = 0
        self.failures = 0

    def reached(self, offset: int) -> None:
        """Only failures in a row count, so a long transfer on a poor line still ends."""
        if offset > self._furthest:
            self._furthest, self.failures = offset, 0

    def wait(self, error: TransientError) -> None:
        """Returns when it is time for another try, and raises when there are none left."""
        if self.failures >= self._retries:
            tries = f" (tried {self.failures + 1} times)" if self.failures else ""
            raise UnavailableError(error.message + tries, hint=error.hint or "Run it again later.") from None
        asked = error.wait or 0
        if asked > _LONGEST_WAIT_SECONDS:
            raise UnavailableError(f"{error.message}, and asks for a wait of {asked:.0f} s", hint="Run it again later.")
        doubled = min(FIRST_WAIT_SECONDS * 2 ** min(self.failures, 16), _LONGEST_BACKOFF_SECONDS)
        seconds = max(asked, doubled * random.uniform(0.75, 1.25))
        self.failures += 1
        progress.note(f"Trying again in {seconds:.1f} s: {error.message}")
        if self._closed.wait(seconds):
            raise CancelledError
