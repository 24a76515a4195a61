"""An image as one tar file that `docker load`, `podman load` and skopeo read."""

import json
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from ovship import progress
from ovship.errors import InputError
from ovship.oci.documents import Descriptor, Index
from ovship.oci.image import Image
from ovship.oci.layer import Member, tar_chunks, tar_size
from ovship.oci.layout import MARKER, MARKER_CONTENT, REF_NAME, Layout
from ovship.oci.reachable import reachable
from ovship.oci.reference import DOCKER_HUB, Reference
from ovship.sizing.machine import require_disk
from ovship.staging import WORK_FOLDER, disk_full_explained


def require_archive_path(path: Path) -> None:
    """An earlier archive is replaced, and nothing else."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_file():
        with suppress(tarfile.TarError), tarfile.open(path, "r:") as archive:
            # Either name alone is also found in a tar of a store, or of any project.
            if {MARKER, "manifest.json"} <= set(archive.getnames()):
                return
    raise InputError(
        f"{path} exists and is not an image archive like those that ovship writes", hint="Name a new file."
    )


@contextmanager
def _partial_beside(path: Path) -> Iterator[Path]:
    """Its lock tells it from what a killed run left, even where runs in several containers share the folder."""
    for other in path.parent.glob(f"{WORK_FOLDER}-*.tar"):
        with suppress(Timeout, OSError), FileLock(other.with_suffix(".lock"), timeout=0):
            other.unlink()
            other.with_suffix(".lock").unlink()
    partial = path.with_name(f"{WORK_FOLDER}-{uuid.uuid4().hex}.tar")
    try:
        with FileLock(partial.with_suffix(".lock")):
            yield partial
    finally:
        partial.unlink(missing_ok=True)
        partial.with_suffix(".lock").unlink(missing_ok=True)


def _name(blob: Descriptor) -> str:
    return "blobs/" + blob.digest.replace(":", "/")


def write_archive(layout: Layout, top: Descriptor, reference: Reference, path: Path) -> None:
    """An OCI layout, plus the `manifest.json` that Docker's classic store reads, as `docker save` writes it."""
    require_archive_path(path)
    image = Image.open(layout, top)
    if not image.manifest.is_image:
        raise InputError(f"{reference} is an artifact, which no container engine can load")
    blobs = list(reachable(layout, [top]).values())
    if not all(map(layout.has_blob, blobs)):
        top, blobs = image.descriptor, [image.descriptor, *image.manifest.blobs]  # one platform was pulled
    tagged = replace(reference, digest=None)
    in_full = replace(tagged, host=DOCKER_HUB[0], repository=tagged.api_repository) if tagged.on_docker_hub else tagged
    names = {REF_NAME: str(tagged), "io.containerd.image.name": str(in_full)} if tagged.tag else None
    classic = {
        "Config": _name(image.manifest.config),
        "RepoTags": [str(tagged)] if tagged.tag else [],
        "Layers": [_name(layer) for layer in image.manifest.layers],
    }
    documents = {
        MARKER: MARKER_CONTENT,
        "index.json": Index(manifests=[top.model_copy(update={"annotations": names})]).to_bytes(),
        "manifest.json": json.dumps([classic]).encode(),
    }
    members = [
        *(Member(name, content=content, mode=0o644) for name, content in documents.items()),
        *(Member(_name(blob), layout.blob_path(blob.digest), mode=0o644) for blob in blobs),
    ]
    size = tar_size(members)
    require_disk({path: size})
    path.parent.mkdir(parents=True, exist_ok=True)
    with _partial_beside(path) as partial:
        with disk_full_explained(path), progress.task(f"Writing {path}", size) as advance, partial.open("wb") as file:
            file.writelines(progress.counted(tar_chunks(members), advance))
        partial.replace(path)
