"""A checkpoint's tokenizer files, written again in a form that every release and its transformers read."""

import json
import re
from pathlib import Path
from typing import Any

from ovship.checkpoint.documents import copy_unread
from ovship.checkpoint.source import Source
from ovship.errors import InputError
from ovship.files import json_bytes, read_json, read_text
from ovship.targets.releases import Release, parse_version

TOKENIZER_CONFIG = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
_MORE_TEMPLATES = "additional_chat_templates"
_FAST = "tokenizer.json"
_SENTENCEPIECE = "tokenizer.model"
_PIECE_MODELS = (_SENTENCEPIECE, "sentencepiece.bpe.model", "spiece.model", "spm.model", "spm_char.model")
_VOCABULARIES = ((_FAST,), *((name,) for name in _PIECE_MODELS), ("vocab.json", "merges.txt"), ("vocab.txt",))
_PROCESSOR_TEMPLATE = "chat_template.json"
_SMALL_JSON = ("special_tokens_map.json", "added_tokens.json")
_PAIRED_MERGES_SINCE = (4, 45)


def vocabulary_names(source: Source) -> tuple[str, ...] | None:
    return next((names for names in _VOCABULARIES if source.files.issuperset(names)), None)


def tokenizer_names(source: Source, *, trust_remote_code: bool) -> list[str]:
    vocabulary = vocabulary_names(source)
    if vocabulary is None:
        # transformers would make up a tokenizer of a few tokens, and raise nothing.
        raise InputError(
            f"{source.label} has no tokenizer: neither {_FAST} nor the vocabulary files of an older kind",
            hint="Copy the tokenizer files of the model that it was trained from into the folder.",
        )
    optional = {TOKENIZER_CONFIG, CHAT_TEMPLATE, _PROCESSOR_TEMPLATE, _SENTENCEPIECE, *_SMALL_JSON}
    return sorted(
        name
        for name in source.files
        if name in vocabulary
        or name in optional
        or name.startswith(f"{_MORE_TEMPLATES}/")
        or (trust_remote_code and name.endswith(".py") and "/" not in name)
    )


def copy_tokenizer(source: Source, folder: Path, release: Release, *, trust_remote_code: bool) -> bool:
    """Returns whether the tokenizer has a chat template."""
    names = tokenizer_names(source, trust_remote_code=trust_remote_code)
    source.fetch(names)
    for name in names:
        if name in (*_SMALL_JSON, "vocab.json"):
            (folder / name).write_bytes(json_bytes(read_json(source.path(name))))
        elif name == _FAST:
            (folder / name).write_bytes(_portable_fast_tokenizer(source.path(name), release))
        elif name.endswith(".txt"):
            (folder / name).write_bytes(read_text(source.path(name)).encode())
        elif name in _PIECE_MODELS and _FAST not in names:
            (folder / name).write_bytes(source.path(name).read_bytes())
        elif name.endswith((".model", ".py")):
            copy_unread(source, name, folder)

    config = read_json(source.path(TOKENIZER_CONFIG)) if TOKENIZER_CONFIG in names else {}
    templates = _chat_templates(source, config)
    for name, template in templates.items():
        path = folder / (CHAT_TEMPLATE if name == "default" else f"{_MORE_TEMPLATES}/{name}.jinja")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(template.encode())
    (folder / TOKENIZER_CONFIG).write_bytes(json_bytes(_portable_config(config, templates)))
    return "default" in templates


def _portable_fast_tokenizer(path: Path, release: Release) -> bytes:
    if parse_version(release.transformers) >= _PAIRED_MERGES_SINCE:
        return read_text(path).encode()
    document = read_json(path)
    if isinstance(model := document.get("model"), dict) and "merges" in model:
        model["merges"] = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    return json.dumps(document).encode()


def _chat_templates(source: Source, config: dict[str, Any]) -> dict[str, str]:
    """By name. As in transformers, template files win over the config."""
    files = {Path(name).stem: name for name in sorted(source.files) if name.startswith(f"{_MORE_TEMPLATES}/")}
    if CHAT_TEMPLATE in source.files:
        files["default"] = CHAT_TEMPLATE
    if files:
        return {name: read_text(source.path(file)) for name, file in files.items()}
    if _PROCESSOR_TEMPLATE in source.files:
        config = read_json(source.path(_PROCESSOR_TEMPLATE))
    inline = config.get("chat_template") or []
    entries = [{"name": "default", "template": inline}] if isinstance(inline, str) else inline
    if not isinstance(entries, list) or not all(map(_is_named_template, entries)):
        raise InputError(f"{source.label}: chat_template in {TOKENIZER_CONFIG} must be text, or named templates")
    return {entry["name"]: entry["template"] for entry in entries}


def _is_named_template(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("template"), str):
        return False
    return re.fullmatch(r"[\w-]+", str(entry.get("name", ""))) is not None


def _portable_config(config: dict[str, Any], templates: dict[str, str]) -> dict[str, Any]:
    # transformers 5 writes these; the paths among them would also leak into the image.
    dropped = ("name_or_path", "is_local", "local_files_only", "backend", "chat_template")
    config = {key: value for key, value in config.items() if key not in dropped and not key.endswith("_file")}
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    # Servers before 2025.3 look for the template only here.
    if templates.keys() == {"default"}:
        config["chat_template"] = templates["default"]
    elif templates:
        config["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]
    return config
