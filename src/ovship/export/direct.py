"""The direct route: the graph comes from the config, and the weights stream from safetensors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ovship import progress
from ovship.checkpoint.adapter import Adapter
from ovship.checkpoint.headers import tensor_names
from ovship.checkpoint.tensors import read_tensors, shard_names
from ovship.child import require_extra
from ovship.errors import InputError, UnsupportedModelError
from ovship.export.compress import compress_with_nncf
from ovship.export.recipes import recipe_for, requested_recipe, storage_of
from ovship.export.route import Route, Written
from ovship.export.tasks.base import TaskSetup
from ovship.files import write_hashed
from ovship.graph.families import describe
from ovship.graph.reader import MODEL_BIN, MODEL_XML
from ovship.graph.spec import Transformer
from ovship.graph.storage import StoredWeight
from ovship.graph.tensors import match_tensors, require_same_names
from ovship.progress import human_bytes
from ovship.quantize import samples
from ovship.quantize.recipe import Recipe
from ovship.sizing.model import Footprint, footprint_of
from ovship.targets.features import QK_NORMS
from ovship.tokenizer.convert import Conversion

if TYPE_CHECKING:
    from ovship.checkpoint.values import Floats, Values

# The graph's own constants follow the weights in their file.
_CONSTANTS_BYTES = 20_000


def _as_written(spec: Transformer, max_context: int | None) -> tuple[Transformer, str | None]:
    """The spec that a runtime can run, and what it leaves out."""
    omitted = f"the attention soft cap of {spec.attention_cap:g}" if spec.attention_cap else None
    stack = []
    for layer in spec.stack:
        rotary = layer.rotary
        # A cache cannot change its table midway, so one table serves every request.
        if rotary and rotary.switch and (max_context or 0) > rotary.switch[0]:
            omitted, rotary = f"LongRoPE's table for requests of up to {rotary.switch[0]} tokens", rotary.switch[1]
        never_slides = layer.window and layer.window >= spec.context_length
        stack.append(replace(layer, rotary=rotary, window=None if never_slides else layer.window))
    return replace(spec, attention_cap=None, stack=tuple(stack)), omitted


class DirectRoute(Route):
    name = "direct"

    def __init__(self, task: TaskSetup, adapter: Adapter | None) -> None:
        source, options = task.source, task.options
        self._task, self._adapter, self._label = task, adapter, source.label
        if task.direct_output is None:
            raise UnsupportedModelError(f"{source.label}: the direct route has no graph for {task.optimum_task}")
        if options.trust_remote_code and any(name.startswith("AutoModel") for name in task.config.get("auto_map", ())):
            raise UnsupportedModelError(f"{source.label} brings its own model code")
        if adapter:
            adapter.require_plain_lora()
        self._exact = describe(task.config, source.label, task.direct_output)
        if self._exact.qk_norm and not task.release.has(QK_NORMS):
            raise InputError(f"{source.label} norms its queries and keys, which needs {QK_NORMS}")
        self._spec, self.omitted = _as_written(self._exact, options.max_context)
        self.weight_files = shard_names(source)
        self.source_bytes = sum(map(source.size, self.weight_files))

        recipe = requested_recipe(options, task.name, calibrates=self._spec.causal)
        asked = recipe_for(recipe.weight_format, options, task.name)
        fitted, self._stored = storage_of(self._spec, asked, options, self._label)
        self.recipe = recipe.model_copy(update={"group_size": fitted.group_size})
        if recipe.nncf is not None:
            require_extra("nncf", "NNCF's own formats and methods were asked for")
            _, self._stored = storage_of(self._spec, Recipe("fp16"), options, self._label)
        require_same_names(self._spec, tensor_names(source), source.label)
        self.footprint = self._footprint(self._stored)
        if recipe.max_bytes and (least := self.footprint.weights_bytes + _CONSTANTS_BYTES) > recipe.max_bytes:
            raise InputError(f"--max-size is below the {human_bytes(least)} that {source.label} takes at int4")

    def _footprint(self, stored: Sequence[StoredWeight]) -> Footprint:
        return replace(footprint_of(self._spec, stored), task=self._task.name)

    @cached_property
    def _tensors(self) -> dict[str, "Values"]:
        found = read_tensors([self._task.source.path(name) for name in self.weight_files])
        return match_tensors(self._spec, found, self._label, self._adapter)

    def write(self, folder: Path, tokenizer: Conversion | None) -> Written:
        from ovship.graph.model import build_model
        from ovship.graph.writer import write_graph

        stored, recipe = self._stored, self.recipe
        if recipe.nncf is None and (recipe.max_bytes or recipe.ratio is not None):
            stored = self._with_extra_bits(tokenizer)
            mix = Counter(weight.describe() for weight in stored if weight.weight.role == "projection")
            recipe = recipe.model_copy(update={"mix": dict(sorted(mix.items()))})
        model = build_model(self._spec, stored)
        if edits := self._task.edits(tokenizer):
            edits.apply(model)
        constants = write_graph(model, stored, folder / MODEL_XML)
        footprint, chunks = self._footprint(stored), self._chunks(stored, tokenizer)
        what = recipe.describe() if recipe.nncf is None else "fp16"
        with progress.task(f"Writing {what} weights", footprint.weights_bytes) as advance:
            digest = write_hashed(folder / MODEL_BIN, chain(progress.counted(chunks, advance), [constants]))
        if recipe.nncf is None:
            return Written(recipe, footprint, {MODEL_BIN: digest})
        recipe = compress_with_nncf(folder, recipe, self._task, tokenizer)
        return Written(recipe, replace(footprint, weights_bytes=(folder / MODEL_BIN).stat().st_size))

    def _calibration_rows(self, tokenizer: Conversion | None, purpose: str) -> list[list[int]]:
        assert tokenizer
        return samples.calibration_rows(
            self._task.options.dataset, tokenizer.encode, purpose, self._spec.context_length
        )

    def _with_extra_bits(self, tokenizer: Conversion | None) -> list[StoredWeight]:
        from ovship.quantize.budget import measure_errors, spend_bytes, spend_share

        if not self._spec.causal:
            raise InputError(f"--ratio needs a decoder, and {self._label} is an encoder")
        errors = measure_errors(self._spec, self._stored, self._tensors, self._calibration_rows(tokenizer, "budget"))
        if self.recipe.max_bytes:
            return spend_bytes(self._stored, errors, self.recipe.max_bytes - _CONSTANTS_BYTES)
        return spend_share(self._stored, errors, 1 - (self.recipe.ratio or 0))

    def _chunks(self, stored: Sequence[StoredWeight], tokenizer: Conversion | None) -> Iterator[memoryview]:
        from ovship.quantize.calibrate import stream_calibrated
        from ovship.quantize.resume import Journal
        from ovship.quantize.stream import stream_weights

        if (quality := self.recipe.quality) in (None, "fast"):
            return stream_weights(stored, self._tensors)
        rows, journal = cache(partial(self._calibration_rows, tokenizer, str(quality))), None
        if quality == "best":
            source, adapter = self._task.source, self._adapter
            inputs = [source.revision(self.weight_files), adapter and adapter.source.revision(adapter.files)]
            journal = Journal(inputs, dict(self._task.config), self.omitted, repr(stored), rows())
        return stream_calibrated(self._spec, stored, self._tensors, rows, journal)

    def reference_logits(self, rows: list[list[int]], scored: int, *, as_written: bool = False) -> "Floats":
        from ovship.graph.layerwise import source_logits

        self._task.source.fetch(self.weight_files)
        # Beside the error of 4 bits that of bf16 is lost, and it takes half the time.
        exact = self.recipe.weight_format != "int4" or self.omitted is not None
        return source_logits(self._spec if as_written else self._exact, self._tensors, rows, scored, exact=exact)
