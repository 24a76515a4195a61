"""Tensors made from stored ones. Each is read a block at a time, as a stored one is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ovship.checkpoint.tensors import FLOAT_BYTES

RAW_TYPES = {"BF16": np.uint16, "F16": np.uint16, "F32": np.uint32}
Floats = NDArray[np.float32]
# A strip this high is transposed within the processor's cache, up to ten times faster than a whole matrix.
_STRIP_ROWS = 64


class Values(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read_into(self, buffer: memoryview, start: int = 0) -> None:
        """Fill `buffer` from `start` bytes into the tensor. Safe from several threads."""


def to_float32(raw: NDArray[Any], dtype: str) -> Floats:
    if dtype == "BF16":
        return (raw.astype(np.uint32) << 16).view(np.float32)
    return raw.view(np.float16 if dtype == "F16" else np.float32).astype(np.float32, copy=False)


def _row_bytes(values: Values) -> int:
    return math.prod(values.shape[1:]) * FLOAT_BYTES[values.dtype]


def read_raw(values: Values, first_row: int = 0, rows: int | None = None) -> NDArray[Any]:
    raw = np.empty((rows or values.shape[0], *values.shape[1:]), RAW_TYPES[values.dtype])
    values.read_into(raw.data.cast("B"), first_row * _row_bytes(values))
    return raw


def read_floats(values: Values, first_row: int = 0, rows: int | None = None) -> Floats:
    return to_float32(read_raw(values, first_row, rows), values.dtype)


@dataclass(frozen=True, eq=False)
class _Derived:
    label: str
    dtype: str
    shape: tuple[int, ...]
    fill: Callable[[memoryview, int], None]

    def read_into(self, buffer: memoryview, start: int = 0) -> None:
        self.fill(buffer, start)


def rows_of(whole: Values, first_row: int, rows: int) -> _Derived:
    def fill(buffer: memoryview, start: int) -> None:
        whole.read_into(buffer, start + first_row * _row_bytes(whole))

    return _Derived(whole.label, whole.dtype, (rows, *whole.shape[1:]), fill)


def stacked(parts: Sequence[Values]) -> Values:
    """Of parts with one shape and type."""
    first = parts[0]
    size = first.shape[0] * _row_bytes(first)

    def fill(buffer: memoryview, start: int) -> None:
        while buffer.nbytes:
            index, offset = divmod(start, size)
            taken = min(buffer.nbytes, size - offset)
            parts[index].read_into(buffer[:taken], offset)
            buffer, start = buffer[taken:], start + taken

    return _Derived(f"{first.label} (or a later expert)", first.dtype, (len(parts), *first.shape), fill)


def _by_rows(label: str, dtype: str, shape: tuple[int, ...], make: Callable[[slice], NDArray[Any]]) -> Values:
    row_bytes = math.prod(shape[1:]) * FLOAT_BYTES[dtype]

    def fill(buffer: memoryview, start: int) -> None:
        first, stop = start // row_bytes, -(-(start + buffer.nbytes) // row_bytes)
        buffer[:] = make(slice(first, stop)).data.cast("B")[start - first * row_bytes :][: buffer.nbytes]

    return _Derived(label, dtype, shape, fill)


@lru_cache(maxsize=2)
def _whole(matrix: _Derived) -> NDArray[Any]:
    return read_raw(matrix)


def transposed(matrix: Values) -> Values:
    """The one kind that is held whole, since each of its rows is spread over the stored tensor."""

    def make(rows: slice) -> NDArray[Any]:
        columns = _whole(own)[:, rows]
        turned = np.empty(columns.shape[::-1], columns.dtype)
        for at in range(0, len(columns), _STRIP_ROWS):
            turned[:, at : at + _STRIP_ROWS] = columns[at : at + _STRIP_ROWS].T
        return turned

    # A key of its own, so that another export of a changed file cannot meet this one's content.
    own = rows_of(matrix, 0, matrix.shape[0])
    return _by_rows(matrix.label, matrix.dtype, matrix.shape[::-1], make)


def adjusted(base: Values, change: Callable[[slice], Floats | float]) -> Values:
    """`base` in f32, plus what `change` gives for those rows."""

    def make(rows: slice) -> Floats:
        return read_floats(base, rows.start, rows.stop - rows.start) + change(rows)

    return _by_rows(base.label, "F32", base.shape, make)
