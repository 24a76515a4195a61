"""Which of a folder's files go into the image, and into which layer."""

import os
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from ovship.errors import InputError
from ovship.oci.layer import WHITEOUT, Member
from ovship.report import REPORT_FILE
from ovship.repository.graph_file import GRAPH_FILE
from ovship.repository.server_config import SERVER_CONFIG
from ovship.staging import WORK_FOLDER

MODELS_ROOT = "models"
MAX_FILES = 200_000
MAX_DEPTH = 100
_HISTORY = {".git", ".hg", ".svn"}
_CACHES = {".cache", ".huggingface", ".locks", ".no_exist", "__pycache__", ".ipynb_checkpoints", ".DS_Store"}
_OWN_LAYER_BYTES = 1_000_000
# Some container runtimes fail near 64 layers, and the base has a few.
_MAX_LARGE_LAYERS = 40


def list_members(folder: Path, outputs: Collection[Path]) -> list[Member]:
    """`outputs` are what this run writes, and are left out if they lie in the folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    skipped = {os.path.realpath(path) for path in outputs}
    members = list(islice(_walk(folder, folder, MODELS_ROOT, skipped, ()), MAX_FILES + 1))
    if len(members) > MAX_FILES:
        raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files")
    if not any(member.source for member in members):
        raise InputError(f"{folder} holds no files, and KServe refuses an empty modelcar")
    return members


def _is_left_out(name: str) -> bool:
    return name in _HISTORY or name in _CACHES or name == WORK_FOLDER or name.startswith(f"{WORK_FOLDER}-")


def _walk(root: Path, folder: Path, prefix: str, skipped: set[str], above: tuple[str, ...]) -> Iterator[Member]:
    """A link to one of the folders `above` would start a loop."""
    real = os.path.realpath(folder)
    if len(above := (*above, real)) > MAX_DEPTH:
        raise InputError(f"{root} is nested deeper than the limit of {MAX_DEPTH} folders")
    paths = [
        p for p in sorted(folder.iterdir()) if not _is_left_out(p.name) and os.path.join(real, p.name) not in skipped
    ]
    if not paths:
        yield Member(prefix)
    for path in paths:
        name = f"{prefix}/{path.name}"
        if path.name.startswith(WHITEOUT):
            raise InputError(f"{path} cannot be packed: in an image, {WHITEOUT}NAME means that NAME is deleted")
        _require_inside(path, root)
        if path.is_file():
            yield Member(name, path, mode=0o644)
        elif not path.is_dir() or os.path.realpath(path) in above:
            raise InputError(f"{path} cannot be packed: it is a broken or circular link, or a special file")
        else:
            yield from _walk(root, path, name, skipped, above)


def _require_inside(path: Path, root: Path) -> None:
    # On Windows a folder may be a junction, which is a link by another name.
    if path.is_symlink() or (os.name == "nt" and path.is_dir()):
        from ovship.checkpoint.source import leads_outside

        if leads_outside(path, root):
            raise InputError(
                f"{path} is a link that leads out of {root}",
                hint="If its target belongs in the image, copy it into the folder.",
            )


def _is_setting(member: Member) -> bool:
    names = (f"/{GRAPH_FILE}", f"/{REPORT_FILE}", "/config.pbtxt", "/subconfig.json")
    return member.name == f"{MODELS_ROOT}/{SERVER_CONFIG}" or member.name.endswith(names)


def split_layers(members: list[Member]) -> list[list[Member]]:
    """Large files alone, then the small ones, then the settings: a changed setting uploads kilobytes."""
    settings = [member for member in members if _is_setting(member)]
    others = [member for member in members if not _is_setting(member)]
    layers: list[list[Member]] = [[] for _ in range(_MAX_LARGE_LAYERS)]
    sizes = [0] * _MAX_LARGE_LAYERS
    # With more large files than layers, each joins the smallest layer, so that none outgrows a registry's limit.
    for member in sorted((m for m in others if m.size > _OWN_LAYER_BYTES), key=lambda m: (-m.size, m.name)):
        smallest = sizes.index(min(sizes))
        layers[smallest].append(member)
        sizes[smallest] += member.size
    small = [member for member in others if member.size <= _OWN_LAYER_BYTES]
    return [layer for layer in (*layers, small, settings) if layer]
