import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ovship.api import ImageOptions, StoreOptions, images
from ovship.cli.image_lines import image_lines, next_command, step_after_making
from ovship.cli.image_options import IMAGE_GROUPS
from ovship.cli.logins import login, logout
from ovship.cli.options import Push, Ref, Tag
from ovship.cli.output import Output
from ovship.cli.stored_images import inspect, list_, rm

_HELP = IMAGE_GROUPS[ImageOptions]


def pack(
    out: Output,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Its content goes under /models.")],
    tag: Tag,
    image: ImageOptions,
    store: StoreOptions,
    push: Push = False,
) -> None:
    """Make any folder a modelcar image.

    Example: ovship pack models -t registry.example.com/team/smol:1 --push
    """
    result = images.pack(folder, tag, image, store=store, push=push)
    later = "manifests" if image.format == "modelcar" else "inspect"
    out.result(asdict(result), *image_lines("Packed", result), step_after_making(result, store, later))


def engine_image(out: Output, tag: Tag, image: ImageOptions, store: StoreOptions, push: Push = False) -> None:
    """Make an image of `ovship serve`, with no container engine.

    Example: ovship engine-image -t registry.example.com/team/ovship:1 --push
    """
    result = images.engine_image(tag, image, store=store, push=push)
    run = f'Next: docker run -p 8000:8000 -v "$PWD/models:/mnt/models:ro" {result.reference}'
    out.result(asdict(result), *image_lines("Built", result), run if push else step_after_making(result, store))


def push(
    out: Output,
    reference: Ref,
    store: StoreOptions,
    to: Annotated[str | None, typer.Argument(metavar="[AS]", help="Another reference to push it under.")] = None,
    sbom: Annotated[bool, _HELP["sbom"]] = True,
    sign: Annotated[bool, _HELP["sign"]] = False,
    sign_key: Annotated[str | None, _HELP["sign_key"]] = None,
) -> None:
    """Send an image to its registry, except the blobs that are already there.

    Example: ovship push smol:demo registry.example.com/team/smol:1
    """
    result = images.push(reference, to, store=store, sbom=sbom, sign=sign, sign_key=sign_key)
    out.result(asdict(result), *image_lines("Pushed", result), step_after_making(result, store))


def pull(
    out: Output,
    reference: Ref,
    store: StoreOptions,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Unpack /models into this empty folder.")
    ] = None,
    all_platforms: Annotated[
        bool, typer.Option("--all-platforms", help="Fetch every platform of an index, to push it elsewhere.")
    ] = False,
) -> None:
    """Fetch an image from its registry.

    Example: ovship pull registry.example.com/team/smol:1 -o models
    """
    result = images.pull(reference, output, store=store, all_platforms=all_platforms)
    if output:
        ending = [f"  files     {output}", f"Next: ovship serve {shlex.quote(str(output))}"]
    else:
        ending = [next_command(store, "serve", f"oci://{result.reference}")]
    out.result(asdict(result), *image_lines("Pulled", result), *ending)


def save(
    out: Output,
    reference: Ref,
    store: StoreOptions,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The archive to write.")],
) -> None:
    """Write an image as an archive for `docker load` and `podman load`.

    Example: ovship save smol:demo -o smol.tar
    """
    result = images.save(reference, output, store=store)
    out.result(asdict(result), *image_lines("Saved", result), step_after_making(result, store))


COMMANDS = (pack, push, pull, save, inspect, list_, rm, login, logout, engine_image)
