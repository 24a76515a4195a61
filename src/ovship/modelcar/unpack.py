"""An image's `/models` as a folder. Only files and folders are ever created, so nothing can lead out."""

import os
import posixpath
import shutil
import tarfile
import tempfile
from pathlib import Path

from ovship import places, progress
from ovship.errors import InputError, OvshipError
from ovship.files import CHUNK_BYTES
from ovship.modelcar.contents import MODELS_ROOT, WHITEOUT
from ovship.oci.image import Image
from ovship.oci.layer import read_members
from ovship.sizing.machine import require_disk
from ovship.staging import WORK_FOLDER, disk_full_explained, locked, remove, staged_folder

_OPAQUE = ".wh..wh..opq"


def cached_folder(image: Image) -> Path:
    folder = places.home() / "unpacked" / image.descriptor.digest.removeprefix("sha256:")
    if not folder.exists():
        with locked(folder):
            if not folder.exists():
                with staged_folder(folder) as staged:
                    _extract(image, staged)
    return folder


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or {path.name for path in folder.iterdir()} - {"lost+found"}):
        raise InputError(f"{folder} is not an empty folder", hint="Give -o a new folder; nothing is overwritten.")


def unpack_into(image: Image, folder: Path) -> None:
    require_empty(folder)
    # An existing folder may be a mount point, which cannot be replaced, so that one is filled from inside.
    existed = folder.exists()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{WORK_FOLDER}-", dir=folder if existed else folder.parent) as scratch:
        staged = Path(scratch, MODELS_ROOT)
        staged.mkdir()
        with disk_full_explained(folder):
            _extract(image, staged)
        if not existed:
            staged.rename(folder)
            return
        # Folders first: the config that makes it look like a repository is a file.
        for path in sorted(staged.iterdir(), key=Path.is_file):
            path.rename(folder / path.name)


def _inside(name: str, root: Path) -> Path | None:
    """Where an entry goes, or None if it is not under `/models`."""
    first, *parts = posixpath.normpath(f"/{name}").lstrip("/").split("/")
    if first != MODELS_ROOT:
        return None
    if os.name == "nt" and any(set(part) & set("\\:") for part in parts):
        raise OvshipError(f"the image holds {name!r}, which is not a valid path on Windows")
    return root.joinpath(*parts)


def _extract(image: Image, root: Path) -> None:
    total = sum(layer.size for layer in image.manifest.layers)
    require_disk({root: total})
    links: dict[Path, str] = {}
    with progress.task("Unpacking the image", total) as advance:
        for layer in image.manifest.layers:
            written: set[Path] = set()
            for header, archive in read_members(image.layout, layer):
                if (path := _inside(header.name, root)) and path != root:
                    _apply(header, archive, path, links, written)
            advance(layer.size)
    _copy_link_targets(links, root)
    if not any(root.iterdir()):
        raise InputError(f"the image {image.descriptor.digest} is not a modelcar: it has nothing under /models")


def _apply(
    header: tarfile.TarInfo, archive: tarfile.TarFile, path: Path, links: dict[Path, str], written: set[Path]
) -> None:
    def delete(target: Path) -> None:
        remove(target)
        for link in [link for link in links if link.is_relative_to(target)]:
            del links[link]

    if path.name == _OPAQUE:
        # Hides what lower layers put into this folder.
        for lower in {*path.parent.rglob("*"), *links} - written:
            if lower.parent.is_relative_to(path.parent):
                delete(lower)
    elif path.name.startswith(WHITEOUT):
        if (hidden := path.name.removeprefix(WHITEOUT)) not in ("", ".", ".."):
            delete(path.with_name(hidden))
    elif not (header.isdir() and path.is_dir()):
        if path.exists() or path in links:
            delete(path)
        (path if header.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
        if header.issym():
            links[path] = posixpath.join(posixpath.dirname(header.name), header.linkname)
        elif header.islnk():
            links[path] = header.linkname
        elif header.isreg() and (content := archive.extractfile(header)):
            with path.open("wb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
    written.update((path, *path.parents))


def _copy_link_targets(links: dict[Path, str], root: Path) -> None:
    while links:
        targets = {link: _inside(name, root) for link, name in links.items()}
        ready = {link: target for link, target in targets.items() if target and target.is_file()}
        if not ready:
            link, name = next(iter(links.items()))
            raise OvshipError(f"in the image, {link.relative_to(root)} links to {name}, which is not a file in /models")
        for link, target in ready.items():
            shutil.copyfile(target, link)
            del links[link]
