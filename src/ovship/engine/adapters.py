"""An image model's LoRA adapters. As in OVMS, a request picks one by giving its alias as the model's name."""

from collections.abc import Mapping
from typing import Any

import openvino_genai as genai

from ovship.errors import InputError


class Adapters:
    def __init__(self, options: Mapping[str, Any], device: str) -> None:
        listed = {item.get("alias", ""): item for item in options.get("lora_adapters", ())}
        self._files = {alias: genai.Adapter(item["path"]) for alias, item in listed.items()}
        self._alphas = {alias: item.get("alpha", 1.0) for alias, item in listed.items()}
        self._modes = {alias: item.get("mode", "DYNAMIC") for alias, item in listed.items()}
        # An NPU compiles every adapter in.
        self._switchable = {alias for alias, mode in self._modes.items() if mode == "DYNAMIC" and device != "NPU"}
        self._choices = {alias: {alias: alpha} for alias, alpha in self._alphas.items()}
        for composite in options.get("composite_lora_adapters", ()):
            parts = {part.get("adapter_alias", ""): part.get("alpha") for part in composite.get("components", ())}
            if unknown := parts.keys() - listed.keys():
                raise InputError(f"the graph combines the adapter {min(unknown)!r}, which it does not have")
            self._choices[composite.get("alias", "")] = {
                alias: self._alphas[alias] if alpha is None else alpha for alias, alpha in parts.items()
            }

    def _config(self, alphas: Mapping[str, float], mode: Any) -> dict[str, Any]:
        config = genai.AdapterConfig(mode)
        for alias, alpha in alphas.items():
            config.add(self._files[alias], alpha)
        return {"adapters": config}

    def compile_settings(self) -> dict[str, Any]:
        if not self._files:
            return {}
        modes = genai.AdapterConfig.Mode
        fixed = modes.MODE_FUSE if set(self._modes.values()) == {"FUSE"} else modes.MODE_STATIC
        return self._config(self._alphas, modes.MODE_AUTO if self._switchable else fixed)

    def request_settings(self, name: str, overrides: Mapping[str, float]) -> dict[str, Any]:
        chosen = self._choices.get(name, {})
        if unusable := overrides.keys() - (chosen.keys() & self._switchable):
            raise InputError(f"lora_alphas: {name} has no adapter {min(unusable)!r:.80} whose weight can be changed")
        if not self._switchable:
            return {}
        alphas = {
            alias: overrides.get(alias, chosen.get(alias, 0.0)) if alias in self._switchable else alpha
            for alias, alpha in self._alphas.items()
        }
        return self._config(alphas, genai.AdapterConfig.Mode.MODE_AUTO)
