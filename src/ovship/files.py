"""Reading and writing the text, JSON and large files that every layer handles."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ovship.errors import InputError
from ovship.progress import human_bytes

CHUNK_BYTES = 1 << 20
# The largest real tokenizer.json is about 35 MB.
MAX_TEXT_BYTES = 256_000_000


def read_text(path: Path) -> str:
    try:
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise InputError(f"{path} is {human_bytes(size)}; the limit is {human_bytes(MAX_TEXT_BYTES)}")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start})", hint="Save it as UTF-8.") from None


def parse_json(text: str, label: object) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label} is not valid JSON: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    if not isinstance(document := parse_json(read_text(path), path), dict):
        raise InputError(f"{path} must hold a JSON object")
    return document


def read_json_list(path: Path) -> list[dict[str, Any]]:
    document = parse_json(read_text(path), path)
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise InputError(f"{path} must hold a list of JSON objects")
    return document


def update_json(path: Path, **changes: object) -> None:
    path.write_bytes(json_bytes(read_json(path) | changes))


def json_bytes(document: object) -> bytes:
    """ASCII only, because OVMS opens these files in the locale's encoding."""
    return json.dumps(document, indent=2).encode() + b"\n"


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def write_hashed(path: Path, chunks: Iterable[bytes | memoryview]) -> str:
    """Write a file and return its SHA-256, which saves reading it again."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """A stable name for any JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
