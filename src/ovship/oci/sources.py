"""Where a push reads an image from: a layout, or another repository."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from ovship.errors import OvshipError
from ovship.oci.documents import Descriptor
from ovship.oci.layer import file_range
from ovship.oci.layout import Layout, name_of
from ovship.oci.reachable import reachable
from ovship.oci.reference import Reference

if TYPE_CHECKING:
    from ovship.oci.registry import Registry


class ImageSource(Protocol):
    def has(self, blob: Descriptor) -> bool: ...

    def read_document(self, blob: Descriptor) -> bytes: ...

    def read(self, blob: Descriptor, start: int, end: int) -> Iterator[bytes]: ...

    def check(self, blob: Descriptor) -> None:
        """Raises if the blob is missing or damaged here."""

    def also_in(self, blob: Descriptor) -> list[Reference]:
        """Repositories that may hold the blob, the likeliest first."""


class LayoutSource:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def has(self, blob: Descriptor) -> bool:
        return self._layout.has_blob(blob)

    def read_document(self, blob: Descriptor) -> bytes:
        return self._layout.read_document(blob)

    def read(self, blob: Descriptor, start: int, end: int) -> Iterator[bytes]:
        return file_range(self._layout.blob_path(blob.digest), start, end)

    def check(self, blob: Descriptor) -> None:
        self._layout.check_blob(blob)

    def also_in(self, blob: Descriptor) -> list[Reference]:
        return self._names.get(blob.digest, [])

    @cached_property
    def _names(self) -> dict[str, list[Reference]]:
        names = defaultdict(list)
        # Pulled bases are in the local store even under --layout.
        for layout in {each.root: each for each in (self._layout, Layout())}.values():
            for top in reversed(layout.images()):
                with suppress(OvshipError):  # a damaged image, or another tool's name
                    reference = Reference.parse(name_of(top) or "")
                    for digest in reachable(layout, [top]):
                        names[digest].append(reference)
        return names


class RegistrySource:
    def __init__(self, registry: "Registry") -> None:
        self._registry = registry
        self._documents: dict[str, bytes] = {}

    def top(self) -> Descriptor:
        reference = self._registry.reference
        top, self._documents[top.digest] = self._registry.get_manifest(reference.digest or str(reference.tag))
        return top

    def has(self, blob: Descriptor) -> bool:
        return True

    def read_document(self, blob: Descriptor) -> bytes:
        if blob.digest not in self._documents:
            self._documents[blob.digest] = self._registry.read_document(blob)
        return self._documents[blob.digest]

    def read(self, blob: Descriptor, start: int, end: int) -> Iterator[bytes]:
        for chunk in self._registry.blob_chunks(blob, start):
            yield chunk[: end - start]
            if (start := start + len(chunk)) >= end:
                return

    def check(self, blob: Descriptor) -> None:
        """A registry checked the blob when it took it."""

    def also_in(self, blob: Descriptor) -> list[Reference]:
        return [self._registry.reference]
