"""Finds the models under a path, and loads each into the engine for its task."""

import importlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from ovship.engine import jobs
from ovship.engine.devices import with_few_kernels
from ovship.engine.placement import Placement
from ovship.errors import InputError, OvshipError, root_cause
from ovship.repository.models import ServedModel, find_entries, holds_models, open_entry
from ovship.repository.server_config import Entry
from ovship.targets.features import LLM_CALCULATOR
from ovship.targets.releases import INSTALLED
from ovship.tokenizer.compatibility import require_runnable_tokenizer


@dataclass(frozen=True)
class Task:
    label: str
    engine: str
    """Imported only by the process that runs it."""
    jobs: tuple[type, ...]


TASKS = {
    LLM_CALCULATOR: Task("text generation", "text.TextEngine", (jobs.TextJob, jobs.TokenizeJob)),
    "EmbeddingsCalculatorOV": Task("embeddings", "embeddings.EmbeddingEngine", (jobs.EmbeddingJob, jobs.TokenizeJob)),
    "RerankCalculatorOV": Task("rerank", "rerank.RerankEngine", (jobs.RerankJob, jobs.TokenizeJob)),
    "S2tCalculator": Task("speech to text", "transcription.TranscriptionEngine", (jobs.TranscriptionJob,)),
    "T2sCalculator": Task("text to speech", "speech.SpeechEngine", (jobs.SpeechJob,)),
    "ImageGenCalculator": Task("image generation", "diffusion.DiffusionEngine", (jobs.ImageJob,)),
}


class NotForEngineError(InputError):
    """An entry that only OVMS runs."""


def entries_under(path: Path) -> list[Entry]:
    """As for OVMS's `--model_path`, the model may be in a version's folder."""
    if holds_models(path) or not holds_models(path / "1"):
        return find_entries(path)
    return [replace(entry, name=os.path.basename(os.path.abspath(path))) for entry in find_entries(path / "1")]


def open_model(entry: Entry) -> ServedModel:
    """With the graph's paths made absolute, as text: behind KServe's link, a resolved path does not exist."""
    if not entry.folder.is_dir():
        raise InputError(f"the folder of {entry.name} is missing: {entry.folder}")
    model = open_entry(entry)
    if model is None or model.graph.calculator not in TASKS:
        kind = f"a graph of {model.graph.calculator}" if model else "a model without a graph"
        raise NotForEngineError(f"{entry.name} is {kind}, which the embedded engine does not run")
    options: dict[str, Any] = dict(model.graph.options)
    if "draft_models_path" in options:
        options["draft_models_path"] = os.path.abspath(entry.folder / options["draft_models_path"])
    for name in options.keys() & {"voices", "lora_adapters"}:
        options[name] = [
            item | {"path": os.path.abspath(entry.folder / item.get("path", ""))} for item in options[name]
        ]
    return replace(model, folder=Path(os.path.abspath(model.folder)), graph=replace(model.graph, options=options))


def aliases_of(model: ServedModel) -> list[str]:
    """Other names that the model answers to: those of its LoRA adapters."""
    options = model.graph.options
    adapters = (*options.get("lora_adapters", ()), *options.get("composite_lora_adapters", ()))
    return [adapter["alias"] for adapter in adapters if adapter.get("alias")]


def choose_text_model(path: Path, name: str | None) -> ServedModel:
    models = []
    for entry in entries_under(path):
        try:
            model = open_model(entry)
        except NotForEngineError:
            continue
        if model.graph.generates_text:
            models.append(model)
    if not models:
        raise InputError(f"{path} holds no text generation model", hint="`ovship serve` runs the other tasks.")
    chosen = [model for model in models if name in (None, model.name)]
    if len(chosen) != 1:
        raise InputError(
            f"there is no model {name!r}" if name else "there are several models",
            hint=f"Pass --model with one of: {', '.join(model.name for model in models)}.",
        )
    return chosen[0]


def describe(model: ServedModel, placement: Placement) -> str:
    cache = f", with a KV cache of {placement.cache_tokens:,} tokens" if placement.cache_tokens else ""
    return f"{model.name} on {placement.device}{cache}"


def load_engine(model: ServedModel, placement: Placement) -> jobs.Engine:
    require_runnable_tokenizer(model.folder, model.name, INSTALLED)
    placement = replace(placement, settings=with_few_kernels(placement.settings, placement.device))
    module, _, name = TASKS[model.graph.calculator].engine.partition(".")
    engine = getattr(importlib.import_module(f"ovship.engine.{module}"), name)
    try:
        return cast(jobs.Engine, engine(model, placement))
    except RuntimeError as error:
        raise OvshipError(
            f"{model.name} could not be loaded on {placement.device}: {root_cause(str(error))}",
            hint="`ovship verify` on the same path looks for the cause.",
        ) from None
