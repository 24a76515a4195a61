"""What a checkpoint would become in each weight format, from its config and tensor headers alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ovship.checkpoint.config import language_config, source_bits
from ovship.checkpoint.headers import read_headers
from ovship.checkpoint.source import hub_id_of, open_source
from ovship.checkpoint.tensors import TensorHeader
from ovship.deploy.options import without_low_bit_options
from ovship.errors import InputError, UnsupportedModelError
from ovship.export.model import PlannedModel, plan_model
from ovship.export.options import NNCF_FORMATS, ExportOptions
from ovship.export.recipes import recipe_for, storage_of, usable_formats
from ovship.export.tasks import detect_task
from ovship.files import read_json
from ovship.graph.families import describe, output_of
from ovship.graph.spec import Transformer
from ovship.sizing.model import Footprint, footprint_of
from ovship.sizing.quantities import parse_memory
from ovship.sizing.unconverted import count_of, footprint_of_headers, layers_of
from ovship.targets.releases import find_release

_CONFIG = "config.json"
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pth", ".xml")
# tokenizer.json, and the tokenizer and detokenizer that are converted from it.
_TOKENIZER_BYTES_PER_TOKEN = 95
# An encoder has no detokenizer, and WordPiece no merges. Other kinds show in the size of tokenizer.json.
_ENCODER_TOKENIZER_BYTES_PER_TOKEN = 31
_ENCODER_TOKENIZER_COPIES = 1.6
_XML_BYTES_PER_LAYER = {"fp16": 57_000, "int8": 75_000, "int4": 82_000}
# A scale for each 32 weights, where ours has one for each row or each 128.
_NNCF_SIZES = {"mxfp8": ("int8", 1.03), "mxfp4": ("int4", 1.03)}
_ROW = 4096


@dataclass(frozen=True)
class Survey:
    label: str
    config: Mapping[str, Any]
    route: str
    footprints: dict[str, Footprint]
    source_bytes: int
    download_bytes: int = 0
    """Of the weights that are not on this machine yet."""
    tokenizer_bytes: int = 0

    def folder_bytes(self, weight_format: str) -> int:
        footprint = self.footprints[weight_format]
        xml_bytes = layers_of(self.config) * _XML_BYTES_PER_LAYER.get(weight_format, _XML_BYTES_PER_LAYER["int4"])
        tokenizer_bytes = footprint.vocabulary * _TOKENIZER_BYTES_PER_TOKEN
        if footprint.task in ("embeddings", "rerank"):
            by_tokens = footprint.vocabulary * _ENCODER_TOKENIZER_BYTES_PER_TOKEN
            tokenizer_bytes = max(by_tokens, int(self.tokenizer_bytes * _ENCODER_TOKENIZER_COPIES))
        return footprint.weights_bytes + xml_bytes + tokenizer_bytes


def survey(text: str, revision: str | None, options: ExportOptions) -> Survey:
    if found := _of_config_alone(text, revision, options):
        return found
    # The export's own choice of task, route and context, none of which depends on the format.
    usual = without_low_bit_options(options, None)
    model = plan_model(text, revision, usual, find_release(options.target))
    source, config, route = model.source, model.setup.config, model.route
    if route.name == "ir":
        vocabulary = count_of(language_config(config), "vocab_size")
        footprints = {route.recipe.weight_format: replace(route.footprint, vocabulary=vocabulary)}
    elif route.name == "direct" and model.setup.direct_output:
        spec = describe(config, source.label, model.setup.direct_output)
        footprints = _as_asked(_direct(spec, source.label, model.task, options), options)
    else:
        footprints = _as_asked(_optimum(model, options), options)
    footprints = {name: replace(item, context_length=model.context.length) for name, item in footprints.items()}
    label = model.adapter.source.label if model.adapter else source.label
    sizes = (route.source_bytes, model.download_bytes(), source.size("tokenizer.json"))
    return Survey(label, config, route.name, footprints, *sizes)


def _of_config_alone(text: str, revision: str | None, options: ExportOptions) -> Survey | None:
    """None unless it is a folder with a config and no weights."""
    if hub_id_of(text):
        return None
    source = open_source(text, revision)
    if _CONFIG not in source.files or any(name.endswith(_WEIGHT_SUFFIXES) for name in source.files):
        return None
    config = read_json(source.path(_CONFIG))
    task = options.task or detect_task(source, config)
    try:
        spec = describe(config, source.label, "hidden" if task == "embeddings" else output_of(config) or "logits")
    except UnsupportedModelError as error:
        raise UnsupportedModelError(
            f"{error.message}; it cannot be sized from its config alone",
            hint="Plan its Hub id, or a folder that has its safetensors files.",
        ) from None
    context_length = min(spec.context_length, options.max_context or spec.context_length)
    footprints = _as_asked(_direct(spec, source.label, task, options), options)
    footprints = {name: replace(item, context_length=context_length) for name, item in footprints.items()}
    route = "optimum" if options.route == "optimum" else "direct"
    return Survey(source.label, config, route, footprints, 2 * sum(weight.count for weight in spec.weights()))


def _direct(spec: Transformer, label: str, task: str, options: ExportOptions) -> dict[str, Footprint]:
    footprints = {}
    for name in usable_formats(options, task):
        asked = recipe_for(name, options, task)
        try:
            _, stored = storage_of(spec, asked, options, label)
        except InputError:
            if options.stored_format == name or asked.group_size:
                raise
            continue  # its widths rule out int4, which nobody asked for
        footprints[name] = replace(footprint_of(spec, stored), task=task)
    return footprints


def _optimum(model: PlannedModel, options: ExportOptions) -> dict[str, Footprint]:
    source, config, files = model.source, model.setup.config, model.route.weight_files
    tensors = read_headers(source, [name for name in files if name.endswith(".safetensors")])
    # A pickle has no header, so its size stands for one matrix.
    value_bytes = source_bits(config) // 8
    for name in (name for name in files if name.endswith((".bin", ".pth"))):
        size = source.size(name)
        tensors.append(TensorHeader(name, "F32", (size // value_bytes // _ROW, _ROW), size))
    return {
        name: footprint_of_headers(config, tensors, model.task, source.label, recipe_for(name, options, model.task))
        for name in usable_formats(options, model.task)
    }


def _as_asked(footprints: dict[str, Footprint], options: ExportOptions) -> dict[str, Footprint]:
    """With the extra bits of --ratio or --max-size, and a format of NNCF's if one was named."""
    if "int4" not in footprints:
        return footprints
    least = footprints["int4"].weights_bytes
    most = footprints["int8"].weights_bytes if "int8" in footprints else 2 * least
    if options.max_size:
        size = max(least, min(most, parse_memory(options.max_size, "--max-size")))
    else:
        size = least + int((most - least) * (0 if options.ratio is None else 1 - options.ratio))
    footprints = footprints | {"int4": replace(footprints["int4"], weights_bytes=size)}
    if (named := options.stored_format) in NNCF_FORMATS:
        like, factor = _NNCF_SIZES.get(named, ("int4", 1))
        footprints[named] = replace(footprints["int4"], weights_bytes=int((most if like == "int8" else size) * factor))
    return footprints
