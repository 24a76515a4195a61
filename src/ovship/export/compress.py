"""Hands a folder of fp16 IR to NNCF, in a child process."""

from pathlib import Path

from ovship import progress
from ovship.child import in_child
from ovship.export.tasks.base import TaskSetup
from ovship.quantize import samples
from ovship.report import RecipeRecord
from ovship.tokenizer.convert import Conversion

# What each --quality means where NNCF does the work.
_METHODS = {"balanced": ("awq", "scale_estimation"), "best": ("awq", "scale_estimation", "gptq")}
_NEED_DATA = {"awq", "scale_estimation", "gptq", "lora_correction", "sensitivity_metric", "num_samples"}


def nncf_job(
    recipe: RecipeRecord, task: TaskSetup, tokenizer: Conversion | None
) -> tuple[RecipeRecord, list[list[int]]]:
    """The recipe in NNCF's terms, and the tokens to calibrate on."""
    settings = (recipe.nncf or {}) | dict.fromkeys(_METHODS.get(recipe.quality or "", ()), True)
    rows = []
    if tokenizer and task.direct_output and (settings.keys() & _NEED_DATA or recipe.dataset):
        rows = samples.calibration_rows(task.options.dataset, tokenizer.encode, "best", None)
    return recipe.model_copy(update={"nncf": settings}), rows


def compress_with_nncf(
    folder: Path, recipe: RecipeRecord, task: TaskSetup, tokenizer: Conversion | None
) -> RecipeRecord:
    job = nncf_job(recipe, task, tokenizer)
    with progress.task(f"Compressing to {recipe.describe()} with NNCF"):
        done: RecipeRecord = in_child(
            "ovship.quantize.with_nncf:compress_folder",
            folder,
            *job,
            doing=f"NNCF's compression of {task.source.label}",
            beside=folder,
            verbose=task.options.verbose,
        )
    return done
