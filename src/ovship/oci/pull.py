"""An image from a registry into a layout. Downloads resume, and the name is given last."""

import hashlib
from contextlib import closing
from pathlib import Path

from ovship.errors import OvshipError
from ovship.files import read_chunks
from ovship.oci.access import Access
from ovship.oci.documents import Descriptor, Manifest, Platform
from ovship.oci.errors import TransientError
from ovship.oci.image import children_of, choose_manifest
from ovship.oci.layout import Layout
from ovship.oci.parallel import Meter, in_parallel
from ovship.oci.reference import Reference
from ovship.oci.registry import Registry
from ovship.progress import Advance
from ovship.sizing.machine import require_disk
from ovship.staging import disk_full_explained, locked


def _partial_path(layout: Layout, blob: Descriptor) -> Path:
    return layout.downloads / blob.digest.removeprefix("sha256:")


def _held_bytes(partial: Path) -> int:
    try:
        return partial.stat().st_size
    except FileNotFoundError:
        return 0


def _complete(registry: Registry, blob: Descriptor, partial: Path, meter: Meter) -> bool:
    """Fetches what the file lacks, and tells whether it then has the right digest."""
    digest, backoff = hashlib.sha256(), registry.connection.backoff()
    with partial.open("ab") as file:
        for chunk in read_chunks(partial):
            digest.update(chunk)
        while file.tell() < blob.size:
            try:
                for chunk in registry.blob_chunks(blob, file.tell()):
                    digest.update(chunk)
                    file.write(chunk)
                    meter.reach(file.tell())
            except TransientError as error:
                backoff.reached(file.tell())
                backoff.wait(error)
    return f"sha256:{digest.hexdigest()}" == blob.digest


def _download(registry: Registry, layout: Layout, blob: Descriptor, meter: Meter) -> None:
    partial = _partial_path(layout, blob)
    with locked(partial), disk_full_explained(layout.root):
        while not layout.has_blob(blob):
            resumed = _held_bytes(partial) > 0
            if _complete(registry, blob, partial, meter) and _held_bytes(partial) == blob.size:
                partial.replace(layout.blob_path(blob.digest))
                return
            partial.unlink()
            # What an earlier run left may be what was wrong.
            if not resumed:
                raise OvshipError(f"the content of {blob.digest} arrived damaged from {registry.host}")


def pull_image(layout: Layout, reference: Reference, wanted: Platform | None, access: Access) -> Descriptor:
    """An index is stored as it is, with the content of the wanted platform, or with None of all."""
    with closing(Registry(reference, access)) as registry:
        top, content = registry.get_manifest(reference.digest or str(reference.tag))
        chosen = [choose_manifest(top, lambda _: content, wanted)] if wanted else children_of(top, lambda _: content)
        documents = {top.digest: content}
        blobs: dict[str, Descriptor] = {}
        for child in chosen or [top]:
            if child.digest not in documents:
                documents[child.digest] = registry.read_document(child)
            blobs |= {blob.digest: blob for blob in Manifest.parse(documents[child.digest], str(reference)).blobs}

        def download(blob: Descriptor, advance: Advance) -> None:
            _download(registry, layout, blob, Meter(advance))

        with layout.in_use():
            missing = sorted((blob for blob in blobs.values() if not layout.has_blob(blob)), key=lambda b: -b.size)
            require_disk({layout.root: sum(blob.size - _held_bytes(_partial_path(layout, blob)) for blob in missing)})
            in_parallel(f"Pulling {reference}", sum(blob.size for blob in missing), download, missing)
            for document in documents.values():
                layout.add_blob([document], top.media_type)
            layout.tag(reference, top)
    return top
