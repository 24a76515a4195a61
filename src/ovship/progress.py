"""How the library tells its caller what it is doing. It is silent unless a reporter is installed."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from threading import Event
from typing import Protocol, TypeVar

Advance = Callable[[int], None]
Chunk = TypeVar("Chunk", bytes, memoryview)


class Reporter(Protocol):
    def note(self, text: str) -> None:
        """Show one line."""

    def task(self, label: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
        """Show a long step. The function it yields may be called from any thread."""


_reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)


@contextmanager
def reporting(reporter: Reporter) -> Iterator[None]:
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


def is_shown() -> bool:
    return _reporter.get() is not None


def note(text: str) -> None:
    if reporter := _reporter.get():
        reporter.note(text)


@contextmanager
def task(label: str, total_bytes: int | None = None) -> Iterator[Advance]:
    """A long step. Once it has ended, advancing it raises, which stops threads that still work on it."""
    reporter = _reporter.get()
    ended = Event()
    with reporter.task(label, total_bytes) if reporter else nullcontext() as show:

        def advance(count: int) -> None:
            if ended.is_set():
                raise CancelledError
            if show:
                show(count)

        try:
            yield advance
        finally:
            ended.set()


def counted(chunks: Iterable[Chunk], advance: Advance) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk
        advance(len(chunk))


def human_bytes(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.2f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
