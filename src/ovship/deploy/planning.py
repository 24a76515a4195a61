"""Whether a model fits, and in which format and with what cache, before any weights are downloaded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ovship.deploy.survey import Survey, survey
from ovship.errors import InputError, OvshipError
from ovship.export.options import ExportOptions
from ovship.graph.families import architecture_of
from ovship.oci.limits import LayerLimit
from ovship.progress import human_bytes
from ovship.sizing.exporting import export_memory
from ovship.sizing.model import CACHE_BLOCK_TOKENS, DEFAULT_CACHE_TOKENS, GIB, Footprint
from ovship.sizing.quantities import human_memory
from ovship.sizing.serving import ADVISED_FORMATS, DEFAULT_SEQUENCES, Fit, best_fit, serving_memory

_USUAL_CONTEXT = 4_096
_MAX_CONCURRENCY = 1_000_000


@dataclass(frozen=True)
class Load:
    context: int
    """Tokens of one request, prompt and reply together."""
    concurrency: int

    @property
    def cache_tokens(self) -> int:
        return math.ceil(self.context / CACHE_BLOCK_TOKENS) * CACHE_BLOCK_TOKENS * self.concurrency


@dataclass(frozen=True)
class FormatPlan:
    weight_format: str
    size_bytes: int
    largest_layer_bytes: int
    """The weights file, which is one layer of the image."""
    kv_bytes_per_token: int
    export_disk_bytes: int
    export_memory_bytes: int
    serving_memory_bytes: int
    """While the planned load runs once."""
    resident_bytes: int
    """That, with the mapped weights file, which `ps` counts and the system can take back."""
    memory_limit_bytes: int
    """With the whole cache used and a full batch. This is what must fit."""
    fits: bool | None


@dataclass(frozen=True)
class Plan:
    source: str
    architecture: str
    task: str
    route: str
    device: str
    download_bytes: int
    load: Load | None
    """None for a task with no KV cache."""
    cache_size_gb: int
    """Of every row in `formats`."""
    budget_bytes: int | None
    formats: list[FormatPlan]
    recommended: Fit | None
    problem: OvshipError | None
    """Why what was asked for does not fit."""


def _load(footprint: Footprint, label: str, context: int | None, concurrency: int | None) -> Load | None:
    if not footprint.cache_heads:
        return None
    longest = footprint.context_length or DEFAULT_CACHE_TOKENS  # some configs state none
    if context is not None and not 0 < context <= longest:
        raise InputError(f"--context must be from 1 to {longest:,} for {label}, not {context:,}")
    if concurrency is not None and not 0 < concurrency <= _MAX_CONCURRENCY:
        raise InputError(f"--concurrency must be from 1 to {_MAX_CONCURRENCY:,}, not {concurrency:,}")
    usual = Load(min(longest, _USUAL_CONTEXT), 1)
    if context is None and concurrency is None:
        return replace(usual, concurrency=DEFAULT_CACHE_TOKENS // usual.cache_tokens)
    return Load(context or usual.context, concurrency or 1)


def _with_draft(model: Survey, draft: Survey | None) -> dict[str, Footprint]:
    if draft is None:
        return model.footprints
    kept = next(iter(draft.footprints.values()))  # a draft that is IR has one format
    return {
        name: replace(item, weights_bytes=item.weights_bytes + draft.footprints.get(name, kept).weights_bytes)
        for name, item in model.footprints.items()
    }


@dataclass(frozen=True)
class _Question:
    """What stays the same from one format to the next."""

    options: ExportOptions
    device: str
    budget: int | None
    cache_gb: int
    least_cache_gb: int

    @property
    def sequences(self) -> int:
        return self.options.max_num_seqs or DEFAULT_SEQUENCES

    def asked(self, name: str, footprint: Footprint) -> Fit:
        return Fit(name, self.cache_gb, serving_memory(footprint, self.cache_gb * GIB, self.device, self.sequences))

    def best(self, footprints: Mapping[str, Footprint], least_cache_gb: int) -> Fit | None:
        if self.budget is None:
            return self.asked(*next(iter(footprints.items())))
        return best_fit(
            footprints, self.budget, self.cache_gb, self.device, least_cache_gb=least_cache_gb, sequences=self.sequences
        )


def _row(name: str, footprint: Footprint, models: list[Survey], load: Load | None, question: _Question) -> FormatPlan:
    model, options = models[0], question.options
    per_token = footprint.kv_bytes_per_token(options.kv_cache_precision)
    used = min(question.cache_gb * GIB, per_token * load.cache_tokens) if load else 0
    running = min(load.concurrency, question.sequences) if load else 1
    at_load = serving_memory(footprint, used, question.device, running, kernels=0).needed
    limit = question.asked(name, footprint).memory.needed
    own_weights = model.footprints[name].weights_bytes
    size = model.folder_bytes(name) + footprint.weights_bytes - own_weights
    quality = (options.quality or "balanced") if name == "int4" and load else None
    # NNCF holds the whole model, as the optimum route does.
    route = "optimum" if options.uses_nncf and name not in ("fp16", "int8") else model.route
    return FormatPlan(
        weight_format=name,
        size_bytes=size,
        largest_layer_bytes=own_weights,
        kv_bytes_per_token=per_token,
        export_disk_bytes=size + sum(item.download_bytes for item in models),
        export_memory_bytes=export_memory(route, quality, footprint, model.source_bytes),
        serving_memory_bytes=at_load,
        resident_bytes=at_load + footprint.weights_bytes,
        memory_limit_bytes=limit,
        fits=None if question.budget is None else limit <= question.budget,
    )


def _recommend(
    label: str, footprints: Mapping[str, Footprint], question: _Question
) -> tuple[Fit | None, OvshipError | None]:
    named = str(question.options.weight_format)
    advised = {name: footprints[name] for name in ADVISED_FORMATS if name in footprints} or dict(footprints)
    allowed = {named: footprints[named]} if named in footprints else advised
    if fit := question.best(allowed, question.least_cache_gb):
        return fit, None
    smallest = replace(question, cache_gb=question.least_cache_gb).asked(*list(allowed.items())[-1])
    message = (
        f"{label} does not fit: as {smallest.weight_format} it needs {smallest.memory.describe()}, "
        f"and there is {human_memory(question.budget or 0)}"
    )
    usual_gb = next(iter(footprints.values())).default_cache_gb(question.options.kv_cache_precision)
    # A cache that was named too large is replaced by the usual one, not by all that is left.
    modest = replace(question, cache_gb=min(question.cache_gb, usual_gb)) if question.options.cache_size else question
    # Where no format has room for the load, the smallest comes nearest.
    in_order = advised if question.options.cache_size else dict(reversed(advised.items()))
    other = question.best(advised, question.cache_gb) or modest.best(in_order, min(1, question.cache_gb))
    if other is None:
        return None, OvshipError(message, hint="No format fits. Give it more memory, or take a smaller model.")
    smaller = ", and holds fewer tokens at once" if other.cache_gb < question.cache_gb else ""
    hint = f"{other.flags} fits: it needs {human_memory(other.memory.needed)}{smaller}."
    return other, OvshipError(message, hint=hint)


def make_plan(
    source: str, options: ExportOptions, budget: int | None, context: int | None, concurrency: int | None
) -> Plan:
    model = survey(source, options.revision, options)
    draft = survey(options.draft_source, None, options) if options.draft_source else None
    models, footprints = [model, draft] if draft else [model], _with_draft(model, draft)
    first, precision = next(iter(footprints.values())), options.kv_cache_precision
    load, load_is_given = _load(first, model.label, context, concurrency), (context, concurrency) != (None, None)
    cache_gb = least_gb = 0
    if load:
        for_load = first.cache_gb_for(load.cache_tokens, precision)
        if load_is_given and options.cache_size and options.cache_size < for_load:
            raise InputError(
                f"--cache-size {options.cache_size} cannot hold {load.concurrency} requests of {load.context:,} tokens",
                hint=f"They need --cache-size {for_load}.",
            )
        cache_gb = options.cache_size or (for_load if load_is_given else first.default_cache_gb(precision))
        # Only a cache that nobody chose may shrink, and never below one request.
        least_gb = cache_gb if options.cache_size or load_is_given else first.cache_gb_for(load.context, precision)
    question = _Question(options, options.device, budget, cache_gb, least_gb)
    recommended, problem = _recommend(model.label, footprints, question)
    if load and recommended and not problem and recommended.cache_gb < cache_gb:
        cache_gb, one_request = recommended.cache_gb, replace(load, concurrency=1)
        held = cache_gb * GIB // (first.kv_bytes_per_token(precision) * one_request.cache_tokens)
        load, question = replace(load, concurrency=min(load.concurrency, held)), replace(question, cache_gb=cache_gb)
    return Plan(
        source=model.label,
        architecture=architecture_of(model.config),
        task=first.task,
        route=model.route,
        device=options.device,
        download_bytes=sum(item.download_bytes for item in models),
        load=load,
        cache_size_gb=cache_gb,
        budget_bytes=budget,
        formats=[_row(name, footprint, models, load, question) for name, footprint in footprints.items()],
        recommended=recommended,
        problem=problem,
    )


def within_layer_limit(plan: Plan, limit: LayerLimit | None) -> Plan:
    """The plan, with a problem if the registry would refuse the recommended weights."""
    if limit is None or plan.problem or plan.recommended is None:
        return plan
    layers = {row.weight_format: row.largest_layer_bytes for row in plan.formats}
    if (size := layers[plan.recommended.weight_format]) <= limit.max_bytes:
        return plan
    taken = [name for name, other in layers.items() if other <= limit.max_bytes]
    problem = OvshipError(
        f"{plan.source} as {plan.recommended.weight_format} has a layer of {human_bytes(size)}, "
        f"and {limit.registry} takes at most {human_bytes(limit.max_bytes)}",
        hint="Use another registry" + (f", or --weight-format {taken[0]}." if taken else "."),
    )
    return replace(plan, problem=problem)
