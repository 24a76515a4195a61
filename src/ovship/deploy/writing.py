"""YAML and comments in which any text stays text."""

import re
import textwrap
from collections.abc import Iterable, Mapping

import yaml

# Strings to PyYAML, but a boolean or a number to the YAML readers of Kubernetes and Compose.
_READ_AS_OTHER = re.compile(r"[yYnN]|[-+.]?\d[\w.+-]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_unclear = _READ_AS_OTHER.fullmatch(data) and not data.endswith(("Mi", "Gi", "m"))
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if is_unclear else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(documents: Iterable[Mapping[str, object]]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1_000)


def comment(notes: Iterable[str]) -> str:
    """For YAML and the shell alike."""
    printable = ("".join(char if char.isprintable() else " " for char in note) for note in notes)
    return "".join(
        f"# {line}\n"
        for note in printable
        for line in textwrap.wrap(note, 116, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    )


def without_empty(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value not in (None, [], {})}
