"""The optimum route: optimum-intel traces the model, and NNCF compresses it, in a child process."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovship import progress
from ovship.checkpoint.adapter import Adapter
from ovship.checkpoint.config import language_config, source_bits
from ovship.checkpoint.loadable import files_to_load
from ovship.child import in_child
from ovship.errors import InputError
from ovship.export.compress import nncf_job
from ovship.export.context import stated_context
from ovship.export.recipes import requested_recipe
from ovship.export.route import Route, Written
from ovship.export.tasks.base import TaskSetup
from ovship.sizing.model import Footprint
from ovship.sizing.serving import footprint_of_folder
from ovship.tokenizer.convert import Conversion

if TYPE_CHECKING:
    from ovship.checkpoint.values import Floats

_BITS = {"fp16": 16, "int8": 8.1, "mxfp8": 8.3}
_LOW_BITS = 4.8


class OptimumRoute(Route):
    name = "optimum"

    def __init__(self, task: TaskSetup, adapter: Adapter | None) -> None:
        self._task, self._adapter = task, adapter
        source, config = task.source, language_config(task.config)
        if task.options.max_size:
            raise InputError(
                f"--max-size is for the direct route, which does not take {source.label}", hint="Use --ratio."
            )
        prequantized = bool(task.config.get("quantization_config"))
        self.recipe = requested_recipe(
            task.options, task.name, calibrates=task.direct_output == "logits" and not prequantized
        )
        self.weight_files = files_to_load(source)
        self.source_bytes = sum(map(source.size, self.weight_files))
        if cap := config.get("attn_logit_softcapping"):
            self.omitted = f"the attention soft cap of {cap}"
        share = 1 if prequantized else _BITS.get(self.recipe.weight_format, _LOW_BITS) / source_bits(config)
        self.footprint = Footprint(int(self.source_bytes * share), [], stated_context(task.config), task=task.name)

    def write(self, folder: Path, tokenizer: Conversion | None) -> Written:
        task = self._task
        job = (*nncf_job(self.recipe, task, tokenizer), task.edits(tokenizer), task.optimum_arguments())
        if tokenizer:
            tokenizer.finish()  # a tokenizer that cannot be converted is known before the long step
        with progress.task(f"Converting {task.source.label} with optimum-intel"):
            recipe = self._call("export", folder, folder.absolute(), task.optimum_task, *job)
        found = footprint_of_folder(folder)
        cache_heads = found.cache_heads if task.name == "text_generation" else []
        return Written(recipe, replace(self.footprint, weights_bytes=found.weights_bytes, cache_heads=cache_heads))

    def reference_logits(self, rows: list[list[int]], scored: int, *, as_written: bool = False) -> "Floats | None":
        if self._task.direct_output != "logits":
            return None
        self._task.source.fetch(self.weight_files)
        with tempfile.TemporaryDirectory() as scratch:
            found: Floats = self._call("source_logits", Path(scratch), rows, scored, as_written)
        return found

    def _call(self, step: str, beside: Path, *arguments: object) -> Any:
        source, options = self._task.source, self._task.options
        adapter = self._adapter and self._adapter.source.folder.absolute()
        return in_child(
            f"ovship.export.with_optimum:{step}",
            source.folder.absolute(),
            adapter,
            options.trust_remote_code,
            *arguments,
            doing=f"optimum-intel's conversion of {source.label}",
            beside=beside,
            verbose=options.verbose,
        )
