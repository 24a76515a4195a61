"""Finds each of a spec's weights among a checkpoint's tensors."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, TypeVar

from ovship.checkpoint.adapter import Adapter
from ovship.checkpoint.tensors import FLOAT_BYTES
from ovship.errors import InputError, UnsupportedModelError
from ovship.graph.spec import EMBEDDINGS, HEAD, Transformer, Weight

if TYPE_CHECKING:
    from ovship.checkpoint.values import Values

T = TypeVar("T")
_ROWS_AT_A_TIME = 1024


def _by_plain_name(spec: Transformer, found: Mapping[str, T]) -> dict[str, T]:
    def plain(name: str) -> str:
        # The first BERT checkpoints kept TensorFlow's names.
        return name.removeprefix(spec.prefix).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    return {plain(name): value for name, value in found.items()}


def _some(names: list[str]) -> str:
    return names[0] + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


def _table_name(spec: Transformer) -> str:
    return spec.origin(spec, Weight(EMBEDDINGS, (spec.vocabulary, spec.width), "embedding")).tensors[0]


def require_same_names(spec: Transformer, names: Collection[str], label: str) -> None:
    """No tensor is left over, and every weight has its tensors."""
    found = _by_plain_name(spec, {name: name for name in names})
    if spec.tied and HEAD in found:
        found.setdefault(_table_name(spec), found.pop(HEAD))
    needed = dict.fromkeys(name for weight in spec.weights() for name in spec.origin(spec, weight).tensors)
    unused = re.compile(spec.derived_tensors)
    if extra := [name for plain, name in found.items() if plain not in needed and not unused.fullmatch(plain)]:
        raise UnsupportedModelError(f"{label}: the direct route has no place for the tensor {_some(extra)}")
    if missing := [name for name in needed if name not in found]:
        has_prefix = any(name.startswith(spec.prefix) for name in names) and missing[0] != HEAD
        raise InputError(
            f"{label}: the tensor {spec.prefix * has_prefix}{_some(missing)} is missing",
            hint="The checkpoint is incomplete, or config.json belongs to another model.",
        )


def match_tensors(
    spec: Transformer, found: Mapping[str, "Values"], label: str, adapter: Adapter | None = None
) -> dict[str, "Values"]:
    require_same_names(spec, found, label)
    tensors, table = _by_plain_name(spec, found), _table_name(spec)
    tied = spec.tied and spec.output == "logits"
    if tied and HEAD in tensors and not _same_values(tensors.setdefault(table, tensors[HEAD]), tensors[HEAD]):
        raise InputError(
            f"{label}: config.json ties {HEAD} to the embeddings, but the checkpoint holds different ones",
            hint="Set tie_word_embeddings to false to use it.",
        )
    if adapter:
        changes = adapter.changes(tensors | ({HEAD: tensors[table]} if tied else {}), spec.prefix)
        if tied and changes.keys() & {HEAD, table}:
            raise InputError(
                f"{adapter.source.label} changes the embeddings or the head, which its base ties together",
                hint="Merge it with PEFT into an untied copy, and export that.",
            )
        tensors |= changes
        require_same_names(spec, tensors, adapter.source.label)
    return {weight.name: _assembled(spec, weight, tensors, label) for weight in spec.weights()}


def _assembled(spec: Transformer, weight: Weight, tensors: Mapping[str, "Values"], label: str) -> "Values":
    from ovship.checkpoint.values import adjusted, rows_of, stacked, transposed

    origin, is_stack = spec.origin(spec, weight), len(weight.shape) == 3
    rows, *rest = weight.shape[is_stack:]
    shape = (origin.fused_rows or rows, *rest)[:: -1 if origin.transposed else 1]
    parts = [tensors[name] for name in origin.tensors]
    for part in parts:
        if part.dtype not in FLOAT_BYTES:
            raise UnsupportedModelError(f"the tensor {part.label} is {part.dtype}, not BF16, F16 or F32")
        if part.shape != shape:
            raise InputError(f"the tensor {part.label} is {part.shape}, and {label}'s config.json implies {shape}")
    if len({part.dtype for part in parts}) > 1:
        parts = [adjusted(part, lambda _: 0.0) for part in parts]
    values = stacked(parts) if is_stack else parts[0]
    values = transposed(values) if origin.transposed else values
    values = rows_of(values, origin.first_row, rows) if origin.fused_rows else values
    return adjusted(values, lambda _: 1.0) if origin.plus_one else values


def _same_values(a: "Values", b: "Values") -> bool:
    from ovship.checkpoint.values import read_raw

    blocks = [(first, min(_ROWS_AT_A_TIME, a.shape[0] - first)) for first in range(0, a.shape[0], _ROWS_AT_A_TIME)]
    alike = (a.dtype, a.shape) == (b.dtype, b.shape) and a.dtype in FLOAT_BYTES
    return a is b or (alike and all((read_raw(a, *block) == read_raw(b, *block)).all() for block in blocks))
