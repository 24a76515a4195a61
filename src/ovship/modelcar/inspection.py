"""What an image holds, from its documents alone. No layer is read or fetched."""

import json
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ovship import progress
from ovship.errors import OvshipError
from ovship.modelcar import modelpack
from ovship.modelcar.annotations import headlines_of
from ovship.modelcar.options import StoreOptions
from ovship.modelcar.sbom import bill_of_materials
from ovship.oci.documents import Config, Descriptor, Manifest
from ovship.oci.errors import NotFoundError
from ovship.oci.image import children_of, choose_manifest, parse_platform
from ovship.oci.layout import Layout, name_of
from ovship.oci.reference import Reference
from ovship.oci.sources import ImageSource, LayoutSource, RegistrySource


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
    format: str = "modelcar"
    compression: str = "none"
    """zstd if any layer has it, and otherwise that of the last layer."""
    layers: list[dict[str, Any]] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    """How a container of it runs."""
    sbom: dict[str, Any] | None = None
    referrers: list[dict[str, Any]] = field(default_factory=list)
    """What is attached to it in the registry."""


def _compression(manifest: Manifest) -> str:
    types = [layer.media_type for layer in manifest.layers] or [""]
    if any(media_type.endswith("zstd") for media_type in types):
        return "zstd"
    return "gzip" if types[-1].endswith("gzip") else "none"


def _plain(descriptors: list[Descriptor]) -> list[dict[str, Any]]:
    return [descriptor.model_dump(by_alias=True, exclude_none=True) for descriptor in descriptors]


def _describe(name: str, top: Descriptor, source: ImageSource, *, remote: bool) -> ImageInfo:
    children = children_of(top, source.read_document)
    chosen = choose_manifest(top, source.read_document, parse_platform(None))
    if not source.has(chosen):
        chosen = next(filter(source.has, children), chosen)  # a base that was pulled for another platform
    manifest = Manifest.parse(source.read_document(chosen), name)
    config = Config.parse(source.read_document(manifest.config), name) if manifest.is_image else None
    # Attestations are listed as images for the platform unknown/unknown.
    platforms = [child.platform for child in children if child.platform and child.platform.os != "unknown"]
    annotations, bill = manifest.annotations or {}, bill_of_materials(top, manifest)
    return ImageInfo(
        reference=name,
        digest=top.digest,
        size=sum(layer.size for layer in manifest.layers),
        remote=remote,
        platforms=[str(platform) for platform in platforms or ([config] if config else [])],
        annotations=annotations,
        models=headlines_of(annotations),
        format="modelcar"
        if config
        else "modelpack"
        if manifest.artifact_type == modelpack.ARTIFACT_TYPE
        else "artifact",
        compression=_compression(manifest),
        layers=_plain(manifest.layers),
        config=(config.config if config else None) or {},
        sbom=json.loads(bill) if bill else None,
    )


def inspect(text: str, store: StoreOptions, *, remote: bool | None) -> ImageInfo:
    reference, layout = Reference.parse(text), Layout(store.layout)
    if not remote and (top := layout.find(reference)):
        return _describe(str(reference), top, LayoutSource(layout), remote=False)
    if remote is False or reference.host is None:
        place = f"is not in {layout.root}" if not remote else "names no registry"
        raise NotFoundError(f"{reference} {place}", hint="`ovship list` shows the stored images.")
    from ovship.oci.referrers import list_referrers
    from ovship.oci.registry import Registry

    with closing(Registry(reference, store.access)) as registry:
        source = RegistrySource(registry)
        info = _describe(str(reference), top := source.top(), source, remote=True)
        with suppress(OvshipError):  # the image is described even where this is not allowed
            info = replace(info, referrers=_plain(list_referrers(registry, top)))
        return info


def list_images(store: StoreOptions) -> list[ImageInfo]:
    layout, found = Layout(store.layout), []
    for top in layout.images():
        name = name_of(top) or top.digest
        try:
            found.append(_describe(name, top, LayoutSource(layout), remote=False))
        except OvshipError as error:
            progress.note(f"Leaving out {name}: {error.message}")
    return sorted(found, key=lambda info: info.reference)
