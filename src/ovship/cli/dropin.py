"""Rewrites the arguments of OVMS's `export_model.py` as ours.

That script uses argparse, whose abbreviations and `--flag=value` its users' scripts rely on, so this does too.
"""

import argparse
import os
import shlex
from collections.abc import Sequence
from typing import Any, NoReturn

from ovship.cli.output import remark
from ovship.errors import InputError

TEXT_GENERATION = "text_generation"
_LEGACY_TASKS = ("embeddings", "rerank")

# Their flags that take a value. Ours is the same with hyphens, unless it is in `_RENAMED`.
_COMMON = (
    "model_name", "model_repository_path", "config_file_path", "weight-format", "target_device", "ov_cache_dir",
    "target",  # ours, listed so that it is not taken for an abbreviation of --target_device
)  # fmt: skip
_VALUES = {
    TEXT_GENERATION: (
        "kv_cache_precision", "max_num_batched_tokens", "max_num_seqs", "cache_size", "draft_source_model",
        "draft_model_name", "pipeline_type", "max_prompt_len", "tool_parser", "reasoning_parser",
    ),
    "embeddings_ov": ("num_streams", "pooling"),
    "rerank_ov": ("num_streams", "max_doc_length"),
    "image_generation": (
        "num_streams", "max_resolution", "default_resolution", "max_num_images_per_prompt", "resolution",
        "default_num_inference_steps", "max_num_inference_steps", "guidance_scale", "num_images_per_prompt",
        "source_loras",
    ),
    "text2speech": ("num_streams", "vocoder", "speaker_name", "speaker_path"),
    "speech2text": ("num_streams",),
}  # fmt: skip
_SWITCHES = {
    TEXT_GENERATION: (
        "disable_dynamic_split_fuse", "prompt_lookup_decoding", "enable_tool_guided_generation", "draft_eagle3_mode",
    ),
    "embeddings_ov": ("skip_normalize", "truncate"),
    "speech2text": ("enable_word_timestamps",),
}  # fmt: skip
_RENAMED = {
    "model_name": "name",
    "model_repository_path": "output",
    "config_file_path": "config",
    "draft_source_model": "draft-source",
    "draft_model_name": "draft-name",
    "source_loras": "loras",
    "overwrite_models": "overwrite",
    "disable_dynamic_split_fuse": "no-dynamic-split-fuse",
    "prompt_lookup_decoding": "prompt-lookup",
    "enable_tool_guided_generation": "tool-guided-generation",
    "draft_eagle3_mode": "draft-eagle3",
    "skip_normalize": "no-normalize",
    "enable_word_timestamps": "word-timestamps",
}
# That script writes nothing for a 0 here.
_ZERO_IS_UNSET = ("max_num_images_per_prompt", "default_num_inference_steps", "max_num_inference_steps")
# optimum-cli's options, which have the same names here.
_OPTIMUM_SWITCHES = ("sym", "trust-remote-code", "awq", "scale-estimation", "gptq", "lora-correction", "all-layers")
_OPTIMUM_VALUES = ("group-size", "ratio", "backup-precision", "sensitivity-metric", "num-samples", "dataset")
_OPTIMUM_DATASETS = ("auto", "wikitext2", "c4", "c4-new", "gsm8k")
_TOOLS_MODEL_TYPES = {name: [f"--tool-parser={name}"] for name in ("llama3", "phi4", "hermes3")} | {
    "qwen3": ["--tool-parser=hermes3", "--reasoning-parser=qwen3"]
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}", hint="See `ovship export --help`.")


def translate(arguments: list[str]) -> list[str]:
    """Anything that is not a call of that script comes back unchanged."""
    task, *rest = (arguments[1:] if arguments[:1] == ["export"] else arguments) or [""]
    if task not in (*_VALUES, *_LEGACY_TASKS):
        return arguments
    if {"--help", "-h"} & set(rest):
        return ["export", "--help"]
    if os.path.isdir(task) and not any(argument.startswith("--so") for argument in rest):
        return arguments  # a checkpoint's folder that happens to have a task's name
    if task in _LEGACY_TASKS:
        raise InputError(
            f"the task {task} is the legacy layout of releases before 2025.2, which ovship does not write",
            hint=f"Servers since 2025.2 use {task}_ov.",
        )
    return _translate_task(task, rest)


def _translate_task(task: str, arguments: list[str]) -> list[str]:
    parser = _Parser(prog=f"export {task}", add_help=False)
    parser.add_argument("--source_model", required=True)
    parser.add_argument("--extra_quantization_params", default="")
    if task == TEXT_GENERATION:
        parser.add_argument(
            "--enable_prefix_caching", nargs="?", const="true", type=str.lower, choices=("true", "false")
        )
        parser.add_argument("--tools_model_type", choices=_TOOLS_MODEL_TYPES)
    if task == "text2speech":
        parser.add_argument("--model_type", choices=("kokoro", "speecht5"))  # the checkpoint says which it is
    values, switches = (*_COMMON, *_VALUES[task]), ("overwrite_models", *_SWITCHES.get(task, ()))
    given, unknown = _parse(parser, values, switches, _attach_quantization_params(arguments))
    on_npu = task == TEXT_GENERATION and (given["target_device"] or "").upper() == "NPU"
    if on_npu and given["weight-format"] in ("int8", "fp16"):
        remark("The NPU needs int4, so that is the weight format")
        given["weight-format"] = "int4"
    given |= {name: None for name in _ZERO_IS_UNSET if given.get(name) == "0"}
    return [
        "export",
        f"--task={task.removesuffix('_ov')}",
        *_as_ours(given, values, switches),
        *(["--no-prefix-caching"] if given.get("enable_prefix_caching") == "false" else []),
        *_TOOLS_MODEL_TYPES.get(given.get("tools_model_type", ""), []),
        *_quantization_arguments(given["extra_quantization_params"]),
        *unknown,
        "--",
        given["source_model"],
    ]


def _parse(
    parser: _Parser, values: Sequence[str], switches: Sequence[str], arguments: list[str]
) -> tuple[dict[str, Any], list[str]]:
    for name in values:
        parser.add_argument(f"--{name}", dest=name)
    for name in switches:
        parser.add_argument(f"--{name}", dest=name, action="store_true")
    parsed, unknown = parser.parse_known_args(arguments)
    return vars(parsed), unknown


def _as_ours(given: dict[str, Any], values: Sequence[str], switches: Sequence[str]) -> list[str]:
    def ours(name: str) -> str:
        return f"--{_RENAMED.get(name, name.replace('_', '-'))}"

    return [*(f"{ours(name)}={given[name]}" for name in values if given[name]), *map(ours, filter(given.get, switches))]


def _attach_quantization_params(arguments: list[str]) -> list[str]:
    """argparse would take a value such as `--sym` for an option of its own."""
    attached: list[str] = []
    for argument in arguments:
        if attached and attached[-1] == "--extra_quantization_params":
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached


def _quantization_arguments(text: str) -> list[str]:
    """These are optimum-cli's own options."""
    parser = _Parser(prog="--extra_quantization_params", add_help=False)
    # What these choose is read from the checkpoint, or always done.
    for name in ("--task", "--library", "--group-size-fallback"):
        parser.add_argument(name)
    try:
        given, unknown = _parse(parser, _OPTIMUM_VALUES, _OPTIMUM_SWITCHES, shlex.split(text))
    except ValueError as error:
        parser.error(str(error))
    if unknown:
        parser.error(f"unrecognized arguments: {shlex.join(unknown)}")
    if (given["dataset"] or "").partition(":")[0] in _OPTIMUM_DATASETS and not os.path.isfile(given["dataset"]):
        remark(f"Calibrating on the built-in text; ovship does not download {given['dataset']}")
        given["dataset"] = None
    return _as_ours(given, _OPTIMUM_VALUES, _OPTIMUM_SWITCHES)
