"""The export's next-token predictions against those of the source's weights."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ovship import progress
from ovship.errors import OvshipError
from ovship.files import read_json
from ovship.quantize import samples
from ovship.report import Quality
from ovship.repository.graph_file import Graph
from ovship.sizing.model import context_length_of
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import MODEL_CONFIG, encode_samples
from ovship.verify.generation import arithmetic_of, timeout_for
from ovship.verify.outcome import Outcome

if TYPE_CHECKING:
    from ovship.checkpoint.values import Floats

_LONG_SCORED_TOKENS = 128


class SourceLogits(Protocol):
    def __call__(self, rows: list[list[int]], scored: int, *, as_written: bool = False) -> "Floats | None": ...


@dataclass(frozen=True)
class Comparison:
    source_logits: SourceLogits
    max_kl: float
    omitted: str | None
    long_context: int


def compare(expected: "Floats", found: "Floats") -> Quality:
    import numpy as np

    def log_softmax(logits: "Floats") -> "Floats":
        shifted = logits - logits.max(-1, keepdims=True)
        normalized: Floats = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        return normalized

    if expected.shape != found.shape:
        raise OvshipError(f"the source has {expected.shape[-1]} tokens, and the export {found.shape[-1]}")
    rows = [(log_softmax(p), log_softmax(q)) for p, q in zip(expected, found, strict=True)]
    kl = float(np.mean([(np.exp(p) * (p - q)).sum(-1) for p, q in rows]))
    if not np.isfinite(kl):
        raise OvshipError("the export's logits are not finite", hint="Export it with more bits.")
    # Rounded, so that the last bits of a sum do not reach an image's digest.
    top1 = float((expected.argmax(-1) == found.argmax(-1)).mean())
    return Quality(kl=float(f"{round(max(kl, 0), 5):.2g}"), top1=round(top1, 2), tokens=expected[..., 0].size)


def over_the_gate(quality: Quality, max_kl: float) -> OvshipError:
    return OvshipError(
        f"the export {quality.describe()}, and the most allowed is KL {max_kl:g}",
        hint="Try --quality best, a smaller --group-size or int8, or move the gate with --max-kl.",
    )


class QualityChecks:
    def __init__(self, folder: Path, graph: Graph, runtime: Runtime, comparison: Comparison, trust: bool) -> None:
        self._folder, self._graph, self._runtime, self._comparison, self._trust = (
            folder,
            graph,
            runtime,
            comparison,
            trust,
        )
        self.quality: Quality | None = None
        self._short: tuple[list[list[int]], Floats] | None = None

    def _encode(self, texts: list[samples.Sample]) -> tuple[list[int], list[list[int]]]:
        return encode_samples(self._folder, self._runtime, texts, trust_remote_code=self._trust)

    def _measure(self, rows: list[list[int]], scored: int) -> tuple[Quality, "Floats"] | None:
        import numpy as np

        with tempfile.TemporaryDirectory() as scratch, progress.task("Measuring the error against the source"):
            output = Path(scratch, "logits.npy")
            expected = self._comparison.source_logits(rows, scored)
            if expected is None:
                return None
            self._runtime.call(
                "logits",
                timeout=timeout_for(self._folder, self._runtime) * (1 + len(rows[0]) / 1024),
                folder=str(self._folder),
                rows=rows,
                scored=scored,
                properties=arithmetic_of(self._graph),
                output=str(output),
            )
            return compare(expected, np.load(output)), expected

    def _judged(self, quality: Quality, lead: str) -> Outcome:
        if quality.kl > self._comparison.max_kl:
            raise over_the_gate(quality, self._comparison.max_kl)
        return Outcome(f"{lead} {quality.describe()}")

    def check_short(self) -> Outcome:
        context = context_length_of(read_json(self._folder / MODEL_CONFIG), str(self._folder))
        rows = samples.held_out_rows(self._encode, context)
        if (measured := self._measure(rows, len(rows[0]))) is None:
            return Outcome("the source has no weights to compare with", "skipped")
        self.quality, self._short = measured[0], (rows, measured[1])
        return self._judged(self.quality, "it")

    def check_omitted(self) -> Outcome:
        without = self._short and self._comparison.source_logits(
            self._short[0], len(self._short[0][0]), as_written=True
        )
        if self._short is None or without is None:
            return Outcome(f"the cost of leaving out {self._comparison.omitted} was not measured", "skipped")
        return self._judged(compare(self._short[1], without), f"without {self._comparison.omitted}, the source itself")

    def check_long(self) -> Outcome:
        rows = samples.long_rows(self._encode, self._comparison.long_context)
        if (measured := self._measure(rows, min(_LONG_SCORED_TOKENS, len(rows[0])))) is None:
            return Outcome("the source has no weights to compare with", "skipped")
        return self._judged(measured[0], f"at the end of {len(rows[0]):,} tokens it")
