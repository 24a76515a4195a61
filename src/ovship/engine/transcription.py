"""Speech to text, with Whisper."""

from typing import Any

import openvino_genai as genai

from ovship.engine.audio import open_audio, read_samples
from ovship.engine.jobs import Transcript, TranscriptionJob
from ovship.engine.placement import Placement
from ovship.engine.single import Report, SingleJobEngine, Work
from ovship.errors import InputError
from ovship.repository.models import ServedModel

_RATE = 16_000
# Half of the decoder's context, less its start token, as in Whisper's own code.
_MAX_PROMPT_TOKENS = 223


class TranscriptionEngine(SingleJobEngine):
    def __init__(self, model: ServedModel, placement: Placement) -> None:
        super().__init__()
        self.name = model.name
        self._times_words = model.graph.options.get("enable_word_timestamps", False)
        settings = dict(placement.settings) | ({"word_timestamps": True} if self._times_words else {})
        self._pipeline = genai.WhisperPipeline(model.folder, placement.device, **settings)
        self._tokenizer = self._pipeline.get_tokenizer()

    def _config(self, job: TranscriptionJob) -> Any:
        config = self._pipeline.get_generation_config()
        if job.words and not self._times_words:
            raise InputError(f"word timestamps need enable_word_timestamps in the graph of {self.name}")
        if config.is_multilingual:
            config.task = "translate" if job.translate else "transcribe"
            if job.language:
                config.language = f"<|{job.language.lower()}|>"
                if config.language not in config.lang_to_id:
                    raise InputError(f"{self.name} has no language {job.language!r}", hint="Give a code such as en.")
        elif job.translate or (job.language or "en").lower() != "en":
            raise InputError(f"{self.name} takes English only")
        if job.prompt:
            tokens = self._tokenizer.encode(f" {job.prompt}", add_special_tokens=False).input_ids.size
            if tokens > _MAX_PROMPT_TOKENS:
                raise InputError(f"the prompt has {tokens} tokens, and {self.name} takes {_MAX_PROMPT_TOKENS}")
            config.initial_prompt = job.prompt
        config.return_timestamps, config.word_timestamps = job.segments, job.words
        config.do_sample = job.temperature > 0
        config.temperature = job.temperature or 1.0
        return config

    def _prepare(self, job: TranscriptionJob) -> Work:
        config, file = self._config(job), open_audio(job.audio)

        def work(report: Report) -> Transcript:
            def hear(text: str) -> Any:
                cancelled = report(text if job.stream else "")
                return genai.StreamingStatus.CANCEL if cancelled else genai.StreamingStatus.RUNNING

            samples = read_samples(file, _RATE)
            result = self._pipeline.generate(samples, config, hear)
            seconds = len(samples) / _RATE
            # A segment that the audio cuts short has no end.
            segments = [(c.start_ts, c.end_ts if c.end_ts >= 0 else seconds, c.text) for c in result.chunks or ()]
            words = [(word.start_ts, word.end_ts, word.word.strip()) for word in result.words or ()]
            return Transcript(result.texts[0], result.language, seconds, segments, words)

        return work
