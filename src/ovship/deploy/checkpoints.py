"""A checkpoint laid out unconverted, for vLLM or for Triton's vLLM backend."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from ovship import progress
from ovship.checkpoint.config import language_config
from ovship.checkpoint.documents import document_names
from ovship.checkpoint.source import Source, default_name, leads_outside, open_source
from ovship.checkpoint.tensors import INDEX_FILE, read_tensors, shard_names
from ovship.deploy.names import service_name
from ovship.deploy.workload import MODELS_PATH
from ovship.errors import InputError
from ovship.export.options import ExportOptions, flag, require_valid_name
from ovship.files import json_bytes, key_of, read_json
from ovship.report import first_problem
from ovship.sizing.machine import require_disk
from ovship.sizing.model import DEFAULT_CACHE_TOKENS
from ovship.sizing.unconverted import count_of
from ovship.tokenizer.files import tokenizer_names

CHECKPOINT = "io.ovship.checkpoint"
# Named one by one, since a training run's folder also holds its logs, optimizer state and perhaps secrets.
_SETTINGS = {
    *("config.json", "generation_config.json", "chat_template.json", INDEX_FILE),
    *("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"),
    *("hf_quant_config.json", "quantize_config.json", "quant_config.json"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
}
UNCONVERTED_OPTIONS = ("name", "revision", "trust_remote_code", "verify", "overwrite", "verbose")
# The backend fills in the inputs and outputs. KIND_MODEL leaves the choice of GPU to vLLM.
_TRITON_CONFIG = b'backend: "vllm"\ninstance_group [{ count: 1, kind: KIND_MODEL }]\n'


class Checkpoint(BaseModel):
    """What the image says of it."""

    name: str = Field(min_length=1)
    runtime: str
    fingerprint: str
    weights_bytes: int = Field(default=0, ge=0)
    context_length: int = Field(ge=0)
    trust_remote_code: bool

    @property
    def usual_context(self) -> int:
        """vLLM refuses to start unless the GPU holds one request of this length, and 128k tokens rarely fit."""
        return min(self.context_length, DEFAULT_CACHE_TOKENS)


def read_checkpoint(annotations: Mapping[str, str]) -> Checkpoint | None:
    try:
        return Checkpoint.model_validate_json(annotations[CHECKPOINT]) if CHECKPOINT in annotations else None
    except ValidationError as error:
        raise InputError(f"the image's annotation {CHECKPOINT} is damaged: {first_problem(error)}") from None


def require_no_conversion(options: ExportOptions, runtime: str) -> None:
    for field in fields(options):
        if field.name not in UNCONVERTED_OPTIONS and getattr(options, field.name) != field.default:
            raise InputError(
                f"{flag(field.name)} is for an export, and --runtime {runtime} packs the checkpoint as it is"
            )


@dataclass(frozen=True)
class PlannedCheckpoint:
    source: Source
    small_files: list[str]
    shards: list[str]
    facts: Checkpoint

    @classmethod
    def of(cls, text: str, options: ExportOptions, runtime: str) -> "PlannedCheckpoint":
        """No weights are downloaded."""
        require_no_conversion(options, runtime)
        name = require_valid_name(options.name or default_name(text), "--name")
        if runtime == "triton" and ("/" in name or not options.name):
            name = service_name(name)  # it is one folder of the repository
        source = open_source(text, options.revision)
        config, shards = read_json(source.path("config.json")), shard_names(source)
        small_files = {*(source.files & _SETTINGS), *document_names(source)}
        small_files |= set(tokenizer_names(source, trust_remote_code=options.trust_remote_code))
        revision = source.revision(sorted([*small_files, *shards]))
        facts = Checkpoint(
            name=name,
            runtime=runtime,
            fingerprint=key_of(name, runtime, revision, options.trust_remote_code),
            context_length=count_of(language_config(config), "max_position_embeddings", "n_positions"),
            trust_remote_code=options.trust_remote_code,
        )
        return cls(source, sorted(small_files), shards, facts)

    def write(self, folder: Path) -> dict[str, str]:
        """Returns the image's annotations."""
        source = self.source
        missing = [name for name in self.shards if not (source.folder / name).is_file()]
        require_disk({source.folder: sum(map(source.size, missing))})
        source.fetch([*self.small_files, *self.shards])
        tensors = read_tensors([source.path(name) for name in self.shards])  # refuses a damaged shard
        if self.facts.runtime == "triton":
            folder = self._write_repository(folder)
        for name in (*self.small_files, *self.shards):
            if name in document_names(source) and leads_outside(source.path(name), source.folder):
                progress.note(f"Leaving out {name}: it is a link that leads out of {source.label}")
            else:
                self._place(name, folder / name)
        facts = self.facts.model_copy(update={"weights_bytes": sum(tensor.size for tensor in tensors.values())})
        return {CHECKPOINT: facts.model_dump_json()}

    def _write_repository(self, repository: Path) -> Path:
        version = Path(self.facts.name, "1")
        arguments: dict[str, object] = {"model": f"{MODELS_PATH}/{version.as_posix()}/checkpoint"}
        if self.facts.usual_context:
            arguments["max_model_len"] = self.facts.usual_context
        if self.facts.trust_remote_code:
            arguments["trust_remote_code"] = True
        (repository / version).mkdir(parents=True)
        (repository / self.facts.name / "config.pbtxt").write_bytes(_TRITON_CONFIG)
        (repository / version / "model.json").write_bytes(json_bytes(arguments))
        return repository / version / "checkpoint"

    def _place(self, name: str, destination: Path) -> None:
        path = self.source.path(name)
        # A shard has been read as one. Any other link could be to a secret on this machine.
        if name not in self.shards and leads_outside(path, self.source.folder):
            raise InputError(
                f"{path} is a link that leads out of {self.source.label}", hint="Copy its target into the folder."
            )
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(os.path.realpath(path), destination)
        except OSError:  # another disk
            require_disk({destination: path.stat().st_size})
            shutil.copyfile(path, destination)
