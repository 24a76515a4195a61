"""Work on several blobs at once, under one progress bar."""

import contextvars
import time
from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TypeVar

from ovship import progress
from ovship.progress import Advance

_THREADS = 4
_GRACE_SECONDS = 2
T = TypeVar("T")
R = TypeVar("R")


def start_thread(work: Callable[[], None]) -> Thread:
    """A daemon, so that a silent socket cannot hold up Ctrl-C. It reports progress as its parent does."""
    thread = Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread


def in_parallel(label: str, total_bytes: int, work: Callable[[T, Advance], R], items: Sequence[T]) -> list[R]:
    """The first failure, or Ctrl-C, ends the task, which stops the others at their next chunk."""
    if not items:
        return []
    waiting, results = deque(enumerate(items)), dict[int, R]()
    endings: SimpleQueue[BaseException | None] = SimpleQueue()
    threads: list[Thread] = []

    def take() -> tuple[int, T] | None:
        try:
            return waiting.popleft()
        except IndexError:
            return None

    def drain() -> None:
        try:
            while job := take():
                results[job[0]] = work(job[1], advance)
        except BaseException as error:
            endings.put(error)
        else:
            endings.put(None)

    try:
        with progress.task(label, total_bytes) as advance:
            threads += (start_thread(drain) for _ in range(min(_THREADS, len(items))))
            for _ in threads:
                if error := _next(endings):
                    raise error
    finally:
        waiting.clear()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
    return [results[index] for index in range(len(items))]


def _next(queue: "SimpleQueue[T]") -> T:
    while True:
        try:
            return queue.get(timeout=0.2)  # Windows cannot interrupt an endless wait
        except Empty:
            continue


class Meter:
    """One blob's share of a bar. It moves back when bytes must go again."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._position = 0

    def reach(self, position: int) -> None:
        self._advance(position - self._position)
        self._position = position
