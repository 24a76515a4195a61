"""Records the tokens that end a reply, wherever the target's server looks for them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ovship.errors import InputError
from ovship.files import json_bytes, read_json, update_json
from ovship.targets.features import SEVERAL_END_TOKENS
from ovship.targets.releases import Release
from ovship.tokenizer.convert import GENERATION_CONFIG, MODEL_CONFIG


def record_end_tokens(folder: Path, facts: Mapping[str, Any], release: Release, label: str) -> None:
    stored = read_json(folder / GENERATION_CONFIG) if (folder / GENERATION_CONFIG).exists() else {}
    generation = {key: value for key, value in stored.items() if value is not None}
    candidates = [generation.get("eos_token_id"), read_json(folder / MODEL_CONFIG).get("eos_token_id")]
    if ends := _token_ids(label, [*candidates, facts["eos_token_id"], facts["turn_end_id"]]):
        if not release.has(SEVERAL_END_TOKENS):
            ends = ends[:1] if facts["turn_end_id"] is None else [facts["turn_end_id"]]
            update_json(folder / MODEL_CONFIG, eos_token_id=ends[0])
        generation["eos_token_id"] = ends if len(ends) > 1 else ends[0]
    (folder / GENERATION_CONFIG).write_bytes(json_bytes(generation))


def _token_ids(label: str, values: list[Any]) -> list[int]:
    ids = [id_ for value in values if value is not None for id_ in (value if isinstance(value, list) else [value])]
    if not all(type(id_) is int for id_ in ids):
        raise InputError(f"{label}: eos_token_id must be a token id or a list of them")
    return list(dict.fromkeys(id_ for id_ in ids if id_ >= 0))
