"""One platform's image, read from a layout."""

import platform
from collections.abc import Callable
from dataclasses import dataclass

from ovship.errors import InputError
from ovship.oci.documents import INDEX_TYPES, Config, Descriptor, Index, Manifest, Platform
from ovship.oci.layout import Layout

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def parse_platform(text: str | None) -> Platform:
    """The default is Linux on this machine's kind of processor."""
    machine = platform.machine().lower()
    system, *rest = (text or f"linux/{machine}").lower().split("/")
    if system != "linux" or len(rest) not in (1, 2) or not all(part.replace("_", "").isalnum() for part in rest):
        raise InputError(f"--platform takes Linux platforms such as linux/amd64,linux/arm64; not {text!r}")
    architecture = _ARCHITECTURES.get(rest[0], rest[0])
    return Platform(os=system, architecture=architecture, variant=rest[1] if len(rest) > 1 else None)


def parse_platforms(text: str | None) -> list[Platform]:
    """Sorted, so that the order on the command line does not reach a digest."""
    platforms = [parse_platform(part.strip()) for part in (text or "").split(",") if part.strip()]
    by_name = {str(each): each for each in platforms or [parse_platform(None)]}
    return [by_name[name] for name in sorted(by_name)]


def children_of(top: Descriptor, read: Callable[[Descriptor], bytes]) -> list[Descriptor]:
    """Empty unless `top` is an index."""
    return (Index.parse(read(top), top.digest).manifests or []) if top.media_type in INDEX_TYPES else []


def choose_manifest(top: Descriptor, read: Callable[[Descriptor], bytes], wanted: Platform) -> Descriptor:
    """From an index, the wanted platform's manifest, or else the first: a model's files suit any platform."""
    if top.media_type not in INDEX_TYPES:
        return top
    children = children_of(top, read)
    if not children:
        raise InputError(f"the index {top.digest} lists no images")
    return next((child for child in children if child.platform and child.platform.suits(wanted)), children[0])


@dataclass(frozen=True)
class Image:
    layout: Layout
    descriptor: Descriptor
    manifest: Manifest

    @classmethod
    def open(cls, layout: Layout, top: Descriptor, wanted: Platform | None = None) -> "Image":
        chosen = choose_manifest(top, layout.read_document, wanted or parse_platform(None))
        return cls(layout, chosen, Manifest.parse(layout.read_document(chosen), chosen.digest))

    @classmethod
    def if_whole(cls, layout: Layout, top: Descriptor, wanted: Platform) -> "Image | None":
        """None where the layout lacks a part, as it does for a platform that was not pulled."""
        if not (layout.has_blob(top) and layout.has_blob(choose_manifest(top, layout.read_document, wanted))):
            return None
        image = cls.open(layout, top, wanted)
        return image if all(map(layout.has_blob, image.manifest.blobs)) else None

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.manifest.layers)

    def config(self) -> Config:
        return Config.parse(self.layout.read_document(self.manifest.config), self.manifest.config.digest)
