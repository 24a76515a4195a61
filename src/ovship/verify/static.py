"""Checks that only read files."""

from pathlib import Path, PurePosixPath, PureWindowsPath

from ovship.errors import OvshipError
from ovship.graph.reader import DETOKENIZER_XML, LANGUAGE_MODEL_XML, MODEL_XML, TOKENIZER_XML, read_ir
from ovship.report import REPORT_FILE, changed_files, read_report
from ovship.repository.graph_file import GRAPH_FILE, Graph, unsupported_parts
from ovship.repository.models import ServedModel
from ovship.repository.server_config import Entry
from ovship.targets.features import CALCULATORS, GRAPHS_IN_MODEL_LIST
from ovship.targets.releases import Release
from ovship.tokenizer.compatibility import converter_line, require_runnable_tokenizer
from ovship.verify.outcome import Outcome

_COPY_AGAIN = "Copy or export the model again."


def is_plain_language_model(model: ServedModel) -> bool:
    if not model.graph.generates_text or (model.folder / LANGUAGE_MODEL_XML).exists():
        return False
    # An embedding model's bare IR has the same file name, and no graph to say what it is.
    return bool(model.graph.side_packets) or not (model.folder / MODEL_XML).exists() or _keeps_state(model.folder)


def _keeps_state(folder: Path) -> bool:
    try:
        return bool(read_ir(folder / MODEL_XML).cache_heads) or (folder / DETOKENIZER_XML).exists()
    except OvshipError:
        return True  # the check of its files reports this


def check_entry(entry: Entry, release: Release) -> Outcome:
    if not entry.folder.is_dir():
        raise OvshipError(f"the server's config names the folder {entry.folder}, which does not exist")
    if entry.graph_path and not entry.graph_path.is_file():
        raise OvshipError(f"the server's config needs the graph {entry.graph_path}, which does not exist")
    if entry.graph_path and entry.in_model_list and not release.has(GRAPHS_IN_MODEL_LIST):
        raise OvshipError(
            f"a graph in model_config_list needs {GRAPHS_IN_MODEL_LIST}",
            hint="List it in mediapipe_config_list, which every release reads.",
        )
    if _is_absolute(entry.base_path):
        return Outcome("base_path is absolute, so the repository works in one place only", "warning")
    return Outcome("the model's folder exists")


def _is_absolute(path: str) -> bool:
    return PurePosixPath(path).is_absolute() or PureWindowsPath(path).is_absolute()


def check_graph(graph: Graph, release: Release) -> Outcome:
    if graph.calculator not in CALCULATORS:
        return Outcome(f"{graph.calculator} is a custom calculator", "skipped")
    if problems := unsupported_parts(graph, release):
        raise OvshipError(f"{release.name} cannot load {GRAPH_FILE}: {'; '.join(problems)}")
    return Outcome(
        f"{release.name} accepts its {len(graph.options)} fields and {len(graph.plugin_config)} plugin settings"
    )


def check_paths(model: ServedModel, graph_folder: Path) -> Outcome:
    options = model.graph.options
    listed = [item.get("path", "") for key in ("voices", "lora_adapters") for item in options.get(key, [])]
    named = [options[key] for key in ("models_path", "draft_models_path") if key in options] + listed
    for path in named:
        if not (graph_folder / path).exists():
            raise OvshipError(f"{GRAPH_FILE} names {path!r}, and {graph_folder / path} does not exist")
    needed = {model.folder / name for name in (MODEL_XML, TOKENIZER_XML, DETOKENIZER_XML, "config.json")}
    needed = needed if is_plain_language_model(model) else set()
    if model.graph.task in ("embeddings", "rerank"):
        needed = {model.folder / name for name in (MODEL_XML, TOKENIZER_XML, "config.json")}
    if draft := options.get("draft_models_path"):
        needed.add(graph_folder / draft / MODEL_XML)
    for file in sorted(needed | set(_every_ir(model.folder))):
        if not file.is_file():
            raise OvshipError(f"{file} is missing")
        if file.suffix == ".xml":
            require_whole_ir(file)
    if any(map(_is_absolute, named)):
        return Outcome(f"{GRAPH_FILE} has an absolute path, so the model works in one place only", "warning")
    return Outcome("every file that the graph needs is there")


def _every_ir(folder: Path) -> list[Path]:
    return sorted([*folder.glob("openvino_*.xml"), *folder.glob("[!.]*/openvino_*.xml")])


def require_whole_ir(xml_path: Path) -> None:
    weights, needed = xml_path.with_suffix(".bin"), read_ir(xml_path).bin_bytes_needed
    if needed and not weights.is_file():
        raise OvshipError(f"{weights} is missing", hint=_COPY_AGAIN)
    if needed and (size := weights.stat().st_size) < needed:
        raise OvshipError(f"{weights} is truncated: it has {size:,} bytes and needs {needed:,}", hint=_COPY_AGAIN)


def check_digests(folder: Path) -> Outcome:
    report = read_report(folder)
    if report is None:
        return Outcome(f"there is no {REPORT_FILE} to compare with", "skipped")
    if changed := changed_files(folder, report):
        raise OvshipError(f"changed or missing since the export: {', '.join(changed)}", hint=_COPY_AGAIN)
    return Outcome(f"{len(report.files)} files match {REPORT_FILE}")


def require_known_ops(xml_path: Path, release: Release) -> None:
    if (opset := read_ir(xml_path).newest_opset) > release.opset:
        raise OvshipError(
            f"{xml_path.name} uses opset {opset}, and {release.name} knows opsets up to {release.opset}",
            hint="Export it again from the original checkpoint.",
        )


def check_versions(folder: Path, name: str, release: Release) -> Outcome:
    for part in sorted({path.parent for path in _every_ir(folder)}):
        require_runnable_tokenizer(part, name, release)
    for path in _every_ir(folder):
        require_known_ops(path, release)
    line = converter_line(folder)
    origin = f"the tokenizer is from {'.'.join(map(str, line))}" if line else "no tokenizer names a release"
    return Outcome(f"{origin}; {release.name} knows every opset used")
