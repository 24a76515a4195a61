"""Loads the model as the server does, and runs it once."""

from pathlib import Path

from ovship import progress
from ovship.engine.parsing import THINK
from ovship.errors import OvshipError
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


def too_large_to_load(folder: Path) -> Outcome | None:
    if (needed := load_bytes(_weights_bytes(folder))) > available_memory():
        return Outcome(f"not loaded: it needs about {human_bytes(needed)}, more than this machine has free", "skipped")
    return None


def _weights_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("openvino_*.bin"))


def timeout_for(folder: Path, runtime: Runtime) -> float:
    return runtime.timeout * (1 + _weights_bytes(folder) / _BYTES_PER_TIMEOUT)


def arithmetic_of(graph: Graph) -> dict[str, str]:
    return {key: str(value) for key, value in graph.plugin_config.items() if key in _ARITHMETIC_SETTINGS}


def check_pipeline(folder: Path, graph: Graph, runtime: Runtime) -> Outcome:
    """For the tasks that take or give sound and images."""
    timestamps = graph.options.get("enable_word_timestamps", False)
    timeout = timeout_for(folder, runtime)
    found = runtime.call("exercise", timeout=timeout, folder=str(folder), task=graph.task, word_timestamps=timestamps)
    if not (found["count"] and found["finite"]):
        raise OvshipError("the model's output is empty or not finite", hint="Export it again, with more bits.")
    return Outcome("it loads in openvino-genai on the CPU, and produces output")


def check_generation(folder: Path, graph: Graph, runtime: Runtime, reference: Reference | None) -> Outcome:
    question = reference.rendered[0] if reference else None
    prompt_ids = []
    if reference:
        prompt_ids = reference.bare_ids[reference.texts.index(question)] if question else reference.ids[0]
    reply = runtime.call(
        "generate",
        timeout=timeout_for(folder, runtime),
        folder=str(folder),
        prompt=question or probes.OPENING,
        prompt_ids=prompt_ids,
        max_new_tokens=_REPLY_TOKENS if question else _CONTINUATION_TOKENS,
        scheduler={
            "num_kv_blocks": _CACHE_BLOCKS + len(prompt_ids) // 32,
            "cache_size": 0,
            "enable_prefix_caching": graph.options.get("enable_prefix_caching", False),
        },
        properties=arithmetic_of(graph),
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
    if question.rstrip().endswith(THINK) or reply["text"].lstrip().startswith(THINK):
        return Outcome(f"it reasons in continuous batching on the CPU, and was stopped after {_REPLY_TOKENS} tokens")
    # Base models do this too, so it cannot be a failure.
    return Outcome(f"it generates, but did not finish a short answer within {_REPLY_TOKENS} tokens", "warning")
