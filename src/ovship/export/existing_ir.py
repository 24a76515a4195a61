"""The route for a source that is already IR: its weights are kept as they are."""

import re
from pathlib import Path

from ovship import progress
from ovship.checkpoint.source import Source, leads_outside
from ovship.errors import InputError, OvshipError, UnsupportedModelError
from ovship.export.context import stated_context
from ovship.export.route import Route, Written
from ovship.export.tasks.base import TaskSetup
from ovship.files import read_chunks, write_hashed
from ovship.graph.reader import MODEL_XML, read_ir
from ovship.report import REPORT_FILE, RecipeRecord, changed_files, read_report
from ovship.sizing.model import Footprint
from ovship.tokenizer.convert import Conversion
from ovship.verify.static import require_known_ops, require_whole_ir

_GRAPH = re.compile(r"(.*/)?openvino_(?!(de)?tokenizer).*\.xml")
# What a pipeline reads beside its graphs.
_SETTINGS = re.compile(r"(?!tokenizer)(.+/.*config\.json|.*processor.*\.json|model_index\.json|voices/.*\.bin)")


def holds_ir(source: Source) -> bool:
    has_checkpoint = any(re.search(r"model[^/]*\.safetensors$", name) and "Dense" not in name for name in source.files)
    graphs = [name for name in source.files if _GRAPH.fullmatch(name) and not name.startswith("openvino/")]
    return bool(graphs) and not has_checkpoint


class ExistingIrRoute(Route):
    name = "ir"

    def __init__(self, task: TaskSetup) -> None:
        self._task, self._source = task, task.source
        source, options = task.source, task.options
        # A language model's subfolder is its draft, which is a model of its own.
        nested = task.name == "image_generation"
        self._graphs = sorted(name for name in source.files if _GRAPH.fullmatch(name) and ("/" in name) == nested)
        if not self._graphs:
            raise InputError(f"{source.label} holds no IR for the task {task.name}")
        every = [read_ir(source.path(name)) for name in self._graphs]
        facts = max(every, key=lambda each: (bool(each.cache_heads), each.bin_bytes_needed))
        generates = task.name == "text_generation"
        if generates and not facts.cache_heads:
            raise UnsupportedModelError(
                f"{source.label} is not a text generation model with a KV cache in its state",
                hint="With optimum-cli, export it with --task text-generation-with-past.",
            )
        for name in self._graphs:
            require_known_ops(source.path(name), task.release)
        if options.weight_format not in (None, facts.weight_format) or options.group_size or options.sym:
            progress.note(f"{source.label} is already IR; its {facts.weight_format} weights are kept as they are")
        self._report = read_report(source.path(REPORT_FILE).parent) if REPORT_FILE in source.files else None
        self.recipe = self._report.recipe if self._report else RecipeRecord(weight_format=facts.weight_format)
        self.source_bytes = sum(each.bin_bytes_needed for each in every)
        cache_heads = facts.cache_heads if generates else []
        context = self._report.sizes.context_length if self._report else stated_context(task.config)
        self.footprint = Footprint(self.source_bytes, cache_heads, context, task=task.name)
        weights = [name.removesuffix(".xml") + ".bin" for name in self._graphs]
        settings = sorted(filter(_SETTINGS.fullmatch, source.files)) if task.direct_output is None else []
        self.weight_files = [*self._graphs, *weights, *settings]

    def write(self, folder: Path, tokenizer: Conversion | None) -> Written:
        source = self._source
        try:
            for name in self._graphs:
                require_whole_ir(source.path(name))
        except OvshipError as error:
            raise InputError(error.message, hint=error.hint) from None
        # A new report must not vouch for weights that the old one knows to be damaged.
        if self._report and set(self.weight_files) & set(changed_files(source.folder, self._report)):
            raise InputError(
                f"the weights in {source.label} have changed since {REPORT_FILE} was written",
                hint=f"Export from the original checkpoint. If the change is yours, delete {REPORT_FILE}.",
            )
        digests = {}
        with progress.task("Copying the weights", self.source_bytes) as advance:
            for name in self.weight_files:
                if leads_outside(source.path(name), source.folder):
                    raise InputError(f"{name} is a link that leads out of {source.label}")
                (folder / name).parent.mkdir(exist_ok=True)
                digests[name] = write_hashed(folder / name, progress.counted(read_chunks(source.path(name)), advance))
        # An export of ours has had its edits.
        if self._report is None and (edits := self._task.edits(tokenizer)):
            edits.apply_to_file(folder / MODEL_XML)
            digests = {}
        return Written(self.recipe, self.footprint, digests)
