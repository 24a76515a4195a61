"""Size against error of each recipe, beside optimum-cli and llama.cpp, with transformers' logits as the truth.

python benchmarks/int4_error.py --wikitext wikitext-2-valid.txt --llama-cpp .tools/llama.cpp --plot docs/int4-error.svg
"""

import argparse
import json
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from exports import optimum, ours, weights_bytes
from measure import MODELS, PEER_BIN, checkpoint, machine, megabytes, table, timed

from ovship.repository.graph_file import read_graph
from ovship.targets import worker
from ovship.verify.generation import arithmetic_of

WINDOW = 256
INT4 = ("--weight-format", "int4")
LLAMA_CPP = """
import json, sys, numpy, llama_cpp
model, rows = llama_cpp.Llama(sys.argv[1], logits_all=True, verbose=False, n_threads=2), []
for row in json.loads(sys.argv[2]):
    model.reset()
    model.eval(row)
    rows.append(model.scores[: len(row)].copy())
numpy.save(sys.argv[3], rows)
"""


def texts(wikitext: Path) -> dict[str, tuple[str, int]]:
    """Each with its number of windows. Calibration was tuned on none of these passages."""
    import transformers

    includes = sorted(Path(sysconfig.get_path("include")).glob("*.h"))
    errors = sorted((Path(transformers.__file__).parent / "pipelines").glob("*.py"))
    manuals = [part for path in errors for part in path.read_text().split('"""')[1::2] if len(part) > 1500]
    return {
        "WikiText": (wikitext.read_text()[:800_000], 6),
        "C headers": ("".join(path.read_text() for path in includes), 3),
        "API manuals": ("\n".join(" ".join(manual.split()) for manual in manuals), 3),
    }


def windows(source: Path, kinds: dict[str, tuple[str, int]]) -> list[list[int]]:
    tokenizer = worker.load_reference(str(source), False)
    starts = [(text, len(text) * (at + 1) // (count + 1)) for text, count in kinds.values() for at in range(count)]
    return [tokenizer(text[text.index(" ", start) + 1 :][:4000]).input_ids[:WINDOW] for text, start in starts]


def true_log_probabilities(source: Path, rows: list[list[int]]):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    with torch.no_grad():
        return torch.cat([model(torch.tensor([row])).logits.log_softmax(-1) for row in rows])


def errors_by_kind(truth, logits_file: Path, kinds: dict) -> list[float]:
    import torch

    found = torch.from_numpy(np.load(logits_file))
    by_row = [float((p.exp() * (p - q.log_softmax(-1))).sum(-1).mean()) for p, q in zip(truth, found, strict=True)]
    return [float(part.mean()) for part in np.split(np.array(by_row), np.cumsum([n for _, n in kinds.values()])[:-1])]


def measure(size: str, arguments: argparse.Namespace, work: Path) -> list[dict]:
    source, kinds, logits = checkpoint(MODELS[size]), texts(arguments.wikitext), work / "logits.npy"
    rows = windows(source, kinds)
    truth, results = true_log_probabilities(source, rows), []
    group = ("--group-size", 128 if size == "1.7B" else 64)
    recipes = {
        "optimum-cli int4": (optimum, *INT4, *group),
        "fast": (ours, *INT4, "--quality", "fast"),
        "balanced": (ours, *INT4),
        "best": (ours, *INT4, "--quality", "best"),
    }
    if size == "135M":
        nncf = ("--awq", "--scale-estimation")
        recipes["NNCF AWQ + scale estimation"] = (ours, *INT4, *nncf)
        recipes |= {"optimum-cli int8": (optimum, "--weight-format", "int8"), "int8": (ours,)}
    if size == "1.7B":
        recipes["balanced, `--max-size 1056MB`"] = (ours, *INT4, "--max-size", "1056MB")

    def record(label: str, size_bytes: int, seconds: float | None) -> None:
        errors = errors_by_kind(truth, logits, kinds)
        results.append({"model": size, "recipe": label, "bytes": size_bytes, "seconds": seconds, "kl": errors})
        print(results[-1], file=sys.stderr, flush=True)

    for label, (export, *options) in recipes.items():
        run = export(source, work / "out", *options, *(["--no-verify"] if export is ours else []))
        folder = work / "out" / "model"
        settings = arithmetic_of(read_graph(folder / "graph.pbtxt")) if export is ours else {"KV_CACHE_PRECISION": "u8"}
        worker.logits(str(folder), rows, WINDOW, settings, str(logits))
        record(label, weights_bytes(work / "out"), run.seconds)
    if size == "1.7B" and arguments.llama_cpp:
        gguf = arguments.llama_cpp / "q4_k_m.gguf"
        paths = {
            "PYTHONPATH": str(arguments.llama_cpp),
            "LLAMA_CPP_LIB_PATH": str(arguments.llama_cpp / "build" / "bin"),
        }
        timed(PEER_BIN / "python", "-c", LLAMA_CPP, gguf, json.dumps(rows), logits, env=paths)
        record("llama.cpp Q4_K_M", gguf.stat().st_size, None)
    return results


def plot(results: list[dict], path: Path) -> None:
    from matplotlib import pyplot, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ovship"})
    sizes = list(dict.fromkeys(result["model"] for result in results))
    figure, panels = pyplot.subplots(1, len(sizes), figsize=(4 * len(sizes), 3.6), squeeze=False, layout="constrained")
    for panel, size in zip(panels[0], sizes, strict=True):
        for result in (
            each for each in results if each["model"] == size and each["recipe"] not in ("fast", "optimum-cli int8")
        ):
            point = (result["bytes"] / 1e6, result["kl"][0])
            panel.scatter(*point, color="gray" if result["recipe"].startswith(("opt", "llama", "NNCF")) else "tab:blue")
            panel.annotate(
                result["recipe"].replace("`", ""), point, xytext=(5, -2), textcoords="offset points", fontsize=7
            )
        low, high = panel.get_xlim()
        panel.set(title=f"SmolLM2-{size}", xlabel="MB", ylabel="KL on WikiText", ylim=(0, None), xlim=(low, high * 1.2))
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(MODELS))
    parser.add_argument("--wikitext", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        results = [result for size in arguments.sizes for result in measure(size, arguments, Path(work))]
    baselines = {result["model"]: result["kl"] for result in results if result["recipe"] == "optimum-cli int4"}
    rows = [
        [
            *(result["model"], result["recipe"], megabytes(result["bytes"])),
            f"{result['seconds']:.1f} s" if result["seconds"] else "",
            *(
                f"{kl:.3g} ({kl / base:.2f}x)"
                for kl, base in zip(result["kl"], baselines[result["model"]], strict=True)
            ),
        ]
        for result in results
    ]
    print(machine())
    table("KL divergence", ["Model", "Recipe", "Size", "Time", *texts(arguments.wikitext)], rows)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
