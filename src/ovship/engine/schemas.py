"""Finds the parts of a JSON schema that the runtime's grammar would pass over without a word."""

from collections.abc import Iterator, Mapping
from typing import Any

from ovship.errors import InputError

_UNENFORCED = (
    "not", "if", "uniqueItems", "contains", "multipleOf", "dependentRequired", "dependentSchemas", "dependencies",
    "$dynamicRef",
)  # fmt: skip
_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")


def _unenforced(schema: Any) -> Iterator[str]:
    if not isinstance(schema, Mapping):
        return
    yield from (name for name in _UNENFORCED if schema.get(name, False) is not False)
    if isinstance(parts := schema.get("allOf"), list) and len(parts) > 1:
        yield "allOf with several schemas"
    if not str(schema.get("$ref", "#")).startswith("#"):
        yield "$ref to another document"
    inner = [schema.get(name) for name in _ONE_SCHEMA]
    inner += [part for name in _LISTS if isinstance(schema.get(name), list) for part in schema[name]]
    inner += [part for name in _MAPS if isinstance(schema.get(name), Mapping) for part in schema[name].values()]
    for part in inner:
        yield from _unenforced(part)


def require_enforceable(schema: Mapping[str, Any] | None) -> None:
    if keyword := next(_unenforced(schema), None):
        raise InputError(f"the JSON schema cannot be enforced: {keyword} is not supported")
