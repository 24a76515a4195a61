"""Text generation, with or without images as input."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ovship.checkpoint.source import Source
from ovship.errors import InputError
from ovship.export.tasks.base import TaskSetup
from ovship.targets import features
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import Conversion
from ovship.tokenizer.end_tokens import record_end_tokens


def is_vision_model(config: Mapping[str, Any]) -> bool:
    return any(config.get(name) for name in ("vision_config", "img_processor"))


class TextGeneration(TaskSetup):
    name = "text_generation"

    def prepare(self) -> None:
        sees = is_vision_model(self.config)
        self.direct_output = None if sees else "logits"
        self.optimum_task = "image-text-to-text" if sees else "text-generation-with-past"
        if sees and not self.release.has(features.VISION_MODELS):
            raise InputError(f"{self.source.label} is a vision-language model, which needs {features.VISION_MODELS}")
        if (kind := self.options.pipeline_type) not in (None, "AUTO") and str(kind).startswith("V") != sees:
            raise InputError(f"--pipeline-type {kind} does not suit {self.source.label}", hint="Leave it out.")

    def start_tokenizer(self, source: Source, folder: Path, runtime: Runtime) -> Conversion:
        bare_chats = not self.release.has(features.SPECIAL_TOKEN_SWITCH)
        return Conversion(source, folder, runtime, self.options.trust_remote_code, bare_chats=bare_chats)

    def finish(self, folder: Path, tokenizer: Conversion | None, runtime: Runtime) -> None:
        if tokenizer:
            record_end_tokens(folder, tokenizer.facts, self.release, self.source.label)
