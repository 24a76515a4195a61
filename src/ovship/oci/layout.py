"""An OCI layout folder: the local store, and what `--layout` names."""

import hashlib
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ovship import places
from ovship.errors import InputError, OvshipError
from ovship.files import read_chunks, write_hashed
from ovship.oci.documents import MAX_DOCUMENT_BYTES, Descriptor, Index
from ovship.oci.reference import Reference
from ovship.staging import WORK_FOLDER, disk_full_explained, locked, replace_file

REF_NAME = "org.opencontainers.image.ref.name"
_MARKER = "oci-layout"
_ABANDONED_SECONDS = 3600


class Layout:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root or places.home() / "images"
        self._index_path = self.root / "index.json"

    def blob_path(self, digest: str) -> Path:
        return self.root.joinpath("blobs", *digest.split(":"))

    def has_blob(self, blob: Descriptor) -> bool:
        path = self.blob_path(blob.digest)
        return path.is_file() and path.stat().st_size == blob.size

    def blob_chunks(self, blob: Descriptor, *, checked: bool = True) -> Iterator[bytes]:
        """If `checked`, raises at the end unless the content has its digest."""
        if not self.has_blob(blob):
            raise self._damaged(blob)
        digest = hashlib.sha256()
        for chunk in read_chunks(self.blob_path(blob.digest)):
            if checked:
                digest.update(chunk)
            yield chunk
        if checked and f"sha256:{digest.hexdigest()}" != blob.digest:
            raise self._damaged(blob)

    def read_document(self, blob: Descriptor) -> bytes:
        if blob.size > MAX_DOCUMENT_BYTES:
            raise OvshipError(f"the document {blob.digest} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        return b"".join(self.blob_chunks(blob))

    def _damaged(self, blob: Descriptor) -> OvshipError:
        return OvshipError(
            f"{self.blob_path(blob.digest)} is missing or damaged", hint="Delete it, and build or pull the image again."
        )

    def add_blob(self, chunks: Iterable[bytes], media_type: str, expected: str | None = None) -> Descriptor:
        self.prepare()
        partial = self.root / WORK_FOLDER / f"blob-{uuid.uuid4().hex}"
        try:
            with disk_full_explained(self.root):
                digest = f"sha256:{write_hashed(partial, chunks)}"
            if expected not in (None, digest):
                raise OvshipError(f"the content of {expected} arrived damaged: its digest is {digest}")
            size = partial.stat().st_size
            partial.replace(self.blob_path(digest))
        finally:
            partial.unlink(missing_ok=True)
        return Descriptor(media_type=media_type, digest=digest, size=size)

    def prepare(self) -> None:
        if (self.root / _MARKER).exists() and (self.root / WORK_FOLDER).exists():
            return
        ours = {WORK_FOLDER, "blobs", "index.json", _MARKER, "lost+found"}
        if self.root.exists() and not (self.root / _MARKER).exists() and {p.name for p in self.root.iterdir()} - ours:
            raise InputError(f"{self.root} is neither empty nor an OCI layout", hint="Give --layout a new folder.")
        with locked(self._index_path):
            (self.root / "blobs" / "sha256").mkdir(parents=True, exist_ok=True)
            if not self._index_path.exists():
                replace_file(self._index_path, Index(manifests=[]).to_bytes())
            replace_file(self.root / _MARKER, b'{"imageLayoutVersion":"1.0.0"}')

    def _index(self) -> Index:
        if not self._index_path.exists():
            return Index()
        return Index.parse(self._index_path.read_bytes(), str(self._index_path))

    def images(self) -> list[Descriptor]:
        return self._index().manifests or []

    def find(self, reference: Reference) -> Descriptor | None:
        by_digest = next((image for image in self.images() if image.digest == reference.digest), None)
        return by_digest or self.find_name(str(reference))

    def find_name(self, name: str) -> Descriptor | None:
        return next((image for image in self.images() if name_of(image) == name), None)

    def tag(self, reference: Reference, image: Descriptor) -> None:
        """Call this last: an image exists once it is named."""
        self.prepare()
        name = str(reference)
        with locked(self._index_path):
            index = self._index()
            others = [other for other in index.manifests or [] if name_of(other) != name]
            named = image.model_copy(update={"annotations": {REF_NAME: name}})
            replace_file(self._index_path, index.model_copy(update={"manifests": [*others, named]}).to_bytes())
        self._sweep_partial_blobs()

    def _sweep_partial_blobs(self) -> None:
        """Those of killed runs. One that is being written has a recent time."""
        for partial in (self.root / WORK_FOLDER).glob("blob-*"):
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                    partial.unlink()


def name_of(image: Descriptor) -> str | None:
    return (image.annotations or {}).get(REF_NAME)
