"""Each HTTP route of `ovship serve` on an input and on one ten times larger, from one client. Needs espeak-ng.

Speech and image generation are left out: no real model for them is small enough to time on a CPU in minutes.
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import requests
from measure import MODELS, OVSHIP, PEER_BIN, machine, table, timed
from serving import EMBEDDER, listening, prose

from ovship.serve.workload import Workload

SOURCES = {"chat": MODELS["135M"], "embed": EMBEDDER, "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2"}
GREEDY = {"model": "chat", "temperature": 0, "ignore_eos": True}
SCHEMA = {"type": "array", "items": {"type": "integer"}, "minItems": 1000}
Ask = Callable[[int, int], dict]


def texts(count: int, seed: int) -> list[str]:
    return prose(Workload(requests=count, input_tokens=64), seed)[:count]


def text(words: int, seed: int) -> str:
    return " ".join(" ".join(texts(words // 16 + 1, seed)).split()[:words])


def chat(content: str, tokens: int, **more: object) -> dict:
    return {"json": GREEDY | {"messages": [{"role": "user", "content": content}], "max_tokens": tokens, **more}}


def recording(words: int, seed: int) -> dict:
    sound = subprocess.run(["espeak-ng", "--stdout", text(words, seed)], capture_output=True, check=True).stdout
    return {"data": {"model": "whisper"}, "files": {"file": ("speech.wav", sound)}}


JSON = {"ignore_eos": False, "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
ROUTES: list[tuple[str, str, int, Ask]] = [
    ("chat/completions", "words in", 300, lambda n, seed: chat(text(n, seed), 1)),
    ("chat/completions", "tokens streamed", 50, lambda n, seed: chat(text(9, seed), n, stream=True)),
    ("chat/completions", "tokens under a schema", 50, lambda n, seed: chat(text(9, seed), n, **JSON)),
    ("completions", "tokens out", 50, lambda n, seed: {"json": GREEDY | {"prompt": text(9, seed), "max_tokens": n}}),
    ("responses", "tokens streamed", 50,
     lambda n, seed: {"json": GREEDY | {"input": text(9, seed), "max_output_tokens": n, "stream": True}}),
    ("tokenize", "words", 10_000, lambda n, seed: {"json": {"model": "chat", "text": text(n, seed)}}),
    ("embeddings", "texts", 100, lambda n, seed: {"json": {"model": "embed", "input": texts(n, seed)}}),
    ("rerank", "documents", 100,
     lambda n, seed: {"json": {"model": "rerank", "query": text(9, seed), "documents": texts(n, seed)}}),
    ("audio/transcriptions", "spoken words", 50, recording),
]  # fmt: skip


def seconds(url: str, ask: Ask, size: int) -> float:
    found = []
    for seed in range(size, size + 3):
        request, start = ask(size, seed), time.perf_counter()
        reply = requests.post(url, timeout=600, **request)
        found.append(time.perf_counter() - start)
        if not reply.ok:
            raise SystemExit(f"{url}: {reply.text}")
    return statistics.median(found)


def main() -> None:
    with tempfile.TemporaryDirectory() as repository:
        for name, source in SOURCES.items():
            timed(*OVSHIP, "export", source, "-o", repository, "--name", name, "--no-verify")
        timed(
            PEER_BIN / "ovship", "export", "openai/whisper-tiny", "-o", repository, "--name", "whisper", "--no-verify"
        )
        rows = []
        with listening([*OVSHIP, "serve", Path(repository)], "/v2/health/ready") as url:
            for route, unit, size, ask in ROUTES:
                small, large = (seconds(f"{url}/v3/{route}", ask, each) for each in (size, 10 * size))
                rows.append(
                    [f"`{route}`", f"{size:,} {unit}", f"{small:.3f} s", f"{large:.2f} s", f"{large / small:.1f}"]
                )
    print(machine())
    table("HTTP routes, medians of three", ["Route", "Input", "Time", "At 10x", "Ratio"], rows)


if __name__ == "__main__":
    main()
