"""Images between a layout and a registry. Blobs go first and the name last, so a tag is always whole."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from ovship import progress
from ovship.oci.documents import INDEX_TYPES, Descriptor, Index, Manifest, Platform
from ovship.oci.image import choose_manifest
from ovship.oci.layout import Layout
from ovship.oci.reference import Reference
from ovship.progress import Advance

if TYPE_CHECKING:
    from ovship.oci.registry import Registry

_PARALLEL_BLOBS = 4
T = TypeVar("T")
R = TypeVar("R")


def in_parallel(label: str, total_bytes: int, work: Callable[[T, Advance], R], items: Sequence[T]) -> list[R]:
    """The first failure, or Ctrl-C, ends the task, which stops the others at their next chunk."""
    if not items:
        return []
    with ThreadPoolExecutor(_PARALLEL_BLOBS) as pool, progress.task(label, total_bytes) as advance:
        futures = [pool.submit(work, item, advance) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]


def _connect(reference: Reference, *, plain_http: bool, for_push: bool = False) -> "closing[Registry]":
    from ovship.oci.registry import Registry

    return closing(Registry(reference, plain_http=plain_http, for_push=for_push))


def _blobs_of(manifest: Manifest) -> dict[str, Descriptor]:
    return {blob.digest: blob for blob in (*manifest.layers, manifest.config)}


def push_image(layout: Layout, top: Descriptor, reference: Reference, *, plain_http: bool) -> int:
    """Returns how many bytes of blobs the registry lacked."""
    is_index = top.media_type in INDEX_TYPES
    children = (Index.parse(layout.read_document(top), top.digest).manifests or []) if is_index else []
    blobs: dict[str, Descriptor] = {}
    for child in children or [top]:
        blobs |= _blobs_of(Manifest.parse(layout.read_document(child), child.digest))

    with _connect(reference, plain_http=plain_http, for_push=True) as registry:

        def upload(blob: Descriptor, advance: Advance) -> None:
            def chunks() -> Iterator[bytes]:
                # The registry checks the digest.
                return progress.counted(layout.blob_chunks(blob, checked=False), advance)

            registry.put_blob(blob, chunks)

        missing = sorted((blob for blob in blobs.values() if not registry.has_blob(blob)), key=lambda blob: -blob.size)
        total = sum(blob.size for blob in missing)
        in_parallel(f"Pushing {len(missing)} of {len(blobs)} blobs to {reference.api_host}", total, upload, missing)
        for child in children:
            registry.put_manifest(child.digest, layout.read_document(child), child.media_type)
        registry.put_manifest(reference.tag or top.digest, layout.read_document(top), top.media_type)
    return total


def pull_image(layout: Layout, reference: Reference, wanted: Platform, *, plain_http: bool) -> Descriptor:
    """From an index, only one platform is fetched and stored."""
    with _connect(reference, plain_http=plain_http) as registry:
        top, content = registry.get_manifest(reference.digest or str(reference.tag))
        chosen = choose_manifest(top, lambda _: content, wanted)
        if chosen is not top:
            _, content = registry.get_manifest(chosen.digest)

        def download(blob: Descriptor, advance: Advance) -> None:
            layout.add_blob(progress.counted(registry.blob_chunks(blob), advance), blob.media_type, blob.digest)

        blobs = _blobs_of(Manifest.parse(content, str(reference))).values()
        missing = [blob for blob in blobs if not layout.has_blob(blob)]
        in_parallel(f"Pulling {reference}", sum(blob.size for blob in missing), download, missing)
    stored = layout.add_blob([content], chosen.media_type)
    layout.tag(reference, stored)
    return stored
