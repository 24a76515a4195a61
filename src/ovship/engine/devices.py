"""Which device a model runs on, and which of the graph's settings go with it."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ovship.errors import OvshipError

# A graph may come in anyone's image, and these make the runtime write files or load code.
_UNSAFE_SETTING = re.compile(r"(^|_)(DIR|PATH|FILE|DUMP|EXTENSIONS)(_|$)", re.IGNORECASE)
_CPU_AND_GPU_SETTINGS = ("KV_CACHE_PRECISION", "DYNAMIC_QUANTIZATION_GROUP_SIZE", "NUM_STREAMS", "prompt_lookup")
# The CPU compiles kernels for each new shape of a batch, at 0.4 MB each, and by default keeps thousands.
_KEPT_KERNELS = "64"


class Devices:
    """OpenVINO is asked only when a model may want more than the CPU."""

    @cached_property
    def _core(self) -> Any:
        import openvino

        return openvino.Core()

    @cached_property
    def present(self) -> list[str]:
        return list(self._core.available_devices)

    def is_discrete(self, device: str) -> bool:
        """Whether it has memory of its own."""
        return device.startswith("GPU") and "DISCRETE" in str(self._core.get_property(device, "DEVICE_TYPE")).upper()

    def _find(self, name: str, model_name: str) -> str:
        if name == "CPU":
            return name
        for spelling in (name, f"{name}.0", name.removesuffix(".0")):
            if spelling in self.present:
                return spelling
        raise OvshipError(
            f"{model_name} is to run on {name}, and this machine has {', '.join(self.present)}",
            hint="Pass --device with one of those, or AUTO.",
        )

    def candidates(self, asked: str, model_name: str) -> list[str]:
        """In order of preference. As in OVMS, AUTO prefers a GPU and never takes an NPU."""
        mode, _, listed = asked.strip().upper().replace(" ", "").rpartition(":")
        if listed == "AUTO":
            gpus = [name for name in self.present if name.startswith("GPU")]
            return [*sorted(gpus, key=lambda name: not self.is_discrete(name)), "CPU"]
        found = [self._find(name, model_name) for name in listed.split(",")]
        return found if mode in ("", "AUTO") else [f"{mode}:{','.join(found)}"]


def unsafe_settings(config: Mapping[str, Any]) -> list[str]:
    nested = [name for value in config.values() if isinstance(value, dict) for name in unsafe_settings(value)]
    return [name for name in config if _UNSAFE_SETTING.search(name)] + nested


def _safe(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _safe(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if not _UNSAFE_SETTING.search(name)
    }


def settings_for(config: Mapping[str, Any], written_for: str, device: str) -> dict[str, Any]:
    """A plugin refuses settings that it does not know, so only common ones follow a model to another device."""
    settings = _safe(config)
    kind = device.partition(".")[0]
    if kind == "NPU":
        return settings if written_for == kind else {}
    if written_for.partition(".")[0] not in (kind, "AUTO"):
        settings = {name: value for name, value in settings.items() if name in _CPU_AND_GPU_SETTINGS}
    # A plugin parses text into the type that it wants, but does not convert between kinds of numbers.
    return {name: str(value) if type(value) in (int, float) else value for name, value in settings.items()}


def with_few_kernels(settings: Mapping[str, Any], device: str) -> dict[str, Any]:
    """Call it before anything is compiled: oneDNN has a cache of its own, and reads its size once."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", _KEPT_KERNELS)
    return ({"CPU_RUNTIME_CACHE_CAPACITY": _KEPT_KERNELS} if device == "CPU" else {}) | dict(settings)
