"""The shell under the model: KServe runs a modelcar, so it cannot be built from scratch."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ovship import progress
from ovship.errors import InputError, OvshipError
from ovship.modelcar.host_base import host_members
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.oci.documents import DOCKER_LAYERS, LAYER, Descriptor, Platform
from ovship.oci.image import Image, parse_platform
from ovship.oci.layer import tar_chunks
from ovship.oci.layout import Layout, name_of
from ovship.oci.reference import Reference
from ovship.oci.transfer import pull_image

DEFAULT_BASE = "docker.io/library/busybox:1.37.0"
HOST = "host"
HOST_FALLBACK = "host-fallback"
_LAYOUT_SCHEME = "oci-layout:"
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Base:
    """Its layers are already in the layout that the image goes to."""

    name: str
    platform: Platform
    layers: list[Descriptor]
    diff_ids: list[str]
    environment: list[str]


def resolve_base(options: ImageOptions, store: StoreOptions, destination: Reference) -> Base:
    layout, wanted = Layout(store.layout), parse_platform(options.platform)
    layout.prepare()
    if options.base == HOST:
        return _host_base(layout, wanted)
    if options.base and options.base.startswith(_LAYOUT_SCHEME):
        image = _from_layout(options.base.removeprefix(_LAYOUT_SCHEME), wanted)
        # The folder's path must not reach the image.
        return _adopt(image, image.descriptor.digest, layout, wanted)
    reference = Reference.parse(options.base or DEFAULT_BASE)
    # --plain-http is said of the image's own registry; it must not expose a pull from somewhere else.
    nearby = reference.host == destination.host or bool(_LOOPBACK.fullmatch(reference.host or ""))
    try:
        image = _from_registry(reference, layout, wanted, plain_http=store.plain_http and nearby)
    except OvshipError as error:
        if options.base:
            raise
        progress.note(
            f"Using this machine's shell as the base, since {DEFAULT_BASE} is not to be had ({error.message})"
        )
        return replace(_host_base(layout, wanted), name=HOST_FALLBACK)
    return _adopt(image, str(reference), layout, wanted)


def _host_base(layout: Layout, wanted: Platform) -> Base:
    if not (own := parse_platform(None)).suits(wanted):
        raise InputError(f"the host base is for {own}, not {wanted}", hint="Name an image with --base.")
    layer = layout.add_blob(tar_chunks(host_members()), LAYER)
    return Base(HOST, own, [layer], [layer.digest], [_PATH])


def _from_layout(text: str, wanted: Platform) -> Image:
    # A folder's name and a tag may both hold colons, so the split is where the folder exists.
    splits = [(text, ""), *((text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text))]
    folder, tag = next((split for split in splits if Path(split[0], "index.json").is_file()), (None, ""))
    if folder is None:
        raise InputError(f"the base {text} is not an OCI layout: it has no index.json")
    layout = Layout(Path(folder))
    images = [image for image in layout.images() if tag in ("", name_of(image))]
    if len(images) != 1:
        names = ", ".join(str(name_of(image)) for image in layout.images())
        raise InputError(f"the base {text} must name one image", hint=f"Add :TAG; the layout has {names or 'none'}.")
    return Image.open(layout, images[0], wanted)


def _from_registry(reference: Reference, layout: Layout, wanted: Platform, *, plain_http: bool) -> Image:
    for known in (layout, Layout()):
        if (top := known.find(reference)) and (image := Image.open(known, top, wanted)).config().suits(wanted):
            return image
    return Image.open(Layout(), pull_image(Layout(), reference, wanted, plain_http=plain_http))


def _adopt(image: Image, name: str, layout: Layout, wanted: Platform) -> Base:
    config = image.config()
    if not config.suits(wanted):
        raise InputError(f"the base {name} is for {config}, not {wanted}", hint="Choose another --base or --platform.")
    layers = []
    for layer in image.manifest.layers:
        if not layout.has_blob(layer):
            layout.add_blob(image.layout.blob_chunks(layer), layer.media_type, layer.digest)
        layers.append(layer.model_copy(update={"media_type": DOCKER_LAYERS.get(layer.media_type, layer.media_type)}))
    environment = (config.config or {}).get("Env") or []
    if not any(entry.startswith("PATH=") for entry in environment):
        environment = [*environment, _PATH]
    platform = Platform(os=config.os, architecture=config.architecture, variant=config.variant)
    return Base(name, platform, layers, config.rootfs.diff_ids, environment)
