"""Typed reads from YAML, where every error has its line and key.

Values are typed by their key, not by their look, so `2025.10` and `no` stay text where text is wanted.
"""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import TypeAdapter, ValidationError

from ovship.errors import InputError
from ovship.files import read_text

# A model takes about 200.
MAX_CHARACTERS = 1_000_000
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_MAX_MERGES = 100


@dataclass(frozen=True)
class Located:
    path: Path
    key: str
    line: int
    node: yaml.Node

    def error(self, message: str, hint: str | None = None) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {self.key}: {message}", hint=hint)

    def items(self) -> list["Located"]:
        if not isinstance(self.node, yaml.SequenceNode) or not self.node.value:
            raise self.error("expected a list of one or more items")
        return [Located(self.path, self.key, item.start_mark.line + 1, item) for item in self.node.value]

    def mapping(self, keys: Collection[str]) -> dict[str, "Located"]:
        """With `<<: *anchor` applied: the first to give a key wins."""
        found: dict[str, Located] = {}
        waiting = [self]
        for _ in range(_MAX_MERGES):
            own, merged = waiting.pop(0)._own_keys(keys)
            found, waiting = own | found, merged + waiting
            if not waiting:
                return found
        raise self.error(f"more than {_MAX_MERGES} merges, or one that includes itself")

    def _own_keys(self, keys: Collection[str]) -> tuple[dict[str, "Located"], list["Located"]]:
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("expected keys with values")
        found: dict[str, Located] = {}
        merged: list[Located] = []
        for key, node in self.node.value:
            name = key.value[:80] if isinstance(key, yaml.ScalarNode) else "?"
            value = Located(self.path, name, key.start_mark.line + 1, node)
            if key.tag == _MERGE:
                merged += value.items() if isinstance(node, yaml.SequenceNode) else [value]
            elif name not in keys:
                near = difflib.get_close_matches(name.lower().replace("-", "_"), keys, n=1)
                raise value.error("unknown key", f"Did you mean {near[0]}?" if near else f"Known: {', '.join(keys)}.")
            elif name in found:
                raise value.error(f"it is already given on line {found[name].line}")
            else:
                found[name] = value
        return found, merged

    def _scalar(self) -> str | None:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("expected one value")
        return None if self.node.tag == _NULL else str(self.node.value)

    def value(self, kind: Any) -> Any:
        is_list = any(get_origin(part) in (list, tuple) for part in (kind, *get_args(kind)))
        if is_list and isinstance(self.node, yaml.SequenceNode):
            raw: object = [item._scalar() for item in self.items()]
        else:
            raw = text = self._scalar()
            raw = [text] if is_list and text is not None else raw
        try:
            return TypeAdapter(kind).validate_python(raw)
        except ValidationError as error:
            expected = error.errors()[0]["msg"].replace("Input should be", "expected").partition(", unable")[0]
            raise self.error(f"{expected}, not {'nothing' if raw is None else repr(raw)[:80]}") from None


def read_yaml(path: Path) -> Located:
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}{start}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: not valid YAML: {error.reason}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    if node is None:
        raise InputError(f"{path} is empty", hint="List the models under `models:`.")
    return Located(path, "the file", node.start_mark.line + 1, node)
