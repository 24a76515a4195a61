"""The models under a path: a repository, or one model's folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from ovship.errors import InputError
from ovship.graph.reader import MODEL_XML
from ovship.report import read_report
from ovship.repository.graph_file import GRAPH_FILE, Graph, read_graph
from ovship.repository.server_config import SERVER_CONFIG, Entry, is_server_config, read_entries
from ovship.targets.features import LLM_CALCULATOR


@dataclass(frozen=True)
class ServedModel:
    name: str
    folder: Path
    """Where the IR is."""
    graph: Graph


def holds_models(path: Path) -> bool:
    return any((path / name).is_file() for name in (GRAPH_FILE, MODEL_XML)) or is_server_config(path / SERVER_CONFIG)


def find_entries(path: Path) -> list[Entry]:
    config_path = path if path.is_file() else path / SERVER_CONFIG
    has_model = (path / MODEL_XML).is_file()
    if not has_model and is_server_config(config_path):
        if entries := read_entries(config_path):
            return entries
        raise InputError(f"{config_path} lists no models")
    has_graph = (path / GRAPH_FILE).is_file()
    if not (has_graph or has_model):
        raise InputError(
            f"{path} is neither a model repository nor a model: it has no server {SERVER_CONFIG}, "
            f"{GRAPH_FILE} or {MODEL_XML}",
            hint="Make one with `ovship export`.",
        )
    report = read_report(path)
    name = report.name if report else os.path.basename(os.path.abspath(path))
    return [Entry(name, path, path / GRAPH_FILE if has_graph else None)]


def open_entry(entry: Entry) -> ServedModel | None:
    """None for a plain model. Bare IR with no graph is taken as text generation with default options."""
    if entry.graph_path:
        graph = read_graph(entry.graph_path)
        return ServedModel(entry.name, entry.folder / graph.options.get("models_path", ""), graph)
    if (entry.folder / MODEL_XML).is_file():
        return ServedModel(entry.name, entry.folder, Graph(LLM_CALCULATOR, {"models_path": "./"}))
    return None
