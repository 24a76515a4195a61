"""From the weight options to the recipe that a report records."""

from pathlib import Path

from ovship.checkpoint.source import content_hash
from ovship.errors import InputError
from ovship.export.options import ExportOptions
from ovship.quantize.recipe import WHOLE_ROW
from ovship.report import RecipeRecord
from ovship.sizing.quantities import parse_memory


def requested_recipe(options: ExportOptions, task: str, *, calibrates: bool) -> RecipeRecord:
    """`calibrates` says whether the route can run this model on text."""
    # The NPU runs language models only with symmetric 4-bit weights, and fastest with a scale per row.
    on_npu = options.for_npu and task == "text_generation"
    weight_format = options.weight_format or ("int4" if on_npu else "int8")
    needs_data = options.changed() & {"dataset", "max_size", "scale_estimation", "gptq", "lora_correction"}
    if not calibrates and (needs_data or options.quality not in (None, "fast")):
        raise InputError(f"this {task} model cannot be calibrated", hint="Use --quality fast, or int8.")
    own_method = weight_format == "int4" and not options.uses_nncf
    if options.dataset and not Path(options.dataset).is_file():
        raise InputError(f"--dataset {options.dataset} is not a file", hint="Give a text or JSON Lines file.")
    return RecipeRecord(
        weight_format=weight_format,
        quality=(options.quality or ("balanced" if calibrates else "fast")) if own_method else None,
        group_size=None if weight_format in ("int8", "fp16") else options.group_size or (WHOLE_ROW if on_npu else None),
        sym=options.sym or (on_npu and weight_format == "int4"),
        ratio=None if options.ratio == 1 else options.ratio,
        max_bytes=parse_memory(options.max_size, "--max-size") if options.max_size else None,
        dataset=content_hash(Path(options.dataset)) if options.dataset else None,
        nncf=options.nncf_settings if options.uses_nncf else None,
    )
