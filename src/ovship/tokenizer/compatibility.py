"""A tokenizer IR runs on the release that converted it and on later ones. On an earlier one it can crash."""

import shlex
from pathlib import Path

from ovship.errors import OvshipError
from ovship.graph.reader import DETOKENIZER_XML, TOKENIZER_XML, read_ir
from ovship.targets.releases import Release, Version, parse_version


def converter_line(folder: Path) -> Version | None:
    """The newest release line among the folder's tokenizer files. Before 2024.5 they name none."""
    paths = [folder / name for name in (TOKENIZER_XML, DETOKENIZER_XML) if (folder / name).is_file()]
    named = [read_ir(path).rt_info.get("openvino_tokenizers_version", "") for path in paths]
    return max((parse_version(version)[:2] for version in named if version), default=None)


def repair_hint(folder: Path, name: str, release: Release) -> str:
    """Clients know the model by its name, so the repaired one keeps it."""
    named = [] if name == folder.name else [f"--name={name}"]
    command = shlex.join(["ovship", "export", str(folder), *named, "--target", release.name, "-o", "repaired"])
    return f"Keep the weights, and rebuild the tokenizer and graph: {command}"


def require_runnable_tokenizer(folder: Path, name: str, release: Release) -> None:
    line = converter_line(folder)
    if line and line > release.version[:2]:
        raise OvshipError(
            f"the tokenizer was converted by OpenVINO Tokenizers {'.'.join(map(str, line))}, a newer release "
            f"than the {release.openvino} runtime of {release.name}, which may refuse it or crash",
            hint=repair_hint(folder, name, release),
        )
