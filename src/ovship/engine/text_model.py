"""A text or vision-language model as its graph describes it: the pipeline, its limits, and each request's settings."""

import os
import secrets
from collections.abc import Mapping
from typing import Any

import openvino_genai as genai

from ovship.engine.jobs import Sampling
from ovship.engine.pipelines import Batched, Sequential
from ovship.engine.placement import Placement, is_sequential
from ovship.errors import InputError
from ovship.files import read_json
from ovship.repository.models import ServedModel
from ovship.sizing.model import context_length_of

_SCHEDULER_FIELDS = (
    "max_num_seqs",
    "max_num_batched_tokens",
    "dynamic_split_fuse",
    "enable_prefix_caching",
    "cache_interval_multiplier",
)
_SAMPLER_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
)
# OVMS's defaults, and the NPU pipeline's.
_CANDIDATES, _NGRAM_SIZE, _MAX_CHOICES, _NPU_PROMPT_TOKENS = 5, 3, 20, 1024


def _eviction(options: Mapping[str, Any]) -> Any:
    crush = options.get("kv_crush_config")
    anchor = crush is not None and getattr(genai.KVCrushAnchorPointMode, crush.get("anchor_point_mode", "RANDOM"))
    return genai.CacheEvictionConfig(
        options["start_size"],
        options["recent_size"],
        options["max_cache_size"],
        getattr(genai.AggregationMode, options.get("aggregation_mode", "NORM_SUM")),
        options.get("apply_rotation", False),
        options.get("snapkv_window_size", 8),
        None if crush is None else genai.KVCrushConfig(crush.get("budget", 0), anchor, crush.get("rng_seed", 0)),
    )


def _scheduler(options: Mapping[str, Any], blocks: int, prefix: str = "") -> Any:
    scheduler = genai.SchedulerConfig()
    scheduler.num_kv_blocks = blocks
    for name in _SCHEDULER_FIELDS:
        if (value := options.get(prefix + name, options.get(name))) is not None:
            setattr(scheduler, name, value)
    if "draft_models_path" in options:
        # With both, a sampled request fails the runtime's hashing of blocks, and with it every other request.
        scheduler.enable_prefix_caching = False
    if not scheduler.dynamic_split_fuse:
        # Else the first step fails.
        scheduler.max_num_seqs = min(scheduler.max_num_seqs, scheduler.max_num_batched_tokens)
    if (eviction := options.get(f"{prefix}cache_eviction_config")) is not None:
        scheduler.use_cache_eviction, scheduler.cache_eviction_config = True, _eviction(eviction)
    if (sparse := options.get(f"{prefix}sparse_attention_config")) is not None:
        mode = getattr(genai.SparseAttentionMode, sparse.get("mode", "TRISHAPE"))
        scheduler.use_sparse_attention = True
        scheduler.sparse_attention_config = genai.SparseAttentionConfig(**{**sparse, "mode": mode})
    return scheduler


class TextModel:
    def __init__(self, model: ServedModel, placement: Placement) -> None:
        self.name, self.folder, self.options = model.name, model.folder, model.graph.options
        config = read_json(model.folder / "config.json")
        # A vision-language model's config keeps the decoder's under one of these.
        config = (config.get("text_config") or config.get("llm_config") or {}) | config
        self.context = context_length_of(config, model.name)
        self.vocabulary_size: int = config.get("vocab_size", 0)
        self.sees = (model.folder / "openvino_vision_embeddings_model.bin").is_file()
        self.max_choices: int = self.options.get("best_of_limit", _MAX_CHOICES)
        # With eviction, a sequence does not keep all of its tokens.
        self.cache_tokens = None if "cache_eviction_config" in self.options else placement.cache_tokens
        self._max_prompt: int | None = None
        settings = dict(placement.settings)
        self._looks_up = bool(settings.get("prompt_lookup"))
        self.speculates = self._looks_up or "draft_models_path" in self.options
        if "draft_models_path" in self.options:
            settings["draft_model"] = self._draft(model, placement)
        self.pipeline = self._open(model, placement, settings)

    def _draft(self, model: ServedModel, placement: Placement) -> Any:
        settings = {name: value for name, value in placement.settings.items() if name != "prompt_lookup"}
        if placement.draft_device != placement.device:
            settings = {}
        if not is_sequential(model, placement.device):
            settings["scheduler_config"] = _scheduler(
                self.options, placement.blocks_on(placement.draft_device), "draft_"
            )
        return genai.draft_model(self.options["draft_models_path"], placement.draft_device, **settings)

    def _open(self, model: ServedModel, placement: Placement, settings: dict[str, Any]) -> Batched | Sequential:
        # Not `resolve`: behind KServe's link, the resolved path does not exist.
        path, device = os.path.abspath(model.folder), placement.device
        if not is_sequential(model, device):
            scheduler = _scheduler(self.options, placement.blocks_on(device))
            if not scheduler.dynamic_split_fuse:
                self._max_prompt = scheduler.max_num_batched_tokens
            pipeline = genai.ContinuousBatchingPipeline(path, scheduler, device, settings)
            return Batched(pipeline, sees=self.sees, max_sequences=scheduler.max_num_seqs)
        if device == "NPU":
            npu = settings | settings.get("DEVICE_PROPERTIES", {}).get("NPU", {})
            self._max_prompt = int(npu.get("MAX_PROMPT_LEN", _NPU_PROMPT_TOKENS))
        elif not self.speculates:
            settings["ATTENTION_BACKEND"] = "SDPA"
        kind = genai.VLMPipeline if self.sees else genai.LLMPipeline
        return Sequential(kind(path, device, **settings), sees=self.sees)

    def reply_limit(self, prompt_tokens: int, sampling: Sampling) -> int:
        """How many tokens the reply may have. What does not fit is refused, never cut."""
        asked, graph_limit = sampling.max_tokens, self.options.get("max_tokens_limit")
        if asked and graph_limit and asked > graph_limit:
            raise InputError(f"max_tokens is {asked}, and the graph's limit is {graph_limit}")
        if self._max_prompt and prompt_tokens > self._max_prompt:
            raise InputError(f"the prompt has {prompt_tokens} tokens, and the graph's limit is {self._max_prompt}")
        limits = {f"the context of {self.name} is": self.context}
        if self.cache_tokens:
            limits[f"the KV cache of {self.name} holds"] = self.cache_tokens
        for what, limit in limits.items():
            if prompt_tokens + (asked or 1) > limit:
                raise InputError(
                    f"the prompt has {prompt_tokens} tokens and the reply may have {asked or 1}, "
                    f"but {what} {limit} tokens"
                )
        room = min(limits.values()) - prompt_tokens
        return asked or min(room, graph_limit or room)

    def config(self, sampling: Sampling, max_tokens: int, choice: int = 0) -> Any:
        config = self.pipeline.default_config()
        config.max_new_tokens, config.min_new_tokens, config.max_length = max_tokens, 0, 2**63
        config.num_beams = config.num_return_sequences = 1
        config.apply_chat_template = False
        config.ignore_eos = sampling.ignore_eos
        config.rng_seed = secrets.randbits(32) if sampling.seed is None else (sampling.seed + choice) % 2**32
        if sampling.temperature is not None:
            config.do_sample = sampling.temperature > 0
        for name in _SAMPLER_FIELDS:
            if (value := getattr(sampling, name)) is not None:
                setattr(config, name, value)
        if sampling.logprobs and (self.speculates or isinstance(self.pipeline, Sequential)):
            raise InputError("logprobs need continuous batching without speculative decoding")
        config.logprobs = int(sampling.logprobs)
        self._set_speculation(config, sampling)
        return config

    def _set_speculation(self, config: Any, sampling: Sampling) -> None:
        has_draft = self.speculates and not self._looks_up
        for name, usable, need in (
            ("num_assistant_tokens", self.speculates, "a draft model or prompt lookup"),
            ("assistant_confidence_threshold", has_draft, "a draft model"),
            ("max_ngram_size", self._looks_up, "prompt lookup"),
        ):
            if getattr(sampling, name) and not usable:
                raise InputError(f"{name} needs {need}, which {self.name} was not exported with")
        if sampling.assistant_confidence_threshold:
            config.assistant_confidence_threshold = sampling.assistant_confidence_threshold
            config.num_assistant_tokens = sampling.num_assistant_tokens or 0
        elif self.speculates:
            config.num_assistant_tokens = sampling.num_assistant_tokens or config.num_assistant_tokens or _CANDIDATES
        if self._looks_up:
            config.max_ngram_size = sampling.max_ngram_size or _NGRAM_SIZE
