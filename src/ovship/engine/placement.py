"""Decides, before anything is loaded, where each model runs and how large its KV cache is."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ovship import progress
from ovship.engine.devices import Devices, settings_for, unsafe_settings
from ovship.errors import OvshipError
from ovship.repository.models import ServedModel
from ovship.sizing import serving as sizing
from ovship.sizing.model import CACHE_BLOCK_TOKENS, DEFAULT_CACHE_TOKENS, GIB, Footprint
from ovship.sizing.quantities import human_memory

_GPU_BLOCK_TOKENS = 16
# A server with less is of no use, and a smaller format is the better way out.
_LEAST_CACHE_TOKENS = 1024
_HOST = "CPU"


@dataclass(frozen=True)
class Placement:
    device: str
    settings: Mapping[str, Any]
    memory: sizing.Memory
    cache_tokens: int = 0
    """0 for a task with no cache."""
    draft_device: str = ""

    def blocks_on(self, device: str) -> int:
        return self.cache_tokens // (_GPU_BLOCK_TOKENS if "GPU" in device else CACHE_BLOCK_TOKENS)


def is_sequential(model: ServedModel, device: str) -> bool:
    return device == "NPU" or model.graph.options.get("pipeline_type") in ("LM", "VLM")


def _graph_device(model: ServedModel) -> str:
    return str(model.graph.options.get("device") or model.graph.options.get("target_device") or "AUTO").upper()


@dataclass(frozen=True)
class _Need:
    footprint: Footprint
    device: str
    precision: str
    sequences: int
    bytes_per_token: int
    tokens: int

    def memory(self, tokens: int) -> sizing.Memory:
        cache_bytes = tokens * self.bytes_per_token
        return sizing.serving_memory(
            self.footprint, cache_bytes, self.device, self.sequences, kernels=sizing.FEW_KERNELS_BYTES
        )


class Planner:
    """Free memory is read once, because what a loaded model has taken so far is no guide to what it will take."""

    def __init__(
        self,
        device: str | None = None,
        cache_tokens: int | None = None,
        cache_dir: Path | None = None,
        *,
        one_sequence: bool = False,
    ) -> None:
        self._one_sequence = one_sequence
        self._device, self._cache_tokens, self._cache_dir = device, cache_tokens, cache_dir
        self._devices = Devices()
        self._budgets: dict[str, int | None] = {}
        self._placed: dict[str, Placement] = {}

    def release(self, name: str) -> None:
        self._placed.pop(name, None)

    def place(self, model: ServedModel, later: Sequence[ServedModel] = ()) -> Placement:
        """`later` models are still to be loaded, and get their share of a memory that is short."""
        self.release(model.name)
        *preferred, last = self._candidates(model)
        for device in preferred:
            try:
                return self._place_on(device, model, later)
            except OvshipError as error:
                progress.note(f"Passing over {device}: {error.message}")
        return self._place_on(last, model, later)

    def _candidates(self, model: ServedModel) -> list[str]:
        return self._devices.candidates(self._device or _graph_device(model), model.name)

    def _pool(self, device: str) -> str:
        return device if ":" in device or self._devices.is_discrete(device) else _HOST

    def _budget(self, device: str) -> int | None:
        """An integrated GPU is bound by its own limit and by the host's."""
        names = {device, self._pool(device)}
        self._budgets |= {name: sizing.device_memory(name) for name in names - self._budgets.keys()}
        return min((budget for name in names if (budget := self._budgets[name]) is not None), default=None)

    def _need(self, model: ServedModel, device: str) -> _Need:
        options = model.graph.options
        footprint = sizing.footprint_of_folder(model.folder)
        settings = settings_for(model.graph.plugin_config, _graph_device(model), device)
        precision = str(settings.get("KV_CACHE_PRECISION", "u8" if device == "CPU" else "f16")).lower()
        if not model.graph.generates_text:
            return _Need(footprint, device, precision, 1, 0, 0)
        per_token = footprint.kv_bytes_per_token(precision)
        if draft_path := options.get("draft_models_path"):
            draft = sizing.footprint_of_folder(Path(draft_path))
            per_token += draft.kv_bytes_per_token(precision)
            if not Path(draft_path).is_relative_to(model.folder.absolute()):
                footprint = replace(footprint, weights_bytes=footprint.weights_bytes + draft.weights_bytes)
        sequential = self._one_sequence or is_sequential(model, device)
        gigabytes = options.get("cache_size", 0) and options["cache_size"] + options.get("draft_cache_size", 0)
        if self._cache_tokens:
            tokens = self._cache_tokens
        elif sequential:
            tokens = footprint.context_length + CACHE_BLOCK_TOKENS
        elif gigabytes and per_token:
            tokens = gigabytes * GIB // per_token
        else:
            # OVMS would let the cache grow until the memory ends.
            tokens = max(DEFAULT_CACHE_TOKENS, footprint.context_length)
        sequences = 1 if sequential else options.get("max_num_seqs", sizing.DEFAULT_SEQUENCES)
        return _Need(footprint, device, precision, sequences, per_token, tokens)

    def _needs_in(self, pool: str, models: Sequence[ServedModel]) -> list[_Need]:
        needs = []
        for model in models:
            with suppress(OvshipError, OSError):  # reported when its own turn comes
                if self._pool(device := self._candidates(model)[0]) == pool:
                    needs.append(self._need(model, device))
        return needs

    def _tokens_that_fit(self, name: str, need: _Need, later: Sequence[ServedModel]) -> int:
        if (whole := self._budget(need.device)) is None:
            return need.tokens
        pool = self._pool(need.device)
        loaded = [placed.memory for placed in self._placed.values() if self._pool(placed.device) == pool]
        bare = need.memory(0)
        room = whole - sizing.together([bare, *loaded]).needed
        least = min(need.tokens, _LEAST_CACHE_TOKENS)
        if room < least * need.bytes_per_token:
            raise _refusal(name, need, least, room + bare.needed, beside_others=bool(loaded))
        if not need.bytes_per_token:
            return need.tokens
        coming = self._needs_in(pool, later)
        shared = whole - sizing.together([bare, *loaded, *(other.memory(0) for other in coming)]).needed
        wanted = sum(each.tokens * each.bytes_per_token for each in (need, *coming))
        fair = need.tokens * shared // wanted
        return min(need.tokens, max(fair, least) if shared > 0 else room // need.bytes_per_token)

    def _place_on(self, device: str, model: ServedModel, later: Sequence[ServedModel]) -> Placement:
        need = self._need(model, device)
        fitting = self._tokens_that_fit(model.name, need, later)
        if fitting < need.tokens:
            progress.note(f"{model.name}: the memory has room for {fitting:,} of the cache's {need.tokens:,} tokens")
        tokens = fitting // CACHE_BLOCK_TOKENS * CACHE_BLOCK_TOKENS
        if unsafe := unsafe_settings(model.graph.plugin_config):
            progress.note(f"{model.name}: leaving out {', '.join(unsafe)}, because a graph may not name files")
        settings = settings_for(model.graph.plugin_config, _graph_device(model), device)
        if self._cache_dir:
            settings["CACHE_DIR"] = str(self._cache_dir)
        draft_device = device
        if not self._device and (named := model.graph.options.get("draft_device")):
            draft_device = self._devices.candidates(named, f"the draft of {model.name}")[0]
        placement = self._placed[model.name] = Placement(device, settings, need.memory(tokens), tokens, draft_device)
        return placement


def _refusal(name: str, need: _Need, tokens: int, budget: int, *, beside_others: bool) -> OvshipError:
    fit = sizing.what_would_fit(need.footprint, budget, need.device, need.precision)
    return OvshipError(
        f"{name} needs at least {need.memory(tokens).describe()}, and {need.device} has {human_memory(max(budget, 0))}"
        + (" beside the other models" if beside_others else ""),
        hint=f"It would fit if exported with {fit.flags}." if fit else "No format fits: use a smaller model.",
    )
