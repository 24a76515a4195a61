"""Embedding and rerank models, fed as OVMS feeds them."""

import math
from pathlib import Path

from ovship.errors import OvshipError
from ovship.repository.pairs import PairLayout
from ovship.targets.runtime import Runtime
from ovship.verify import probes
from ovship.verify.generation import timeout_for
from ovship.verify.outcome import Outcome
from ovship.verify.tokenizer import Reference

_PADDING = 5
_LEAST_COSINE = 0.99
_SCORE_TOLERANCE = 0.02


def _token_ids(folder: Path, runtime: Runtime, texts: list[str]) -> list[list[int]]:
    ids: list[list[int]] = runtime.call("tokenize", folder=str(folder), texts=texts, ids=[])["ids"]
    return ids


def _batch(ids: list[int], padding: int = 0) -> dict[str, list[list[int]]]:
    return {"input_ids": [ids + ids[:1] * padding], "attention_mask": [[1] * len(ids) + [0] * padding]}


def check_embeddings(folder: Path, runtime: Runtime) -> Outcome:
    (ids,) = _token_ids(folder, runtime, probes.PAIR[:1])
    batches = [_batch(ids), _batch(ids, _PADDING)]
    outputs = runtime.call("infer", timeout=timeout_for(folder, runtime), folder=str(folder), batches=batches)[
        "outputs"
    ]
    alone, padded = (output[0] for output in outputs)
    if not isinstance(alone[0], list):
        raise OvshipError("the model's first output is already pooled, and OVMS needs one vector for each token")
    first, second = alone[-1], padded[len(alone) - 1]
    lengths = math.hypot(*first) * math.hypot(*second)
    if not 0 < lengths < math.inf:
        raise OvshipError("the embedding is zero or not finite", hint="Its weights may be damaged. Export it again.")
    if (cosine := sum(a * b for a, b in zip(first, second, strict=True)) / lengths) < _LEAST_COSINE:
        raise OvshipError(f"padding changes the embedding (cosine {cosine:.3f}), so a batch would give other results")
    return Outcome(f"it gives {len(first)} values, and padding does not change them")


def check_rerank(folder: Path, runtime: Runtime, reference: Reference | None) -> Outcome:
    layout = PairLayout.of(folder, lambda text: _token_ids(folder, runtime, [text])[0])
    batches = [_batch(layout.pair(*_token_ids(folder, runtime, probes.PAIR)), _PADDING)]
    if reference:
        batches.append({name: [values] for name, values in reference.pair.items()})
    outputs = runtime.call("infer", timeout=timeout_for(folder, runtime), folder=str(folder), batches=batches)[
        "outputs"
    ]
    logits = [output[0][min(1, len(output[0]) - 1)] for output in outputs]
    if not all(map(math.isfinite, logits)) or not any(logits):
        raise OvshipError("the score is zero or not finite", hint="Its weights may be damaged. Export it again.")
    if reference is None:
        return Outcome("it scores a pair; there is no Hugging Face tokenizer to compare the layout with")
    # Logits too, since a confident score hides a large change.
    served, trained = ((1 + math.tanh(logit / 2)) / 2 for logit in logits)
    if abs(served - trained) > _SCORE_TOLERANCE or not math.isclose(*logits, rel_tol=_SCORE_TOLERANCE, abs_tol=0.1):
        raise OvshipError(
            f"a pair gets the logit {logits[0]:.2f} in OVMS's layout, and {logits[1]:.2f} as it was trained"
        )
    return Outcome("a pair scores the same in OVMS's layout as in the model's own")
