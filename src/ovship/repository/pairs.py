"""How OVMS lays out a query and a document for a rerank model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ovship.files import read_json


@dataclass(frozen=True)
class PairLayout:
    bos: int
    eos: int
    sep: int
    pad: int
    framed: bool
    """If not, the two texts are joined with nothing between them."""

    @classmethod
    def of(cls, folder: Path, encode: Callable[[str], list[int]]) -> "PairLayout":
        """An id comes from config.json, where 0 counts as unset, then from the tokenizer's token, and else is 0."""
        config = read_json(folder / "config.json")
        tokens = read_json(path) if (path := folder / "tokenizer_config.json").is_file() else {}

        def spelled(name: str) -> int | None:
            ids = encode(text) if isinstance(text := tokens.get(f"{name}_token"), str) else []
            return ids[0] if len(ids) == 1 else None

        def configured(name: str) -> int | None:
            return value if type(value := config.get(f"{name}_token_id")) is int else None

        bos, eos, pad = (configured(name) or spelled(name) or 0 for name in ("bos", "eos", "pad"))
        separators = (configured("sep"), configured("eos") or None, spelled("sep"), eos)
        sep = next(id_ for id_ in separators if id_ is not None)
        return cls(bos, eos, sep, pad, tokens.get("add_bos_token") is not False)

    def pair(self, query: Sequence[int], document: Sequence[int]) -> list[int]:
        return [self.bos, *query, self.eos, self.sep, *document, self.eos] if self.framed else [*query, *document]
