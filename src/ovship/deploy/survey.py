"""What a checkpoint would become in each weight format, from its config and tensor headers alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ovship.checkpoint.source import Source, open_source
from ovship.errors import InputError, UnsupportedModelError
from ovship.export.options import ExportOptions
from ovship.files import read_json
from ovship.graph.families import architecture_of, describe
from ovship.graph.reader import MODEL_XML, read_ir
from ovship.quantize.recipe import WHOLE_ROW, Recipe, fit_group_size
from ovship.sizing.headers import read_headers, weight_files
from ovship.sizing.model import TEXT_GENERATION, Footprint, context_length_of, footprint_of
from ovship.sizing.unconverted import count_of, footprint_of_headers, layers_of, text_settings

FORMATS = ("fp16", "int8", "int4")
_CONFIGS = ("config.json", "model_index.json")
# tokenizer.json, and the tokenizer and detokenizer that are converted from it.
_TOKENIZER_BYTES_PER_TOKEN = 95
_XML_BYTES_PER_LAYER = {"fp16": 57_000, "int8": 75_000, "int4": 82_000}


@dataclass(frozen=True)
class Survey:
    label: str
    architecture: str
    route: str
    footprints: dict[str, Footprint]
    layers: int
    source_bytes: int
    download_bytes: int
    """Of the weights that are not on this machine yet."""

    def folder_bytes(self, weight_format: str) -> int:
        footprint = self.footprints[weight_format]
        xml_bytes = self.layers * _XML_BYTES_PER_LAYER.get(weight_format, _XML_BYTES_PER_LAYER["int8"])
        return footprint.weights_bytes + xml_bytes + footprint.vocabulary * _TOKENIZER_BYTES_PER_TOKEN


def read_config(source: Source) -> dict[str, Any]:
    name = next((name for name in _CONFIGS if name in source.files), None)
    if name is None:
        raise InputError(f"{source.label} has no {_CONFIGS[0]}", hint="Give the checkpoint's own folder.")
    return read_json(source.path(name))


def survey(text: str, revision: str | None, options: ExportOptions) -> Survey:
    source = open_source(text, revision)
    config, files = read_config(source), weight_files(source)
    tensors = read_headers(source, files)
    source_bytes = sum(tensor.size for tensor in tensors)
    download_bytes = sum(tensor.size for tensor in tensors if not (source.folder / tensor.file).is_file())
    task, sym = options.task or TEXT_GENERATION, options.sym or options.for_npu
    formats = ("int4",) if options.for_npu else FORMATS
    if MODEL_XML in source.files and not files:
        route, footprints = "ir", _as_it_is(source, config, task)
        source_bytes = sum(footprint.weights_bytes for footprint in footprints.values())
        download_bytes = 0 if source.path(MODEL_XML).with_suffix(".bin").is_file() else source_bytes
    elif footprints := _direct(source, config, options, formats, has_tensors=bool(tensors)):
        route = "direct"
        footprints = {name: replace(item, task=task, weight_format=name) for name, item in footprints.items()}
    else:
        route = "optimum"
        footprints = {
            name: footprint_of_headers(
                config, tensors, task, source.label, name, sym=sym, group_size=options.group_size
            )
            for name in formats
        }
    architecture = config.get("_class_name") or architecture_of(config)
    return Survey(source.label, str(architecture), route, footprints, layers_of(config), source_bytes, download_bytes)


def _as_it_is(source: Source, config: Mapping[str, Any], task: str) -> dict[str, Footprint]:
    facts, settings = read_ir(source.path(MODEL_XML)), text_settings(config)
    context_length = context_length_of(settings, source.label)
    footprint = Footprint(
        facts.bin_bytes_needed,
        facts.cache_heads,
        context_length,
        vocabulary=count_of(settings, "vocab_size"),
        task=task,
        weight_format=facts.weight_format,
    )
    return {facts.weight_format: footprint}


def _direct(
    source: Source, config: Mapping[str, Any], options: ExportOptions, formats: tuple[str, ...], *, has_tensors: bool
) -> dict[str, Footprint]:
    """Empty for a checkpoint that takes the optimum route."""
    if str(options.route) == "optimum" and has_tensors:
        return {}
    try:
        spec = describe(config, source.label)
    except UnsupportedModelError as error:
        if options.route == "direct":
            raise
        if has_tensors:
            return {}
        raise UnsupportedModelError(
            f"{error.message}; it cannot be sized from its config alone",
            hint="Plan its Hub id, or a folder that has its safetensors files.",
        ) from None
    weights, footprints = spec.weights(), {}
    for name in formats:
        requested = options.group_size or (WHOLE_ROW if options.for_npu else None)
        try:
            group_size = fit_group_size(weights, requested, source.label) if name == "int4" else None
        except InputError:
            if options.stored_format == name or options.group_size:
                raise
            continue  # its widths rule out int4, which nobody asked for
        recipe = Recipe(name, options.sym or options.for_npu, group_size)
        footprints[name] = footprint_of(spec, [recipe.store(weight) for weight in weights])
    return footprints
