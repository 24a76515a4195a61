"""How each family of models writes a function call."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from ovship.engine.jobs import Call


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """Calls read `before`, then `begin` JSON `end` for each with `separator` between, then `after`."""

    marker: str
    """Opens the calls, wherever it is in a reply."""
    bare_start: str | None = None
    """Opens them without the marker, at the very start of a reply."""
    before: str = ""
    begin: str = ""
    end: str = ""
    separator: str = ", "
    after: str = ""
    arguments_key: str = "arguments"
    name_first: bool = False
    """`name[ARGS]{...}` in place of one object."""

    @property
    def special_tokens(self) -> tuple[str, ...]:
        return self.marker, self.end.strip(), _ARGS


_ARGS = "[ARGS]"
_MISTRAL = "[TOOL_CALLS]"
_GRANITE = "<|tool_call|>"
# By the names of OVMS's `tool_parser`, which has none for Granite 3.
FORMATS = {
    "hermes3": CallFormat(marker="<tool_call>", begin="<tool_call>\n", end="\n</tool_call>", separator="\n"),
    "llama3": CallFormat(marker="<|python_tag|>", bare_start="{", separator="; ", arguments_key="parameters"),
    "mistral": CallFormat(marker=_MISTRAL, bare_start="[{", before=f"{_MISTRAL} [", after="]"),
    "devstral": CallFormat(marker=_MISTRAL, begin=_MISTRAL, separator="", name_first=True),
    "phi4": CallFormat(marker="functools[", before="functools[", after="]"),
    "granite": CallFormat(marker=_GRANITE, bare_start="[{", before=f"{_GRANITE}[", after="]"),
}
# In the order that OVMS tries them. Some have no format above: they must not be taken for a later one.
_TEMPLATE_SIGNS = {
    "gptoss": ("<|channel|>",),
    "gemma4": ("<|tool_call>call:",),
    "qwen3coder": ("<function=", "<parameter=", "</parameter>"),
    "minicpm5": ('<param name="',),
    "lfm2": ("<|tool_call_start|>",),
    "phi4": ("functools",),
    "devstral": (_MISTRAL, _ARGS),
    "mistral": (_MISTRAL,),
    "llama3": ("<|start_header_id|>", "ipython"),
    "hermes3": ("<tool_call>", "</tool_call>"),
    "granite": (_GRANITE,),
}
_NAME_FIRST = re.compile(rf"([\w.-]+){re.escape(_ARGS)}\s*")


def detect_format(template: str) -> str | None:
    return next((name for name, signs in _TEMPLATE_SIGNS.items() if all(sign in template for sign in signs)), None)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)


def _call_of(name: Any, arguments: Any) -> Call:
    if isinstance(arguments, str):
        arguments = _DECODER.decode(arguments)
    if not (isinstance(name, str) and name and isinstance(arguments, dict)):
        raise ValueError("not a call")
    text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    # Half of a surrogate pair is legal in JSON's escapes, but not in UTF-8.
    (name + text).encode()
    return Call(name, text)


def _read_call(text: str, at: int) -> tuple[Call, int]:
    if named := _NAME_FIRST.match(text, at):
        arguments, end = _DECODER.raw_decode(text, named.end())
        return _call_of(named[1], arguments), end
    value, end = _DECODER.raw_decode(text, at)
    if not isinstance(value, dict):
        raise ValueError("not a call")
    return _call_of(value.get("name"), value.get("arguments", value.get("parameters", {}))), end


def read_calls(text: str, form: CallFormat, names: Collection[str]) -> tuple[list[Call], str]:
    """The calls in a reply's end, which starts where they may, and the text that is not part of one."""
    marked = text.startswith(form.marker)
    closer = re.escape(form.end.strip() or form.after)
    opening = re.compile(rf"(?:[\s,;]|{re.escape(form.marker)})*\[?\s*")
    closing = re.compile(rf"\s*(?:{closer})?")
    calls: list[Call] = []
    prose, at = [], 0
    while at < len(text):
        try:
            call, end = _read_call(text, _end_of(opening, text, at))
            # Without a marker, this may be any JSON that the user asked for.
            if not marked and call.name not in names:
                raise ValueError("not a call")
        except (ValueError, RecursionError):
            following = text.find(form.marker, at + 1)
            end = following if following > 0 else len(text)
            prose.append(text[at:end])
            at = end
        else:
            calls.append(call)
            at = _end_of(closing, text, end)
    return calls, "".join(prose)


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
