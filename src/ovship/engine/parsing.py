"""Sorts a reply into reasoning, content and function calls. The result does not depend on how it is split."""

from collections.abc import Callable, Collection

from ovship.engine.calls import CallFormat, read_calls
from ovship.engine.jobs import Delta
from ovship.engine.stops import StopFilter

THINK, END_THINK = "<think>", "</think>"


class _Trimmed:
    """Text without the white space at its ends, which only sets it off from the markers."""

    def __init__(self) -> None:
        self._started = False
        self._space = ""

    def feed(self, text: str) -> str:
        text = self._space + text if self._started else text.lstrip()
        shown = text.rstrip()
        self._space = text[len(shown) :]
        self._started = self._started or bool(shown)
        return shown


class ReplyParser:
    """Each state takes text, adds to the delta, and returns what is left for the next state."""

    def __init__(
        self, *, may_think: bool, is_thinking: bool, form: CallFormat | None, names: Collection[str], parallel: bool
    ) -> None:
        self._form, self._names, self._parallel = form, names, parallel
        self._may_think = may_think
        self._state: Callable[[str, Delta], str] = self._thinking if is_thinking else self._opening
        self._held = ""
        self._call_text: list[str] = []
        self._thought_end = StopFilter([END_THINK])
        self._calls_start = StopFilter([form.marker] if form else [])
        self._reasoning, self._content = _Trimmed(), _Trimmed()

    @property
    def markers(self) -> tuple[str, ...]:
        thoughts = (THINK, END_THINK) if self._may_think else ()
        return thoughts + (self._form.special_tokens if self._form else ())

    @property
    def is_thinking(self) -> bool:
        return self._state == self._thinking

    def feed(self, text: str, delta: Delta) -> None:
        while text:
            text = self._state(text, delta)

    def finish(self, delta: Delta) -> None:
        delta.reasoning += self._reasoning.feed(self._thought_end.flush())
        rest = self._held + self._calls_start.flush()
        if self._form and self._call_text:
            calls, rest = read_calls("".join(self._call_text), self._form, self._names)
            delta.calls += calls if self._parallel else calls[:1]
        delta.content += self._content.feed(rest)

    def _opening(self, text: str, _: Delta) -> str:
        text, self._held = (self._held + text).lstrip(), ""
        bare = self._form.bare_start if self._form else None
        if self._may_think and text.startswith(THINK):
            self._state = self._thinking
            return text.removeprefix(THINK)
        if bare and text.startswith(bare):
            self._state = self._calling
        elif (self._may_think and THINK.startswith(text)) or (bare and bare.startswith(text)):
            self._held = text
            return ""
        else:
            self._state = self._answering
        return text

    def _thinking(self, text: str, delta: Delta) -> str:
        delta.reasoning += self._reasoning.feed(self._thought_end.feed(text))
        if self._thought_end.stopped:
            self._state, self._may_think = self._opening, False
        return self._thought_end.rest

    def _answering(self, text: str, delta: Delta) -> str:
        delta.content += self._content.feed(self._calls_start.feed(text))
        if self._calls_start.stopped:
            self._state = self._calling
        return self._calls_start.matched + self._calls_start.rest

    def _calling(self, text: str, _: Delta) -> str:
        """Only a whole call can be told from text that looks like one."""
        self._call_text.append(text)
        return ""
