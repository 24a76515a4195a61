"""A CycloneDX bill of materials, made from an image's manifest alone, so any later push attaches the same one."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from ovship.files import json_bytes
from ovship.modelcar.annotations import BASE, ENGINE, ENGINE_PACKAGES, LICENSES, PACKING, headlines_of
from ovship.oci.documents import TITLE, Descriptor, Manifest

MEDIA_TYPE = "application/vnd.cyclonedx+json"
FILE_NAME = "sbom.cdx.json"
# The Hub's commonest licence names, as SPDX spells them. Any other is given by name.
_SPDX = ("Apache-2.0", "MIT", "BSD-2-Clause", "BSD-3-Clause", "CC0-1.0", "CC-BY-4.0", "CC-BY-SA-4.0", "CC-BY-NC-4.0")


def _licences(text: str | None) -> dict[str, Any]:
    known = {name.lower(): name for name in _SPDX}
    names = text.split(" AND ") if text else []
    entries = [{"license": {"id": known[n.lower()]} if n.lower() in known else {"name": n}} for n in names]
    return {"licenses": entries} if entries else {}


def _properties(facts: Mapping[str, Any], prefix: str) -> Iterator[dict[str, str]]:
    for name, value in facts.items():
        if isinstance(value, dict):
            yield from _properties(value, f"{prefix}:{name}")
        elif value is not None:
            yield {"name": f"{prefix}:{name}", "value": str(value).lower() if isinstance(value, bool) else str(value)}


def _model(headline: dict[str, Any]) -> dict[str, Any]:
    source = headline.get("source") or {}
    hub_id, revision = source.get("hub_id"), str(source.get("revision", ""))
    original = {"type": "machine-learning-model", "name": hub_id or "a local checkpoint", "version": revision}
    if hub_id:
        original["purl"] = f"pkg:huggingface/{quote(str(hub_id))}@{quote(revision)}"
    parameters = {"task": headline.get("task"), "modelArchitecture": source.get("architecture")}
    facts = {name: value for name, value in headline.items() if name not in ("name", "license", "source", "task")}
    return {
        "type": "machine-learning-model",
        "name": headline.get("name", ""),
        "version": revision,
        **_licences(headline.get("license")),
        "pedigree": {"ancestors": [original]},
        "modelCard": {"modelParameters": {name: value for name, value in parameters.items() if value}},
        "properties": list(_properties(facts, "ovship")),
    }


def _software(manifest: Manifest) -> Iterator[dict[str, str]]:
    annotations = manifest.annotations or {}
    if BASE in annotations:
        yield {"type": "container", "name": annotations[BASE], "description": "The base image"}
    if ENGINE in annotations:
        yield {"type": "application", "name": "ovship", "version": annotations[ENGINE]}
    for layer in manifest.layers:
        for pin in (layer.annotations or {}).get(ENGINE_PACKAGES, "").split():
            name, _, version = pin.partition("==")
            yield {"type": "library", "name": name, "version": version, "purl": f"pkg:pypi/{name}@{quote(version)}"}


def bill_of_materials(top: Descriptor, manifest: Manifest) -> bytes | None:
    """None for an image that ovship did not make. It holds no time or serial number, so it is reproducible."""
    annotations = manifest.annotations or {}
    if PACKING not in annotations:
        return None
    image = {
        "type": "container",
        "name": annotations.get(TITLE, "model"),
        "version": top.digest,
        "hashes": [{"alg": "SHA-256", "content": top.digest.removeprefix("sha256:")}],
        **_licences(annotations.get(LICENSES)),
    }
    return json_bytes(
        {
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {"tools": {"components": [{"type": "application", "name": "ovship"}]}, "component": image},
            "components": [*map(_model, headlines_of(annotations)), *_software(manifest)],
        }
    )
