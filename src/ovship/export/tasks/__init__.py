"""What each task needs beyond its weights. `detect_task` says which one a checkpoint is for."""

from collections.abc import Mapping
from typing import Any

from ovship.checkpoint.source import Source
from ovship.errors import InputError
from ovship.export.options import ExportOptions
from ovship.export.tasks.base import PIPELINE_INDEX, TaskSetup
from ovship.export.tasks.embeddings import MODULES, Embeddings
from ovship.export.tasks.images import ImageGeneration
from ovship.export.tasks.rerank import Rerank
from ovship.export.tasks.speech import SpeechToText, TextToSpeech
from ovship.export.tasks.text import TextGeneration, is_vision_model
from ovship.graph.families import architecture_of, output_of
from ovship.report import REPORT_FILE, read_report
from ovship.targets.releases import Release

_SETUPS: dict[str, type[TaskSetup]] = {
    setup.name: setup for setup in (TextGeneration, Embeddings, Rerank, SpeechToText, TextToSpeech, ImageGeneration)
}


def detect_task(source: Source, config: Mapping[str, Any]) -> str:
    if REPORT_FILE in source.files and (report := read_report(source.path(REPORT_FILE).parent)):
        return report.task
    output, model_type = output_of(config), config.get("model_type")
    matches = {
        "image_generation": PIPELINE_INDEX in source.files,
        "speech2text": model_type == "whisper",
        "text2speech": architecture_of(config) == "SpeechT5ForTextToSpeech" or "istftnet" in config,
        # A classifier with more labels is more likely for sentiment than for relevance.
        "rerank": output == "score" and (len(config.get("id2label") or ()) or config.get("num_labels")) == 1,
        "embeddings": MODULES in source.files,
        "text_generation": output == "logits" or is_vision_model(config) or _generates_with_own_code(config),
    }
    if task := next((task for task, holds in matches.items() if holds), "embeddings" if output == "hidden" else None):
        return task
    raise InputError(
        f"{source.label}: the architecture {architecture_of(config)} is for no task that OVMS serves",
        hint=f"If it suits one, name it with --task: {', '.join(_SETUPS)}.",
    )


def _generates_with_own_code(config: Mapping[str, Any]) -> bool:
    return "AutoModelForCausalLM" in (config.get("auto_map") or ())


def set_up_task(source: Source, config: Mapping[str, Any], options: ExportOptions, release: Release) -> TaskSetup:
    return _SETUPS[options.task or detect_task(source, config)](source, config, options, release)
