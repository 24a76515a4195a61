"""The keys of `ovship.yaml`, which are the fields of the option classes, and their JSON Schema."""

from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter

from ovship.deploy.options import BuildRuntime
from ovship.export.options import ExportOptions, flag
from ovship.files import json_bytes
from ovship.modelcar.options import ImageOptions, StoreOptions

EXPORT_KEYS: dict[str, Any] = {field.name: field.type for field in fields(ExportOptions)}
IMAGE_KEYS: dict[str, Any] = {field.name: field.type for field in fields(ImageOptions)}
STORE_KEYS: dict[str, Any] = {field.name: field.type for field in fields(StoreOptions)}

_OPTION_KEYS = EXPORT_KEYS | IMAGE_KEYS | STORE_KEYS | {"runtime": BuildRuntime}
DEFAULTS_KEYS = {key: kind for key, kind in _OPTION_KEYS.items() if key not in ("name", "archive")}
MEMBER_KEYS = {"source": str} | EXPORT_KEYS
MODEL_KEYS = {"source": str, "tags": list[str]} | _OPTION_KEYS
MEMBERS = "sources"

_DESCRIPTIONS = {
    "source": "org/name, hf://org/name, or a folder relative to this file.",
    "tags": "The image's references. ${NAME} and ${NAME:-default} come from the environment.",
    "name": "The name that clients ask for, and that --only takes.",
}
# The file's reader takes these as the text that was written, and an editor sees a number.
_OFTEN_NUMBERS = ("target", "revision", "name")


def _property(key: str, kind: Any) -> dict[str, Any]:
    schema = TypeAdapter(kind).json_schema()
    choices = schema.get("anyOf", [schema])
    if any(choice.get("type") == "array" for choice in choices):
        choices = [*choices, {"type": "string"}]
    if key in _OFTEN_NUMBERS:
        choices = [*choices, {"type": "number"}]
    description = _DESCRIPTIONS.get(key, f"See {flag(key)} in `ovship build --help`.")
    return {"description": description} | (choices[0] if len(choices) == 1 else {"anyOf": choices})


def _object(keys: dict[str, Any], *required: str, **more: object) -> dict[str, Any]:
    properties = {key: {"$ref": f"#/$defs/{key}"} for key in keys}
    return {"type": "object", "properties": properties | more, "required": required, "additionalProperties": False}


def _list(item: dict[str, Any], description: str) -> dict[str, Any]:
    return {"description": description, "type": "array", "minItems": 1, "items": item}


def json_schema() -> str:
    members = _list(_object(MEMBER_KEYS, "source"), "Several models in one image.")
    model = _object(MODEL_KEYS, "tags", **{MEMBERS: members})
    model |= {"oneOf": [{"required": ["source"]}, {"required": [MEMBERS]}], "dependentRequired": {MEMBERS: ["name"]}}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ovship.yaml",
        **_object({}, "models", defaults=_object(DEFAULTS_KEYS), models=_list(model, "An image for each.")),
        "$defs": {key: _property(key, kind) for key, kind in MODEL_KEYS.items()},
    }
    return json_bytes(schema).decode()
