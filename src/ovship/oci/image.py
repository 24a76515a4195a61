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
        raise InputError(f"--platform must be one Linux platform such as linux/amd64, not {text!r}")
    architecture = _ARCHITECTURES.get(rest[0], rest[0])
    return Platform(os=system, architecture=architecture, variant=rest[1] if len(rest) > 1 else None)


def choose_manifest(top: Descriptor, read: Callable[[Descriptor], bytes], wanted: Platform) -> Descriptor:
    """From an index, the wanted platform's manifest, or else the first: a model's files suit any platform."""
    if top.media_type not in INDEX_TYPES:
        return top
    children = Index.parse(read(top), top.digest).manifests or []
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

    def config(self) -> Config:
        return Config.parse(self.layout.read_document(self.manifest.config), self.manifest.config.digest)
