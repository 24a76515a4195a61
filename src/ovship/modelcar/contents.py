"""Which of a folder's files go into the image, and into which layer."""

import os
from collections.abc import Iterator
from pathlib import Path

from ovship.checkpoint.source import leads_outside
from ovship.errors import InputError
from ovship.oci.layer import Member
from ovship.report import REPORT_FILE
from ovship.repository.graph_file import GRAPH_FILE
from ovship.repository.server_config import SERVER_CONFIG
from ovship.staging import WORK_FOLDER

MODELS_ROOT = "models"
WHITEOUT = ".wh."
_LEFT_OUT = {".git", ".cache", "__pycache__", ".DS_Store", WORK_FOLDER}
_OWN_LAYER_BYTES = 1_000_000
# Some container runtimes fail near 64 layers, and the base has a few.
_MAX_OWN_LAYERS = 40


def list_members(folder: Path, layout_root: Path) -> list[Member]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    members = list(_walk(folder, folder, MODELS_ROOT, (os.path.realpath(layout_root),)))
    if not any(member.source for member in members):
        raise InputError(f"{folder} holds no files, and KServe refuses an empty modelcar")
    return members


def _walk(root: Path, folder: Path, prefix: str, closed: tuple[str, ...]) -> Iterator[Member]:
    """`closed` holds the layout, and the folders above this one, where a link would start a loop."""
    closed = (*closed, os.path.realpath(folder))
    for path in sorted(folder.iterdir()):
        name = f"{prefix}/{path.name}"
        if path.name in _LEFT_OUT or (path.is_dir() and os.path.realpath(path) == closed[0]):
            continue
        if path.name.startswith(WHITEOUT):
            raise InputError(f"{path} cannot be packed: in an image, {WHITEOUT}NAME means that NAME is deleted")
        if path.is_symlink() and leads_outside(path, root):
            raise InputError(
                f"{path} is a link that leads out of {root}",
                hint="If its target belongs in the image, copy it into the folder.",
            )
        if path.is_file():
            yield Member(name, path, mode=0o644)
        elif not path.is_dir() or os.path.realpath(path) in closed:
            raise InputError(f"{path} cannot be packed: it is a broken or circular link, or a special file")
        else:
            yield from list(_walk(root, path, name, closed)) or [Member(name)]


def split_layers(members: list[Member]) -> list[list[Member]]:
    """Large files alone, then the small ones, then the settings: a changed setting uploads kilobytes."""
    server_config = f"{MODELS_ROOT}/{SERVER_CONFIG}"
    settings = {m for m in members if m.name == server_config or m.name.endswith((f"/{GRAPH_FILE}", f"/{REPORT_FILE}"))}
    large = sorted(
        (m for m in members if m not in settings and m.size > _OWN_LAYER_BYTES), key=lambda m: (-m.size, m.name)
    )
    alone, shared = large[:_MAX_OWN_LAYERS], large[_MAX_OWN_LAYERS:]
    placed = settings | set(large)
    small = [member for member in members if member not in placed]
    return [layer for layer in (*([member] for member in alone), shared, small, list(settings)) if layer]
