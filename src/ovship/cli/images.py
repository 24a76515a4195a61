from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ovship import api
from ovship.cli.options import Push, Ref, Tag
from ovship.cli.output import Output
from ovship.cli.summaries import image_line


def pack(
    out: Output,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Its content goes under /models.")],
    tag: Tag,
    image: api.ImageOptions,
    store: api.StoreOptions,
    push: Push = False,
) -> None:
    """Make any folder a modelcar image."""
    result = api.pack(folder, tag, image, store=store, push=push)
    out.result(asdict(result), image_line("Packed", result))


def push(out: Output, reference: Ref, store: api.StoreOptions) -> None:
    """Send an image to its registry, except the blobs that are already there."""
    result = api.push(reference, store=store)
    out.result(asdict(result), image_line("Pushed", result))


def pull(
    out: Output,
    reference: Ref,
    store: api.StoreOptions,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Unpack /models into this empty folder.")
    ] = None,
) -> None:
    """Fetch an image from its registry."""
    result = api.pull(reference, output, store=store)
    out.result(asdict(result), image_line("Pulled", result), *([f"  files     {output}"] if output else []))


COMMANDS = (pack, push, pull)
