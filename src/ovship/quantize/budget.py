"""Spends extra bits on the matrices whose rounding was measured to disturb the model most."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ovship import progress
from ovship.checkpoint.values import Floats, Values
from ovship.graph.layerwise import Layerwise, as_tensor
from ovship.graph.spec import Transformer
from ovship.graph.storage import StoredWeight
from ovship.quantize.calibrate import CalibratedLayer, energy_by_row
from ovship.quantize.search import FEW, Matrix, Search

# The runtime's integer kernels take no smaller group.
_SMALLEST_GROUP = 32
Errors = Mapping[StoredWeight, float]


def _finer(stored: StoredWeight) -> list[StoredWeight]:
    sizes = (size for size in (128, 64, _SMALLEST_GROUP) if size < (stored.group_size or 0))
    groups = [replace(stored, group_size=size) for size in sizes if stored.weight.shape[-1] % size == 0]
    return [*groups, StoredWeight(stored.weight, f"{stored.element_type[0]}8")]


def _rounded(matrix: Matrix, stored: StoredWeight, search: Search) -> tuple[Floats, float]:
    (values, scale, *zero), error = search(matrix, stored)
    steps = values.astype(np.float32) - (zero[0] if zero else 0)
    return (steps * scale.astype(np.float32)).reshape(matrix.raw.shape) / matrix.rows[:, None] / matrix.columns, error


def measure_errors(
    spec: Transformer, stored: Sequence[StoredWeight], tensors: Mapping[str, Values], rows: list[list[int]]
) -> Errors:
    """For each storage of each projection: how far it alone moves its layer's output, relative to that output."""
    model, search, errors = Layerwise(spec, tensors, exact=False, observe=energy_by_row), Search(FEW), {}
    by_name, x = {weight.weight.name: weight for weight in stored}, model.embed(rows)
    projections = [weight for weight in stored if weight.weight.role == "projection"]
    with progress.task("Measuring each matrix's sensitivity", sum(weight.size for weight in projections)) as advance:
        for index in range(spec.layers):
            arrays = model.load_layer(index)
            y, seen = model.layer(index, x, arrays)
            layer = CalibratedLayer(spec, index, tensors, arrays, seen)
            layer.scale_channels({name: found.mean(1) for name, found in layer.seen.items()})
            for weight in (by_name[each.name] for each in spec.layer_weights(index) if each.role == "projection"):
                matrices = layer.matrices(weight)
                rounded, own_errors = zip(*(_rounded(matrix, weight, search) for matrix in matrices), strict=True)
                trial = {layer.own_name(weight): as_tensor(np.stack(rounded).reshape(weight.weight.shape), "F32")}
                moved = np.square(model.layer(index, x, arrays | trial)[0] - y).sum(-1) / (np.square(y).sum(-1) + 1e-20)
                # The output moves in proportion to the weights' own error, so one run serves every storage.
                errors[weight] = float(moved.mean())
                for finer in _finer(weight):
                    share = sum(search(matrix, finer)[1] for matrix in matrices) / (sum(own_errors) + 1e-30)
                    errors[finer] = errors[weight] * share
                advance(weight.size)
            x = y
    return errors


def spend_bytes(stored: Sequence[StoredWeight], errors: Errors, most_bytes: int) -> list[StoredWeight]:
    """Always takes the step that removes the most error for each byte, while it fits."""
    chosen, spare = list(stored), most_bytes - sum(weight.size for weight in stored)
    steps: list[tuple[float, int, int, StoredWeight, StoredWeight]] = []
    ties = itertools.count()

    def offer(at: int) -> None:
        now = chosen[at]
        for finer in _finer(now) if now in errors and now.bits == 4 else []:
            gain = (errors[now] - errors[finer]) / max(finer.size - now.size, 1)
            heapq.heappush(steps, (-gain, at, next(ties), now, finer))

    for at in range(len(chosen)):
        offer(at)
    while steps:
        loss, at, _, before, finer = heapq.heappop(steps)
        if chosen[at] is before and loss < 0 and finer.size - before.size <= spare:
            chosen[at], spare = finer, spare - (finer.size - before.size)
            offer(at)
    return chosen


def spend_share(stored: Sequence[StoredWeight], errors: Errors, share: float) -> list[StoredWeight]:
    """Gives 8 bits to at most this share of the projections' weights."""
    projections = [weight for weight in stored if weight in errors]
    spare, wider = share * sum(weight.weight.count for weight in projections), {}
    for weight in sorted(projections, key=lambda weight: -errors[weight] / weight.weight.count):
        if weight.weight.count <= spare:
            wider[weight], spare = _finer(weight)[-1], spare - weight.weight.count
    return [wider.get(weight, weight) for weight in stored]
