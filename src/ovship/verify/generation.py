"""Loads the model in continuous batching, as the server does, and asks it one question."""

from pathlib import Path

from ovship import progress
from ovship.errors import OvshipError
from ovship.graph.reader import MODEL_BIN
from ovship.progress import human_bytes
from ovship.repository.graph_file import Graph
from ovship.sizing.machine import available_memory
from ovship.sizing.model import load_bytes
from ovship.targets.features import SEVERAL_END_TOKENS
from ovship.targets.runtime import Runtime
from ovship.verify import probes
from ovship.verify.outcome import Outcome
from ovship.verify.tokenizer import Reference

_REPLY_TOKENS = 64
_CONTINUATION_TOKENS = 8
# Room for the question and its answer, in blocks of 32 tokens. The graph's own cache may be gigabytes.
_CACHE_BLOCKS = 32
# Each so many bytes of weights earn the load and the reply one more timeout.
_BYTES_PER_TIMEOUT = 3e9
# The rest of a plugin_config is about devices and caches that the check does not use.
_ARITHMETIC_SETTINGS = ("KV_CACHE_PRECISION", "DYNAMIC_QUANTIZATION_GROUP_SIZE", "INFERENCE_PRECISION_HINT")


def check_generation(folder: Path, graph: Graph, runtime: Runtime, reference: Reference | None) -> Outcome:
    weights_bytes = (folder / MODEL_BIN).stat().st_size
    if (needed := load_bytes(weights_bytes)) > available_memory():
        return Outcome(f"not loaded: it needs about {human_bytes(needed)}, more than this machine has free", "skipped")
    question = reference.rendered[0] if reference else None
    prompt_ids = []
    if reference:
        prompt_ids = reference.bare_ids[reference.texts.index(question)] if question else reference.ids[0]
    reply = runtime.call(
        "generate",
        timeout=runtime.timeout * (1 + weights_bytes / _BYTES_PER_TIMEOUT),
        folder=str(folder),
        prompt=question or probes.OPENING,
        prompt_ids=prompt_ids,
        max_new_tokens=_REPLY_TOKENS if question else _CONTINUATION_TOKENS,
        scheduler={
            "num_kv_blocks": _CACHE_BLOCKS + len(prompt_ids) // 32,
            "cache_size": 0,
            "enable_prefix_caching": graph.options.get("enable_prefix_caching", False),
        },
        properties={key: str(value) for key, value in graph.plugin_config.items() if key in _ARITHMETIC_SETTINGS},
    )
    progress.note(f"The model says: {reply['text'][:80]!r}")
    stop_ids = reply["stop_ids"] if runtime.release.has(SEVERAL_END_TOKENS) else [reply["eos_id"]]
    if reference and reference.end_id is not None and reference.end_id not in stop_ids:
        raise OvshipError(
            f"replies never stop: they end with token {reference.end_id}, and the server stops only at {stop_ids}"
        )
    if not reply["text"]:
        raise OvshipError("the model generated no text", hint="Its weights may be damaged. Export it again.")
    if not question:
        return Outcome("it continues a text in continuous batching on the CPU")
    # Text-only runtimes give a count that is a few tokens off.
    if len(reply["ids"]) < _REPLY_TOKENS - _CONTINUATION_TOKENS or reply["ids"][-1] in stop_ids:
        return Outcome("it answers in continuous batching on the CPU, and stops by itself")
    # Base and reasoning models do this too, so it cannot be a failure.
    return Outcome(f"it generates, but did not finish a short answer within {_REPLY_TOKENS} tokens", "warning")
