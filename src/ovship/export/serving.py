"""From export options to the fields of `graph.pbtxt`, for one release."""

import json
from typing import Any

from ovship.checkpoint.source import default_name
from ovship.errors import InputError
from ovship.export.options import ExportOptions, flag, require_valid_name
from ovship.report import RecipeRecord
from ovship.repository.graph_file import Graph, unsupported_parts
from ovship.sizing.model import TEXT_GENERATION, Footprint
from ovship.targets import features
from ovship.targets.releases import Release

_RESPONSE_PARSER = features.MESSAGES[features.LLM_OPTIONS]["response_parser"]
_IMAGE_FIELDS = features.MESSAGES["ImageGenCalculatorOptions"]
# These have the same name as options and as fields.
_IMAGE_OPTIONS = sorted(_IMAGE_FIELDS.keys() & ExportOptions.__dataclass_fields__)
_TASK_OPTIONS = {
    TEXT_GENERATION: {
        "kv_cache_precision", "cache_size", "prefix_caching", "dynamic_split_fuse", "max_num_seqs",
        "max_num_batched_tokens", "max_prompt_len", "pipeline_type", "tool_parser", "reasoning_parser",
        "tool_guided_generation", "prompt_lookup", "draft_source", "draft_name", "draft_eagle3", "max_context",
    },
    "embeddings": {"num_streams", "pooling", "normalize", "truncate", "max_context"},
    "rerank": {"num_streams", "max_doc_length", "max_context"},
    "speech2text": {"num_streams", "word_timestamps"},
    "text2speech": {"num_streams", "vocoder", "speaker_name", "speaker_path"},
    "image_generation": {"num_streams", "loras", *_IMAGE_OPTIONS},
}  # fmt: skip
VOICE_FILE = "speaker.bin"


def draft_folder_name(options: ExportOptions) -> str | None:
    if options.draft_source is None:
        return None
    name = options.draft_name or default_name(options.draft_source)
    return require_valid_name(name.replace("/", "-"), "--draft-name")


def requested_fields(options: ExportOptions, release: Release, task: str | None = None) -> dict[str, Any]:
    """The fields that need no knowledge of the model. Refuses what the task or the release lacks."""
    asked = options.changed() & set().union(*_TASK_OPTIONS.values())
    # Until the checkpoint is read, the options themselves say which task is meant.
    task = task or options.task or max(_TASK_OPTIONS, key=lambda name: len(asked & _TASK_OPTIONS[name]))
    if stray := sorted(asked - _TASK_OPTIONS[task]):
        raise InputError(f"{flag(stray[0])} has no meaning for the task {task}")
    if task == TEXT_GENERATION and options.for_npu and options.stored_format not in ("int4", "nf4", "cb4", "auto"):
        raise InputError("--target-device NPU needs --weight-format int4")
    name = features.CALCULATOR_OF[task]
    fields = {
        "models_path": "./",
        features.CALCULATORS[name].device_field: options.device,
        "plugin_config": json.dumps(_plugin_config(options, task)),
    } | (_text_fields(options, release) if task == TEXT_GENERATION else _other_fields(options))
    fields = {name: value for name, value in fields.items() if value is not None}
    beyond_fields = [
        (options.cache_size == 0, "--cache-size 0 (a cache that grows)", features.GROWING_CACHE),
        (options.for_npu, "--target-device NPU", features.NPU_DEVICE),
        (options.prompt_lookup, "--prompt-lookup", features.PROMPT_LOOKUP),
        (options.max_context, "--max-context", features.CONTEXT_LIMIT),
        (options.loras, "--loras", _IMAGE_FIELDS["lora_adapters"].span),
    ]
    problems = [f"{what} needs {span}" for given, what, span in beyond_fields if given and not release.has(span)]
    if problems := problems + unsupported_parts(Graph(name, fields), release):
        raise InputError(
            f"{release.name} cannot take this {task} export: {'; '.join(problems)}",
            hint="Leave the option out, or name another --target.",
        )
    return fields


def _text_fields(options: ExportOptions, release: Release) -> dict[str, Any]:
    draft = draft_folder_name(options)
    return {
        "cache_size": options.cache_size,
        # Beside a draft, one sampled request would then break the pipeline for all.
        "enable_prefix_caching": options.prefix_caching and not draft,
        "dynamic_split_fuse": None if options.dynamic_split_fuse else False,
        "max_num_seqs": 1 if options.draft_eagle3 else options.max_num_seqs,
        "max_num_batched_tokens": options.max_num_batched_tokens,
        "pipeline_type": options.pipeline_type,
        "enable_tool_guided_generation": options.tool_guided_generation or None,
        "draft_models_path": draft and f"./{draft}",
        "draft_device": draft and options.device,
        "draft_eagle3_mode": options.draft_eagle3 or None,
    } | _parser_fields(options, release)


def _other_fields(options: ExportOptions) -> dict[str, Any]:
    voice = {"name": options.speaker_name, "path": VOICE_FILE}
    return {name: getattr(options, name) for name in _IMAGE_OPTIONS} | {
        "truncate": options.truncate or None,
        "enable_word_timestamps": options.word_timestamps or None,
        "voices": [voice] if options.speaker_name else None,
    }


def with_speed_settings(fields: dict[str, Any], recipe: RecipeRecord) -> dict[str, Any]:
    """The CPU rounds activations to 8 bits in groups of 32. Groups as wide as the weights' are much faster.

    The added error is lost in that of 4-bit weights. Beside 8-bit ones it is not, so they keep the default.
    """
    uniform_int4 = recipe.weight_format == "int4" and recipe.mix is None and recipe.ratio is None
    if not uniform_int4 or recipe.group_size not in (64, 128) or fields.get("device") != "CPU":
        return fields
    config = json.loads(fields["plugin_config"]) | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": str(recipe.group_size)}
    return fields | {"plugin_config": json.dumps(config)} if "KV_CACHE_PRECISION" in config else fields


def with_model_defaults(fields: dict[str, Any], options: ExportOptions, footprint: Footprint) -> dict[str, Any]:
    if footprint.task != TEXT_GENERATION:
        return fields
    defaults = {"cache_size": footprint.default_cache_gb(options.kv_cache_precision)}
    if not options.dynamic_split_fuse:
        # A prompt must then fit into one batch.
        defaults["max_num_batched_tokens"] = footprint.context_length
    return defaults | fields


def _parser_fields(options: ExportOptions, release: Release) -> dict[str, str | None]:
    tool, reasoning = options.tool_parser, options.reasoning_parser
    # 2025.2 has one field for both, where qwen3 means Hermes calls with Qwen's reasoning.
    combined = {(None, "qwen3"): "qwen3", ("hermes3", "qwen3"): "qwen3", (tool, None): tool}.get((tool, reasoning))
    if release.has(_RESPONSE_PARSER.span) and combined in _RESPONSE_PARSER.value_spans:
        return {"response_parser": combined}
    return {"tool_parser": tool, "reasoning_parser": reasoning}


def _plugin_config(options: ExportOptions, task: str) -> dict[str, Any]:
    config: dict[str, Any] = {"CACHE_DIR": options.ov_cache_dir} if options.ov_cache_dir else {}
    if task != TEXT_GENERATION:
        return config | ({"NUM_STREAMS": str(options.num_streams)} if options.num_streams else {})
    if options.for_npu:
        npu = {"MAX_PROMPT_LEN": options.max_prompt_len, "NPUW_LLM_ENABLE_PREFIX_CACHING": options.prefix_caching}
        config["DEVICE_PROPERTIES"] = {"NPU": {key: value for key, value in npu.items() if value}}
    else:
        config["KV_CACHE_PRECISION"] = options.kv_cache_precision
    if options.device.startswith("HETERO"):
        config["MODEL_DISTRIBUTION_POLICY"] = "PIPELINE_PARALLEL"
    if options.prompt_lookup:
        config["prompt_lookup"] = True
    return config
