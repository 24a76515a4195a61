"""Time and memory of exports, beside optimum-cli. `python benchmarks/export_speed.py [PART...]`"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from exports import generation_ratio, optimum, ours, weights_bytes
from generated import config_of, write_checkpoint
from measure import MODELS, OVSHIP, PEER_BIN, checkpoint, machine, median_of, megabytes, table, timed

INT4 = ("--weight-format", "int4")
SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 16}
GROUPED = SIZES | {"num_key_value_heads": 4}
FAMILIES = {
    "mistral": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "phi3": GROUPED,
    "gemma2": GROUPED | {"head_dim": 128},
    "gemma3_text": GROUPED | {"head_dim": 128},
    "gpt2": {"n_embd": 1600, "n_layer": 36, "n_head": 25},
    "mixtral": GROUPED | {"num_hidden_layers": 6, "intermediate_size": 3584},
    "qwen3_moe": GROUPED | {"num_hidden_layers": 6, "num_experts": 32, "head_dim": 128},
}
REAL = ("ibm-granite/granite-3.3-2b-instruct", "HuggingFaceTB/SmolLM3-3B")
ENCODERS = {"intfloat/e5-small-v2": "feature-extraction", "FacebookAI/xlm-roberta-base": "feature-extraction"}
HEADER = ("ovship", "Memory", "optimum-cli", "Memory", "Faster")


def compared(mine, theirs) -> list[str]:
    cells = [text for run in (mine, theirs) for text in (f"{run.seconds:.1f} s", megabytes(run.peak_bytes))]
    return [*cells, f"{theirs.seconds / mine.seconds:.1f}x"]


def main_job(work: Path) -> None:
    source, rows = checkpoint(MODELS["1.7B"]), []
    jobs = {
        "int8": [("--no-verify",), ()],
        "int4": [(*INT4, "--quality", "fast", "--no-verify"), (*INT4, "--no-verify"), INT4],
    }
    for weight_format, variants in jobs.items():
        theirs = optimum(source, work / "theirs", "--weight-format", weight_format)
        for options in variants:
            mine = median_of(3, partial(ours, source, work / "ours", *options))
            size = weights_bytes(work / "ours") / weights_bytes(work / "theirs")
            speed = f"{generation_ratio(work / 'ours', work / 'theirs'):.2f}x" if "--no-verify" in options else ""
            rows.append(
                [f"`{' '.join(options)}`" if options else "defaults", *compared(mine, theirs), f"{size:.3f}x", speed]
            )
    table("SmolLM2-1.7B", ["Options", *HEADER, "Size", "Generation"], rows)


def growth(work: Path) -> None:
    eight = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 65536}
    deep = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 96, "tie_word_embeddings": True}
    cases = {
        "8B-shaped": (eight, [("--weight-format", "int8"), (*INT4, "--quality", "fast")]),
        "1.7B with four times the layers": (deep, [INT4]),
    }
    rows = []
    for label, (settings, variants) in cases.items():
        source = write_checkpoint(work / "source", config_of("llama", **settings))
        for options in variants:
            run = ours(source, work / "ours", *options, "--no-verify")
            rows.append([label, f"`{' '.join(options)}`", f"{run.seconds:.1f} s", megabytes(run.peak_bytes)])
        shutil.rmtree(source)
    table("Larger checkpoints, with `--no-verify`", ["Checkpoint", "Options", "Time", "Memory"], rows)


def small_things(work: Path) -> None:
    source, older = checkpoint(MODELS["135M"]), ("--target", "ovms-2025.4")
    ours(source, work / "ours", *older)
    paths = f"{str(source)!r}, {str(work / 'ours')!r}"
    python = f"from ovship import api; api.export({paths}, api.ExportOptions(overwrite=True))"
    jobs = {
        "`ovship --help`": partial(timed, *OVSHIP, "--help"),
        "`ovship doctor`": partial(timed, *OVSHIP, "doctor"),
        "135M for `ovms-2025.4`": partial(ours, source, work / "ours", *older),
        "135M with the defaults": partial(ours, source, work / "ours"),
        "the same again, which does nothing": partial(
            timed, *OVSHIP, "export", source, "-o", work / "ours", "--name", "model"
        ),
        "`ovship verify` of it": partial(timed, *OVSHIP, "verify", work / "ours"),
        "`ovship run` of it, 16 tokens": partial(timed, *OVSHIP, "run", work / "ours", "Hello", "--max-tokens", 16),
        "135M through `api.export`": partial(timed, sys.executable, "-c", python),
    }
    table("Small jobs", ["Job", "Time"], [[label, f"{median_of(3, job).seconds:.2f} s"] for label, job in jobs.items()])


def optimum_route(work: Path) -> None:
    rows = []
    for size in ("135M", "1.7B"):
        source = checkpoint(MODELS[size])
        mine = ours(source, work / "ours", "--route", "optimum", "--no-verify", program=[PEER_BIN / "ovship"])
        rows.append([size, *compared(mine, optimum(source, work / "theirs", "--weight-format", "int8"))])
    table("The optimum route at int8, with `--no-verify`", ["Model", *HEADER], rows)


def families(work: Path, names=(*FAMILIES, *REAL, *ENCODERS)) -> None:
    rows = []
    for name in names:
        generates, shapes = name not in ENCODERS, FAMILIES.get(name)
        source = write_checkpoint(work / "source", config_of(name, **shapes)) if shapes else checkpoint(name)
        mine = median_of(3, partial(ours, source, work / "ours", "--no-verify"))
        task = {} if generates else {"task": ENCODERS[name]}
        theirs = optimum(source, work / "theirs", "--weight-format", "int8", "--library", "transformers", **task)
        speed = generation_ratio(work / "ours", work / "theirs", 3) if generates else encoder_ratio(work)
        rows.append([name, megabytes(weights_bytes(work / "ours")), *compared(mine, theirs), f"{speed:.2f}x"])
        print(*rows[-1], file=sys.stderr, flush=True)
        shutil.rmtree(work / "source", ignore_errors=True)
    table("Each family at int8, with `--no-verify`", ["Family", "Size", *HEADER, "Inference"], rows)


def encoder_ratio(work: Path) -> float:
    import timeit

    import numpy as np
    import openvino

    ids, seconds = np.random.default_rng(0).integers(10, 9000, (8, 128)), []
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    for side in ("ours", "theirs"):
        model = openvino.Core().compile_model(work / side / "model" / "openvino_model.xml", "CPU")
        given = {port.any_name: inputs[port.any_name] for port in model.inputs}
        seconds.append(min(timeit.repeat(partial(model, given), number=1, repeat=8)))
    return seconds[1] / seconds[0]


if __name__ == "__main__":
    parts = {"main": main_job, "growth": growth, "small": small_things, "route": optimum_route, "families": families}
    print(machine())
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            (parts.get(part) or partial(families, names=part.split(",")))(Path(folder))
