"""An OCI layout folder: the local store, and what `--layout` names."""

import hashlib
import itertools
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ovship import places, progress
from ovship.errors import InputError, OvshipError
from ovship.files import read_chunks, write_hashed
from ovship.oci.documents import MAX_DOCUMENT_BYTES, Descriptor, Index
from ovship.oci.reference import Reference
from ovship.staging import WORK_FOLDER, disk_full_explained, locked, remove, replace_file

REF_NAME = "org.opencontainers.image.ref.name"
MARKER = "oci-layout"
MARKER_CONTENT = b'{"imageLayoutVersion":"1.0.0"}'


class Layout:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root or places.home() / "images"
        self.work = self.root / WORK_FOLDER
        self.downloads = self.work / "downloads"
        self._index_path = self.root / "index.json"

    def exists(self) -> bool:
        return (self.root / MARKER).exists()

    def blob_path(self, digest: str) -> Path:
        return self.root.joinpath("blobs", *digest.split(":"))

    def has_blob(self, blob: Descriptor) -> bool:
        path = self.blob_path(blob.digest)
        return path.is_file() and path.stat().st_size == blob.size

    def blob_chunks(self, blob: Descriptor) -> Iterator[bytes]:
        """Raises at the end unless the content has its digest."""
        if not self.has_blob(blob):
            raise self._damaged(blob)
        digest = hashlib.sha256()
        for chunk in read_chunks(self.blob_path(blob.digest)):
            digest.update(chunk)
            yield chunk
        if f"sha256:{digest.hexdigest()}" != blob.digest:
            raise self._damaged(blob)

    def check_blob(self, blob: Descriptor) -> None:
        for _ in self.blob_chunks(blob):
            pass

    def blob_paths(self) -> list[Path]:
        return list((self.root / "blobs" / "sha256").glob("*"))

    def read_document(self, blob: Descriptor) -> bytes:
        if blob.size > MAX_DOCUMENT_BYTES:
            raise OvshipError(f"the document {blob.digest} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        return b"".join(self.blob_chunks(blob))

    def _damaged(self, blob: Descriptor) -> OvshipError:
        return OvshipError(
            f"{self.blob_path(blob.digest)} is missing or damaged", hint="Delete it, and build or pull the image again."
        )

    def add_blob(self, chunks: Iterable[bytes], media_type: str, expected: str | None = None) -> Descriptor:
        """Call this under `in_use`."""
        partial = self.work / f"blob-{uuid.uuid4().hex}"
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
        if self.exists() and self.work.exists():
            return
        ours = {WORK_FOLDER, "blobs", "index.json", MARKER, "lost+found"}
        if self.root.exists() and not self.exists() and {p.name for p in self.root.iterdir()} - ours:
            raise InputError(f"{self.root} is neither empty nor an OCI layout", hint="Give --layout a new folder.")
        with locked(self._index_path):
            (self.root / "blobs" / "sha256").mkdir(parents=True, exist_ok=True)
            if not self._index_path.exists():
                replace_file(self._index_path, Index(manifests=[]).to_bytes())
            replace_file(self.root / MARKER, MARKER_CONTENT)

    def _index(self) -> Index:
        if not self._index_path.exists():
            return Index()
        return Index.parse(self._index_path.read_bytes(), str(self._index_path))

    def images(self) -> list[Descriptor]:
        return self._index().manifests or []

    def find(self, reference: Reference) -> Descriptor | None:
        if reference.digest:
            return next((image for image in self.images() if image.digest == reference.digest), None)
        return next((image for image in self.images() if name_of(image) == str(reference)), None)

    def tag(self, reference: Reference, image: Descriptor) -> None:
        """Call this last: an image exists once it is named."""
        self.prepare()
        name = str(reference)
        with locked(self._index_path):
            index = self._index()
            others = [other for other in index.manifests or [] if name_of(other) != name]
            named = image.model_copy(update={"annotations": {REF_NAME: name}})
            replace_file(self._index_path, index.model_copy(update={"manifests": [*others, named]}).to_bytes())

    def untag(self, names: Collection[str | None]) -> None:
        with locked(self._index_path):
            index = self._index()
            kept = [image for image in index.manifests or [] if name_of(image) not in names]
            replace_file(self._index_path, index.model_copy(update={"manifests": kept}).to_bytes())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps a clean-up from taking blobs that have no name yet. Any number of runs may hold this."""
        self.prepare()
        path = self.work / f"use-{uuid.uuid4().hex}"
        lease = FileLock(path)
        with locked(self.work):
            if not self._has_users():
                self._remove_partial_blobs()
            lease.acquire()
        try:
            yield
        finally:
            lease.release()
            with suppress(OSError):
                path.unlink()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Waits until no run uses the layout, and keeps new ones out."""
        for tries in itertools.count():
            with locked(self.work):
                if not self._has_users():
                    self._remove_partial_blobs()
                    yield
                    return
            if not tries:
                progress.note(f"Waiting for another run that is using {self.root}")
            time.sleep(0.2)

    def _has_users(self) -> bool:
        for path in self.work.glob("use-*"):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                return True
            path.unlink(missing_ok=True)  # a killed run's
        return False

    def _remove_partial_blobs(self) -> None:
        for partial in self.work.glob("blob-*"):
            remove(partial)


def name_of(image: Descriptor) -> str | None:
    return (image.annotations or {}).get(REF_NAME)
