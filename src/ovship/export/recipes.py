"""From the weight options to how each weight is stored, and to the recipe that a report records."""

from dataclasses import replace
from pathlib import Path

from ovship.checkpoint.source import content_hash
from ovship.errors import InputError
from ovship.export.options import ExportOptions
from ovship.graph.spec import Transformer
from ovship.graph.storage import StoredWeight
from ovship.quantize.recipe import WHOLE_ROW, Recipe, fit_group_size, with_wide_values
from ovship.report import RecipeRecord
from ovship.sizing.model import TEXT_GENERATION
from ovship.sizing.quantities import parse_memory

FORMATS = ("fp16", "int8", "int4")


def _on_npu(options: ExportOptions, task: str) -> bool:
    return options.for_npu and task == TEXT_GENERATION


def usable_formats(options: ExportOptions, task: str) -> tuple[str, ...]:
    return ("int4",) if _on_npu(options, task) else FORMATS


def recipe_for(weight_format: str, options: ExportOptions, task: str) -> Recipe:
    """The NPU runs language models only with symmetric 4-bit weights, and fastest with a scale per row."""
    on_npu = _on_npu(options, task)
    group_size = None if weight_format in ("int8", "fp16") else options.group_size or (WHOLE_ROW if on_npu else None)
    return Recipe(weight_format, options.sym or (on_npu and weight_format == "int4"), group_size)


def storage_of(
    spec: Transformer, asked: Recipe, options: ExportOptions, label: str
) -> tuple[Recipe, list[StoredWeight]]:
    """The recipe with a group size that fits, and how each weight is kept under it."""
    weights = spec.weights()
    if asked.weight_format != "int4":
        return asked, list(map(asked.store, weights))
    recipe = replace(asked, group_size=fit_group_size(weights, asked.group_size, label))
    stored = list(map(recipe.store, weights))
    return recipe, with_wide_values(stored) if spec.causal and options.may_widen_values else stored


def requested_recipe(options: ExportOptions, task: str, *, calibrates: bool) -> RecipeRecord:
    """`calibrates` says whether the route can run this model on text."""
    weight_format = options.weight_format or ("int4" if _on_npu(options, task) else "int8")
    asked = recipe_for(weight_format, options, task)
    needs_data = options.changed() & {"dataset", "max_size", "scale_estimation", "gptq", "lora_correction"}
    if not calibrates and (needs_data or options.quality not in (None, "fast")):
        raise InputError(f"this {task} model cannot be calibrated", hint="Use --quality fast, or int8.")
    own_method = weight_format == "int4" and not options.uses_nncf
    if options.dataset and not Path(options.dataset).is_file():
        raise InputError(f"--dataset {options.dataset} is not a file", hint="Give a text or JSON Lines file.")
    return RecipeRecord(
        weight_format=weight_format,
        quality=(options.quality or ("balanced" if calibrates else "fast")) if own_method else None,
        group_size=asked.group_size,
        sym=asked.sym,
        ratio=None if options.ratio == 1 else options.ratio,
        max_bytes=parse_memory(options.max_size, "--max-size") if options.max_size else None,
        dataset=content_hash(Path(options.dataset)) if options.dataset else None,
        nncf=options.nncf_settings if options.uses_nncf else None,
    )
