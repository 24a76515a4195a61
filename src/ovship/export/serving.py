"""From export options to the fields of `graph.pbtxt`, for one release."""

import json
from typing import Any

from ovship.checkpoint.source import default_name
from ovship.errors import InputError
from ovship.export.options import ExportOptions, require_valid_name
from ovship.repository.graph_file import Graph, unsupported_parts
from ovship.sizing.model import Footprint
from ovship.targets import features
from ovship.targets.releases import Release

_RESPONSE_PARSER = features.MESSAGES[features.LLM_OPTIONS]["response_parser"]


def draft_folder_name(options: ExportOptions) -> str | None:
    if options.draft_source is None:
        return None
    name = options.draft_name or default_name(options.draft_source)
    return require_valid_name(name.replace("/", "-"), "--draft-name")


def requested_fields(options: ExportOptions, release: Release) -> dict[str, Any]:
    """The fields that need no knowledge of the model. Refuses what the release lacks."""
    draft = draft_folder_name(options)
    fields = {
        "models_path": "./",
        "device": options.device,
        "plugin_config": json.dumps(_plugin_config(options)),
        "cache_size": options.cache_size,
        "enable_prefix_caching": options.prefix_caching,
        "dynamic_split_fuse": None if options.dynamic_split_fuse else False,
        "max_num_seqs": 1 if options.draft_eagle3 else options.max_num_seqs,
        "max_num_batched_tokens": options.max_num_batched_tokens,
        "pipeline_type": options.pipeline_type,
        "enable_tool_guided_generation": options.tool_guided_generation or None,
        "draft_models_path": draft and f"./{draft}",
        "draft_device": draft and options.device,
        "draft_eagle3_mode": options.draft_eagle3 or None,
    } | _parser_fields(options, release)
    fields = {name: value for name, value in fields.items() if value is not None}
    beyond_fields = [
        (options.cache_size == 0, "--cache-size 0 (a cache that grows)", features.GROWING_CACHE),
        (options.for_npu, "--target-device NPU", features.NPU_DEVICE),
        (options.prompt_lookup, "--prompt-lookup", features.PROMPT_LOOKUP),
    ]
    problems = [f"{what} needs {span}" for asked, what, span in beyond_fields if asked and not release.has(span)]
    if problems := problems + unsupported_parts(Graph(features.LLM_CALCULATOR, fields), release):
        raise InputError(
            f"{release.name} cannot take these options: {'; '.join(problems)}",
            hint="Leave them out, or name another --target.",
        )
    return fields


def with_model_defaults(fields: dict[str, Any], options: ExportOptions, footprint: Footprint) -> dict[str, Any]:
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


def _plugin_config(options: ExportOptions) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if options.for_npu:
        npu = {"MAX_PROMPT_LEN": options.max_prompt_len, "NPUW_LLM_ENABLE_PREFIX_CACHING": options.prefix_caching}
        config["DEVICE_PROPERTIES"] = {"NPU": {key: value for key, value in npu.items() if value}}
    else:
        config["KV_CACHE_PRECISION"] = options.kv_cache_precision
    if options.device.startswith("HETERO"):
        config["MODEL_DISTRIBUTION_POLICY"] = "PIPELINE_PARALLEL"
    if options.ov_cache_dir:
        config["CACHE_DIR"] = options.ov_cache_dir
    if options.prompt_lookup:
        config["prompt_lookup"] = True
    return config
