"""Text to speech, with SpeechT5 or Kokoro."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from ovship.engine.audio import encode_audio
from ovship.engine.jobs import SpeechJob
from ovship.engine.placement import Placement
from ovship.engine.single import Report, SingleJobEngine, Work
from ovship.errors import InputError
from ovship.files import read_json
from ovship.repository.models import ServedModel

# OpenAI's clients must name a voice, and this is the one in all of their examples.
_DEFAULT_VOICE_NAMES = (None, "default", "alloy")


class SpeechEngine(SingleJobEngine):
    def __init__(self, model: ServedModel, placement: Placement) -> None:
        super().__init__()
        self.name, self._options = model.name, model.graph.options
        self._pipeline = genai.Text2SpeechPipeline(model.folder, placement.device, **placement.settings)
        config = read_json(model.folder / "config.json")
        self._is_speecht5 = config.get("model_type") == "speecht5"
        self._max_tokens = config.get("max_text_positions", 0)
        self._tokenizer = genai.Tokenizer(model.folder) if self._is_speecht5 else None
        paths = {path.stem: path for path in sorted(model.folder.glob("voices/*.bin"))}
        paths |= {voice["name"]: Path(voice["path"]) for voice in self._options.get("voices", ())}
        self._voices = {name: self._read_voice(path) for name, path in paths.items()}

    def _read_voice(self, path: Path) -> Any:
        shape = list(self._pipeline.get_speaker_embedding_shape())
        if not path.is_file() or path.stat().st_size != 4 * math.prod(shape):
            raise InputError(f"the voice {path} must be a file of {math.prod(shape)} float32 values")
        return openvino.Tensor(np.fromfile(path, "<f4").reshape(shape))

    def _voice(self, name: str | None) -> Any:
        if name in self._voices:
            return self._voices[name]
        if name not in _DEFAULT_VOICE_NAMES:
            raise InputError(f"{self.name} has no voice {name!r}; it has {', '.join([*self._voices, 'default'])}")
        return next(iter(self._voices.values()), None)

    def _settings(self, job: SpeechJob) -> dict[str, Any]:
        slowest, fastest = self._options.get("speed_min", 0.25), self._options.get("speed_max", 4.0)
        if not slowest <= job.speed <= fastest:
            raise InputError(f"speed is {job.speed:g}, and {self.name} takes {slowest:g} to {fastest:g}")
        if self._tokenizer is None:
            return {"speed": job.speed} | ({"language": job.language} if job.language else {})
        if job.speed != 1 or job.language:
            raise InputError(f"speed and language are not supported by {self.name}, a SpeechT5 model")
        if (tokens := self._tokenizer.encode(job.text).input_ids.size) > self._max_tokens > 0:
            raise InputError(f"the input has {tokens} tokens, and {self.name} takes {self._max_tokens}")
        return {}

    def _prepare(self, job: SpeechJob) -> Work:
        voice, settings = self._voice(job.voice), self._settings(job)

        def work(_: Report) -> bytes:
            result = self._pipeline.generate(job.text, voice, **settings)
            return encode_audio(result.speeches[0].data.reshape(-1), result.output_sample_rate, job.audio_format)

        return work
