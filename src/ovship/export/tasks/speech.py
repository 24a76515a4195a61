"""Whisper for speech to text; SpeechT5 and Kokoro for text to speech."""

import shutil
from pathlib import Path
from typing import Any

from ovship.checkpoint.loadable import files_to_load
from ovship.checkpoint.source import content_hash, open_source
from ovship.errors import InputError
from ovship.export.serving import VOICE_FILE
from ovship.export.tasks.base import TaskSetup
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import Conversion


class SpeechToText(TaskSetup):
    name = "speech2text"
    optimum_task = "automatic-speech-recognition-with-past"


class TextToSpeech(TaskSetup):
    name = "text2speech"

    def prepare(self) -> None:
        self._is_speecht5 = self.config.get("model_type") == "speecht5"
        self.optimum_task = "text-to-audio-with-past" if self._is_speecht5 else "text-to-audio"
        # Kokoro reads phonemes, and has its table of them in its config.
        self.has_tokenizer = self._is_speecht5
        self._vocoder = open_source(self.options.vocoder) if self.options.vocoder else None
        if self._vocoder:
            self.other_inputs.append(self._vocoder.revision(files_to_load(self._vocoder)))
        elif self._is_speecht5 and "openvino_vocoder.xml" not in self.source.files:
            raise InputError("SpeechT5 needs a vocoder", hint="Pass --vocoder microsoft/speecht5_hifigan.")
        if self.options.speaker_path:
            if not Path(self.options.speaker_path).is_file():
                raise InputError(f"--speaker-path {self.options.speaker_path} is not a file")
            self.other_inputs.append(content_hash(Path(self.options.speaker_path)))

    def optimum_arguments(self) -> dict[str, Any]:
        if self._vocoder is None:
            return {}
        self._vocoder.fetch(files_to_load(self._vocoder))
        return {"model_kwargs": {"vocoder": str(self._vocoder.folder.absolute())}}

    def finish(self, folder: Path, tokenizer: Conversion | None, runtime: Runtime) -> None:
        if self.options.speaker_path:
            shutil.copyfile(self.options.speaker_path, folder / VOICE_FILE)
