"""Weights from the checkpoint through the kernels, a block at a time, in the order of the weights file."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import openvino
from numpy.typing import NDArray

from ovship.checkpoint.tensors import FLOAT_BYTES
from ovship.checkpoint.values import RAW_TYPES, Values, to_float32
from ovship.graph.layerwise import as_tensor
from ovship.graph.storage import BITS, Part, StoredWeight
from ovship.quantize import ranges
from ovship.quantize.kernels import KernelShape, compile_kernel, pack_nibbles

# One thread hashes and writes, and it cannot keep up with more than this.
_MAX_THREADS = 4
T = TypeVar("T")


@dataclass(frozen=True)
class _Block:
    parts: list[NDArray[Any]]
    peak: float


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def in_order(jobs: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Like `Executor.map`, but only a few results exist at a time."""
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[T]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _Encoder:
    """Each thread has its own request and input buffer for each kernel."""

    def __init__(self, shapes: Iterable[KernelShape], threads: int) -> None:
        core = openvino.Core()
        self._kernels = {shape: compile_kernel(core, shape, threads) for shape in shapes}
        self._local = threading.local()

    def encode(self, tensor: Values, stored: StoredWeight, first_group: int, groups: int) -> _Block:
        shape = _kernel_shape(tensor, stored)
        if shape:
            request, buffer = self._request(shape)
        else:
            buffer = np.empty((groups, stored.group_width), RAW_TYPES[tensor.dtype])
        # A short block leaves old rows at the end of the buffer; their results are dropped.
        raw = buffer[:groups]
        tensor.read_into(raw.data.cast("B"), first_group * stored.group_width * FLOAT_BYTES[tensor.dtype])
        largest = ranges.peak(raw, tensor.dtype)
        ranges.require_storable(largest, tensor, stored)
        if not shape:
            return _Block([to_float32(raw, tensor.dtype) if stored.element_type == "f32" else raw], largest)
        request.start_async()
        request.wait()
        values, *others = (output.data[:groups] for output in request.output_tensors)
        values = pack_nibbles(values) if stored.bits == 4 else values.copy()
        return _Block([values, *(other.copy() for other in others)], largest)

    def _request(self, shape: KernelShape) -> tuple[openvino.InferRequest, NDArray[Any]]:
        requests = vars(self._local)
        if (key := repr(shape)) not in requests:
            request = self._kernels[shape].create_infer_request()
            buffer = np.zeros((shape.groups, shape.group_width), RAW_TYPES[shape.source_dtype])
            request.set_input_tensor(as_tensor(buffer, shape.source_dtype))
            requests[key] = (request, buffer)
        pair: tuple[openvino.InferRequest, NDArray[Any]] = requests[key]
        return pair


def _kernel_shape(tensor: Values, stored: StoredWeight) -> KernelShape | None:
    if stored.element_type in ("f32", tensor.dtype.lower()):
        return None
    return KernelShape(tensor.dtype, stored.element_type, stored.group_width)


def _blocks(tensor: Values, stored: StoredWeight) -> list[tuple[int, int]]:
    total = stored.weight.count // stored.group_width
    step = KernelShape(tensor.dtype, stored.element_type, stored.group_width).groups
    return [(first, min(step, total - first)) for first in range(0, total, step)]


def stream_weights(stored: Sequence[StoredWeight], tensors: Mapping[str, Values]) -> Iterator[memoryview]:
    """The bytes of the weights file, laid out as `part_places` says."""
    pairs = [(tensors[weight.weight.name], weight) for weight in stored]
    threads = thread_count()
    encoder = _Encoder({shape for pair in pairs if (shape := _kernel_shape(*pair))}, threads)
    jobs = (partial(encoder.encode, *pair, *block) for pair in pairs for block in _blocks(*pair))
    results = in_order(jobs, threads)
    for tensor, weight in pairs:
        values_part, *other_parts = weight.parts()
        others, largest = [], 0.0
        for block in islice(results, len(_blocks(tensor, weight))):
            yield block.parts[0].data.cast("B")
            others.append(block.parts[1:])
            largest = max(largest, block.peak)
        if weight.weight.role != "vector":
            ranges.require_not_vanishing(largest, tensor)
        yield memoryview(bytes(values_part.padding))
        for part, pieces in zip(other_parts, zip(*others, strict=True), strict=True):
            yield from part_bytes(part, pieces)


def part_bytes(part: Part, pieces: Sequence[NDArray[Any]]) -> Iterator[memoryview]:
    joined = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    yield (pack_nibbles(joined) if BITS[part.element_type] == 4 else joined).reshape(-1).view(np.uint8).data
    yield memoryview(bytes(part.padding))
