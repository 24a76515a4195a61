"""A checkpoint's tensors without its weights. A file on the Hub is read by a range request."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ovship.checkpoint.source import Source
from ovship.checkpoint.tensors import INDEX_FILE, SINGLE_FILE, TensorHeader, read_tensors, shard_names
from ovship.files import read_json

_PARALLEL_READS = 16


def _is_here(source: Source, file: str) -> bool:
    return not source.hub_id or (source.folder / file).is_file()


def read_headers(source: Source, files: Sequence[str]) -> list[TensorHeader]:
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        return [tensor for tensors in pool.map(partial(_read_header, source), files) for tensor in tensors]


def _read_header(source: Source, file: str) -> list[TensorHeader]:
    if _is_here(source, file):
        return list(read_tensors([source.path(file)]).values())
    from ovship.checkpoint import hub

    return hub.read_header(str(source.hub_id), str(source.commit), file)


def tensor_names(source: Source) -> list[str]:
    shards = shard_names(source)
    if all(_is_here(source, name) for name in shards):
        return list(read_tensors([source.path(name) for name in shards]))
    if shards == [SINGLE_FILE]:
        return [tensor.name for tensor in _read_header(source, SINGLE_FILE)]
    # One request, where the shards' own headers would take one each.
    return list(read_json(source.path(INDEX_FILE))["weight_map"])
