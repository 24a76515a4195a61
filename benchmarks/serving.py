"""`ovship serve` over HTTP, against llama.cpp, GenAI in process, and sentence-transformers.

    python benchmarks/serving.py --llama-cpp llama.cpp/build/bin --gguf smollm2-1.7b-f16.gguf

All contenders are loaded, and work in turns. Each round gives them the same new prompts, and a ratio is taken within a
round, so that a machine whose speed drifts moves both sides.
"""

import argparse
import itertools
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import requests
from measure import MODELS, OVSHIP, PEER_BIN, machine, table, timed

from ovship.repository.graph_file import GRAPH_FILE, read_graph
from ovship.serve.bench import run_bench
from ovship.serve.workload import Workload

PEERS = Path(__file__).with_name("serving_peers.py")
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
PARTS = ("main", "long", "small", "speculative", "embeddings")
BUSY = Workload(route="completions", clients=16, requests=32)
ALONE = replace(BUSY, clients=1, requests=3)
LONG = replace(BUSY, requests=16, input_tokens=1024)


@dataclass(frozen=True)
class Figures:
    rate: float
    generated_rate: float = 0
    first_token_ms: float | None = None


Measure = Callable[[Workload, list], Figures]
Contender = Callable[[], AbstractContextManager[Measure]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def listening(command: list[object], ready_path: str) -> Iterator[str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*map(str, command), "--port", str(port)], stdout=log, stderr=log)
        try:
            while process.poll() is None:
                with suppress(requests.ConnectionError):
                    if requests.get(url + ready_path).ok:
                        break
                time.sleep(0.2)
            else:
                log.seek(0)
                sys.exit(f"{command} ended:\n{log.read()[-3000:]}")
            yield url
        finally:
            process.terminate()
            process.wait()


@contextmanager
def http_server(command: list[object], ready_path: str) -> Iterator[Measure]:
    def measure(workload: Workload, prompts: list) -> Figures:
        result = run_bench(f"{url}/v1", "model", workload, prompts=prompts)
        short = workload.route != "embeddings" and result.output_tokens != workload.count * workload.output_tokens
        if result.failures or short:
            sys.exit(f"{command[0]} did not do the whole job: {result}")
        first = result.latency_ms.get("first_token", {}).get("p50")
        return Figures(result.total_tokens_per_second, result.output_tokens_per_second, first)

    with listening(command, ready_path) as url:
        yield measure


def ovship_server(folder: Path) -> AbstractContextManager[Measure]:
    return http_server([*OVSHIP, "serve", folder, "--model-name", "model"], "/v2/health/ready")


def llama_server(programs: Path, gguf: Path, slots: int, tokens: int) -> AbstractContextManager[Measure]:
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    sizes = ["--parallel", slots, "--ctx-size", slots * (tokens + 64), "--threads", threads]
    return http_server([programs / "llama-server", "--model", gguf, "--host", "127.0.0.1", *sizes], "/health")


@contextmanager
def in_process(python: object, *arguments: object) -> Iterator[Measure]:
    command = [str(python), str(PEERS), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def measure(workload: Workload, prompts: list) -> Figures:
            job = {"prompts": prompts, "clients": workload.clients, "output_tokens": workload.output_tokens}
            print(json.dumps(job), file=process.stdin, flush=True)
            return Figures(**json.loads(process.stdout.readline() or sys.exit(f"{command} ended")))

        yield measure


def genai(folder: Path, *, with_graph: bool) -> AbstractContextManager[Measure]:
    graph = read_graph(folder / GRAPH_FILE)
    settings = {"options": graph.options, "plugin": graph.plugin_config} if with_graph else {}
    return in_process(sys.executable, "genai", folder, json.dumps(settings))


def random_words(workload: Workload, seed: int) -> list[str]:
    return list(itertools.islice(replace(workload, seed=seed).prompts(), workload.count + 1))


def prose(workload: Workload, seed: int) -> list[str]:
    """Passages of Python's help, from a quarter of the workload's length to all of it."""
    chance = random.Random(seed)
    words = [word for name in sorted(topics) for word in topics[name].split() if word.rstrip(".,").isalpha()]
    starts = chance.sample(range(len(words) - workload.input_tokens), workload.count + 1)
    most = workload.input_tokens
    return [" ".join(words[start : start + chance.randint(most // 4, most)]) for start in starts]


def editing(workload: Workload, seed: int) -> list[str]:
    """Speculation gains only where text can be foreseen, which random words cannot."""
    return [f"Correct the punctuation of this text, and repeat it in full:\n\n{text}" for text in prose(workload, seed)]


def lists_of_32(workload: Workload, seed: int) -> list[list[str]]:
    texts = prose(replace(workload, requests=32 * (workload.count + 1)), seed)
    return [texts[32 * index : 32 * (index + 1)] for index in range(workload.count + 1)]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments

    def export(self, source: str, weight_format: str) -> Path:
        name = f"{source.rpartition('/')[2]}-{weight_format}"
        options = ["--name", name, "--weight-format", weight_format, "--no-verify", "--overwrite"]
        if not (self.arguments.work / name / GRAPH_FILE).exists():
            timed(*OVSHIP, "export", source, "-o", self.arguments.work, *options)
        return self.arguments.work / name

    def variant(self, folder: Path, name: str, fields: str, plugin: dict) -> Path:
        """The same weights under another graph."""
        copy = self.arguments.work / f"{folder.name}-{name}"
        copy.mkdir(exist_ok=True)
        for path in folder.iterdir():
            if path.name != GRAPH_FILE and not (copy / path.name).exists():
                os.link(path, copy / path.name)
        config = json.dumps(json.dumps(read_graph(folder / GRAPH_FILE).plugin_config | plugin))
        lines = (folder / GRAPH_FILE).read_text().splitlines()
        changed = (f"plugin_config: {config} {fields}" if "plugin_config:" in line else line for line in lines)
        (copy / GRAPH_FILE).write_text("\n".join(changed))
        return copy

    def llama(self, workload: Workload) -> dict[str, Contender]:
        programs, gguf = self.arguments.llama_cpp, self.arguments.gguf
        if not programs:
            return {}
        if "q4_k_m" not in gguf.name.lower():
            source, gguf = gguf, self.arguments.work / f"{gguf.stem}-Q4_K_M.gguf"
            if not gguf.exists():
                timed(programs / "llama-quantize", source, gguf, "Q4_K_M")
        tokens = workload.input_tokens + workload.output_tokens
        return {"llama.cpp, Q4_K_M, HTTP": partial(llama_server, programs, gguf, workload.clients, tokens)}

    def compare(
        self, title: str, workload: Workload, contenders: dict[str, Contender], prompts_of=random_words
    ) -> None:
        if self.arguments.quick:
            workload = replace(workload, requests=2, output_tokens=4)
        results: dict[str, list[Figures]] = defaultdict(list)
        # Kernels are compiled for each new shape, so the warm-up has the run's width.
        warm_up = replace(workload, requests=min(workload.count, workload.clients), output_tokens=4)
        warm_up = replace(warm_up, input_tokens=min(workload.input_tokens, 128), shared_tokens=0)
        with ExitStack() as stack:
            measures = {name: stack.enter_context(start()) for name, start in contenders.items()}
            for measure in measures.values():
                measure(warm_up, prompts_of(warm_up, 1))
            for seed in range(2, 2 + self.arguments.repeats):
                for name in list(measures)[:: 1 if seed % 2 else -1]:
                    results[name].append(measures[name](workload, prompts_of(workload, seed)))
        first = results[next(iter(contenders))]
        rows = []
        for name in contenders:
            runs = results[name]
            rates = [run.rate for run in runs]
            ratios = [ours.rate / run.rate for ours, run in zip(first, runs, strict=True)]
            firsts = [run.first_token_ms for run in runs if run.first_token_ms]
            generated = statistics.median(run.generated_rate for run in runs)
            rows.append(
                [
                    name,
                    f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})",
                    f"{generated:,.1f}" if generated else "",
                    f"{statistics.median(firsts):,.0f} ms" if firsts else "",
                    f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
                ]
            )
        table(title, ["Engine", "Tokens/s in all", "Generated/s", "First token, p50", "First row over this"], rows)

    def text(self, size: str, title: str, workload: Workload, *, in_process_too: bool, llama: bool = True) -> None:
        folder = self.export(MODELS[size], "int4")
        contenders: dict[str, Contender] = {"ovship serve, HTTP": partial(ovship_server, folder)}
        contenders |= self.llama(workload) if llama else {}
        if in_process_too:
            contenders["GenAI in process, default settings"] = partial(genai, folder, with_graph=False)
            contenders["GenAI in process, the graph's settings"] = partial(genai, folder, with_graph=True)
        shape = f"{workload.input_tokens:,} tokens in, {workload.output_tokens} out"
        self.compare(f"{size} at 4 bits, {title}, {shape}", workload, contenders)

    def main(self) -> None:
        self.text(self.arguments.model, "16 clients", BUSY, in_process_too=True)
        self.text(self.arguments.model, "one client", ALONE, in_process_too=True)

    def long(self) -> None:
        self.text(self.arguments.model, "16 clients", LONG, in_process_too=False)
        shared = replace(LONG, shared_tokens=896)
        self.text(self.arguments.model, "16 clients, a shared prefix of 896", shared, in_process_too=False)

    def small(self) -> None:
        self.text("135M", "16 clients", replace(BUSY, requests=48), in_process_too=True, llama=False)

    def speculative(self) -> None:
        folder, draft = self.export(MODELS[self.arguments.model], "int4"), self.export(MODELS["135M"], "int8")
        drafted = self.variant(folder, "draft", f"draft_models_path: {json.dumps(str(draft))}", {})
        folders = {
            "plain decoding": folder,
            "a 135M draft model": drafted,
            "prompt lookup": self.variant(folder, "lookup", "", {"prompt_lookup": True}),
        }
        contenders = {name: partial(ovship_server, path) for name, path in folders.items()}
        workload = replace(ALONE, route="chat", requests=4, input_tokens=160, output_tokens=64)
        self.compare(f"{self.arguments.model} at 4 bits, one client, editing a text", workload, contenders, editing)

    def embeddings(self) -> None:
        contenders = {
            "ovship serve, int8, HTTP": partial(ovship_server, self.export(EMBEDDER, "int8")),
            "sentence-transformers in process, all texts at once": partial(
                in_process, self.arguments.peer_python, "sentence-transformers", EMBEDDER
            ),
        }
        workload = Workload(route="embeddings", clients=64, requests=2048, input_tokens=128)
        self.compare("all-MiniLM-L6-v2, 64 clients, a text in each request", workload, contenders, prose)
        batched = replace(workload, clients=4, requests=64)
        self.compare("all-MiniLM-L6-v2, 4 clients, 32 texts in each request", batched, contenders, lists_of_32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", choices=MODELS, default="1.7B")
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="holds llama-server and llama-quantize")
    parser.add_argument("--gguf", type=Path, metavar="FILE", help="the same model; quantized unless named Q4_K_M")
    parser.add_argument("--peer-python", type=Path, default=PEER_BIN / "python", help="has sentence-transformers")
    parser.add_argument("--work", type=Path, help="keeps the exports, and reuses those that are there")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="only see that it runs")
    arguments = parser.parse_args()
    if bool(arguments.llama_cpp) != bool(arguments.gguf):
        parser.error("--llama-cpp and --gguf go together")
    print(f"{machine()}. Medians of {arguments.repeats} runs, with their range.")
    with tempfile.TemporaryDirectory() as scratch:
        arguments.work = (arguments.work or Path(scratch)).absolute()
        for part in arguments.parts:
            getattr(Bench(arguments), part)()


if __name__ == "__main__":
    main()
