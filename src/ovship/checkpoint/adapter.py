"""A PEFT LoRA adapter: where its base is, and its changes to the base's tensors."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ovship.checkpoint.source import Source, open_source
from ovship.checkpoint.tensors import read_tensors
from ovship.errors import InputError, UnsupportedModelError
from ovship.files import read_json

if TYPE_CHECKING:
    from ovship.checkpoint.values import Values

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
# Each of these makes the change something other than a product of two matrices.
_VARIANTS = (
    "use_dora", "use_qalora", "lora_bias", "layer_replication", "target_parameters", "trainable_token_indices",
    "alora_invocation_tokens", "arrow_config", "use_bdlora",
)  # fmt: skip
# These leave the base as it is published. Others, such as PiSSA, train against a changed one.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_FACTOR = re.compile(r"(.*)\.lora_(embedding_)?A(\.weight)?")


@dataclass(frozen=True)
class Adapter:
    source: Source
    config: Mapping[str, Any]

    @classmethod
    def open(cls, source: Source) -> "Adapter":
        return cls(source, read_json(source.path(ADAPTER_CONFIG)))

    @property
    def files(self) -> list[str]:
        return sorted(self.source.files & {ADAPTER_CONFIG, ADAPTER_WEIGHTS, "adapter_model.bin"})

    def base(self) -> Source:
        if not isinstance(name := self.config.get("base_model_name_or_path"), str) or not name:
            raise InputError(f"{self.source.label}: {ADAPTER_CONFIG} names no base_model_name_or_path")
        try:
            return open_source(name, self.config.get("revision"))
        except InputError as error:
            raise InputError(
                f"the base of the adapter {self.source.label}: {error.message}",
                hint=f"Correct base_model_name_or_path in {ADAPTER_CONFIG}.",
            ) from None

    def require_plain_lora(self) -> None:
        unknown = [name for name in _VARIANTS if self.config.get(name)]
        unknown += ["peft_type"] if self.config.get("peft_type") != "LORA" else []
        unknown += ["init_lora_weights"] if self.config.get("init_lora_weights", True) not in _PLAIN_STARTS else []
        if unknown or ADAPTER_WEIGHTS not in self.source.files:
            cause = f"{unknown[0]} = {self.config.get(unknown[0])!r:.60}" if unknown else "pickled weights"
            raise UnsupportedModelError(f"{self.source.label}: the direct route cannot merge an adapter with {cause}")

    def changes(self, base: Mapping[str, "Values"], prefix: str) -> dict[str, "Values"]:
        """The base's tensors that the adapter changes. Names lack the model's `prefix`."""
        stored = read_tensors([self.source.path(ADAPTER_WEIGHTS)])
        own = {name.removeprefix(_PREFIX): tensor for name, tensor in stored.items()}
        # Modules that were trained whole, and biases, are stored under the base's names.
        whole = {
            name.replace(".base_layer", "").removeprefix(prefix): t for name, t in own.items() if ".lora_" not in name
        }
        changed: dict[str, Values] = dict(whole)
        for found in filter(None, map(_FACTOR.fullmatch, own)):
            module, name = found[1], f"{found[1].removeprefix(prefix)}.weight"
            second = own.get(found[0].replace("lora_A", "lora_B").replace("embedding_A", "embedding_B"))
            if second is None or (target := whole.get(name, base.get(name))) is None:
                raise InputError(f"{self.source.label}: the adapter's {module} has no counterpart in its base")
            flipped = bool(found[2] or self.config.get("fan_in_fan_out"))
            changed[name] = self._merged(module, target, own[found[0]], second, flipped)
        return changed

    def _merged(self, module: str, base: "Values", a: "Values", b: "Values", flipped: bool) -> "Values":
        from ovship.checkpoint.values import adjusted, read_floats

        left, right = (read_floats(a).T, read_floats(b).T) if flipped else (read_floats(b), read_floats(a))
        if (left.shape[0], right.shape[-1]) != base.shape or left.shape[-1] != right.shape[0]:
            raise InputError(f"{self.source.label}: the adapter's {module} does not fit its base's {base.shape}")
        patterns = (self.config.get("alpha_pattern") or {}).items()
        matching = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
        rank = right.shape[0]
        left *= next(matching, self.config.get("lora_alpha", 8)) / (
            math.sqrt(rank) if self.config.get("use_rslora") else rank
        )
        return adjusted(base, lambda rows: left[rows] @ right)
