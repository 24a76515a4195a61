"""Safetensors headers and block reads. Plain reads, since mapped pages count as the process's memory."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ovship.checkpoint.source import Source
from ovship.errors import InputError, UnsupportedModelError
from ovship.files import read_json

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
FLOAT_BYTES = {"BF16": 2, "F16": 2, "F32": 4}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_AGAIN = "Download or copy the file again."


@dataclass(frozen=True)
class TensorHeader:
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class StoredTensor(TensorHeader):
    path: Path
    offset: int

    @property
    def label(self) -> str:
        return f"{self.name} in {self.path}"

    def read_into(self, buffer: memoryview, start: int = 0) -> None:
        """Fill `buffer` from `start` bytes into the tensor. Safe from several threads."""
        with self.path.open("rb") as file:
            file.seek(self.offset + start)
            if file.readinto(buffer) != buffer.nbytes:
                raise InputError(f"{self.path} was cut short while it was being read", hint=_AGAIN)


def shard_names(source: Source) -> list[str]:
    if SINGLE_FILE in source.files:
        return [SINGLE_FILE]
    if INDEX_FILE in source.files:
        shards = read_json(source.path(INDEX_FILE)).get("weight_map")
        if not isinstance(shards, dict) or not all(map(_is_plain_name, shards.values())):
            raise InputError(f"{source.label}: {INDEX_FILE} must map tensors to files beside it")
        return sorted(set(shards.values()))
    if any(name.endswith((".bin", ".pt", ".pth")) for name in source.files):
        raise UnsupportedModelError(f"{source.label} has only pickled weights, and the direct route reads safetensors")
    raise InputError(f"{source.label} has no weights: neither {SINGLE_FILE} nor {INDEX_FILE} is there")


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and Path(name).name == name


def read_tensors(paths: Sequence[Path]) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for path in paths:
        for tensor in _read_header(path):
            if (first := tensors.setdefault(tensor.name, tensor)) is not tensor:
                raise InputError(f"tensor {tensor.name} is in both {first.path} and {path}")
    return tensors


def _read_header(path: Path) -> list[StoredTensor]:
    file_size = path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(8)
        if prefix == b"version ":
            raise InputError(f"{path} is a Git LFS pointer, not the weights", hint="Run `git lfs pull`.")
        header_size = int.from_bytes(prefix, "little")
        if header_size > _MAX_HEADER_BYTES:
            raise InputError(f"{path} is damaged: it does not start with a safetensors header", hint=_AGAIN)
        _require_bytes(path, file_size, 8 + header_size)
        try:
            header = json.loads(file.read(header_size))
            tensors = [
                _parse_entry(name, entry, path, 8 + header_size)
                for name, entry in header.items()
                if name != "__metadata__"
            ]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: bad safetensors header ({error})", hint=_AGAIN) from None
    end = 8 + header_size
    for tensor in sorted(tensors, key=lambda tensor: (tensor.offset, tensor.size)):
        if tensor.offset != end:
            raise InputError(f"{path} is damaged: a gap or an overlap before {tensor.name}", hint=_AGAIN)
        end += tensor.size
    _require_bytes(path, file_size, end)
    return tensors


def _require_bytes(path: Path, size: int, needed: int) -> None:
    if size < needed:
        raise InputError(f"{path} is truncated: it has {size:,} bytes and needs {needed:,}", hint=_AGAIN)


def _parse_entry(name: str, entry: dict[str, list[int]], path: Path, data_start: int) -> StoredTensor:
    dtype, shape, (begin, end) = str(entry["dtype"]), tuple(entry["shape"]), entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (*shape, begin, end)) or end < begin:
        raise ValueError(f"{name} has an impossible shape or place")
    if dtype in FLOAT_BYTES and math.prod(shape) * FLOAT_BYTES[dtype] != end - begin:
        raise ValueError(f"the size of {name} does not match its shape")
    return StoredTensor(name, dtype, shape, end - begin, path, data_start + begin)
