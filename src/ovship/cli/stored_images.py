"""The commands that describe and remove images."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ovship.api import StoreOptions, images
from ovship.cli.image_lines import next_command
from ovship.cli.options import Ref
from ovship.cli.output import Output
from ovship.errors import InputError
from ovship.progress import human_bytes

if TYPE_CHECKING:
    from ovship.modelcar.inspection import ImageInfo


def _model_lines(model: dict[str, Any]) -> list[str]:
    source, checks = model.get("source") or {}, model.get("checks") or {}
    facts = (model.get("task"), (model.get("recipe") or {}).get("weight_format"), model.get("device"))
    rows = {
        "source": f"{source.get('hub_id') or 'a folder'} at {source.get('revision')}",
        "licence": model.get("license"),
        "servers": f"{model.get('target')} or later",
        "quality": ", ".join(f"{name} {value}" for name, value in (model.get("quality") or {}).items()),
        "checks": ", ".join(n if status == "passed" else f"{n} ({status})" for n, status in checks.items())
        or "not run",
    }
    title = f"  model     {model.get('name')} ({', '.join(map(str, filter(None, facts)))})"
    return [title, *(f"    {name:<8}{value}" for name, value in rows.items() if value)]


def _lines(info: "ImageInfo") -> list[str]:
    from ovship.modelcar.annotations import BASE, ENGINE

    compression = "uncompressed" if info.compression == "none" else info.compression
    rows = {
        "digest": info.digest,
        "size": f"{human_bytes(info.size)} in {len(info.layers)} layers, {compression}",
        "platforms": ", ".join(info.platforms),
        "base": info.annotations.get(BASE),
        "engine": ENGINE in info.annotations and f"ovship {info.annotations[ENGINE]}",
        "attached": ", ".join(referrer.get("artifactType", referrer["digest"]) for referrer in info.referrers),
    }
    return [
        f"{info.reference} ({info.format}, in {'its registry' if info.remote else 'the store'})",
        *(f"  {name:<10}{value}" for name, value in rows.items() if value),
        *(line for model in info.models for line in _model_lines(model)),
    ]


def inspect(
    out: Output,
    reference: Ref,
    store: StoreOptions,
    remote: Annotated[bool, typer.Option("--remote", help="Ask the registry, even if the store has it.")] = False,
    sbom: Annotated[bool, typer.Option("--sbom", help="Print only its CycloneDX bill of materials.")] = False,
) -> None:
    """Describe an image, without fetching its weights.

    Example: ovship inspect registry.example.com/team/smol:1
    """
    info = images.inspect(reference, store=store, remote=remote or None)
    if not sbom:
        step = ("pull", info.reference) if info.remote else ("save", info.reference, "-o", "image.tar")
        if info.models:
            step = ("serve", f"oci://{info.reference}")
        out.result(asdict(info), *_lines(info), next_command(store, *step))
    elif info.sbom:
        out.result(info.sbom, json.dumps(info.sbom, indent=2))
    else:
        raise InputError(f"{info.reference} was not made by ovship, so there is no bill of materials for it")


def list_(out: Output, store: StoreOptions) -> None:
    """List the images in the store.

    Example: ovship list
    """
    found = images.list_images(store=store)
    rows = [("REFERENCE", "DIGEST", "SIZE", "MODELS")] + [
        (info.reference, info.digest[:19], human_bytes(info.size), ", ".join(str(m.get("name")) for m in info.models))
        for info in found
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    shown = ("reference", "digest", "size", "format", "platforms", "models")
    out.result(
        {"images": [{name: getattr(info, name) for name in shown} for info in found]},
        *(table if found else ["The store holds no images."]),
        next_command(store, *(("inspect", found[0].reference) if found else ("build", "SOURCE", "-t", "REF"))),
    )


list_.__name__ = "list"


def rm(
    out: Output,
    store: StoreOptions,
    references: Annotated[list[str] | None, typer.Argument(metavar="REF...", help="Images in the store.")] = None,
    unused: Annotated[bool, typer.Option("--unused", help="With no REF, only remove what no image needs.")] = False,
) -> None:
    """Remove images from the store, and the blobs that no other image needs. Registries are not touched.

    Example: ovship rm smol:demo
    """
    if not (references or unused):
        raise InputError("name an image to remove, or pass --unused", hint="`ovship list` shows the stored images.")
    result = images.remove_images(references or [], store=store)
    removed = (f"Removed {name}" for name in result.removed)
    out.result(asdict(result), *removed, f"Freed {human_bytes(result.freed_bytes)}", next_command(store, "list"))
