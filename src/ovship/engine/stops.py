"""Cuts streamed text at a stop string, which may arrive in pieces."""

from collections.abc import Sequence


class StopFilter:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self.matched = ""
        self.rest = ""
        """What followed the stop string in its piece."""

    @property
    def stopped(self) -> bool:
        return bool(self.matched)

    def feed(self, text: str) -> str:
        """What can be shown now. Text that may be the start of a stop string is held back."""
        if not self._stops:
            return text
        if self.matched:
            return ""
        text = self._held + text
        found = [(text.index(stop) + len(stop), text.index(stop)) for stop in self._stops if stop in text]
        if found:
            # The one that ends first, so that the result does not depend on how the text was split.
            end, start = min(found)
            self.matched, self.rest, self._held = text[start:end], text[end:], ""
            return text[:start]
        earliest = max(0, len(text) - max(map(len, self._stops)))
        starts = (at for at in range(earliest, len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        cut = next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
