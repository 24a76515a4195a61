"""A real server's peak memory under a load. Linux only."""

import json
import random
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from support.commands import serving

_REPLY_TOKENS = 16
# Each is one token, in a vocabulary of any real size.
_WORDS = ("the", "of", "and", "to", "in", "is", "that", "for", "it", "with", "as", "was", "on", "be", "at", "by")


@dataclass(frozen=True)
class Peak:
    held: int
    """Resident memory of all its processes, less the pages of the mapped weights file."""
    resident: int


def _now(server):
    resident = mapped = 0
    for process in [server, *server.children(recursive=True)]:
        with suppress(psutil.Error):
            maps = process.memory_maps()
            resident += sum(item.rss for item in maps)
            mapped += sum(item.rss for item in maps if Path(item.path).name == "openvino_model.bin")
    return Peak(resident - mapped, resident)


def peak_under_load(repository, name, context, concurrency):
    def ask(seed):
        # Prompts with nothing in common, so that prefix caching shares no blocks.
        prompt = " ".join(random.Random(seed).choices(_WORDS, k=context - _REPLY_TOKENS))
        body = {"model": name, "prompt": prompt, "max_tokens": _REPLY_TOKENS, "ignore_eos": True}
        request = Request(f"{url}/v3/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as response:
            return json.load(response)["usage"]["total_tokens"]

    with serving(repository) as (url, process), ThreadPoolExecutor(concurrency) as pool:
        server, samples = psutil.Process(process.pid), []
        requests = [pool.submit(ask, seed) for seed in range(concurrency)]
        while wait(requests, timeout=0.2).not_done:
            samples.append(_now(server))
        samples.append(_now(server))
        assert all(abs(request.result() - context) <= 2 for request in requests)
    return Peak(max(sample.held for sample in samples), max(sample.resident for sample in samples))
