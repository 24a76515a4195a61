"""The direct route: the graph comes from the config, and the weights stream from safetensors."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from ovship import progress
from ovship.checkpoint.source import Source
from ovship.checkpoint.tensors import FLOAT_BYTES, StoredTensor, read_tensors, shard_names
from ovship.errors import InputError, UnsupportedModelError
from ovship.export.options import ExportOptions
from ovship.files import CHUNK_BYTES, write_hashed
from ovship.graph.families import describe
from ovship.graph.reader import MODEL_BIN, MODEL_XML
from ovship.graph.spec import EMBEDDINGS, HEAD, Decoder
from ovship.quantize.recipe import WHOLE_ROW, Recipe, fit_group_size
from ovship.report import RecipeRecord
from ovship.sizing.model import footprint_of

# Old checkpoints store this buffer, which transformers computes again from the config.
_DERIVED_SUFFIX = ".rotary_emb.inv_freq"


class DirectRoute:
    name = "direct"

    def __init__(self, source: Source, config: Mapping[str, Any], options: ExportOptions) -> None:
        self._source = source
        self._spec = describe(config, source.label)
        weights = self._spec.weights()
        weight_format, quality, group_size = options.stored_format, None, None
        if weight_format == "int4":
            requested = options.group_size or (WHOLE_ROW if options.for_npu else None)
            quality, group_size = options.quality or "fast", fit_group_size(weights, requested, source.label)
        # The NPU runs only symmetric weights.
        recipe = Recipe(weight_format, options.sym or options.for_npu, group_size)
        self._stored = [recipe.store(weight) for weight in weights]
        self.recipe = RecipeRecord(weight_format=weight_format, quality=quality, group_size=group_size, sym=recipe.sym)
        self.footprint = footprint_of(self._spec, self._stored)
        self.weight_files = shard_names(source)
        dtype = config.get("dtype") or config.get("torch_dtype")
        self.source_bytes = sum(weight.count for weight in weights) * (4 if dtype == "float32" else 2)

    def write(self, folder: Path) -> str:
        found = read_tensors([self._source.path(name) for name in self.weight_files])
        tensors = match_tensors(self._spec, found, self._source.label)

        from ovship.graph.decoder import build_decoder
        from ovship.graph.writer import write_graph
        from ovship.quantize.stream import stream_weights

        constants = write_graph(build_decoder(self._spec, self._stored), self._stored, folder / MODEL_XML)
        with progress.task(f"Writing {self.recipe.describe()} weights", self.footprint.weights_bytes) as advance:
            weights = progress.counted(stream_weights(self._stored, tensors), advance)
            return write_hashed(folder / MODEL_BIN, chain(weights, [constants]))


def match_tensors(spec: Decoder, found: Mapping[str, StoredTensor], label: str) -> dict[str, StoredTensor]:
    """Every weight has its tensor, and no tensor is left over."""
    tensors = {name: tensor for name, tensor in found.items() if not name.endswith(_DERIVED_SUFFIX)}
    if spec.tied and (head := tensors.pop(HEAD, None)):
        embeddings = tensors.setdefault(EMBEDDINGS, head)
        if embeddings is not head and not _same_values(embeddings, head):
            raise InputError(
                f"{label}: config.json ties {HEAD} to the embeddings, but the checkpoint holds different ones",
                hint="Set tie_word_embeddings to false to use it.",
            )
    weights = {weight.name: weight for weight in spec.weights()}
    if missing := [name for name in weights if name not in tensors]:
        raise InputError(
            f"{label}: the tensor {_some(missing)} is missing",
            hint="The checkpoint is incomplete, or config.json belongs to another model.",
        )
    if extra := [name for name in tensors if name not in weights]:
        raise UnsupportedModelError(
            f"{label}: the tensor {_some(extra)} has no place in {spec.architecture}",
            hint="Leaving it out could change the answers. Check that config.json belongs to these weights.",
        )
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOAT_BYTES:
            raise UnsupportedModelError(f"{label}: the tensor {name} is {tensor.dtype}, not BF16, F16 or F32")
        if tensor.shape != weights[name].shape:
            raise InputError(
                f"{label}: the tensor {name} is {tensor.shape}, and config.json implies {weights[name].shape}"
            )
    return tensors


def _some(names: list[str]) -> str:
    return names[0] + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


def _same_values(a: StoredTensor, b: StoredTensor) -> bool:
    def chunks(tensor: StoredTensor) -> Iterator[bytearray]:
        for start in range(0, tensor.size, CHUNK_BYTES):
            chunk = bytearray(min(CHUNK_BYTES, tensor.size - start))
            tensor.read_into(memoryview(chunk), start)
            yield chunk

    return (a.dtype, a.size) == (b.dtype, b.size) and all(x == y for x, y in zip(chunks(a), chunks(b), strict=True))
