"""`ovship.yaml`: all of it is read and checked before anything is built."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ovship.checkpoint.source import HUB_SCHEME, default_name
from ovship.deploy.build_schema import (
    DEFAULTS_KEYS,
    EXPORT_KEYS,
    IMAGE_KEYS,
    MEMBER_KEYS,
    MEMBERS,
    MODEL_KEYS,
    STORE_KEYS,
)
from ovship.deploy.checkpoints import UNCONVERTED_OPTIONS, require_no_conversion
from ovship.deploy.located_yaml import Located, read_yaml
from ovship.deploy.options import OPENVINO_RUNTIMES
from ovship.deploy.recipes import ImageRecipe, Member
from ovship.errors import InputError
from ovship.export.options import ExportOptions, require_valid_name
from ovship.export.serving import requested_fields
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.oci.reference import Reference
from ovship.targets.releases import find_release

MAX_MODELS = 1_000
MAX_PER_MODEL = 100
"""Of tags, and of sources."""
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^${}]*))?\}", re.ASCII)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_LAYOUT_SCHEME = "oci-layout:"
_MAY_BE_PATHS = ("sign_key", "dataset", "speaker_path", "vocoder")
Keys = Mapping[str, Located]


def _expand(text: str, place: Located) -> str:
    def substitute(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1]) or match[2]) is None:
            raise place.error(f"the variable {match[1]} is not set", f"Set it, or write ${{{match[1]}:-default}}.")
        return value

    return _VARIABLE.sub(substitute, text)


def _beside(place: Located, path: str | Path) -> Path:
    return place.path.absolute().parent / os.path.expanduser(path)


def _value(place: Located) -> Any:
    """Paths are relative to the file, so that it means the same from any folder."""
    value = place.value(MODEL_KEYS[place.key])
    if isinstance(value, Path):
        return _beside(place, value)
    if place.key in _MAY_BE_PATHS and value and os.path.exists(_beside(place, value)):
        return str(_beside(place, value))
    if place.key == "base" and value and value.startswith(_LAYOUT_SCHEME):
        return f"{_LAYOUT_SCHEME}{_beside(place, value.removeprefix(_LAYOUT_SCHEME))}"
    if place.key in ("source", "draft_source") and value is not None and not value.startswith(HUB_SCHEME):
        if not value.strip():
            raise place.error("expected a Hub id or a folder")
        is_on_hub = _HUB_ID.fullmatch(value) and not os.path.exists(_beside(place, value))
        return f"{HUB_SCHEME}{value}" if is_on_hub else str(_beside(place, value))
    return value


@contextmanager
def _blamed(entry: Located, keys: Keys) -> Iterator[None]:
    """The option classes speak of flags. Their errors are put on the line of the first one that they name."""
    try:
        yield
    except InputError as error:

        def as_keys(text: str) -> str:
            return re.sub(r"--([a-z][a-z0-9-]*)", lambda match: match[1].replace("-", "_"), text)

        message = as_keys(error.message)
        named = [keys[word] for word in re.findall(r"\w+", message) if word in keys]
        place = named[0] if named else entry
        raise place.error(message, error.hint and as_keys(error.hint)) from None


def _chosen(keys: Keys, overrides: Mapping[str, Any], names: Mapping[str, object]) -> dict[str, Any]:
    values = {name: _value(place) for name, place in keys.items() if name in names}
    return values | {name: value for name, value in overrides.items() if name in names}


def _member(entry: Located, keys: Keys, overrides: Mapping[str, Any], runtime: str) -> Member:
    if "source" not in keys:
        raise entry.error("source is missing")
    source, values = _value(keys["source"]), _chosen(keys, overrides, EXPORT_KEYS)
    with _blamed(entry, keys):
        options = ExportOptions(**values)
        require_valid_name(default_name(source) if options.name is None else options.name, "name")
        if runtime in OPENVINO_RUNTIMES:
            requested_fields(options, find_release(options.target))
        else:
            require_no_conversion(options, runtime)
    return Member(source, options)


def _tags(place: Located) -> list[str]:
    tags = [_expand(tag, place) for tag in _value(place)]
    if len(tags) > MAX_PER_MODEL:
        raise place.error(f"more than the limit of {MAX_PER_MODEL}")
    with _blamed(place, {}):
        references = [Reference.parse(tag) for tag in tags]
    if any(reference.digest for reference in references):
        raise place.error("a new image takes a tag, not a digest")
    return list(dict.fromkeys(map(str, references)))


def _members(entry: Located, own: Keys, keys: Keys, overrides: Mapping[str, Any], runtime: str) -> list[Member]:
    if MEMBERS not in own:
        return [_member(entry, keys, overrides, runtime)]
    if "source" in own or runtime not in OPENVINO_RUNTIMES:
        raise own[MEMBERS].error("it cannot be used with source" if "source" in own else f"{runtime} takes one source")
    if "name" not in own:
        raise entry.error(f"an image with {MEMBERS} needs a name")
    if len(items := own[MEMBERS].items()) > MAX_PER_MODEL:
        raise own[MEMBERS].error(f"more than the limit of {MAX_PER_MODEL}")
    shared, members = {key: place for key, place in keys.items() if key != "name"}, {}
    for item in items:
        member = _member(item, shared | item.mapping(MEMBER_KEYS), overrides, runtime)
        if (name := (member.options.name or default_name(member.source)).casefold()) in members:
            raise item.error(f"the image already has a model named {name}", "Give each its own name.")
        members[name] = member
    return list(members.values())


def _recipe(entry: Located, own: Keys, defaults: Keys, overrides: Mapping[str, Any]) -> ImageRecipe:
    if "tags" not in own:
        raise entry.error("tags is missing")
    runtime = _chosen({**defaults, **own}, overrides, {"runtime": None}).get("runtime", "ovms")
    if runtime not in OPENVINO_RUNTIMES:
        moot = EXPORT_KEYS.keys() - UNCONVERTED_OPTIONS
        defaults = {key: place for key, place in defaults.items() if key not in moot}
    keys = {**defaults, **own}
    members = _members(entry, own, keys, overrides, runtime)
    image_values, store_values = _chosen(keys, overrides, IMAGE_KEYS), _chosen(keys, overrides, STORE_KEYS)
    with _blamed(entry, keys):
        image, store = ImageOptions(**image_values), StoreOptions(**store_values)
    name = ("name" in own and _value(own["name"])) or default_name(members[0].source)
    return ImageRecipe(name, _tags(own["tags"]), members, image, store, runtime)


def read_build_file(path: Path, overrides: Mapping[str, Any]) -> list[ImageRecipe]:
    """`overrides` beat the file's own values."""
    if path.is_dir():
        path /= "ovship.yaml"
    document = read_yaml(path)
    top = document.mapping(("defaults", "models"))
    if "models" not in top:
        raise document.error("models is missing")
    defaults = top["defaults"].mapping(DEFAULTS_KEYS) if "defaults" in top else {}
    for place in defaults.values():
        _value(place)  # even one that every model replaces
    if len(entries := top["models"].items()) > MAX_MODELS:
        raise top["models"].error(f"more than the limit of {MAX_MODELS:,}")
    recipes: list[ImageRecipe] = []
    first_lines: dict[tuple[str, str], int] = {}
    for entry in entries:
        own = entry.mapping([*MODEL_KEYS, MEMBERS])
        recipes.append(recipe := _recipe(entry, own, defaults, overrides))
        for key, value in [("name", recipe.name), *(("tags", tag) for tag in recipe.tags)]:
            if (key, value) in first_lines:
                raise own.get(key, entry).error(
                    f"{value} is already used by the model on line {first_lines[key, value]}",
                    f"Give each model its own {key}.",
                )
            first_lines[key, value] = entry.line
    return recipes


def select(recipes: Sequence[ImageRecipe], only: Sequence[str]) -> list[ImageRecipe]:
    """By name, else by position from 0, as an indexed Job counts."""
    positions = {str(index): index for index in range(len(recipes))}
    positions |= {recipe.name: index for index, recipe in enumerate(recipes)}
    if unknown := [name for name in only if name not in positions]:
        raise InputError(
            f"--only {unknown[0]!r}: the file has no such model",
            hint=f"Use a position from 0 to {len(recipes) - 1}, or one of: {', '.join(r.name for r in recipes)}.",
        )
    return [recipes[index] for index in sorted({positions[name] for name in only})] if only else list(recipes)
