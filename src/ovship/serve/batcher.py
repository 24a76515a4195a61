"""Steps one engine on the event loop, and hands each request its text.

The runtime's step holds the interpreter lock throughout, so a thread would free nothing.
"""

import asyncio
from collections.abc import AsyncGenerator

from ovship.engine.generation import Generation
from ovship.engine.text import TextEngine
from ovship.errors import OvshipError

# A request passes through this many turns of the loop, from its socket to the engine. With only one turn
# between steps, each of them would cost it a whole step.
_TURNS_BETWEEN_STEPS = 8


class Batcher:
    def __init__(self, engine: TextEngine) -> None:
        self.engine = engine
        self.failure: OvshipError | None = None
        self._listeners: dict[Generation, asyncio.Queue[str | Exception | None]] = {}
        self._stepping: asyncio.Task[None] | None = None

    async def follow(self, generation: Generation) -> AsyncGenerator[str]:
        """Yields the reply's pieces. Leaving early frees the request."""
        queue = self._listeners[generation] = asyncio.Queue()
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._step_while_busy())
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self._listeners.pop(generation, None)
            generation.cancel()

    async def _step_while_busy(self) -> None:
        while self.engine.is_busy or self._listeners:
            try:
                self.engine.step()
            except OvshipError as error:
                self.failure = error
                for queue in self._listeners.values():
                    queue.put_nowait(error)
                return
            for generation in list(self._listeners):
                self._deliver(generation)
            for _ in range(_TURNS_BETWEEN_STEPS):
                await asyncio.sleep(0)

    def _deliver(self, generation: Generation) -> None:
        queue = self._listeners[generation]
        try:
            if text := generation.take_text():
                queue.put_nowait(text)
            if not generation.finish_reason:
                return
            queue.put_nowait(None)
        except Exception as error:  # one request's fault must not end the others
            queue.put_nowait(error)
        del self._listeners[generation]
