"""For pipelines that do one whole job in one call. It runs in a thread, so that the job can be cancelled."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ovship.engine.jobs import Activity, Delta, Done, Event, TokenizeJob
from ovship.errors import InputError, OvshipError, root_cause

_POLL_SECONDS = 0.02
Report = Callable[[str], bool]
"""Tells that the work moves on, with any new text. Returns whether the job has been cancelled."""
Work = Callable[[Report], Any]


class SingleJobEngine(ABC):
    name: str

    def __init__(self) -> None:
        self._waiting: dict[int, Work] = {}
        self._current: int | None = None
        self._cancelled = False
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    @abstractmethod
    def _prepare(self, job: Any) -> Work:
        """Checks the job at once, and returns what to run when its turn comes."""

    @property
    def is_busy(self) -> bool:
        return self._current is not None or bool(self._waiting)

    def tokenize(self, job: TokenizeJob) -> list[list[int]]:
        raise InputError(f"{self.name} does not tokenize")

    def submit(self, key: int, job: Any) -> None:
        self._waiting[key] = self._prepare(job)

    def cancel(self, key: int) -> None:
        self._waiting.pop(key, None)
        self._cancelled |= key == self._current

    def _report(self, text: str) -> bool:
        self._events.put(Delta(content=text))
        return self._cancelled

    def _run(self, work: Work) -> None:
        try:
            self._events.put(Done(work(self._report)))
        except OvshipError as error:
            self._events.put(error)
        except Exception as error:  # these pipelines keep nothing from one job to the next
            self._events.put(OvshipError(f"{self.name} failed: {root_cause(str(error))}"))

    def step(self) -> list[tuple[int, Event]] | None:
        if self._current is None:
            self._current, self._cancelled = next(iter(self._waiting)), False
            threading.Thread(target=self._run, args=(self._waiting.pop(self._current),), daemon=True).start()
        try:
            key, event = self._current, self._events.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        if not isinstance(event, Delta):
            self._current = None
        return [] if self._cancelled or (isinstance(event, Delta) and not event.content) else [(key, event)]

    def take_activity(self) -> Activity:
        return Activity(running=int(self._current is not None), waiting=len(self._waiting))
