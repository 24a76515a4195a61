"""Lets KServe's stock runtime, which runs `--model_path=/mnt/models`, serve a repository of one model."""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path

from ovship.errors import InputError
from ovship.files import json_bytes, read_text
from ovship.modelcar.contents import MODELS_ROOT
from ovship.oci.layer import Member
from ovship.repository.graph_file import GRAPH_FILE
from ovship.repository.server_config import SERVER_CONFIG, is_server_config, read_entries

ROOT_GRAPH = f"{MODELS_ROOT}/{GRAPH_FILE}"
_SUBCONFIG = f"{MODELS_ROOT}/subconfig.json"
# Without it, OVMS would read the server's config beside the root graph as that graph's own list of models.
_NO_SUBMODELS = json_bytes({"model_config_list": []})
_MARK = "# Made by ovship from the model's own graph, for --model_path. Edit that one: packing replaces this."
# Comments and other strings are matched too, so that nothing inside them is taken for a field.
_TOKENS = re.compile(
    r"""(?P<field>\b(?:\w*models_path|path)\s*:\s*)?(?P<quote>["'])(?P<text>(?:\\.|(?!(?P=quote))[^\\\n])*)(?P=quote)|#.*"""
)


def _escaped(text: str) -> str:
    return "".join(
        chr(byte) if re.match(r"[\w./-]", chr(byte), re.A) else f"\\{byte:03o}" for byte in os.fsencode(text)
    )


def rebased(graph: str, folder: str) -> str:
    """The graph as seen from the repository's root. It is edited as text, since OVMS reads settings in comments."""

    def rebase(token: re.Match[str]) -> str:
        if not token["field"] or token["text"].startswith("/"):
            return token[0]
        path = posixpath.normpath(posixpath.join(_escaped(folder), token["text"]))
        return f"{token['field']}{token['quote']}./{path}{token['quote']}"

    return _TOKENS.sub(rebase, graph)


def _root_graph(folder: Path) -> bytes | None:
    entries = read_entries(folder / SERVER_CONFIG) if is_server_config(folder / SERVER_CONFIG) else []
    if len(entries) != 1 or not (path := entries[0].graph_path) or not entries[0].folder.is_relative_to(folder):
        return None
    inside = entries[0].folder.relative_to(folder)
    if ".." in inside.parts or not path.is_relative_to(entries[0].folder) or ".." in path.relative_to(folder).parts:
        return None
    graph = read_text(path)
    # Other graphs name their models in a subconfig.
    if (moved := rebased(graph, inside.as_posix())) == graph:
        return None
    return f"{moved.rstrip()}\n{_MARK}\n".encode()


def with_root_graph(folder: Path, members: list[Member]) -> list[Member]:
    """A user's own root graph is kept. One from an earlier pack, in a pulled folder, is made anew."""
    with suppress(InputError):  # any folder may be packed, whatever its config.json is
        by_name = {member.name: member for member in members}
        if (own := by_name.get(ROOT_GRAPH)) and own.source and _MARK in read_text(own.source):
            del by_name[ROOT_GRAPH]
            if (sub := by_name.get(_SUBCONFIG)) and sub.source and sub.source.read_bytes() == _NO_SUBMODELS:
                del by_name[_SUBCONFIG]
        members = list(by_name.values())
        if ROOT_GRAPH not in by_name and (graph := _root_graph(folder)):
            added = {ROOT_GRAPH: graph, _SUBCONFIG: _NO_SUBMODELS}
            members += [Member(name, content=text, mode=0o644) for name, text in added.items() if name not in by_name]
    return members
