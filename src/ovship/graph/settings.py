"""Typed reads from a checkpoint's config that remember what was read, so that nothing is passed over."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ovship.errors import InputError, UnsupportedModelError

# Bookkeeping, training and sampling: none of it changes what the model computes.
_INERT = re.compile(
    r"_.*|architectures|model_type|(torch_)?dtype|.*_version|.*_token_id|use_cache|pretraining_tp"
    r"|.*dropout.*|initializer_range|init_method|gradient_checkpointing|.*attn_implementation|use_flash_att.*"
    r"|is_llama_config|transformers\.js_config|unsloth_.*|model_name|tokenizer_class|task_specific_params"
    r"|id2label|label2id|num_labels|return_dict|output_(attentions|hidden_states|past|scores)"
    r"|(max|min)_length|max_seq(uence)?_len(gth)?|model_max_length|do_sample|temperature|top_[kp]|typical_p"
    r"|auto_map|cache_implementation|.*_pdrop|output_router_logits|router_aux_loss_coef|router_jitter_noise"
    r"|finetuning_task|problem_type|sentence_transformers|sbert_ce_default_activation_function"
    r"|num_beams|num_beam_groups|num_return_sequences|(length|repetition)_penalty|chunk_size_feed_forward"
)
# Far above any real model, and low enough that a mistyped number cannot exhaust the memory.
MAX_LAYERS = 1_000
MAX_HEAD_SIZE = 4_096
MAX_EXPERTS = 1_024
MAX_COUNT = 100_000_000
T = TypeVar("T")


class Settings:
    def __init__(self, values: Mapping[str, Any], label: str) -> None:
        self._values = values
        self._read: set[str] = set()
        self.label = label

    def assume(self, **defaults: object) -> None:
        """What transformers takes for this family when a key is absent."""
        self._values = {**defaults, **self._values}

    def ignore(self, *names: str) -> None:
        """Real checkpoints of this family carry these, and transformers does not read them."""
        self._read.update(names)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        value = self._values.get(name)
        return default if value is None else value

    def count(self, name: str, default: int | None = None, *, limit: int = MAX_COUNT) -> int:
        value = self.get(name, default)
        if type(value) is not int or not 0 < value <= limit:
            raise self.invalid(name, f"a whole number from 1 to {limit:,}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.invalid(name, "a positive number")
        return float(value)

    def optional_count(self, name: str) -> int | None:
        return None if self.get(name) is None else self.count(name)

    def optional_number(self, name: str) -> float | None:
        return None if self.get(name) is None else self.number(name)

    def listed(self, name: str, length: int, accept: Callable[[Any], bool]) -> list[Any] | None:
        value = self.get(name)
        if value is not None and not (isinstance(value, list) and len(value) >= length and all(map(accept, value))):
            raise self.unsupported(name)
        return value and value[:length]

    def choice(self, name: str, choices: Mapping[str, T]) -> T:
        if not isinstance(value := self.get(name), str) or value not in choices:
            raise self.unsupported(name)
        return choices[value]

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name, default)
        if not isinstance(value, bool):
            raise self.invalid(name, "true or false")
        return value

    def require(self, name: str, *allowed: object) -> None:
        """The setting is absent, or has one of the values that the graph implements."""
        if self.get(name, allowed[0]) not in allowed:
            raise self.unsupported(name)

    def finish(self) -> None:
        """Refuse any setting that is switched on and that nobody read."""
        for name, value in self._values.items():
            if name not in self._read and value not in (None, False, {}, []) and not _INERT.fullmatch(name):
                raise self.unsupported(name)

    def invalid(self, name: str, expected: str) -> InputError:
        return InputError(f"{self.label}: {name} must be {expected}, not {self._values.get(name)!r:.80}")

    def unsupported(self, name: str) -> UnsupportedModelError:
        setting = f"{name} = {self._values.get(name)!r:.80}"
        return UnsupportedModelError(f"{self.label}: the direct route does not know the setting {setting}")
