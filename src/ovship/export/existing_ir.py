"""The route for a source that is already IR: its weights are kept as they are."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ovship import progress
from ovship.checkpoint.source import Source
from ovship.errors import InputError, OvshipError, UnsupportedModelError
from ovship.export.options import ExportOptions
from ovship.files import read_chunks, write_hashed
from ovship.graph.reader import MODEL_BIN, MODEL_XML, read_ir
from ovship.report import REPORT_FILE, RecipeRecord, changed_files, read_report
from ovship.sizing.model import Footprint, context_length_of
from ovship.targets.releases import Release
from ovship.verify.static import require_known_ops, require_whole_ir


class ExistingIrRoute:
    name = "ir"

    def __init__(self, source: Source, config: Mapping[str, Any], options: ExportOptions, release: Release) -> None:
        self._source = source
        facts = read_ir(source.path(MODEL_XML))
        if not facts.cache_heads:
            raise UnsupportedModelError(
                f"{source.label} is not a text generation model with a KV cache in its state",
                hint="With optimum-cli, export it with --task text-generation-with-past.",
            )
        require_known_ops(source.path(MODEL_XML), release)
        if options.weight_format not in (None, facts.weight_format) or options.group_size or options.sym:
            progress.note(f"{source.label} is already IR; its {facts.weight_format} weights are kept as they are")
        if REPORT_FILE in source.files:
            source.fetch([REPORT_FILE])
        self._report = read_report(source.folder)
        self.recipe = self._report.recipe if self._report else RecipeRecord(weight_format=facts.weight_format)
        self.footprint = Footprint(facts.bin_bytes_needed, facts.cache_heads, context_length_of(config, source.label))
        self.weight_files = [MODEL_XML, MODEL_BIN]
        self.source_bytes = facts.bin_bytes_needed

    def write(self, folder: Path) -> str:
        try:
            require_whole_ir(self._source.path(MODEL_XML))
        except OvshipError as error:
            raise InputError(error.message, hint=error.hint) from None
        # A new report must not vouch for weights that the old one knows to be damaged.
        if self._report and set(self.weight_files) & set(changed_files(self._source.folder, self._report)):
            raise InputError(
                f"the weights in {self._source.label} have changed since {REPORT_FILE} was written",
                hint=f"Export from the original checkpoint. If the change is yours, delete {REPORT_FILE}.",
            )
        shutil.copyfile(self._source.path(MODEL_XML), folder / MODEL_XML)
        weights = self._source.path(MODEL_BIN)
        with progress.task("Copying the weights", weights.stat().st_size) as advance:
            return write_hashed(folder / MODEL_BIN, progress.counted(read_chunks(weights), advance))
