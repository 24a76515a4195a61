"""The memory that a server needs. `plan`, `export`, `serve` and `manifests` all ask here.

The constants come from `benchmarks/planning.py`, on the CPU. Those for other devices and tasks are allowances.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ovship.checkpoint.config import language_config
from ovship.files import read_json
from ovship.graph.reader import MODEL_XML, read_ir
from ovship.report import read_report
from ovship.sizing.machine import available_memory
from ovship.sizing.model import GIB, TEXT_GENERATION, Footprint, context_length_of
from ovship.sizing.quantities import MIB, human_memory

# OVMS's and GenAI's default `max_num_seqs`.
DEFAULT_SEQUENCES = 256
# int8 answers as fp16 does at twice the speed, so fp16 is never advised.
ADVISED_FORMATS = ("int8", "int4")

# The plugin keeps a repacked copy of the weights, with wider scales.
_REPACKED = 1.1
# The libraries, and the embedded server's HTTP process.
_PROCESS_BYTES = 265 * MIB
_DRIVER_BYTES = 1024 * MIB
_ACTIVATION_BYTES = 30 * MIB
# The CPU compiles 1.6 MB of kernels for each size of a batch. OVMS keeps those of all 256, and our engine a few.
ALL_KERNELS_BYTES, FEW_KERNELS_BYTES = 512 * MIB, 64 * MIB
_TOKENIZER_BYTES_PER_TOKEN = 1_200
# An f32 logit and the sampler's copies of it, for each token of the vocabulary and each running request.
_LOGIT_BYTES = 16
_USUAL_VOCABULARY = 152_000
_BATCH_BYTES = {"embeddings": 512 * MIB, "rerank": 512 * MIB, "image_generation": 4096 * MIB}
_OTHER_BATCH_BYTES = 1024 * MIB
# With scales; int4 keeps its embeddings at 8 bits.
_BITS_PER_WEIGHT = {"int4": 4.7, "int8": 8.0, "fp16": 16.0, "fp32": 32.0}


@dataclass(frozen=True)
class Memory:
    """Bytes that the system cannot take back. Pages of the mapped weights file, read once, are not counted."""

    weights: int
    cache: int
    working: int
    """Activations, logits and compiled kernels."""
    process: int
    """Libraries, the tokenizer and a device's driver. Always in the host's memory."""
    on_gpu: bool = False

    @property
    def total(self) -> int:
        """A container's limit. An integrated GPU's memory is the host's, so it counts too."""
        return self.weights + self.cache + self.working + self.process

    @property
    def needed(self) -> int:
        """Of the device's own memory."""
        return self.total - self.process if self.on_gpu else self.total

    def describe(self) -> str:
        parts = {"weights": self.weights, "KV cache": self.cache, "runtime": self.needed - self.weights - self.cache}
        listed = ", ".join(f"{human_memory(count)} {name}" for name, count in parts.items() if count)
        return f"{human_memory(self.needed)} ({listed})"


@dataclass(frozen=True)
class Fit:
    weight_format: str
    cache_gb: int
    """0 for a task with no cache."""
    memory: Memory

    @property
    def flags(self) -> str:
        return f"--weight-format {self.weight_format}" + (f" --cache-size {self.cache_gb}" if self.cache_gb else "")


def serving_memory(
    footprint: Footprint,
    cache_bytes: int,
    device: str = "CPU",
    sequences: int = DEFAULT_SEQUENCES,
    *,
    kernels: int = ALL_KERNELS_BYTES,
) -> Memory:
    """With the cache full. The CPU takes its pages as requests come, and prefix caching keeps them all in the end."""
    vocabulary = footprint.vocabulary or _USUAL_VOCABULARY
    if footprint.task == TEXT_GENERATION:
        working = _ACTIVATION_BYTES + sequences * vocabulary * _LOGIT_BYTES + (kernels if device == "CPU" else 0)
    else:
        working = _BATCH_BYTES.get(footprint.task, _OTHER_BATCH_BYTES) + footprint.weights_bytes // 4
    process = _PROCESS_BYTES + vocabulary * _TOKENIZER_BYTES_PER_TOKEN + (0 if device == "CPU" else _DRIVER_BYTES)
    return Memory(int(footprint.weights_bytes * _REPACKED), cache_bytes, working, process, "GPU" in device)


def together(memories: Iterable[Memory]) -> Memory:
    """Several models in one server. The embedded engine runs a process for each."""
    parts = list(memories)
    return Memory(
        sum(part.weights for part in parts),
        sum(part.cache for part in parts),
        sum(part.working for part in parts),
        sum(part.process for part in parts),
        any(part.on_gpu for part in parts),
    )


def best_fit(
    footprints: Mapping[str, Footprint],
    budget: int,
    cache_gb: int,
    device: str = "CPU",
    *,
    least_cache_gb: int | None = None,
    sequences: int = DEFAULT_SEQUENCES,
) -> Fit | None:
    """The first format that has room for the cache, else the first that has room for the least cache."""
    rooms = {name: budget - serving_memory(item, 0, device, sequences).needed for name, item in footprints.items()}
    for wanted in (cache_gb, cache_gb if least_cache_gb is None else least_cache_gb):
        for name, room in rooms.items():
            if room >= wanted * GIB:
                size = min(cache_gb, room // GIB)
                return Fit(name, size, serving_memory(footprints[name], size * GIB, device, sequences))
    return None


def what_would_fit(footprint: Footprint, budget: int, device: str = "CPU", precision: str = "u8") -> Fit | None:
    """For an exported model. Its size in a smaller format is estimated from its size in this one."""
    bits = _BITS_PER_WEIGHT.get(footprint.weight_format)
    footprints = {footprint.weight_format: footprint}
    if bits:
        footprints = {
            name: replace(footprint, weights_bytes=int(footprint.weights_bytes * _BITS_PER_WEIGHT[name] / bits))
            for name in ADVISED_FORMATS
            if _BITS_PER_WEIGHT[name] <= bits
        }
    cache_gb = footprint.default_cache_gb(precision) if footprint.cache_heads else 0
    return best_fit(footprints, budget, cache_gb, device, least_cache_gb=min(1, cache_gb))


def device_memory(device: str) -> int | None:
    """What this machine's device has to give. None if it is absent, or if the name is of several."""
    if device in ("CPU", "NPU"):
        return available_memory()
    import openvino

    core = openvino.Core()
    present = core.available_devices
    if not device.startswith("GPU") or not {device, f"{device}.0", device.removesuffix(".0")} & set(present):
        return None
    return int(core.get_property(device, "GPU_DEVICE_TOTAL_MEM_SIZE"))


def footprint_of_folder(folder: Path) -> Footprint:
    """Of any exported model, ours or not. A draft model or a pipeline's parts, in subfolders, count as weights."""
    graphs = [path for path in sorted(folder.rglob("*.xml")) if "tokenizer" not in path.name]
    sizes = {path: weights.stat().st_size for path in graphs if (weights := path.with_suffix(".bin")).is_file()}
    names = (MODEL_XML, "openvino_language_model.xml")
    language_model = next((folder / name for name in names if folder / name in sizes), None)
    main = language_model or max(sizes, key=sizes.__getitem__, default=folder / MODEL_XML)
    facts, report = read_ir(main), read_report(folder)
    cache_heads = facts.cache_heads if language_model else []
    config = language_config(read_json(folder / "config.json") if (folder / "config.json").is_file() else {})
    if report:
        task, context_length = report.task, report.sizes.context_length
    elif cache_heads:
        task, context_length = TEXT_GENERATION, context_length_of(config, str(folder))
    else:
        is_diffusion = (folder / "model_index.json").is_file()
        task = "embeddings" if language_model else "image_generation" if is_diffusion else "speech2text"
        context_length = 0
    return Footprint(
        sum(sizes.values()),
        cache_heads if task == TEXT_GENERATION else [],
        context_length,
        vocabulary=config["vocab_size"] if type(config.get("vocab_size")) is int else 0,
        task=task,
        weight_format=facts.weight_format,
    )
