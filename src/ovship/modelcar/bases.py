"""The shell under the model: KServe runs a modelcar, so it cannot be built from scratch."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ovship import progress
from ovship.errors import InputError, OvshipError
from ovship.modelcar.base_facts import DEFAULT_PATH, BaseFacts, facts_of
from ovship.modelcar.host_base import host_members
from ovship.modelcar.options import StoreOptions
from ovship.oci.documents import DOCKER_LAYERS, LAYER, Descriptor, Platform, digest_of
from ovship.oci.image import Image, parse_platform
from ovship.oci.layer import tar_chunks
from ovship.oci.layer_writer import Layer
from ovship.oci.layout import Layout, name_of
from ovship.oci.reference import Reference

DEFAULT_BASE = "docker.io/library/busybox:1.37.0"
HOST = "host"
HOST_FALLBACK = "host-fallback"
_LAYOUT_SCHEME = "oci-layout:"
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Base:
    name: str
    digest: str
    platform: Platform
    environment: dict[str, str]
    facts: BaseFacts
    content: Image | bytes
    """An image, or the one layer of the host base."""

    def copy_into(self, layout: Layout) -> list[Layer]:
        if isinstance(self.content, bytes):
            return [Layer(blob=layout.add_blob([self.content], LAYER), diff_id=self.digest)]
        layers = []
        for blob, diff_id in zip(self.content.manifest.layers, self.content.config().rootfs.diff_ids, strict=True):
            if not layout.has_blob(blob):
                layout.add_blob(self.content.layout.blob_chunks(blob), blob.media_type, blob.digest)
            as_oci = blob.model_copy(update={"media_type": DOCKER_LAYERS.get(blob.media_type, blob.media_type)})
            layers.append(Layer(blob=as_oci, diff_id=diff_id))
        return layers


def resolve_bases(
    named: str | None, platforms: list[Platform], store: StoreOptions, destination: Reference
) -> list[Base]:
    try:
        return [_resolve(named or DEFAULT_BASE, wanted, store, destination) for wanted in platforms]
    except OvshipError as error:
        if named or isinstance(error, InputError) or not all(map(parse_platform(None).suits, platforms)):
            raise
        progress.note(
            f"Using this machine's shell as the base, since {DEFAULT_BASE} is not to be had ({error.message})"
        )
        return [replace(_host_base(platforms[0]), name=HOST_FALLBACK)]


def _resolve(named: str, wanted: Platform, store: StoreOptions, destination: Reference) -> Base:
    if named == HOST:
        return _host_base(wanted)
    if named.startswith(_LAYOUT_SCHEME):
        layout, top = _from_layout(named.removeprefix(_LAYOUT_SCHEME), wanted)
        # The folder's path must not reach the image.
        return replace(_checked(Image.open(layout, top, wanted), named, wanted), name=top.digest)
    reference = Reference.parse(named)
    for known in (Layout(store.layout), Layout()):
        if (stored := known.find(reference)) and (image := Image.if_whole(known, stored, wanted)):
            return _checked(image, str(reference), wanted)
    from ovship.oci.pull import pull_image

    # --plain-http is said of the image's own registry; it must not expose a pull from somewhere else.
    nearby = reference.host == destination.host or bool(_LOOPBACK.fullmatch(reference.host or ""))
    top = pull_image(Layout(), reference, wanted, replace(store.access, plain_http=store.plain_http and nearby))
    return _checked(Image.open(Layout(), top, wanted), str(reference), wanted)


def _host_base(wanted: Platform) -> Base:
    if not (own := parse_platform(None)).suits(wanted):
        raise InputError(f"the host base is for {own}, not {wanted}", hint="Name an image with --base.")
    layer = b"".join(tar_chunks(host_members()))
    return Base(HOST, digest_of(layer), own, {"PATH": DEFAULT_PATH}, BaseFacts(), layer)


def _from_layout(text: str, wanted: Platform) -> tuple[Layout, Descriptor]:
    # A folder's name and a tag may both hold colons, so the split is where the folder exists.
    splits = [(text, ""), *((text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text))]
    folder, tag = next((split for split in splits if Path(split[0], "index.json").is_file()), (None, ""))
    if folder is None:
        raise InputError(f"the base {text} is not an OCI layout: it has no index.json")
    layout = Layout(Path(folder))
    images = [image for image in layout.images() if tag in ("", name_of(image))]
    if len(images) > 1:
        images = [image for image in images if image.platform and image.platform.suits(wanted)]
    if len(images) != 1:
        names = ", ".join(str(name_of(image)) for image in layout.images())
        raise InputError(f"the base {text} must name one image", hint=f"Add :TAG; the layout has {names or 'none'}.")
    return layout, images[0]


def _checked(image: Image, name: str, wanted: Platform) -> Base:
    if not image.manifest.is_image:
        raise InputError(f"the base {name} is an artifact, not an image that can run")
    config = image.config()
    if not config.suits(wanted):
        raise InputError(f"the base {name} is for {config}, not {wanted}", hint="Choose another --base or --platform.")
    if len(config.rootfs.diff_ids) != len(image.manifest.layers):
        raise InputError(f"the base {name} is damaged: its config and its manifest list different layers")
    entries = (str(entry).partition("=") for entry in (config.config or {}).get("Env") or [])
    environment = {"PATH": DEFAULT_PATH} | {key: value for key, _, value in entries}
    facts = facts_of(image, environment["PATH"])
    if facts.missing_programs:
        raise InputError(
            f"the base {name} has no {', '.join(facts.missing_programs)} on its PATH, "
            "and KServe starts a modelcar with a shell script",
            hint="Use a base with a shell, such as BusyBox or ubi-micro.",
        )
    platform = Platform(os=config.os, architecture=config.architecture, variant=config.variant)
    return Base(name, image.descriptor.digest, platform, environment, facts, image)
