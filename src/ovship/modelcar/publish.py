"""A model's image into a registry: what is refused first, and what is attached before the tag moves."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ovship import progress
from ovship.errors import InputError, OvshipError
from ovship.modelcar import bases, sbom
from ovship.modelcar.annotations import BASE, headlines_of
from ovship.oci.documents import Descriptor, Manifest
from ovship.oci.errors import RefusedError
from ovship.oci.image import choose_manifest, parse_platform
from ovship.oci.limits import layer_limit
from ovship.oci.reference import Reference
from ovship.oci.signing import Signer
from ovship.oci.sources import ImageSource
from ovship.progress import human_bytes

if TYPE_CHECKING:
    from ovship.oci.head_start import HeadStart
    from ovship.oci.registry import Registry

# For each weight, with scales, and with the embeddings that int4 keeps at 8 bits.
_BITS = {"fp16": 16, "int8": 8, "int4": 4.6}


@dataclass(frozen=True)
class ImageResult:
    reference: str
    digest: str
    """Of the index, where there is one."""
    size: int
    """Of one platform's layers together."""
    uploaded_bytes: int | None = None
    """None unless it was pushed."""
    sbom: str | None = None
    """The digest of the bill of materials that the push attached."""
    signed: bool = False
    archive: str | None = None


def require_pushable(reference: Reference, base_name: str | None = None) -> None:
    if reference.host is None:
        raise InputError(
            f"{reference} names no registry, and weights are never sent to Docker Hub by default",
            hint=f"Use a reference such as registry.example.com/{reference}.",
        )
    if base_name == bases.HOST_FALLBACK:
        raise InputError(
            f"{reference} holds this machine's own shell, because {bases.DEFAULT_BASE} was not to be had",
            hint="Build with --base host to push it anyway, or name a base that can be reached.",
        )


def require_fit(reference: Reference, layer_sizes: Iterable[int], annotations: Mapping[str, str]) -> None:
    limit = layer_limit(reference)
    if limit is None or (largest := max(layer_sizes, default=0)) <= limit.max_bytes:
        return
    formats = {str(model.get("recipe", {}).get("weight_format")) for model in headlines_of(annotations)}
    bits = _BITS.get(formats.pop()) if len(formats) == 1 else None
    sizes = {name: largest * other / bits for name, other in _BITS.items()} if bits else {}
    fitting = next((name for name, size in sizes.items() if size <= limit.max_bytes), None)
    raise OvshipError(
        f"a layer of {human_bytes(largest)} is over the {human_bytes(limit.max_bytes)} that {limit.registry} takes, "
        "and a file cannot span layers",
        hint=f"With --weight-format {fitting} it would be about {human_bytes(sizes[fitting])}, which fits."
        if fitting
        else "Use a registry with a higher limit"
        + ("; no weight format would fit." if bits else ", or smaller files."),
    )


def publish(
    source: ImageSource,
    top: Descriptor,
    registry: "Registry",
    *,
    with_sbom: bool = True,
    signer: Signer | None = None,
    head_starts: Mapping[str, "HeadStart"] | None = None,
) -> ImageResult:
    from ovship.oci.push import push_image

    reference = registry.reference
    chosen = choose_manifest(top, source.read_document, parse_platform(None))
    manifest = Manifest.parse(source.read_document(chosen), str(reference))
    require_pushable(reference, (manifest.annotations or {}).get(BASE))
    require_fit(reference, (layer.size for layer in manifest.layers), manifest.annotations or {})
    attached = None

    def attach_and_sign() -> None:
        nonlocal attached
        if with_sbom and (bill := sbom.bill_of_materials(top, manifest)):
            attached = _attach(registry, top, bill)
        if signer:
            signer.sign(reference, top.digest, registry.connection.access)

    sent = push_image(source, top, registry, head_starts=head_starts or {}, before_tagging=attach_and_sign)
    size = sum(layer.size for layer in manifest.layers)
    return ImageResult(str(reference), top.digest, size, sent, attached, signed=signer is not None)


def _attach(registry: "Registry", top: Descriptor, bill: bytes) -> str | None:
    from ovship.oci.referrers import attach

    try:
        return attach(registry, top, bill, sbom.MEDIA_TYPE, sbom.FILE_NAME).digest
    except RefusedError as error:
        # Some registries take nothing but images, and the image is whole without it.
        progress.note(f"The bill of materials is not attached: {error.message}")
        return None
