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


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    name: str | None = None
    revision: str | None = None
    task: Literal["text_generation"] = "text_generation"
    route: Literal["auto", "direct"] = "auto"
    target: str | None = None
    trust_remote_code: bool = False
    verify: bool = True
    overwrite: bool = False

    weight_format: Literal["int8", "int4", "fp16"] | None = None
    quality: Literal["fast"] | None = None
    group_size: int | None = None
    sym: bool = False

    target_device: str = "CPU"
    kv_cache_precision: Literal["u8", "f16"] = "u8"
    cache_size: int | None = None
    prefix_caching: bool = True
    dynamic_split_fuse: bool = True
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    max_prompt_len: int | None = None
    pipeline_type: Literal["AUTO", "LM", "LM_CB"] | None = None
    ov_cache_dir: str | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    tool_guided_generation: bool = False
    prompt_lookup: bool = False
    draft_source: str | None = None
    draft_name: str | None = None
    draft_eagle3: bool = False

    @property
    def device(self) -> str:
        return self.target_device.upper()

    @property
    def for_npu(self) -> bool:
        return self.device == "NPU"

    @property
    def stored_format(self) -> str:
        return self.weight_format or ("int4" if self.for_npu else "int8")

    def __post_init__(self) -> None:
        for field in fields(self):
            kinds = (field.type, *get_args(field.type))
            choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
            if choices and (value := getattr(self, field.name)) not in (*choices, field.default):
                raise InputError(f"{flag(field.name)} must be one of {', '.join(choices)}, not {value!r}")
        for name in ("cache_size", "max_num_seqs", "max_num_batched_tokens", "max_prompt_len"):
            least = 0 if name == "cache_size" else 1
            if (value := getattr(self, name)) is not None and not least <= value <= _MAX_COUNT:
                raise InputError(f"{flag(name)} must be from {least} to {_MAX_COUNT}, not {value}")
        if not _DEVICES.fullmatch(self.device):
            raise InputError(
                f"unknown --target-device {self.target_device!r}",
                hint="Use CPU, GPU, NPU, AUTO, GPU.1 or HETERO:GPU.0,GPU.1.",
            )
        if self.group_size not in (None, -1) and (self.group_size < 2 or self.group_size % 2):
            raise InputError(f"--group-size must be a positive even number, or -1; not {self.group_size}")
        for contradicts, message in self._contradictions():
            if contradicts:
                raise InputError(message)

    def _contradictions(self) -> list[tuple[object, str]]:
        int4, parsers = self.stored_format == "int4", (self.tool_parser, self.reasoning_parser)
        return [
            (self.quality and not int4, "--quality needs --weight-format int4"),
            (self.group_size not in (None, -1) and not int4, "--group-size needs --weight-format int4"),
            (self.sym and self.stored_format == "fp16", "--sym needs --weight-format int8 or int4"),
            (self.for_npu and not int4, "--target-device NPU needs --weight-format int4"),
            (self.for_npu and self.pipeline_type == "LM_CB", "the NPU cannot run --pipeline-type LM_CB"),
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
