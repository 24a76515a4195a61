"""The runtime's tokenizer and chat template against transformers."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ovship.checkpoint.source import Source, list_files
from ovship.errors import InputError, OvshipError
from ovship.files import read_json
from ovship.graph.reader import TOKENIZER_XML, read_ir
from ovship.targets.features import GENAI_CHAT_TEMPLATES, SPECIAL_TOKEN_SWITCH
from ovship.targets.runtime import Runtime, RuntimeFailedError
from ovship.tokenizer.convert import MODEL_CONFIG
from ovship.tokenizer.files import TOKENIZER_CONFIG, copy_tokenizer, vocabulary_names
from ovship.verify import probes
from ovship.verify.outcome import Outcome


@dataclass(frozen=True)
class Reference:
    """What transformers makes of the probes. `texts` ends with the chats that it rendered."""

    texts: list[str]
    ids: list[list[int]]
    bare_ids: list[list[int]]
    decoded: list[str]
    tidied: list[str]
    """Decoded with the spaces before punctuation taken out, if the tokenizer asks for that."""
    has_template: bool
    rendered: list[str | None]
    end_id: int | None
    pair: dict[str, list[int]]
    """The model's inputs for the probe of a query and a document."""


def load_reference(folder: Path, runtime: Runtime, *, trust_remote_code: bool) -> Reference | None:
    """None where the folder has only the converted tokenizer."""
    source = Source(str(folder), folder, list_files(folder))
    if vocabulary_names(source) is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        # The target's transformers may be too old for the files as they were saved.
        copy_tokenizer(source, Path(scratch), runtime.release, trust_remote_code=trust_remote_code)
        if MODEL_CONFIG in source.files:
            (Path(scratch) / MODEL_CONFIG).write_bytes(source.path(MODEL_CONFIG).read_bytes())
        limit = read_json(Path(scratch) / TOKENIZER_CONFIG).get("model_max_length")
        texts = [*probes.TEXTS, probes.overlong_text(limit)]
        found = runtime.call(
            "reference",
            folder=scratch,
            trust_remote_code=trust_remote_code,
            texts=texts,
            chats=probes.CHATS,
            pair=probes.PAIR,
        )
    return Reference(**found)


def _first_difference(found: Sequence[object], expected: Sequence[object], unit: str, shown: int) -> str:
    differing = (at for at, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b)
    at = next(differing, min(len(found), len(expected)))
    return f"at {unit} {at} the runtime has {found[at : at + shown]!r}, transformers {expected[at : at + shown]!r}"


def check_tokenizer(folder: Path, runtime: Runtime, reference: Reference | None, *, decodes: bool = True) -> Outcome:
    if reference is None:
        runtime.call("tokenize", folder=str(folder), texts=probes.TEXTS, ids=[])
        return Outcome("it runs, but the folder has no Hugging Face tokenizer to compare it with", "skipped")
    found = runtime.call("tokenize", folder=str(folder), texts=reference.texts, ids=reference.ids if decodes else [])
    adds_special = read_ir(folder / TOKENIZER_XML).rt_info.get("add_special_tokens") != "False"
    # The oldest release cannot switch special tokens off for chats, so either form is right there.
    may_be_bare = not (adds_special and runtime.release.has(SPECIAL_TOKEN_SWITCH))
    for index, text in enumerate(reference.texts):
        ids = found["ids"][index]
        # A reranker may have been told to cut its documents.
        if (
            not (decodes or adds_special)
            and len(text) > probes.SHORT_TEXT
            and ids == reference.bare_ids[index][: len(ids)]
        ):
            continue
        if ids != reference.ids[index] and not (may_be_bare and ids == reference.bare_ids[index]):
            difference = _first_difference(ids, reference.ids[index], "token", 4)
            raise OvshipError(f"token ids differ for {text[:50]!r}: {difference}")
        if decodes and (decoded := found["decoded"][index]) not in (reference.decoded[index], reference.tidied[index]):
            difference = _first_difference(decoded, reference.decoded[index], "character", 16)
            raise OvshipError(f"decoded text differs for {text[:50]!r}: {difference}")
    return Outcome(f"ids {'and decoded text ' * decodes}match transformers on {len(reference.texts)} inputs")


def check_chat_template(folder: Path, runtime: Runtime, reference: Reference | None) -> Outcome:
    if reference is None or not reference.has_template:
        return Outcome("the folder has no chat template to compare with", "skipped")
    pairs = [(chat, text) for chat, text in zip(probes.CHATS, reference.rendered, strict=True) if text is not None]
    if not pairs:
        raise OvshipError("transformers cannot render the chat template, even for one question")
    try:
        rendered = runtime.call("render_chats", folder=str(folder), chats=[chat for chat, _ in pairs])["rendered"]
        for found, (_, expected) in zip(rendered, pairs, strict=True):
            if found != expected:
                difference = _first_difference(found, expected, "character", 24)
                raise RuntimeFailedError(f"the chat is rendered differently: {difference}")
    except RuntimeFailedError:
        if runtime.release.has(GENAI_CHAT_TEMPLATES):
            raise
        return Outcome("openvino-genai cannot render it; this server uses Python's Jinja instead", "warning")
    return Outcome(f"{len(pairs)} chats render as in transformers")


def require_same_vocabulary(main: Path, draft: Path, runtime: Runtime, trust_remote_code: bool) -> None:
    """A draft proposes token ids, which must mean the same to the main model."""
    ours, theirs = (
        runtime.call("vocabulary", folder=str(folder), trust_remote_code=trust_remote_code)["tokens"]
        for folder in (main, draft)
    )
    if differing := sorted(ours.items() ^ theirs.items(), key=lambda item: item[::-1]):
        raise InputError(
            f"the draft's vocabulary differs from the model's, first at token {differing[0][1]} ({differing[0][0]!r})",
            hint="Use a smaller model of the same family.",
        )
