"""What the image commands say at their end."""

import shlex
from typing import TYPE_CHECKING

from ovship.api import StoreOptions
from ovship.cli.summaries import image_line

if TYPE_CHECKING:
    from ovship.modelcar.store import ImageResult


def next_command(store: StoreOptions, *words: str) -> str:
    """With the options that it needs to find the same image."""
    options = [
        *(["--layout", str(store.layout)] if store.layout else []),
        *(["--plain-http"] if store.plain_http else []),
        *(["--ca-file", str(store.ca_file)] if store.ca_file else []),
    ]
    return f"Next: {shlex.join(['ovship', *words, *options])}"


def image_lines(verb: str, image: "ImageResult") -> list[str]:
    attached = [name for name, there in (("a bill of materials", image.sbom), ("a signature", image.signed)) if there]
    rows = {"attached": " and ".join(attached), "archive": image.archive}
    return [image_line(verb, image), *(f"  {name:<10}{value}" for name, value in rows.items() if value)]


def step_after_making(image: "ImageResult", store: StoreOptions, once_pushed: str = "manifests") -> str:
    from ovship.oci.reference import Reference

    if image.uploaded_bytes is not None:
        return next_command(store, once_pushed, image.reference)
    if image.archive:
        return f"Next: {shlex.join(['docker', 'load', '-i', image.archive])}"
    elsewhere = [] if Reference.parse(image.reference).host else [f"registry.example.com/{image.reference}"]
    return next_command(store, "push", image.reference, *elsewhere)
