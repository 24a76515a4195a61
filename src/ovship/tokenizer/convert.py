"""Converts the tokenizer on the target's own libraries, and records the end tokens where servers look."""

from pathlib import Path
from typing import Any

from ovship.checkpoint.source import Source
from ovship.errors import InputError
from ovship.files import json_bytes, read_json
from ovship.targets.features import SEVERAL_END_TOKENS, SPECIAL_TOKEN_SWITCH
from ovship.targets.runtime import Runtime, RuntimeFailedError
from ovship.tokenizer.files import TOKENIZER_CONFIG, copy_tokenizer

MODEL_CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"


def copy_model_config(source: Source, folder: Path) -> None:
    config = read_json(source.path(MODEL_CONFIG))
    config.pop("_name_or_path", None)  # often a path on the machine that trained it
    (folder / MODEL_CONFIG).write_bytes(json_bytes(config))


def start_conversion(source: Source, folder: Path, runtime: Runtime, *, trust_remote_code: bool) -> None:
    """Returns at once, so that the weights can be written meanwhile."""
    is_chat_model = copy_tokenizer(source, folder, runtime.release, trust_remote_code=trust_remote_code)
    runtime.send(
        "convert",
        folder=str(folder),
        trust_remote_code=trust_remote_code,
        add_special_tokens=runtime.release.has(SPECIAL_TOKEN_SWITCH) or not is_chat_model,
    )


def finish_conversion(source: Source, folder: Path, runtime: Runtime) -> None:
    try:
        facts = runtime.receive()
    except RuntimeFailedError as error:
        cause = error.message.replace(str(folder), source.label)
        raise InputError(
            f"{source.label}: the tokenizer could not be converted for {runtime.release.name}: {cause}",
            hint="Its code runs only with --trust-remote-code."
            if "trust_remote_code" in cause
            else "Check the tokenizer files. A recent tokenizer may need a newer --target.",
        ) from None
    model_config = read_json(folder / MODEL_CONFIG)
    _require_matching_vocabulary(source, facts["vocabulary_size"], model_config.get("vocab_size"))

    # Servers before 2026.0 fail on these unless they are plain strings.
    tokens = {name: facts[name] for name in ("bos_token", "eos_token") if facts[name]}
    (folder / TOKENIZER_CONFIG).write_bytes(json_bytes(read_json(folder / TOKENIZER_CONFIG) | tokens))

    stored = read_json(source.path(GENERATION_CONFIG)) if GENERATION_CONFIG in source.files else {}
    generation = {key: value for key, value in stored.items() if value is not None}
    candidates = [generation.get("eos_token_id"), model_config.get("eos_token_id")]
    if ends := _token_ids(source, [*candidates, facts["eos_token_id"], facts["turn_end_id"]]):
        if not runtime.release.has(SEVERAL_END_TOKENS):
            ends = ends[:1] if facts["turn_end_id"] is None else [facts["turn_end_id"]]
            (folder / MODEL_CONFIG).write_bytes(json_bytes(model_config | {"eos_token_id": ends[0]}))
        generation["eos_token_id"] = ends if len(ends) > 1 else ends[0]
    (folder / GENERATION_CONFIG).write_bytes(json_bytes(generation))


def _token_ids(source: Source, values: list[Any]) -> list[int]:
    ids = [id_ for value in values if value is not None for id_ in (value if isinstance(value, list) else [value])]
    if not all(type(id_) is int for id_ in ids):
        raise InputError(f"{source.label}: eos_token_id must be a token id or a list of them")
    return list(dict.fromkeys(id_ for id_ in ids if id_ >= 0))


def _require_matching_vocabulary(source: Source, tokens: int, rows: object) -> None:
    # Models pad their table, and a few tokenizers add a padding token past it; a large gap is a mix-up.
    if isinstance(rows, int) and not rows // 2 <= tokens <= rows + 8:
        raise InputError(
            f"{source.label}: the tokenizer has {tokens:,} tokens, but the model has {rows:,}",
            hint="These files belong to different models. Use the tokenizer that the model was trained with.",
        )
