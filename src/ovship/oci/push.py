"""An image into a registry. Blobs go first and the tag last, so a tag is always whole."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from ovship.errors import InputError
from ovship.oci.documents import INDEX_TYPES, Descriptor, Manifest
from ovship.oci.errors import RefusedError
from ovship.oci.head_start import HeadStart
from ovship.oci.image import children_of
from ovship.oci.parallel import Meter, in_parallel
from ovship.oci.reference import Reference
from ovship.oci.registry import Registry
from ovship.oci.sources import ImageSource
from ovship.oci.upload import Upload, cancel
from ovship.progress import Advance

_MOUNT_TRIES = 3


def _mountable_from(others: list[Reference], destination: Reference) -> list[str]:
    names = (other.api_repository for other in others if other.host and other.api_host == destination.api_host)
    return [name for name in dict.fromkeys(names) if name != destination.api_repository][:_MOUNT_TRIES]


def _documents(source: ImageSource, registry: Registry, top: Descriptor) -> Iterator[Descriptor]:
    """Children before their index."""
    if not source.has(top):
        if registry.has_manifest(top.digest):
            return
        raise InputError(
            f"the stored {registry.reference} lacks its platform {top.platform or top.digest}",
            hint="Pull it with --all-platforms first.",
        )
    for child in children_of(top, source.read_document):
        yield from _documents(source, registry, child)
    yield top


def push_image(
    source: ImageSource,
    top: Descriptor,
    registry: Registry,
    *,
    head_starts: Mapping[str, HeadStart],
    before_tagging: Callable[[], None],
) -> int:
    """Returns how many bytes of blobs were sent."""
    documents = list(_documents(source, registry, top))
    manifests = [
        Manifest.parse(source.read_document(d), d.digest) for d in documents if d.media_type not in INDEX_TYPES
    ]
    blobs = {blob.digest: blob for manifest in manifests for blob in manifest.blobs}

    def send(blob: Descriptor, advance: Advance) -> int:
        present = registry.has_blob(blob)
        started = head_starts[blob.digest].hand_over() if blob.digest in head_starts else None
        early_bytes = started.offset if started else 0
        if present:
            if started:
                cancel(registry, started)
            advance(blob.size)
            return early_bytes
        if not source.has(blob):
            source.check(blob)
        upload = Upload(registry, blob, partial(source.read, blob), Meter(advance))
        try:
            upload.run(_mountable_from(source.also_in(blob), registry.reference), started)
        except RefusedError as error:
            if error.status == 400:
                source.check(blob)  # the registry checks the digest, so the fault may be on this disk
            raise
        return early_bytes + upload.sent_bytes

    largest_first = sorted(blobs.values(), key=lambda blob: -blob.size)
    sent = in_parallel(f"Pushing to {registry.host}", sum(blob.size for blob in largest_first), send, largest_first)
    for document in documents:
        registry.put_manifest(document.digest, source.read_document(document), document.media_type)
    before_tagging()
    if tag := registry.reference.tag:
        registry.put_manifest(tag, source.read_document(top), top.media_type)
    return sum(sent)
