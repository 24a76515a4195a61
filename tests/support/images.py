"""Images as other tools see them."""

import json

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
