"""A folder as a runnable image, with its content under `/models`."""

from pathlib import Path

from ovship import progress
from ovship.modelcar.annotations import annotations_for
from ovship.modelcar.bases import Base
from ovship.modelcar.contents import list_members, split_layers
from ovship.oci.documents import CONFIG, LAYER, MANIFEST, Config, Descriptor, Manifest, RootFs
from ovship.oci.layer import Member, tar_chunks
from ovship.oci.layout import Layout
from ovship.oci.reference import Reference
from ovship.oci.transfer import in_parallel
from ovship.progress import Advance
from ovship.sizing.machine import require_disk

# The user of the official OVMS image. The server can follow the sidecar's link only as the same user.
USER = "5000:5000"


def pack_folder(folder: Path, reference: Reference, base: Base, layout: Layout, extra: dict[str, str]) -> Descriptor:
    members = list_members(folder, layout.root)
    annotations = annotations_for(members, base.name) | extra
    total = sum(member.size for member in members)
    require_disk({layout.root: total})

    def write_layer(group: list[Member], advance: Advance) -> Descriptor:
        return layout.add_blob(progress.counted(tar_chunks(group), advance), LAYER)

    layers = in_parallel(f"Packing {reference}", total, write_layer, split_layers(members))
    config = Config(
        **base.platform.model_dump(),
        rootfs=RootFs(diff_ids=[*base.diff_ids, *(layer.digest for layer in layers)]),
        # No entrypoint: KServe passes its scripts as arguments.
        config={"User": USER, "Env": base.environment, "Cmd": ["sh"]},
    )
    manifest = Manifest(
        config=layout.add_blob([config.to_bytes()], CONFIG), layers=[*base.layers, *layers], annotations=annotations
    )
    image = layout.add_blob([manifest.to_bytes()], MANIFEST)
    layout.tag(reference, image)
    return image
