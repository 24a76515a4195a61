"""NNCF's weight compression of written IR. Runs in a child process."""

import tempfile
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino

from ovship.quantize.recipe import fit_widths
from ovship.report import RecipeRecord

# The largest part of each kind of pipeline. Its other parts are small and sensitive, and get 8 bits.
_MAIN_PARTS = (
    "openvino_model.xml",
    "openvino_language_model.xml",
    "openvino_decoder_model.xml",
    "unet/openvino_model.xml",
    "transformer/openvino_model.xml",
)
_FIXED_GROUPS = {"mxfp4": 32, "mxfp8": 32}
_MODES = {"mxfp8": "MXFP8_E4M3"}
# Narrower matrices, such as a patch or time embedding, would force tiny groups on the whole model.
_NARROW = 32


def compress_folder(folder: Path, recipe: RecipeRecord, rows: list[list[int]]) -> RecipeRecord:
    """Replaces each IR. Gives the recipe with the group size that was used."""
    for path in sorted(folder.rglob("openvino_*.xml")):
        if "tokenizer" in path.name:
            continue
        model = openvino.Core().read_model(path)
        if recipe.weight_format != "int8" and path.relative_to(folder).as_posix() in _MAIN_PARTS:
            requested = recipe.group_size or _FIXED_GROUPS.get(recipe.weight_format)
            recipe = recipe.model_copy(update={"group_size": fit_widths(_widths(model), requested, "the model")})
            model = _low_bits(model, recipe, rows)
        else:
            model = nncf.compress_weights(model, mode=_mode("int8", bool(recipe.sym)))
        if "runtime_options" in model.get_rt_info() and model.has_rt_info(["runtime_options", "KV_CACHE_PRECISION"]):
            model.set_rt_info("u8", ["runtime_options", "KV_CACHE_PRECISION"])
        with tempfile.TemporaryDirectory() as scratch:
            openvino.save_model(model, Path(scratch, path.name), compress_to_fp16=False)
            del model  # it maps the file that is about to be replaced
            for file in Path(scratch).iterdir():
                file.replace(path.with_name(file.name))
    return recipe


def _mode(weight_format: str, sym: bool) -> Any:
    suffix = ("_sym" if sym else "_asym") if weight_format.startswith("int") else ""
    return nncf.CompressWeightsMode[_MODES.get(weight_format, (weight_format + suffix).upper())]


def _widths(model: openvino.Model) -> list[int]:
    widths = set()
    for node in model.get_ordered_ops():
        if node.get_type_name() != "MatMul":
            continue
        weight = node.input_value(1).get_node()
        while weight.get_type_name() == "Convert":
            weight = weight.input_value(0).get_node()
        if weight.get_type_name() == "Constant" and len(weight.shape) > 1:
            widths.add(weight.shape[-1 if node.get_attributes()["transpose_b"] else -2])
    return sorted(width for width in widths if width >= _NARROW)


def _low_bits(model: openvino.Model, recipe: RecipeRecord, rows: list[list[int]]) -> openvino.Model:
    settings: dict[str, Any] = dict(recipe.nncf or {})
    names = {port.get_any_name() for port in model.inputs}

    def inputs(row: list[int]) -> dict[str, Any]:
        ids = np.array([row], np.int64)
        every = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(len(row))[None],
            "token_type_ids": np.zeros_like(ids),
            "beam_idx": np.zeros(1, np.int32),
        }
        return {name: every[name] for name in names}

    for ours, theirs, kind in (
        ("backup_precision", "backup_mode", nncf.BackupMode),
        ("sensitivity_metric", "sensitivity_metric", nncf.SensitivityMetric),
        ("num_samples", "subset_size", int),
    ):
        if ours in settings:
            settings[theirs] = kind(settings.pop(ours))
    # A matrix that the group size does not divide gets 8 bits; by default NNCF would leave it uncompressed.
    unfit = [
        node.get_friendly_name()
        for node in model.get_ordered_ops()
        if node.get_type_name() == "MatMul" and _is_unfit(node, recipe.group_size or -1)
    ]
    model = nncf.compress_weights(
        model,
        mode=_mode(recipe.weight_format, bool(recipe.sym)),
        group_size=recipe.group_size,
        ratio=1.0 if recipe.ratio is None else recipe.ratio,
        dataset=nncf.Dataset(rows, inputs) if rows else None,
        ignored_scope=nncf.IgnoredScope(names=unfit, validate=False),
        **settings,
    )
    if unfit and "backup_mode" not in settings:
        model = nncf.compress_weights(model, mode=_mode("int8", False))
    return model


def _is_unfit(matmul: openvino.Node, group_size: int) -> bool:
    width = matmul.get_input_partial_shape(0)[-1]
    return bool(width.is_static and width.get_length() < _NARROW and width.get_length() % group_size)
