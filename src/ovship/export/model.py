"""One checkpoint on its way into one folder, by whichever route takes it."""

from dataclasses import dataclass
from pathlib import Path

from ovship.checkpoint.documents import copy_unread, document_names
from ovship.checkpoint.source import Source, open_source
from ovship.errors import InputError
from ovship.export.direct import DirectRoute
from ovship.export.existing_ir import ExistingIrRoute
from ovship.export.options import ExportOptions
from ovship.export.route import Route
from ovship.files import read_json
from ovship.graph.families import architecture_of
from ovship.graph.reader import MODEL_XML
from ovship.report import SourceRecord
from ovship.targets.releases import Release
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import (
    GENERATION_CONFIG,
    MODEL_CONFIG,
    copy_model_config,
    finish_conversion,
    start_conversion,
)
from ovship.tokenizer.files import tokenizer_names


@dataclass(frozen=True)
class PlannedModel:
    source: Source
    architecture: str
    route: Route
    small_files: list[str]
    has_tokenizer: bool
    trust_remote_code: bool

    def source_record(self) -> SourceRecord:
        revision = self.source.revision(self.small_files + self.route.weight_files)
        return SourceRecord(hub_id=self.source.hub_id, revision=revision, architecture=self.architecture)

    def download_bytes(self) -> int:
        files = self.route.weight_files
        missing = sum(not (self.source.folder / name).is_file() for name in files)
        return self.route.source_bytes * missing // len(files) if self.source.hub_id else 0

    def write(self, folder: Path, runtime: Runtime) -> str:
        """Returns the SHA-256 of the weights file."""
        self.source.fetch(self.small_files)
        copy_model_config(self.source, folder)
        if self.has_tokenizer:
            start_conversion(self.source, folder, runtime, trust_remote_code=self.trust_remote_code)
        for name in document_names(self.source):
            copy_unread(self.source, name, folder)
        self.source.fetch(self.route.weight_files)
        digest = self.route.write(folder)
        if self.has_tokenizer:
            finish_conversion(self.source, folder, runtime)
        return digest


def plan_model(
    text: str, revision: str | None, options: ExportOptions, release: Release, *, has_tokenizer: bool = True
) -> PlannedModel:
    source = open_source(text, revision)
    if MODEL_CONFIG not in source.files:
        raise InputError(f"{source.label} has no {MODEL_CONFIG}", hint="Give the checkpoint's own folder.")
    config = read_json(source.path(MODEL_CONFIG))
    has_checkpoint = any(name.endswith(".safetensors") for name in source.files)
    is_ir = MODEL_XML in source.files and not has_checkpoint and options.route == "auto"
    route: Route = ExistingIrRoute(source, config, options, release) if is_ir else DirectRoute(source, config, options)
    small_files = sorted(source.files & {MODEL_CONFIG, GENERATION_CONFIG}) + document_names(source)
    if has_tokenizer:
        small_files += tokenizer_names(source, trust_remote_code=options.trust_remote_code)
    return PlannedModel(source, architecture_of(config), route, small_files, has_tokenizer, options.trust_remote_code)
