"""The server's models: loads them, follows their files, and starts again those that fail."""

import asyncio
import contextvars
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ovship import progress
from ovship.engine.loading import NotForEngineError, aliases_of, describe, entries_under, open_model
from ovship.engine.placement import Planner
from ovship.errors import InputError, OvshipError
from ovship.repository.models import ServedModel
from ovship.repository.server_config import Entry
from ovship.serve.failures import ApiError
from ovship.serve.metrics import Metrics
from ovship.serve.options import ServerOptions
from ovship.serve.runner import Runner

_TICK_SECONDS = 0.1
_STALLS_BEFORE_RESTART = 5
_RETRY_SECONDS = 30
_MODEL_SUFFIXES = (".xml", ".bin", ".json", ".jinja", ".pbtxt")
Result = TypeVar("Result")


async def in_background(function: Callable[[], Result]) -> Result:
    """Unlike asyncio's own threads, this one does not keep the process from ending."""
    future: Future[Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except OSError as error:
                future.set_exception(OvshipError(str(error)))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(future)


def _signature(entry: Entry) -> object:
    """Changes when the entry, its graph or a file beside that does. None while the folder cannot be read."""
    try:
        # An editor's swap file must not take a model down.
        own = {path for path in entry.folder.iterdir() if path.suffix in _MODEL_SUFFIXES and path.name[0] != "."}
        paths = sorted({*own, *filter(None, [entry.graph_path])})
        return entry, [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    except OSError:
        return None


@dataclass
class Slot:
    entry: Entry
    signature: object
    runner: Runner | None = None
    failure: OvshipError | None = None
    retry_at: float | None = None
    is_left_out: bool = False
    aliases: Sequence[str] = ()


class Catalog:
    def __init__(self, label: str, options: ServerOptions, metrics: Metrics) -> None:
        self._label, self._options, self._metrics = options.model_name or label, options, metrics
        self._planner = Planner(options.device, options.cache_tokens, options.cache_dir)
        self._slots: dict[str, Slot] = {}
        self._runners: set[Runner] = set()
        self._path: Path | None = None
        self._has_read_config = self._is_watched = False
        self._reloading = asyncio.Lock()
        self.is_draining = False

    @property
    def slots(self) -> dict[str, Slot]:
        return {name: slot for name, slot in self._slots.items() if not slot.is_left_out}

    def _state(self, slot: Slot) -> tuple[str, str | None]:
        """OVMS's name for it, and what is wrong."""
        runner = slot.runner
        if failure := slot.failure or (runner and runner.failure):
            return "END", failure.message
        if runner is None:
            return "LOADING", None
        if runner.silent_seconds > self._options.stall_seconds:
            return "AVAILABLE", f"{slot.entry.name} has made no progress for {runner.silent_seconds:.0f} s"
        return "UNLOADING" if self.is_draining else "AVAILABLE", None

    def states(self) -> dict[str, tuple[str, str | None]]:
        if not self._has_read_config:
            return {self._label: ("LOADING", None)}
        return {name: self._state(slot) for name, slot in self.slots.items()}

    @property
    def is_ready(self) -> bool:
        states = self.states().values()
        return bool(states) and all(state == ("AVAILABLE", None) for state in states)

    def runner(self, name: str) -> Runner:
        if not self._has_read_config:
            raise ApiError(503, "the server is waiting for its models", code="model_loading")
        slot = self._slots.get(name) or next((each for each in self._slots.values() if name in each.aliases), None)
        if slot is None:
            known = ", ".join(self.slots) or "none"
            raise ApiError(404, f"there is no model {name!r:.200}; this server has {known}", code="model_not_found")
        state, problem = self._state(slot)
        if problem:
            raise ApiError(404 if slot.is_left_out else 503, problem, code="model_unavailable")
        if state != "AVAILABLE" or slot.runner is None:
            raise ApiError(503, f"{name} is {state.lower()}", code=f"model_{state.lower()}")
        return slot.runner

    async def open(self, path: Path) -> None:
        """The first load. One model's failure leaves the others serving; with none left, it is the server's."""
        self._path = path
        await self.reload()
        if not any(slot.runner for slot in self._slots.values()):
            raise next(slot.failure for slot in (self.slots or self._slots).values() if slot.failure)

    def _scan(self) -> dict[str, Slot]:
        assert self._path
        entries = entries_under(self._path)
        if name := self._options.model_name:
            if len(entries) > 1:
                raise InputError(f"--model-name renames one model, and {self._path} has {len(entries)}")
            entries = [replace(entries[0], name=name)]
        return {entry.name: Slot(entry, _signature(entry)) for entry in entries}

    async def reload(self, *, retry_failed: bool = False) -> None:
        """Makes the models match the files. A config that cannot be read changes nothing."""
        if self._path is None:
            raise ApiError(503, "the server is waiting for its models", code="model_loading")
        async with self._reloading:
            found = await in_background(self._scan)
            before = self._slots
            kept = {
                name: slot
                for name, slot in before.items()
                if name in found and self._is_current(slot, found[name]) and not (retry_failed and slot.failure)
            }
            self._slots = found | kept
            self._has_read_config = True
            for name, slot in before.items():
                if self._slots.get(name) is not slot:
                    await self._unload(slot)
            await self._load_all([slot for name, slot in self._slots.items() if slot is not before.get(name)])

    @staticmethod
    def _is_current(slot: Slot, found: Slot) -> bool:
        # A folder is absent for a moment while it is replaced, and while a modelcar's sidecar restarts.
        return found.signature == slot.signature or (
            found.signature is None and found.entry.folder == slot.entry.folder
        )

    async def _unload(self, slot: Slot) -> None:
        """Its requests finish first. Two versions of a model may not fit the memory together."""
        if runner := slot.runner:
            deadline = time.monotonic() + self._options.drain_seconds
            while runner.has_jobs and time.monotonic() < deadline:
                await asyncio.sleep(_TICK_SECONDS)
            await self._end(runner)
            slot.runner = None
        self._planner.release(slot.entry.name)

    async def _end(self, runner: Runner) -> None:
        runner.stop(OvshipError(f"{runner.model.name} was unloaded"))
        await runner.ended()
        self._runners.discard(runner)

    async def _load_all(self, slots: list[Slot]) -> None:
        opened: list[tuple[Slot, ServedModel]] = []
        for slot in slots:
            try:
                opened.append((slot, await in_background(functools.partial(open_model, slot.entry))))
            except OvshipError as error:
                self._fail(slot, error)
        for index, (slot, model) in enumerate(opened):
            try:
                await self._load(slot, model, [later for _, later in opened[index + 1 :]])
            except OvshipError as error:
                self._fail(slot, error)

    async def _load(self, slot: Slot, model: ServedModel, later: list[ServedModel]) -> None:
        slot.aliases = aliases_of(model)
        placement = await in_background(lambda: self._planner.place(model, later))
        progress.note(f"Loading {describe(model, placement)}")
        runner = Runner(model, placement, self._metrics.follow(model.name, placement.cache_tokens))
        self._runners.add(runner)
        try:
            await runner.start()
        except OvshipError:
            await self._end(runner)
            raise
        slot.runner, slot.retry_at = runner, None

    def _fail(self, slot: Slot, error: OvshipError) -> None:
        slot.failure, slot.is_left_out = error, isinstance(error, NotForEngineError)
        self._planner.release(slot.entry.name)
        if slot.retry_at is not None:
            slot.retry_at = time.monotonic() + _RETRY_SECONDS
        # The only model's first failure ends the server, which reports it.
        if len(self._slots) > 1 or self._is_watched:
            progress.note(" ".join(filter(None, (f"Not serving {slot.entry.name}: {error.message}.", error.hint))))

    async def _revive(self) -> None:
        for slot in list(self._slots.values()):
            runner = slot.runner
            if runner and runner.silent_seconds > _STALLS_BEFORE_RESTART * self._options.stall_seconds:
                runner.stop(OvshipError(f"{slot.entry.name} stalled"))
            if runner and runner.failure:
                progress.note(f"Restarting: {runner.failure.message}")
                await self._unload(slot)
                slot.retry_at = 0
            if slot.retry_at is not None and slot.retry_at <= time.monotonic():
                slot.failure = None
                await self._load_all([slot])

    async def watch(self) -> None:
        """Until cancelled."""
        self._is_watched = True
        looked, complaint = time.monotonic(), None
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self.is_draining:
                continue
            async with self._reloading:
                await self._revive()
            if 0 < self._options.poll_seconds <= time.monotonic() - looked:
                try:
                    await self.reload()
                    complaint = None
                except OvshipError as error:
                    if error.message != complaint:
                        progress.note(f"Keeping the models as they are: {error.message}")
                    complaint = error.message
                looked = time.monotonic()

    async def close(self) -> None:
        runners = list(self._runners)
        for runner in runners:
            runner.stop(ApiError(503, "the server is shutting down"))
        for runner in runners:
            await runner.ended()
