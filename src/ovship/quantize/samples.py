"""The text that calibration and the quality check read, as rows of tokens."""

import math
import re
import tomllib
from collections.abc import Callable
from pathlib import Path

from ovship.errors import InputError
from ovship.files import parse_json, read_text

Sample = str | list[dict[str, str]]
Encode = Callable[[list[Sample]], tuple[list[int], list[list[int]]]]

# Rows, and tokens in a row, for each purpose.
_SHAPES = {"balanced": (4, 128), "budget": (1, 192), "best": (16, 256), "check": (2, 128)}
# Fewer tokens from one sample would be too little context to be typical.
_LEAST_FROM_A_SAMPLE = 64
_LEAST_TOKENS = 128
_PIECE_CHARACTERS = 2000
_MAX_SAMPLES = 256


def _built_in(name: str) -> list[Sample]:
    entries = tomllib.loads(read_text(Path(__file__).with_name("texts") / f"{name}.toml"))["sample"]
    roles = ("user", "assistant")
    return [
        entry.get("text") or [{"role": roles[at % 2], "content": turn} for at, turn in enumerate(entry["chat"])]
        for entry in entries
    ]


def _from_json(value: object, label: str) -> Sample:
    if isinstance(value, dict):
        fields = {key.lower(): item for key, item in value.items()}
        value = fields.get("messages") or fields.get("text")
    if isinstance(value, str):
        return value
    turns = value if isinstance(value, list) else []
    if turns and all(
        isinstance(t, dict) and all(isinstance(t.get(k), str) for k in ("role", "content")) for t in turns
    ):
        return [{"role": turn["role"].strip().lower(), "content": turn["content"]} for turn in turns]
    raise InputError(f'{label} must be a string, or an object with "text" or with "messages" of role and content')


def read_dataset(path: Path) -> list[Sample]:
    """Paragraphs of a text, or lines of JSON. Of a large file, samples from all over it."""
    text = read_text(path)
    found: list[Sample]
    if (
        path.suffix.lower() == ".json"
        and text.lstrip().startswith("[")
        and isinstance(items := parse_json(text, path), list)
    ):
        found = [_from_json(item, f"item {number} of {path}") for number, item in enumerate(items, 1)]
    elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        lines = {f"line {number} of {path}": line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        found = [_from_json(parse_json(line, label), label) for label, line in lines.items()]
    else:
        found = [paragraph.strip("\n") for paragraph in re.split(r"\n\s*\n", text.strip())]
    pieces: list[Sample] = []
    for sample in found:
        starts = range(0, len(sample), _PIECE_CHARACTERS)
        pieces += [sample[at : at + _PIECE_CHARACTERS] for at in starts] if isinstance(sample, str) else [sample]
    # A stride that shares no factor with the count visits every piece once, and its first few are far apart.
    stride = next(
        step
        for step in range(int(len(pieces) * 0.618) + 1, 2 * len(pieces) + 3)
        if math.gcd(step, len(pieces) or 1) == 1
    )
    return [pieces[at * stride % len(pieces)] for at in range(min(len(pieces), _MAX_SAMPLES))]


def _rows(samples: list[Sample], encode: Encode, count: int, length: int) -> list[list[int]]:
    opening, encoded = encode(samples)
    room = length - len(opening)
    share = max(_LEAST_FROM_A_SAMPLE, count * room // len(encoded))
    while sum(min(share, len(ids)) for ids in encoded) < count * room and share < max(map(len, encoded)):
        share += _LEAST_FROM_A_SAMPLE // 4
    tokens = [id_ for ids in encoded for id_ in ids[:share]]
    room = min(room, len(tokens))
    return [opening + tokens[at * room : (at + 1) * room] for at in range(min(count, len(tokens) // max(room, 1)))]


def calibration_rows(dataset: str | None, encode: Encode, purpose: str, context: int | None) -> list[list[int]]:
    samples = read_dataset(Path(dataset)) if dataset else _built_in("calibration")
    count, length = _SHAPES[purpose]
    rows = _rows(samples, encode, count, min(length, context or length)) if samples else []
    if (tokens := sum(map(len, rows))) < min(_LEAST_TOKENS, context or length):
        raise InputError(f"--dataset {dataset} has {tokens} tokens, and calibration needs at least {_LEAST_TOKENS}")
    return rows


def held_out_rows(encode: Encode, context: int) -> list[list[int]]:
    count, length = _SHAPES["check"]
    return _rows(_built_in("held_out"), encode, count, min(length, context))


def long_rows(encode: Encode, length: int) -> list[list[int]]:
    """One long text that every machine has: Python's own language reference."""
    from pydoc_data.topics import topics

    opening, (ids,) = encode(["\n".join(topics[name] for name in sorted(topics))[: length * 8]])
    return [(opening + ids)[:length]]
