"""Images as other tools see them."""

import io
import json
import random
import tarfile

from ovship.modelcar.host_base import host_members
from ovship.oci.documents import CONFIG, INDEX, LAYER, MANIFEST, Config, Index, Manifest, Platform, RootFs
from ovship.oci.layer import tar_chunks
from ovship.oci.layout import Layout
from ovship.oci.reference import Reference
from support.commands import run

# KServe's two scripts, as its pod mutator writes them.
INIT_SCRIPT = '[ -d /models ] && [ "$(ls -A /models)" ]'
SIDECAR_SCRIPT = "ln -sf /proc/$$/root/models /mnt/models && sleep infinity"


def remote_manifest(reference, *options):
    return json.loads(run("skopeo", "inspect", "--raw", "--tls-verify=false", *options, f"docker://{reference}"))


def unpacked(source, folder):
    """The root file system and the runtime config of a skopeo source, such as `docker://...`."""
    run("skopeo", "--insecure-policy", "copy", "--src-tls-verify=false", source, f"oci:{folder}/layout:it")
    run("umoci", "unpack", "--rootless", "--image", f"{folder}/layout:it", folder / "bundle")
    return folder / "bundle" / "rootfs", json.loads((folder / "bundle" / "config.json").read_text())


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".ovship" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def small_model(folder, weights=b"w" * 1_500_000):
    (folder / "m").mkdir(parents=True)
    (folder / "m" / "weights.bin").write_bytes(weights)
    (folder / "m" / "graph.pbtxt").write_text("# first")
    (folder / "m" / "notes é.txt").write_text("notes")
    return folder


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def shell_layer():
    return b"".join(tar_chunks(host_members()))


def tar_of(*entries):
    """Each entry is a name and its bytes, or a name, a tar type and a link's target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content, *target in entries:
            header = tarfile.TarInfo(name)
            if target:
                header.type, header.linkname = content, target[0]
            else:
                header.size = len(content)
            archive.addfile(header, None if target else io.BytesIO(content))
    return buffer.getvalue()


def make_image(folder, layers, *, name="it:1", architectures=("amd64",), environment=()):
    """Writes an image of these tars into a layout, and returns it as `--base` names it."""
    layout, images = Layout(folder), []
    with layout.in_use():
        blobs = [layout.add_blob([layer] if isinstance(layer, bytes) else layer, LAYER) for layer in layers]
        for architecture in architectures:
            platform = Platform(os="linux", architecture=architecture)
            settings = {"Env": list(environment), "Entrypoint": ["/bin/false"]}
            config = Config(**platform.model_dump(), rootfs=RootFs(diff_ids=[b.digest for b in blobs]), config=settings)
            manifest = Manifest(config=layout.add_blob([config.to_bytes()], CONFIG), layers=blobs)
            images.append(layout.add_blob([manifest.to_bytes()], MANIFEST).model_copy(update={"platform": platform}))
        top = images[0] if len(images) == 1 else layout.add_blob([Index(manifests=images).to_bytes()], INDEX)
        layout.tag(Reference.parse(name), top)
    return f"oci-layout:{folder}:{name}"
