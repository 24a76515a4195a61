"""Images by reference: push, pull, name, save, remove and look up."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ovship.errors import InputError, UnavailableError
from ovship.modelcar.options import StoreOptions
from ovship.modelcar.pack import PlannedImage
from ovship.modelcar.publish import ImageResult, publish, require_pushable
from ovship.modelcar.unpack import forget_unpacked, require_empty, unpack_into
from ovship.oci.archive import write_archive
from ovship.oci.documents import Descriptor
from ovship.oci.image import Image, parse_platform
from ovship.oci.layout import Layout, name_of
from ovship.oci.reachable import remove_unused
from ovship.oci.reference import Reference
from ovship.oci.signing import Signer
from ovship.oci.sources import LayoutSource, RegistrySource

__all__ = ["ImageResult", "PlannedImage"]


@dataclass(frozen=True)
class RemoveResult:
    removed: list[str]
    freed_bytes: int


def _result(reference: Reference, layout: Layout, top: Descriptor) -> ImageResult:
    return ImageResult(str(reference), top.digest, Image.open(layout, top).size)


def _absent(reference: Reference, layout: Layout) -> InputError:
    return InputError(f"{reference} is not in {layout.root}", hint="`ovship list` shows what is.")


def _stored(reference: Reference, layout: Layout) -> Descriptor:
    if (top := layout.find(reference)) is None:
        raise _absent(reference, layout)
    return top


def _whole(reference: Reference, layout: Layout) -> Descriptor | None:
    top = layout.find(reference)
    return top if top and Image.if_whole(layout, top, parse_platform(None)) else None


def _send(top: Descriptor, reference: Reference, store: StoreOptions, sbom: bool, signer: Signer | None) -> ImageResult:
    from ovship.oci.registry import Registry

    with closing(Registry(reference, store.access, for_push=True)) as registry:
        return publish(LayoutSource(Layout(store.layout)), top, registry, with_sbom=sbom, signer=signer)


def _destination(text: str) -> Reference:
    if (reference := Reference.parse(text)).digest:
        raise InputError(f"{text} names a digest; a new name takes a tag")
    return reference


def push(text: str, store: StoreOptions, *, to: str | None, sbom: bool, signer: Signer | None) -> ImageResult:
    reference, layout = Reference.parse(text), Layout(store.layout)
    destination = _destination(to) if to else reference
    require_pushable(destination)
    top = _stored(reference, layout)
    result = _send(top, destination, store, sbom, signer)
    if to:
        layout.tag(destination, top)
    return result


def add_tag(
    existing: str, new: str, store: StoreOptions, *, remote: bool, sbom: bool = True, signer: Signer | None = None
) -> ImageResult:
    """With `remote`, from one repository to another. Within a registry, layers are mounted and not downloaded."""
    source, destination, layout = Reference.parse(existing), _destination(new), Layout(store.layout)
    if not remote:
        with layout.in_use():
            layout.tag(destination, top := _stored(source, layout))
        return _result(destination, layout, top)
    from ovship.oci.registry import Registry

    require_pushable(destination)
    with (
        closing(Registry(source, store.access)) as origin,
        closing(Registry(destination, store.access, for_push=True)) as registry,
    ):
        reader = RegistrySource(origin)
        return publish(reader, reader.top(), registry, with_sbom=sbom, signer=signer)


def _fetch(reference: Reference, store: StoreOptions, *, all_platforms: bool = False) -> Descriptor:
    from ovship.oci.pull import pull_image

    return pull_image(Layout(store.layout), reference, None if all_platforms else parse_platform(None), store.access)


def pull(text: str, store: StoreOptions, output: Path | None, *, all_platforms: bool = False) -> ImageResult:
    reference, layout = Reference.parse(text), Layout(store.layout)
    if output:
        require_empty(output)
    top = _whole(reference, layout)
    # A tag may have moved, so its registry is asked even when the store has it.
    if top is None or (reference.host and (all_platforms or not reference.digest)):
        try:
            top = _fetch(reference, store, all_platforms=all_platforms)
        except UnavailableError as error:
            if top and not all_platforms:
                stored = replace(reference, tag=None, digest=top.digest)
                error.hint = f"{error.hint or ''} For the copy in the store, which may differ, pull {stored}".strip()
            raise
    if output:
        unpack_into(Image.open(layout, top), output)
    return _result(reference, layout, top)


def save(text: str, store: StoreOptions, output: Path) -> ImageResult:
    reference, layout = Reference.parse(text), Layout(store.layout)
    top = _whole(reference, layout) or _fetch(reference, store)
    write_archive(layout, top, reference, output)
    return replace(_result(reference, layout, top), archive=str(output))


def remove(texts: Sequence[str], store: StoreOptions) -> RemoveResult:
    """Takes the names away, and then every blob that no image needs."""
    layout = Layout(store.layout)
    known, names = defaultdict[str, list[str]](list), dict[str, None]()
    for image in layout.images():
        if name := name_of(image):
            known[name].append(name)
            known[image.digest].append(name)
    for text in texts:
        # Other tools write names that are not references.
        if (key := text) not in known:
            reference = Reference.parse(text)
            if (key := reference.digest or str(reference)) not in known:
                raise _absent(reference, layout)
        names |= dict.fromkeys(known[key])
    if not layout.exists():
        return RemoveResult([], 0)
    layout.untag(names)
    removed = remove_unused(layout)
    return RemoveResult(list(names), sum(removed.values()) + sum(map(forget_unpacked, removed)))


def is_stored(text: str, store: StoreOptions) -> bool:
    try:
        return Layout(store.layout).find(Reference.parse(text)) is not None
    except InputError:
        return False


def find_image(text: str, store: StoreOptions) -> Image:
    """From the local store, else from its registry."""
    reference, layout = Reference.parse(text), Layout(store.layout)
    return Image.open(layout, _whole(reference, layout) or _fetch(reference, store))
