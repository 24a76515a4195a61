"""Rewrites the arguments of OVMS's `export_model.py` as ours.

That script uses argparse, whose abbreviations and `--flag=value` its users' scripts rely on, so this does too.
"""

import argparse
import os
import shlex
from typing import NoReturn

from ovship.cli.output import remark
from ovship.errors import InputError

TEXT_GENERATION = "text_generation"
_LEGACY_TASKS = ("embeddings", "rerank")
_OTHER_TASKS = ("embeddings_ov", "rerank_ov", "image_generation", "text2speech", "speech2text")

_VALUES = {
    "--model_name": "--name",
    "--model_repository_path": "--output",
    "--config_file_path": "--config",
    "--weight-format": "--weight-format",
    "--target_device": "--target-device",
    "--ov_cache_dir": "--ov-cache-dir",
    "--kv_cache_precision": "--kv-cache-precision",
    "--max_num_batched_tokens": "--max-num-batched-tokens",
    "--max_num_seqs": "--max-num-seqs",
    "--cache_size": "--cache-size",
    "--draft_source_model": "--draft-source",
    "--draft_model_name": "--draft-name",
    "--pipeline_type": "--pipeline-type",
    "--max_prompt_len": "--max-prompt-len",
    "--tool_parser": "--tool-parser",
    "--reasoning_parser": "--reasoning-parser",
    # Ours, listed so that it is not taken for an abbreviation of --target_device.
    "--target": "--target",
}
_SWITCHES = {
    "--overwrite_models": "--overwrite",
    "--disable_dynamic_split_fuse": "--no-dynamic-split-fuse",
    "--prompt_lookup_decoding": "--prompt-lookup",
    "--enable_tool_guided_generation": "--tool-guided-generation",
    "--draft_eagle3_mode": "--draft-eagle3",
}
_TOOLS_MODEL_TYPES = {name: [f"--tool-parser={name}"] for name in ("llama3", "phi4", "hermes3")} | {
    "qwen3": ["--tool-parser=hermes3", "--reasoning-parser=qwen3"]
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}", hint="See `ovship export --help`.")


def translate(arguments: list[str]) -> list[str]:
    """Anything that is not a call of that script comes back unchanged."""
    task, *rest = (arguments[1:] if arguments[:1] == ["export"] else arguments) or [""]
    if task not in (TEXT_GENERATION, *_LEGACY_TASKS, *_OTHER_TASKS):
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
    if task != TEXT_GENERATION:
        raise InputError(f"the task {task} is not supported", hint=f"ovship exports {TEXT_GENERATION}.")
    return _translate_text_generation(rest)


def _translate_text_generation(arguments: list[str]) -> list[str]:
    parser = _Parser(prog=f"export {TEXT_GENERATION}", add_help=False)
    parser.add_argument("--source_model", required=True)
    parser.add_argument("--enable_prefix_caching", nargs="?", const="true", type=str.lower, choices=("true", "false"))
    parser.add_argument("--tools_model_type", choices=_TOOLS_MODEL_TYPES)
    parser.add_argument("--extra_quantization_params", default="")
    for theirs, ours in _VALUES.items():
        parser.add_argument(theirs, dest=ours)
    for theirs, ours in _SWITCHES.items():
        parser.add_argument(theirs, dest=ours, action="store_true")
    parsed, unknown = parser.parse_known_args(_attach_quantization_params(arguments))
    given = vars(parsed)
    if (given["--target-device"] or "").upper() == "NPU" and given["--weight-format"] in ("int8", "fp16"):
        remark("The NPU needs int4, so that is the weight format")
        given["--weight-format"] = "int4"
    return [
        "export",
        *(f"{ours}={given[ours]}" for ours in _VALUES.values() if given[ours] not in (None, "")),
        *(ours for ours in _SWITCHES.values() if given[ours]),
        *(["--no-prefix-caching"] if parsed.enable_prefix_caching == "false" else []),
        *_TOOLS_MODEL_TYPES.get(parsed.tools_model_type, []),
        *_quantization_arguments(parsed.extra_quantization_params),
        *unknown,
        "--",
        parsed.source_model,
    ]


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
    parser.add_argument("--sym", action="store_true")
    parser.add_argument("--trust-remote-code", action="store_true")
    parser.add_argument("--group-size", type=int)
    parser.add_argument("--ratio", type=float, choices=(1.0,))
    parser.add_argument("--task", choices=("text-generation-with-past", "auto"))
    parser.add_argument("--library", choices=("transformers",))
    try:
        parsed = parser.parse_args(shlex.split(text))
    except ValueError as error:
        parser.error(str(error))
    return [
        *(["--sym"] if parsed.sym else []),
        *(["--trust-remote-code"] if parsed.trust_remote_code else []),
        *([f"--group-size={parsed.group_size}"] if parsed.group_size is not None else []),
    ]
