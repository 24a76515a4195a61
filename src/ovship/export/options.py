"""What can be asked of an export. Contradictions are refused here, before any download."""

import re
from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin

from ovship.errors import InputError

_DEVICE = r"(CPU|GPU|NPU)(\.\d+)?"
_DEVICES = re.compile(rf"{_DEVICE}|AUTO|(AUTO|HETERO):{_DEVICE}(,{_DEVICE})*")
_MAX_COUNT = 2**31 - 1
# Windows forbids these in a file name; `/` separates the folders of a name.
_BAD_NAME_PART = re.compile(r'^$|^\.|[\x00-\x1f\x7f\\:*?"<>|\ud800-\udfff]|^\s|[\s.]$')
_MAX_NAME_PART_BYTES = 200
_RESOLUTION = r"[1-9]\d{0,4}x[1-9]\d{0,4}"
_COUNTS = (
    "cache_size", "max_num_seqs", "max_num_batched_tokens", "max_prompt_len", "max_context", "num_samples",
    "num_streams", "max_doc_length", "num_images_per_prompt", "max_num_images_per_prompt",
    "default_num_inference_steps", "max_num_inference_steps",
)  # fmt: skip
# The formats that only NNCF writes.
NNCF_FORMATS = ("nf4", "cb4", "mxfp4", "mxfp8")
_NNCF_SETTINGS = (
    "awq", "scale_estimation", "gptq", "lora_correction", "all_layers", "backup_precision", "sensitivity_metric",
    "num_samples",
)  # fmt: skip

Task = Literal["text_generation", "embeddings", "rerank", "speech2text", "text2speech", "image_generation"]


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    name: str | None = None
    revision: str | None = None
    task: Task | None = None
    route: Literal["auto", "direct", "optimum"] = "auto"
    target: str | None = None
    trust_remote_code: bool = False
    verify: bool = True
    overwrite: bool = False
    verbose: bool = False
    max_context: int | None = None

    weight_format: Literal["int8", "int4", "fp16", "auto", "nf4", "cb4", "mxfp4", "mxfp8"] | None = None
    quality: Literal["fast", "balanced", "best"] | None = None
    group_size: int | None = None
    sym: bool = False
    dataset: str | None = None
    ratio: float | None = None
    max_size: str | None = None
    max_kl: float = 1.0
    memory: str | None = None

    awq: bool = False
    scale_estimation: bool = False
    gptq: bool = False
    lora_correction: bool = False
    all_layers: bool = False
    backup_precision: Literal["none", "int8_sym", "int8_asym"] | None = None
    sensitivity_metric: (
        Literal[
            "weight_quantization_error",
            "hessian_input_activation",
            "mean_activation_variance",
            "max_activation_variance",
            "mean_activation_magnitude",
        ]
        | None
    ) = None
    num_samples: int | None = None

    target_device: str = "CPU"
    kv_cache_precision: Literal["u8", "f16"] = "u8"
    cache_size: int | None = None
    prefix_caching: bool = True
    dynamic_split_fuse: bool = True
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    max_prompt_len: int | None = None
    pipeline_type: Literal["AUTO", "LM", "LM_CB", "VLM", "VLM_CB"] | None = None
    ov_cache_dir: str | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    tool_guided_generation: bool = False
    prompt_lookup: bool = False
    draft_source: str | None = None
    draft_name: str | None = None
    draft_eagle3: bool = False

    num_streams: int | None = None
    pooling: Literal["CLS", "LAST", "MEAN"] | None = None
    normalize: bool | None = None
    truncate: bool = False
    max_doc_length: int | None = None
    word_timestamps: bool = False
    vocoder: str | None = None
    speaker_name: str | None = None
    speaker_path: str | None = None
    loras: str | None = None
    resolution: str | None = None
    max_resolution: str | None = None
    default_resolution: str | None = None
    guidance_scale: float | None = None
    num_images_per_prompt: int | None = None
    max_num_images_per_prompt: int | None = None
    default_num_inference_steps: int | None = None
    max_num_inference_steps: int | None = None

    @property
    def device(self) -> str:
        return self.target_device.upper()

    @property
    def for_npu(self) -> bool:
        return self.device == "NPU"

    @property
    def stored_format(self) -> str:
        return self.weight_format or ("int4" if self.for_npu and self.task in (None, "text_generation") else "int8")

    @property
    def nncf_settings(self) -> dict[str, bool | int | str]:
        return {name: value for name in _NNCF_SETTINGS if (value := getattr(self, name))}

    @property
    def uses_nncf(self) -> bool:
        return self.stored_format in NNCF_FORMATS or bool(self.nncf_settings)

    @property
    def may_widen_values(self) -> bool:
        """Calibrated int4 spends a few bytes of its own, unless the options say how many bits to use."""
        return not (self.quality == "fast" or self.max_size or self.ratio is not None or self.for_npu or self.uses_nncf)

    def changed(self) -> set[str]:
        return {field.name for field in fields(self) if getattr(self, field.name) != field.default}

    def __post_init__(self) -> None:
        for field in fields(self):
            kinds = (field.type, *get_args(field.type))
            choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
            if choices and (value := getattr(self, field.name)) not in (*choices, field.default):
                raise InputError(f"{flag(field.name)} must be one of {', '.join(choices)}, not {value!r}")
        for name in _COUNTS:
            least = 0 if name in ("cache_size", "num_streams") else 1
            if (value := getattr(self, name)) is not None and not least <= value <= _MAX_COUNT:
                raise InputError(f"{flag(name)} must be from {least} to {_MAX_COUNT}, not {value}")
        if not _DEVICES.fullmatch(self.device):
            raise InputError(
                f"unknown --target-device {self.target_device!r}",
                hint="Use CPU, GPU, NPU, AUTO, GPU.1 or HETERO:GPU.0,GPU.1.",
            )
        if self.group_size not in (None, -1) and (self.group_size < 2 or self.group_size % 2):
            raise InputError(f"--group-size must be a positive even number, or -1; not {self.group_size}")
        for name in ("resolution", "max_resolution", "default_resolution"):
            pattern = rf"{_RESOLUTION}( {_RESOLUTION})*" if name == "resolution" else _RESOLUTION
            if (value := getattr(self, name)) is not None and not re.fullmatch(pattern, value):
                raise InputError(f"{flag(name)} must be WIDTHxHEIGHT, such as 1024x768, not {value!r}")
        for contradicts, message in self._contradictions():
            if contradicts:
                raise InputError(message)

    def _contradictions(self) -> list[tuple[object, str]]:
        int4, parsers = self.stored_format in ("int4", "auto"), (self.tool_parser, self.reasoning_parser)
        low_bits = int4 or self.stored_format in NNCF_FORMATS
        for_low_bits = sorted(self.changed() & {"dataset", "ratio", *_NNCF_SETTINGS})
        mixes = self.max_size or self.ratio not in (None, 1)
        return [
            (self.quality and not int4, "--quality needs --weight-format int4"),
            (self.max_size and not int4, "--max-size needs --weight-format int4"),
            (for_low_bits and not low_bits, f"{flag(next(iter(for_low_bits), ''))} needs --weight-format int4"),
            (self.group_size not in (None, -1) and not low_bits, "--group-size needs --weight-format int4"),
            (self.sym and not int4 and self.stored_format != "int8", "--sym needs --weight-format int8 or int4"),
            (self.ratio is not None and not 0 <= self.ratio <= 1, "--ratio must be from 0 to 1"),
            (not self.max_kl > 0, "--max-kl must be above 0"),
            (self.max_size and self.ratio is not None, "use either --ratio or --max-size"),
            (self.uses_nncf and self.max_size, "NNCF's formats and methods take --ratio, not --max-size"),
            (self.uses_nncf and self.quality, "use either --quality or NNCF's formats and methods"),
            (self.dataset and self.quality == "fast" and not mixes, "--quality fast reads no --dataset"),
            (bool(self.speaker_name) != bool(self.speaker_path), "--speaker-name and --speaker-path go together"),
            (self.for_npu and (self.pipeline_type or "").endswith("_CB"), "the NPU cannot run continuous batching"),
            (self.max_prompt_len and not self.for_npu, "--max-prompt-len needs --target-device NPU"),
            (self.tool_guided_generation and not self.tool_parser, "--tool-guided-generation needs --tool-parser"),
            (parsers.count("gptoss") == 1, "gptoss must be both the --tool-parser and the --reasoning-parser"),
            (self.draft_name and not self.draft_source, "--draft-name needs --draft-source"),
            (self.draft_eagle3 and not self.draft_source, "--draft-eagle3 needs --draft-source"),
            (self.draft_eagle3 and self.max_num_seqs not in (None, 1), "--draft-eagle3 needs --max-num-seqs 1"),
            (self.draft_source and self.prompt_lookup, "use either --draft-source or --prompt-lookup"),
        ]


def flag(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def require_valid_name(name: str, option: str) -> str:
    """A name is also a path inside the repository, on every system that the repository may be copied to."""
    parts = name.split("/")
    bad = any(_BAD_NAME_PART.search(part) or len(part.encode()) > _MAX_NAME_PART_BYTES for part in parts)
    if bad or parts[0].casefold() == "config.json":
        raise InputError(
            f"{name!r} cannot be a model's name, which is also its folder",
            hint=f'Give {option} a name whose parts do not start or end with a dot or hold any of \\:*?"<>|.',
        )
    return name
