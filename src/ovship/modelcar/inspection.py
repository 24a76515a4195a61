"""What an image holds, from its documents alone. No layer is read or fetched."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ovship.modelcar.annotations import headlines_of
from ovship.modelcar.options import StoreOptions
from ovship.oci.documents import INDEX_TYPES, Config, Descriptor, Index, Manifest
from ovship.oci.errors import NotFoundError
from ovship.oci.image import choose_manifest, parse_platform
from ovship.oci.layout import Layout
from ovship.oci.reference import Reference


@dataclass(frozen=True)
class ImageInfo:
    reference: str
    digest: str
    """Of the index, where there is one."""
    size: int
    """Of one platform's layers together."""
    remote: bool
    platforms: list[str]
    annotations: dict[str, str]
    models: list[dict[str, Any]]
    """The headline facts of each model's report; empty for a folder that ovship did not export."""


def _describe(reference: Reference, top: Descriptor, read: Callable[[Descriptor], bytes], remote: bool) -> ImageInfo:
    chosen = choose_manifest(top, read, parse_platform(None))
    manifest = Manifest.parse(read(chosen), str(reference))
    if top.media_type in INDEX_TYPES:
        platforms = [str(child.platform) for child in Index.parse(read(top), top.digest).manifests or []]
    else:
        platforms = [str(Config.parse(read(manifest.config), str(reference)))]
    annotations = manifest.annotations or {}
    size = sum(layer.size for layer in manifest.layers)
    return ImageInfo(str(reference), top.digest, size, remote, platforms, annotations, headlines_of(annotations))


def inspect(text: str, store: StoreOptions, *, remote: bool | None) -> ImageInfo:
    from ovship.oci.registry import Registry

    reference, layout = Reference.parse(text), Layout(store.layout)
    if not remote and (top := layout.find(reference)):
        return _describe(reference, top, layout.read_document, False)
    if remote is False or reference.host is None:
        raise NotFoundError(f"{reference} is not in {layout.root}")
    with closing(Registry(reference, plain_http=store.plain_http)) as registry:
        top, _ = registry.get_manifest(reference.digest or str(reference.tag))

        def read(blob: Descriptor) -> bytes:
            if "config" in blob.media_type or "container.image" in blob.media_type:
                return b"".join(registry.blob_chunks(blob))
            return registry.get_manifest(blob.digest)[1]

        return _describe(reference, top, read, True)
