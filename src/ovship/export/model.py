"""One checkpoint on its way into one folder, by whichever route takes it."""

from dataclasses import dataclass, replace
from pathlib import Path

from ovship import progress
from ovship.checkpoint.adapter import ADAPTER_CONFIG, Adapter
from ovship.checkpoint.config import has_experts, sliding_window_of
from ovship.checkpoint.documents import copy_unread, document_names
from ovship.checkpoint.source import Source, open_source
from ovship.child import require_extra
from ovship.errors import InputError, UnsupportedModelError
from ovship.export.context import Context, limit_for_target, longrope_length
from ovship.export.direct import DirectRoute
from ovship.export.existing_ir import ExistingIrRoute, holds_ir
from ovship.export.optimum import OptimumRoute
from ovship.export.options import ExportOptions
from ovship.export.route import Route, Written
from ovship.export.tasks import set_up_task
from ovship.export.tasks.base import PIPELINE_INDEX, TaskSetup
from ovship.files import json_bytes, key_of, read_json, update_json
from ovship.graph.families import architecture_of
from ovship.report import SourceRecord
from ovship.targets.features import EXPERTS
from ovship.targets.releases import Release
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import GENERATION_CONFIG, MODEL_CONFIG
from ovship.tokenizer.files import tokenizer_names, vocabulary_names
from ovship.verify.windows import runtime_applies_window


@dataclass(frozen=True)
class PlannedModel:
    setup: TaskSetup
    route: Route
    context: Context
    adapter: Adapter | None
    route_reason: str | None
    """Why the direct route does not take it."""
    has_tokenizer: bool

    @property
    def source(self) -> Source:
        """For an adapter, its base."""
        return self.setup.source

    @property
    def task(self) -> str:
        return self.setup.name

    @property
    def limits(self) -> list[str]:
        omitted = self.route.omitted and f"the runtime cannot express {self.route.omitted}, so it is left out"
        return [*self.setup.limits, *filter(None, (self.context.reason, omitted))]

    @property
    def _tokenizer_source(self) -> Source:
        """Training may have added tokens, or a chat template."""
        return self.adapter.source if self.adapter and vocabulary_names(self.adapter.source) else self.source

    def _small_files(self, source: Source) -> list[str]:
        names = document_names(source)
        if source is self.source:
            names += sorted(source.files & {MODEL_CONFIG, GENERATION_CONFIG}) + self.setup.files
        if source is self._tokenizer_source and self.has_tokenizer and self.setup.has_tokenizer:
            names += tokenizer_names(source, trust_remote_code=self.setup.options.trust_remote_code)
        return names

    def source_record(self) -> SourceRecord:
        source, architecture = self.source, architecture_of(self.setup.config)
        revision = source.revision(self._small_files(source) + self.route.weight_files)
        if self.adapter is None:
            return SourceRecord(hub_id=source.hub_id, revision=revision, architecture=architecture)
        own = self.adapter.source
        return SourceRecord(
            hub_id=own.hub_id,
            revision=own.revision(self._small_files(own) + self.adapter.files),
            architecture=architecture,
            base=f"{source.hub_id or ''}@{revision}",
        )

    def identity(self) -> str:
        """Of everything that decides the model's files, other than the release."""
        options, setup = self.setup.options, self.setup
        settings = [
            self.route.name,
            self.context.length,
            options.trust_remote_code,
            options.max_doc_length,
            options.pooling,
        ]
        return key_of(self.source_record().model_dump(), self.route.recipe.model_dump(), settings, setup.other_inputs)

    def download_bytes(self) -> int:
        return sum(
            self.source.size(name) for name in self.route.weight_files if not (self.source.folder / name).exists()
        )

    def require_route(self) -> None:
        if self.route.name == "optimum":
            require_extra("optimum", self.route_reason or "--route optimum was asked for")

    def write(self, folder: Path, runtime: Runtime) -> tuple[Written, "PlannedModel"]:
        """Also gives this plan with the context that the written graph turned out to be right for."""
        if self.route_reason:
            progress.note(f"Taking the optimum route. {self.route_reason}")
        source = self.source
        source.fetch(self._small_files(source))
        for name in source.files & {MODEL_CONFIG, GENERATION_CONFIG}:
            # The name is often a path on the machine that trained it.
            settings = {key: value for key, value in read_json(source.path(name)).items() if key != "_name_or_path"}
            (folder / name).write_bytes(json_bytes(settings))
        has_tokenizer = self.has_tokenizer and self.setup.has_tokenizer
        tokenizer = self.setup.start_tokenizer(self._tokenizer_source, folder, runtime) if has_tokenizer else None
        for each in (source, *([self.adapter.source] if self.adapter else [])):
            for name in document_names(each):
                copy_unread(each, name, folder)
        if self.adapter:
            self.adapter.source.fetch(self.adapter.files)
        source.fetch(self.route.weight_files)
        written = self.route.write(folder, tokenizer)
        if tokenizer:
            tokenizer.finish()
        self.setup.finish(folder, tokenizer, runtime)
        return written, replace(self, context=self._record_context(folder, runtime))

    def _record_context(self, folder: Path, runtime: Runtime) -> Context:
        context, window = self.context, sliding_window_of(self.setup.config)
        slides = self.task == "text_generation" and window and window < context.length
        if slides and self.route.name != "direct" and not runtime_applies_window(folder, runtime):
            reason = "continuous batching does not find the sliding window in this graph"
            context = context.at_most(window, reason, runtime.release, self.source.label)
        has_context = self.task in ("text_generation", "embeddings", "rerank") and context.length
        if has_context and read_json(folder / MODEL_CONFIG).get("max_position_embeddings") != context.length:
            update_json(folder / MODEL_CONFIG, max_position_embeddings=context.length)
        return context


def _choose_route(setup: TaskSetup, adapter: Adapter | None) -> tuple[Route, str | None]:
    asked = setup.options.route
    if asked == "auto" and holds_ir(setup.source) and adapter is None:
        return ExistingIrRoute(setup), None
    if asked == "optimum":
        return OptimumRoute(setup, adapter), None
    try:
        return DirectRoute(setup, adapter), None
    except UnsupportedModelError as error:
        if asked == "direct":
            raise UnsupportedModelError(
                error.message, hint="Leave out --route, and optimum-intel will try it."
            ) from None
        return OptimumRoute(setup, adapter), error.message


def _context(setup: TaskSetup, route: Route) -> Context:
    label, release, asked = setup.source.label, setup.release, setup.options.max_context
    whole = route.footprint.context_length
    if asked and whole and asked > whole:
        raise InputError(f"--max-context is {asked}, and {label} has a context of {whole} tokens")
    context = Context(asked or min(filter(None, (whole, setup.context_limit)), default=0))
    if not (asked and route.name == "direct"):
        reason = "LongRoPE changes its table there, which a cache cannot follow; --max-context takes the long one"
        context = context.at_most(longrope_length(setup.config), reason, release, label)
    return limit_for_target(context, setup.config, release, label) if setup.name == "text_generation" else context


def plan_model(
    text: str, revision: str | None, options: ExportOptions, release: Release, *, has_tokenizer: bool = True
) -> PlannedModel:
    source, adapter = open_source(text, revision), None
    if ADAPTER_CONFIG in source.files and not any(
        name.startswith(("model.", "model-", "pytorch_")) for name in source.files
    ):
        adapter = Adapter.open(source)
        source = adapter.base()
    name = PIPELINE_INDEX if PIPELINE_INDEX in source.files else MODEL_CONFIG
    if name not in source.files:
        raise InputError(f"{source.label} has no {MODEL_CONFIG}", hint="Give the checkpoint's own folder.")
    setup = set_up_task(source, read_json(source.path(name)), options, release)
    if has_experts(setup.config) and not release.has(EXPERTS):
        raise InputError(f"{source.label} is a mixture of experts, which needs {EXPERTS}")
    route, reason = _choose_route(setup, adapter)
    return PlannedModel(setup, route, _context(setup, route), adapter, reason, has_tokenizer)
