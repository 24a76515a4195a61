"""Which blobs a layout's images need, and the removal of the rest."""

import re
from collections.abc import Iterable

from ovship.oci.documents import INDEX_TYPES, MANIFEST_TYPES, Descriptor, Manifest
from ovship.oci.image import children_of
from ovship.oci.layer_writer import recall, records_folder
from ovship.oci.layout import Layout
from ovship.staging import remove


def reachable(layout: Layout, tops: Iterable[Descriptor]) -> dict[str, Descriptor]:
    """By digest, with parts that are named but absent, such as a platform that was not pulled."""
    found: dict[str, Descriptor] = {}
    waiting = list(tops)
    while waiting:
        blob = waiting.pop()
        if blob.digest in found:
            continue
        found[blob.digest] = blob
        if blob.media_type in MANIFEST_TYPES and layout.blob_path(blob.digest).exists():
            is_index = blob.media_type in INDEX_TYPES
            read = layout.read_document
            waiting += children_of(blob, read) if is_index else Manifest.parse(read(blob), blob.digest).blobs
    return found


def remove_unused(layout: Layout) -> dict[str, int]:
    """Returns the size of each blob and unfinished download that was removed."""
    removed = {}
    with layout.alone():
        needed = reachable(layout, layout.images())
        unused = [path for path in layout.blob_paths() if f"sha256:{path.name}" not in needed]
        for path in (*unused, *layout.downloads.glob("*")):
            if re.fullmatch(r"[0-9a-f]{64}", path.name):
                removed[f"sha256:{path.name}"] = path.stat().st_size
                path.unlink()
        remove(layout.downloads)
        for record in records_folder(layout).glob("*"):
            if not recall(layout, record.name):
                record.unlink()
    return removed
