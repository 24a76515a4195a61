"""Cross-encoders. OVMS lays out each pair itself, as BOS query EOS SEP document EOS, with zero type ids."""

from pathlib import Path
from typing import TYPE_CHECKING

from ovship.checkpoint.source import Source
from ovship.errors import InputError
from ovship.export.tasks.base import TaskSetup
from ovship.files import update_json
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import MODEL_CONFIG, Conversion
from ovship.tokenizer.files import TOKENIZER_CONFIG

if TYPE_CHECKING:
    from ovship.graph.edits import Edits


class Rerank(TaskSetup):
    name = "rerank"
    direct_output = "score"
    optimum_task = "text-classification"

    def prepare(self) -> None:
        if (labels := len(self.config.get("id2label") or ())) > 2:
            raise InputError(f"{self.source.label} has {labels} labels, and a reranker has one or two")

    def start_tokenizer(self, source: Source, folder: Path, runtime: Runtime) -> Conversion:
        return Conversion(
            source,
            folder,
            runtime,
            self.options.trust_remote_code,
            add_special_tokens=False,
            padding_side="right",
            decodes=False,
            max_length=self.options.max_doc_length,
        )

    def _frame(self, tokenizer: Conversion | None) -> list[list[int]]:
        """The special tokens before, between and after the two texts."""
        assert tokenizer
        frame: list[list[int]] = tokenizer.facts["pair_frame"]
        lengths = list(map(len, frame))
        if lengths not in ([0, 0, 0], [1, 1, 1], [1, 2, 1]) or frame[1][:1] != frame[2]:
            raise InputError(f"{self.source.label}: OVMS cannot build this tokenizer's pairs, which are framed {frame}")
        return frame

    def edits(self, tokenizer: Conversion | None) -> "Edits":
        from ovship.graph.edits import Edits

        between = self._frame(tokenizer)[1]
        return Edits(separator=between[0] if len(between) == 1 else None, one_score=True)

    def finish(self, folder: Path, tokenizer: Conversion | None, runtime: Runtime) -> None:
        before, between, after = self._frame(tokenizer)
        # Without a BOS token, OVMS joins the two texts with nothing between them.
        update_json(folder / TOKENIZER_CONFIG, **({} if before else {"add_bos_token": False}))
        if before:
            update_json(folder / MODEL_CONFIG, bos_token_id=before[0], eos_token_id=after[0], sep_token_id=between[-1])
