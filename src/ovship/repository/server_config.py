"""The server's `config.json`. Hand-written entries and keys are kept as they are."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovship.errors import InputError
from ovship.files import json_bytes, read_json
from ovship.repository.graph_file import GRAPH_FILE
from ovship.staging import locked, replace_file

SERVER_CONFIG = "config.json"
_MODELS = "model_config_list"
_GRAPHS = "mediapipe_config_list"


@dataclass(frozen=True)
class Entry:
    name: str
    folder: Path
    """Joined as text, never resolved: under KServe the resolved path does not exist."""
    graph_path: Path | None
    """None for a plain model."""
    base_path: str = ""
    """As the config spells it; empty for a folder given on its own."""
    in_model_list: bool = False


def is_server_config(path: Path) -> bool:
    """A checkpoint's config has the same file name."""
    return path.is_file() and not read_json(path).keys().isdisjoint((_MODELS, _GRAPHS))


def _settings(path: Path, document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for key in (_MODELS, _GRAPHS):
        items = document.get(key, [])
        if not isinstance(items, list):
            raise InputError(f"{path}: {key} must be a list")
        for index, item in enumerate(items):
            settings = item.get("config") if key == _MODELS and isinstance(item, dict) else item
            if not isinstance(settings, dict) or not isinstance(settings.get("name"), str):
                raise InputError(f"{path}: entry {index + 1} of {key} has no name")
            if not all(isinstance(settings.get(name, ""), str) for name in ("base_path", "graph_path")):
                raise InputError(f"{path}: the paths of {settings['name']!r} must be text")
            yield key, settings


def _read(path: Path) -> dict[str, Any]:
    document = read_json(path) if path.exists() else {}
    if document and document.keys().isdisjoint((_MODELS, _GRAPHS)):
        raise InputError(
            f"{path} is not a model server's config: it has no {_MODELS}",
            hint="Export into another folder; this one may be a checkpoint.",
        )
    return document


def read_entries(path: Path) -> list[Entry]:
    entries = []
    for key, settings in _settings(path, _read(path)):
        base_path = settings.get("base_path") or settings["name"]
        folder = path.parent / base_path
        graph_path = folder / (settings.get("graph_path") or GRAPH_FILE)
        if not graph_path.exists() and (folder / "1" / GRAPH_FILE).exists():
            folder, graph_path = folder / "1", folder / "1" / GRAPH_FILE
        is_graph = key == _GRAPHS or "graph_path" in settings or graph_path.exists()
        entries.append(Entry(settings["name"], folder, graph_path if is_graph else None, base_path, key == _MODELS))
    return entries


def base_path_of(folder: Path, config_path: Path) -> str:
    folder, config_path = Path(os.path.abspath(folder)), Path(os.path.abspath(config_path))
    if config_path.is_relative_to(folder) or not folder.is_relative_to(config_path.parent):
        raise InputError(
            f"the server's config {config_path} must be in a folder above the model {folder}",
            hint="Its paths are relative and may not contain `..`. Leave the option out to use the repository.",
        )
    return folder.relative_to(config_path.parent).as_posix()


def register(config_path: Path, name: str, folder: Path, *, graphs_in_model_list: bool) -> None:
    """Add the model, or point its entry at `folder`."""
    base_path = base_path_of(folder, config_path)
    path = Path(os.path.realpath(config_path))  # replace a link's target, not the link
    with locked(path):
        document = _read(path)
        before = json_bytes(document)
        document.setdefault(_MODELS, [])
        existing = [(key, settings) for key, settings in _settings(path, document) if settings["name"] == name]
        if existing and (graphs_in_model_list or existing[0][0] == _GRAPHS):
            settings = existing[0][1]
            settings["base_path"] = base_path
            if settings.get("graph_path", GRAPH_FILE) != GRAPH_FILE:
                del settings["graph_path"]
        else:
            document[_MODELS] = [item for item in document[_MODELS] if item["config"]["name"] != name]
            # The only form that every release reads.
            document.setdefault(_GRAPHS, []).append({"name": name, "base_path": base_path})
        if json_bytes(document) != before:
            replace_file(path, json_bytes(document))
