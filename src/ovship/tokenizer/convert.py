"""Converts a tokenizer on the target's own libraries, in the worker, while the weights are written."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ovship.checkpoint.source import Source
from ovship.errors import InputError
from ovship.files import read_json, update_json
from ovship.targets.runtime import Runtime, RuntimeFailedError
from ovship.tokenizer.files import TOKENIZER_CONFIG, copy_tokenizer

MODEL_CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"


class Conversion:
    """Starts at once. `facts` and `finish` wait for it."""

    def __init__(
        self,
        source: Source,
        folder: Path,
        runtime: Runtime,
        trust_remote_code: bool,
        *,
        add_special_tokens: bool = True,
        bare_chats: bool = False,
        padding_side: str | None = None,
        max_length: int | str | None = None,
        decodes: bool = True,
    ) -> None:
        """With `bare_chats`, a chat model adds no special tokens. `max_length` "own" keeps the tokenizer's."""
        self._source, self._folder, self.runtime = source, folder, runtime
        self.trust_remote_code = trust_remote_code
        is_chat_model = copy_tokenizer(source, folder, runtime.release, trust_remote_code=trust_remote_code)
        runtime.stop_if_used()
        runtime.send(
            "convert",
            folder=str(folder),
            trust_remote_code=trust_remote_code,
            add_special_tokens=add_special_tokens and not (bare_chats and is_chat_model),
            padding_side=padding_side,
            max_length=max_length,
            decodes=decodes,
        )

    @cached_property
    def facts(self) -> dict[str, Any]:
        source = self._source
        try:
            facts = self.runtime.receive()
        except RuntimeFailedError as error:
            cause = error.message.replace(str(self._folder), source.label)
            raise InputError(
                f"{source.label}: the tokenizer could not be converted for {self.runtime.release.name}: {cause}",
                hint="Its code runs only with --trust-remote-code."
                if "trust_remote_code" in cause
                else "Check the tokenizer files. A recent tokenizer may need a newer --target.",
            ) from None
        if (self._folder / MODEL_CONFIG).exists():
            rows = read_json(self._folder / MODEL_CONFIG).get("vocab_size")
            _require_matching_vocabulary(source, facts["vocabulary_size"], rows)
        return facts

    def finish(self) -> None:
        # Servers before 2026.0 fail on these unless they are plain strings.
        tokens = {name: self.facts[name] for name in ("bos_token", "eos_token") if self.facts[name]}
        update_json(self._folder / TOKENIZER_CONFIG, **tokens)

    def encode(self, samples: Sequence[object]) -> tuple[list[int], list[list[int]]]:
        self.finish()
        return encode_samples(self._folder, self.runtime, samples, trust_remote_code=self.trust_remote_code)


def encode_samples(
    folder: Path, runtime: Runtime, samples: Sequence[object], *, trust_remote_code: bool
) -> tuple[list[int], list[list[int]]]:
    """The tokens that open any text, and each sample's own. A sample is a text, or a chat's messages."""
    found = runtime.call("encode", folder=str(folder), trust_remote_code=trust_remote_code, samples=samples)
    return found["opening"], found["ids"]


def _require_matching_vocabulary(source: Source, tokens: int, rows: object) -> None:
    # Models pad their table, and a few tokenizers add a padding token past it; a large gap is a mix-up.
    if isinstance(rows, int) and not rows // 2 <= tokens <= rows + 8:
        raise InputError(
            f"{source.label}: the tokenizer has {tokens:,} tokens, but the model has {rows:,}",
            hint="These files belong to different models. Use the tokenizer that the model was trained with.",
        )
