"""The names in an image's file system, after its layers' deletions, without unpacking anything."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field

from ovship.oci.image import Image
from ovship.oci.layer import OPAQUE, WHITEOUT, damage_explained, read_members

_MAX_LINKS = 40


@dataclass
class _Node:
    layer: int
    children: dict[str, "_Node"] = field(default_factory=dict)
    link: str | None = None
    is_program: bool = False


class RootFiles:
    def __init__(self, image: Image) -> None:
        self._root = _Node(0)
        for number, layer in enumerate(image.manifest.layers):
            with damage_explained(layer):
                for header, _ in read_members(image.layout, layer):
                    folder, name = posixpath.split(posixpath.normpath(f"/{header.name}"))
                    parent = self._root
                    for part in filter(None, self._resolve(folder).split("/")):
                        parent = parent.children.setdefault(part, _Node(number))
                        parent.layer = number
                    children = parent.children
                    if name == OPAQUE:
                        parent.children = {key: node for key, node in children.items() if node.layer == number}
                    elif name.startswith(WHITEOUT):
                        children.pop(name.removeprefix(WHITEOUT), None)
                    elif header.isdir() and name in children and not children[name].link:
                        children[name].layer = number
                    elif name:
                        runs = (header.isreg() or header.islnk()) and bool(header.mode & 0o111)
                        children[name] = _Node(
                            number, link=header.linkname if header.issym() else None, is_program=runs
                        )

    def _node(self, parts: list[str]) -> _Node | None:
        node: _Node | None = self._root
        for part in parts:
            node = node and node.children.get(part)
        return node

    def _resolve(self, path: str) -> str:
        """Follows links, as far as the path exists."""
        done: list[str] = []
        rest, links = path.split("/")[::-1], 0
        while rest:
            part = rest.pop()
            if part == "..":
                done = done[:-1]
            elif part not in ("", "."):
                node = self._node([*done, part])
                if node and node.link and (links := links + 1) <= _MAX_LINKS:
                    done = [] if node.link.startswith("/") else done
                    rest += node.link.split("/")[::-1]
                else:
                    done.append(part)
        return "/" + "/".join(done)

    def which(self, program: str, search_path: str) -> str | None:
        """The file that runs, with links followed."""
        for folder in search_path.split(":"):
            path = self._resolve(f"{folder}/{program}")
            if (node := self._node(path.split("/")[1:])) and node.is_program:
                return path
        return None

    def names(self) -> Iterator[str]:
        """The last part of every path."""
        waiting = [self._root]
        while waiting:
            children = waiting.pop().children
            yield from children
            waiting += children.values()
