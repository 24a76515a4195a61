"""Images by reference: pack, push, pull and look up."""

from dataclasses import dataclass
from pathlib import Path

from ovship import progress
from ovship.errors import InputError, UnavailableError
from ovship.modelcar.annotations import BASE
from ovship.modelcar.bases import DEFAULT_BASE, HOST_FALLBACK, Base, resolve_base
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.modelcar.pack import pack_folder
from ovship.modelcar.unpack import require_empty, unpack_into
from ovship.oci.documents import Descriptor
from ovship.oci.image import Image, parse_platform
from ovship.oci.layout import Layout
from ovship.oci.reference import Reference
from ovship.oci.transfer import pull_image, push_image


@dataclass(frozen=True)
class ImageResult:
    reference: str
    digest: str
    size: int
    """Of the layers together."""
    uploaded_bytes: int | None = None
    """None unless it was pushed."""


def _result(reference: Reference, layout: Layout, top: Descriptor, uploaded: int | None = None) -> ImageResult:
    size = sum(layer.size for layer in Image.open(layout, top).manifest.layers)
    return ImageResult(str(reference), top.digest, size, uploaded)


def _require_pushable(reference: Reference, base_name: str | None = None) -> None:
    if reference.host is None:
        raise InputError(
            f"{reference} names no registry, and weights are never sent to Docker Hub by default",
            hint=f"Use a reference such as registry.example.com/{reference}.",
        )
    if base_name == HOST_FALLBACK:
        raise InputError(
            f"{reference} holds this machine's own shell, because {DEFAULT_BASE} was not to be had",
            hint="Build with --base host to push it anyway, or name a base that can be reached.",
        )


@dataclass(frozen=True)
class PlannedImage:
    """Everything about an image that can be refused before its content exists."""

    reference: Reference
    base: Base
    store: StoreOptions
    push: bool

    @classmethod
    def of(cls, text: str, options: ImageOptions, store: StoreOptions, *, push: bool) -> "PlannedImage":
        reference = Reference.parse(text)
        if reference.digest:
            raise InputError(f"{text} names a digest; a new image takes a tag")
        if push:
            _require_pushable(reference)
        base = resolve_base(options, store, reference)
        if push:
            _require_pushable(reference, base.name)
        return cls(reference, base, store, push)

    def fill(self, folder: Path, *, annotations: dict[str, str] | None = None) -> ImageResult:
        layout = Layout(self.store.layout)
        top = pack_folder(folder, self.reference, self.base, layout, annotations or {})
        uploaded = push_image(layout, top, self.reference, plain_http=self.store.plain_http) if self.push else None
        return _result(self.reference, layout, top, uploaded)


def push(text: str, store: StoreOptions) -> ImageResult:
    reference, layout = Reference.parse(text), Layout(store.layout)
    _require_pushable(reference)
    if (top := layout.find(reference)) is None:
        raise InputError(f"{reference} is not in {layout.root}", hint="Build or pack it with this tag first.")
    _require_pushable(reference, (Image.open(layout, top).manifest.annotations or {}).get(BASE))
    return _result(reference, layout, top, push_image(layout, top, reference, plain_http=store.plain_http))


def pull(text: str, store: StoreOptions, output: Path | None) -> ImageResult:
    reference, layout = Reference.parse(text), Layout(store.layout)
    if output:
        require_empty(output)
    top = layout.find(reference)
    # A tag may have moved, so its registry is asked even when the store has it.
    if top is None or (reference.host and not reference.digest):
        try:
            top = pull_image(layout, reference, parse_platform(None), plain_http=store.plain_http)
        except UnavailableError as error:
            if top is None:
                raise
            progress.note(f"Using the local copy: {error.message}")
    if output:
        unpack_into(Image.open(layout, top), output)
    return _result(reference, layout, top)


def is_stored(text: str, store: StoreOptions) -> bool:
    try:
        return Layout(store.layout).find(Reference.parse(text)) is not None
    except InputError:
        return False


def find_image(text: str, store: StoreOptions) -> Image:
    """From the local store, else from its registry."""
    reference, layout = Reference.parse(text), Layout(store.layout)
    top = layout.find(reference) or pull_image(layout, reference, parse_platform(None), plain_http=store.plain_http)
    return Image.open(layout, top)
