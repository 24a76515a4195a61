"""The tokens that OVMS gives a reranker: `BOS query EOS SEP document EOS`. Imports no runtime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

SPECIAL_TOKENS = 4


@dataclass(frozen=True)
class PairLayout:
    bos: int
    eos: int
    sep: int
    pad: int

    def rows(self, query: Sequence[int], document: Sequence[int], limit: int) -> Iterator[list[int]]:
        """The query is cut to half of the limit, and a long document gives a row for each chunk."""
        opening = [self.bos, *query[: limit // 2], self.eos, self.sep]
        room = limit - len(opening) - 1
        for start in range(0, len(document) or 1, room):
            yield [*opening, *document[start : start + room], self.eos]


def pair_layout(
    config: Mapping[str, Any], tokenizer_config: Mapping[str, Any], encode: Callable[[str], Sequence[int]]
) -> PairLayout:
    """OVMS's lookup. `encode` adds no special tokens."""

    def configured(name: str) -> int | None:
        value = config.get(f"{name}_id")
        return value if type(value) is int else None

    def spelled(name: str) -> int | None:
        text = tokenizer_config.get(name)
        ids = encode(text) if isinstance(text, str) else []
        return ids[0] if len(ids) == 1 else None

    # An id of 0 in the config counts as unset, except for the separator's.
    bos, eos, pad = (configured(name) or spelled(name) or 0 for name in ("bos_token", "eos_token", "pad_token"))
    separators = (configured("sep_token"), configured("eos_token") or None, spelled("sep_token"))
    return PairLayout(bos, eos, next((token for token in separators if token is not None), eos), pad)
