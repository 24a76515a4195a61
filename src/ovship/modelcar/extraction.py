"""An image's `/models` as files. Only files and folders are ever created, so nothing can lead out."""

import os
import posixpath
import re
import tarfile
from collections.abc import Iterable
from pathlib import Path

from ovship import progress
from ovship.errors import InputError, OvshipError
from ovship.files import CHUNK_BYTES, read_chunks
from ovship.modelcar import modelpack
from ovship.modelcar.contents import MAX_DEPTH, MAX_FILES, MODELS_ROOT
from ovship.oci.documents import Descriptor
from ovship.oci.image import Image
from ovship.oci.layer import OPAQUE, WHITEOUT, damage_explained, read_members
from ovship.sizing.machine import require_disk
from ovship.staging import remove

_MAX_LINKS = 40
# Under this, a full disk is noticed soon enough by the write itself.
_LARGE_BYTES = 100 << 20
# Windows reads these as another path, a stream or a device.
_NOT_ON_WINDOWS = re.compile(r'[\\:<>"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d) *(\.|$)', re.IGNORECASE)
_ON_WINDOWS = os.name == "nt"


class _Tree:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._links: dict[Path, str] = {}
        """Each has an empty file in its place until the end, so deleting a folder deletes its links too."""
        self._in_this_layer: set[Path] = set()
        self._hidden: set[Path] = set()
        """Where this layer has already deleted what lower ones put."""
        self._spellings: set[str] = set()
        self._entries = 0

    def place(self, name: str) -> Path | None:
        """Where an entry goes, or None if it is not under `/models`."""
        first, *parts = posixpath.normpath(f"/{name}").lstrip("/").split("/")
        if first != MODELS_ROOT:
            return None
        if _ON_WINDOWS and any(map(_NOT_ON_WINDOWS.search, parts)):
            raise OvshipError(f"the image holds {name!r}, which is not a valid path on Windows")
        if len(parts) > MAX_DEPTH or "\0" in name:
            raise OvshipError(f"the image holds {name[:200]!r}, which is nested too deeply or is not a valid path")
        return self._root.joinpath(*parts)

    def next_layer(self) -> None:
        self._in_this_layer, self._hidden = set(), set()

    def apply(self, header: tarfile.TarInfo, archive: tarfile.TarFile, prefix: str) -> None:
        name = prefix + header.name
        if posixpath.normpath(f"/{name}").lstrip("/") in (OPAQUE, WHITEOUT + MODELS_ROOT):
            name = f"{MODELS_ROOT}/{OPAQUE}"
        if not (path := self.place(name)) or path == self._root:
            return
        # A pack lists a folder again in each layer that adds to it.
        self._entries += not header.isdir()
        if self._entries > 2 * MAX_FILES:
            raise OvshipError(f"the image holds more than the limit of {2 * MAX_FILES:,} files")
        if path.name == OPAQUE:
            self._hide_lower(path.parent)
        elif path.name.startswith(WHITEOUT):
            if (hidden := path.name.removeprefix(WHITEOUT)) not in ("", ".", ".."):
                self._hide_lower(path.with_name(hidden))
        elif header.isdir():
            if not path.is_dir():
                self._make_room(path).mkdir()
        elif header.issym():
            self._link(path, posixpath.join(posixpath.dirname(name), header.linkname))
        elif header.islnk():
            self._hard_link(path, prefix + header.linkname)
        elif header.isreg() and (content := archive.extractfile(header)):
            self.write(path, iter(lambda: content.read(CHUNK_BYTES), b""), header.size)
        while path not in self._in_this_layer and path != self._root:
            self._in_this_layer.add(path)
            path = path.parent

    def _hide_lower(self, top: Path) -> None:
        """A deletion never touches its own layer's files, wherever it stands among them."""
        if top not in self._hidden:
            self._hidden.add(top)
            for lower in {top, *top.rglob("*")} - {self._root}:
                if lower not in self._in_this_layer:
                    self._delete(lower)

    def _link(self, path: Path, name: str) -> None:
        self._make_room(path).touch()
        self._links[path] = name

    def _hard_link(self, path: Path, name: str) -> None:
        """It keeps the content that its target has now, whatever a later layer does to the target."""
        target = self.place(name)
        if target is None or target in self._links or not target.is_file() or path in target.parents:
            self._link(path, name)
        elif target != path:
            self._copy(target, path)

    def _copy(self, target: Path, path: Path) -> None:
        self.write(path, read_chunks(target), target.stat().st_size)

    def write(self, path: Path, chunks: Iterable[bytes], size: int) -> None:
        if size > _LARGE_BYTES:
            require_disk({self._root: size})  # a compressed layer does not say what it grows to
        with self._make_room(path).open("wb") as file:
            file.writelines(chunks)

    def _make_room(self, path: Path) -> Path:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise OvshipError(f"the image puts {path.relative_to(self._root)} inside a file or a link") from None
        if str(path) not in self._spellings and path.is_file():
            raise OvshipError(
                f"the image holds {path.relative_to(self._root)} and another name that this disk cannot tell from it",
                hint="Unpack it on a disk that tells upper case from lower.",
            )
        self._spellings.add(str(path))
        self._delete(path)
        return path

    def _delete(self, path: Path) -> None:
        if path.exists():
            remove(path)
        self._links.pop(path, None)

    def copy_link_targets(self) -> None:
        links = {link: name for link, name in self._links.items() if link.is_file()}
        for link, name in links.items():
            target = self.place(name)
            for _ in range(_MAX_LINKS):
                if target not in links:
                    break
                target = self.place(links[target])
            if target is None or target in links or not target.is_file():
                inside = link.relative_to(self._root)
                raise OvshipError(f"in the image, {inside} links to {name}, which is not a file in /models")
            self._copy(target, link)


def _raw_file(layer: Descriptor, tree: _Tree) -> Path:
    name = (layer.annotations or {}).get(modelpack.FILE_PATH, "")
    if posixpath.basename(name) in ("", ".", "..") or not (path := tree.place(f"{MODELS_ROOT}/{name}")):
        raise OvshipError(f"the layer {layer.digest} has no valid {modelpack.FILE_PATH}")
    return path


def extract(image: Image, root: Path) -> None:
    require_disk({root: image.size})
    tree, is_modelpack = _Tree(root), image.manifest.artifact_type == modelpack.ARTIFACT_TYPE
    with progress.task("Unpacking the image", image.size) as advance:
        for layer in image.manifest.layers:
            tree.next_layer()
            if is_modelpack and layer.media_type.endswith(".raw"):
                tree.write(_raw_file(layer, tree), image.layout.blob_chunks(layer), layer.size)
            else:
                with damage_explained(layer):
                    for header, archive in read_members(image.layout, layer):
                        tree.apply(header, archive, f"{MODELS_ROOT}/" if is_modelpack else "")
            advance(layer.size)
    tree.copy_link_targets()
    if not any(root.iterdir()):
        raise InputError(f"the image {image.descriptor.digest} is not a modelcar: it has nothing under /models")
