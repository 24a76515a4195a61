"""Text generation on continuous batching. One thread drives it: submit, then step until it is idle."""

import itertools
import os
import secrets
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

import openvino
import openvino_genai as genai

from ovship.engine.generation import Generation
from ovship.errors import InputError, OvshipError, root_cause
from ovship.files import read_json
from ovship.repository.models import ServedModel
from ovship.sizing.model import context_length_of
from ovship.targets.releases import INSTALLED
from ovship.tokenizer.compatibility import require_runnable_tokenizer

_SCHEDULER_FIELDS = (
    "cache_size",
    "max_num_seqs",
    "max_num_batched_tokens",
    "dynamic_split_fuse",
    "enable_prefix_caching",
)
# A compile cache would write where a graph says, and prompt lookup needs settings with each request.
_UNUSED_PLUGIN_SETTINGS = ("CACHE_DIR", "DEVICE_PROPERTIES", "prompt_lookup")
# Few tokens are longer, so a longer prompt is refused without the wait for its tokenization.
_MAX_CHARACTERS_PER_TOKEN = 32
Message = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """None leaves a value to the model's `generation_config.json`."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    ignore_eos: bool = False
    stop: Sequence[str] = ()


class TextEngine:
    def __init__(self, model: ServedModel, device: str | None = None) -> None:
        require_runnable_tokenizer(model.folder, INSTALLED)
        self.name = model.name
        self.context_length = context_length_of(read_json(model.folder / "config.json"), model.name)
        options = model.graph.options
        self._max_tokens_limit = options.get("max_tokens_limit")
        scheduler = genai.SchedulerConfig()
        for field in options.keys() & _SCHEDULER_FIELDS:
            setattr(scheduler, field, options[field])
        settings = {
            key: value for key, value in model.graph.plugin_config.items() if key not in _UNUSED_PLUGIN_SETTINGS
        }
        device = _present_device((device or options.get("device") or "CPU").upper(), model.name)
        try:
            # Not `resolve`: behind KServe's link, the resolved path does not exist.
            self._pipeline = genai.ContinuousBatchingPipeline(
                os.path.abspath(model.folder), scheduler, device, settings
            )
        except RuntimeError as error:
            raise OvshipError(
                f"{model.name} could not be loaded on {device}: {root_cause(str(error))}",
                hint="`ovship verify` on the same path looks for the cause.",
            ) from None
        self._tokenizer = self._pipeline.get_tokenizer()
        self._request_ids = itertools.count()

    @property
    def has_chat_template(self) -> bool:
        return bool(self._tokenizer.chat_template)

    def submit_chat(self, messages: Sequence[Message], sampling: Sampling) -> Generation:
        if not self.has_chat_template:
            raise InputError(f"{self.name} has no chat template", hint="Export an instruction-tuned model.")
        try:
            prompt = self._tokenizer.apply_chat_template([dict(message) for message in messages], True)
        except RuntimeError as error:
            raise InputError(f"the chat template refused these messages: {root_cause(str(error))}") from None
        # The template has written the special tokens.
        return self.submit_text(prompt, sampling, add_special_tokens=False)

    def submit_text(self, prompt: str, sampling: Sampling, *, add_special_tokens: bool = True) -> Generation:
        if len(prompt) > self.context_length * _MAX_CHARACTERS_PER_TOKEN:
            raise InputError(
                f"the prompt has {len(prompt)} characters, and the context is {self.context_length} tokens"
            )
        ids = self._tokenizer.encode(prompt, add_special_tokens=add_special_tokens).input_ids
        if ids.size == 0:
            raise InputError("the prompt is empty")
        try:
            handle = self._pipeline.add_request(next(self._request_ids), ids, self._config(sampling, ids.size))
        except RuntimeError as error:
            raise InputError(root_cause(str(error))) from None
        return Generation(handle, self._tokenizer, ids.size, sampling.stop)

    def _config(self, sampling: Sampling, prompt_tokens: int) -> genai.GenerationConfig:
        room = self.context_length - prompt_tokens
        if room < (sampling.max_tokens or 1):
            raise InputError(
                f"the prompt has {prompt_tokens} tokens and the reply may have {sampling.max_tokens or 1}, "
                f"but the context of {self.name} is {self.context_length} tokens"
            )
        if self._max_tokens_limit and (sampling.max_tokens or 0) > self._max_tokens_limit:
            raise InputError(f"max_tokens is {sampling.max_tokens}, and the graph's limit is {self._max_tokens_limit}")
        config = self._pipeline.get_config()
        config.max_new_tokens = sampling.max_tokens or min(room, self._max_tokens_limit or room)
        config.max_length = self.context_length + 1
        config.num_beams = config.num_return_sequences = 1
        config.ignore_eos = sampling.ignore_eos
        config.rng_seed = secrets.randbits(32) if sampling.seed is None else sampling.seed
        if sampling.temperature is not None:
            config.do_sample = sampling.temperature > 0
        for name in ("temperature", "top_p", "top_k", "repetition_penalty", "frequency_penalty", "presence_penalty"):
            if (value := getattr(sampling, name)) is not None:
                setattr(config, name, value)
        return config

    @property
    def is_busy(self) -> bool:
        return bool(self._pipeline.has_non_finished_requests())

    def step(self) -> None:
        try:
            self._pipeline.step()
        except RuntimeError as error:
            raise OvshipError(f"{self.name} failed while generating: {root_cause(str(error))}") from None

    def drain(self, generation: Generation) -> Generator[str]:
        """Run one request to its end, for callers that have no others."""
        try:
            while not generation.finish_reason:
                self.step()
                if text := generation.take_text():
                    yield text
        finally:
            generation.cancel()
            if self.is_busy:
                self.step()


def _present_device(device: str, model_name: str) -> str:
    present = openvino.Core().available_devices if device != "CPU" else [device]
    kinds = {*present, *(name.partition(".")[0] for name in present), *(f"{name}.0" for name in present), "AUTO"}
    if not kinds.issuperset(device.rpartition(":")[2].split(",")):
        raise OvshipError(
            f"{model_name} is to run on {device}, and this machine has {', '.join(present)}",
            hint="Pass --device with one of those.",
        )
    return device
