"""Text to tokens, and tokens to text as they arrive."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from ovship.engine.jobs import TokenizeJob
from ovship.errors import InputError

_INCOMPLETE = "\ufffd"
# Real text ends a token on a character's boundary long before this.
_MAX_PENDING_TOKENS = 64
_MAX_PADDED_TOKENS = 1 << 22
_CHARACTERS_PER_BATCH = 1 << 16


def encode_all(tokenizer: Any, texts: Sequence[str], **options: Any) -> list[list[int]]:
    """The runtime pads a batch to its longest text, so texts of like length go together."""
    rows: list[list[int]] = [[] for _ in texts]
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    start = 0
    while start < len(order):
        batch = order[start : start + max(1, _CHARACTERS_PER_BATCH // (len(texts[order[start]]) + 1))]
        encoded = tokenizer.encode([texts[index] for index in batch], **options)
        for index, ids, mask in zip(batch, encoded.input_ids.data, encoded.attention_mask.data, strict=True):
            rows[index] = ids[mask != 0].tolist()
        start += len(batch)
    return rows


def tokenize(tokenizer: Any, job: TokenizeJob, *, special_by_default: bool) -> list[list[int]]:
    special = special_by_default if job.add_special_tokens is None else job.add_special_tokens
    cut = {"max_length": job.max_length, "truncation": True} if job.max_length else {}
    rows = encode_all(tokenizer, job.texts, add_special_tokens=special, **cut)
    if job.padding_side is None:
        return rows
    width = job.max_length or max(map(len, rows))
    if width * len(rows) > _MAX_PADDED_TOKENS:
        raise InputError(f"padding would give {width * len(rows)} tokens; the limit is {_MAX_PADDED_TOKENS}")
    pad = [max(tokenizer.get_pad_token_id(), 0)]
    if job.padding_side == "left":
        return [pad * (width - len(row)) + row for row in rows]
    return [row + pad * (width - len(row)) for row in rows]


def require_known_ids(ids: Sequence[int], vocabulary_size: int) -> None:
    if unknown := [token for token in ids if not 0 <= token < vocabulary_size]:
        raise InputError(f"token {unknown[0]} is outside the vocabulary of {vocabulary_size} tokens")


class Vocabulary:
    """Remembers each token's text, so that a step of many sequences runs no detokenizer model."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # SentencePiece drops the space that opens a text, so tokens are decoded behind a word.
        self._word = tokenizer.encode("a", add_special_tokens=False).input_ids.data[0].tolist()
        self._word_length = len(tokenizer.decode(self._word))
        self._pieces: dict[tuple[int, bool, bool], str] = {}

    def decode(self, ids: list[int], skip_special: bool, opens_text: bool) -> str:
        if opens_text:
            return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special))
        return str(self._tokenizer.decode(self._word + ids, skip_special_tokens=skip_special)[self._word_length :])

    def piece(self, token: int, skip_special: bool, opens_text: bool = False) -> str:
        key = (token, skip_special, opens_text)
        if (text := self._pieces.get(key)) is None:
            text = self._pieces[key] = self.decode([token], skip_special, opens_text)
        return text

    @cached_property
    def _spellings(self) -> dict[int, bytes]:
        return {token: spelling for spelling, token in self._tokenizer.get_vocab().items()}

    def bytes_of(self, token: int) -> bytes:
        if _INCOMPLETE not in (text := self.piece(token, False)):
            return text.encode()
        spelling = self._spellings.get(token, text.encode())
        single_byte = re.fullmatch(rb"<0x([0-9A-F]{2})>", spelling)
        return bytes([int(single_byte[1], 16)]) if single_byte else spelling


class Detokenizer:
    """One sequence's text. It waits for the rest of a character that is split over tokens."""

    def __init__(
        self, vocabulary: Vocabulary, *, opens_text: bool, skip_special: bool = True, markers: Collection[str] = ()
    ) -> None:
        """`markers` are special tokens that a parser has to see."""
        self._vocabulary = vocabulary
        self._opens_text = opens_text
        self._skip_special = skip_special
        self._markers = markers
        self._pending: list[int] = []
        self._shown = 0

    def feed(self, token: int) -> str:
        piece = self._vocabulary.piece(token, self._skip_special, self._opens_text)
        if not piece and self._markers and (marker := self._vocabulary.piece(token, False).strip()) in self._markers:
            return self.flush() + marker
        if not self._pending and not piece.endswith(_INCOMPLETE):
            self._opens_text = False
            return piece
        self._pending.append(token)
        text = self._vocabulary.decode(self._pending, self._skip_special, self._opens_text)
        if not text.endswith(_INCOMPLETE) or len(self._pending) == _MAX_PENDING_TOKENS:
            return self._settle(text)
        whole = text.rstrip(_INCOMPLETE)
        new, self._shown = whole[self._shown :], max(self._shown, len(whole))
        return new

    def flush(self) -> str:
        if not self._pending:
            return ""
        return self._settle(self._vocabulary.decode(self._pending, self._skip_special, self._opens_text))

    def _settle(self, text: str) -> str:
        new = text[self._shown :]
        self._pending, self._shown, self._opens_text = [], 0, False
        return new
