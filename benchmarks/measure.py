"""What the benchmarks share: a timed command with its memory, the models, and a Markdown table."""

import itertools
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
OVSHIP = [sys.executable, "-m", "ovship"]
PEER_BIN = ROOT / ".venv-peer" / "bin"
MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    """Resident memory, summed over the process and its children."""
    output: str


def family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def memory_of(members: Sequence[psutil.Process]) -> int:
    total = 0
    for member in members:
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def timed(*command: object, env: dict[str, str] | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=errors, env=os.environ | (env or {}))
        ticks, members = itertools.count(), []
        while process.poll() is None:
            # Looking for children reads every process's status, which would take cores from the command.
            members = family(process) if next(ticks) % 10 == 0 else members
            peak = max(peak, memory_of(members))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
        return Run(seconds, peak, out.read())


def median_of(repeats: int, once: Callable[[], Run]) -> Run:
    """The median time, with the highest memory."""
    runs = [once() for _ in range(repeats)]
    return Run(statistics.median(run.seconds for run in runs), max(run.peak_bytes for run in runs), runs[-1].output)


def checkpoint(hub_id: str) -> Path:
    """Downloaded and in the page cache, so that no contender pays for that."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    folder = Path(
        snapshot_download(hub_id, allow_patterns=["*.json", "model*.safetensors", "*.txt", "*.jinja", "README.md"])
    )
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass
    return folder


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, Python {platform.python_version()}"
