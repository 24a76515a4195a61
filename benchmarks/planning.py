"""How close `plan` is to real exports and to a real server, and how long it and an unchanged `build -f` take.

Usage: planning.py [MODEL ...], from 135M, 360M and 1.7B. Linux only, since it reads /proc.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from measure import MODELS, OVSHIP, ROOT, machine, median_of, megabytes, table, timed

sys.path.insert(0, str(ROOT / "tests"))
from support.memory import peak_under_load
from support.registries import docker_registry

CONTEXT, CONCURRENCY = 1024, 4


def versus(planned: int, measured: int) -> str:
    return f"{megabytes(planned)} / {megabytes(measured)} ({planned / measured - 1:+.1%})"


def accuracy(sizes: list[str], work: Path) -> None:
    rows, exports, times = [], [], []
    for size in sizes:
        command = [*OVSHIP, "plan", MODELS[size], "--context", CONTEXT, "--concurrency", CONCURRENCY, "--json"]
        run = median_of(3, lambda command=command: timed(*command))
        plan = json.loads(run.output)
        times.append([f"`plan` {size}", f"{run.seconds:.2f} s"])
        for row in plan["formats"]:
            folder, name = work / "models" / "m", row["weight_format"]
            options = ["--weight-format", name]
            options += ["--cache-size", plan["cache_size_gb"], "--name", "m", "--no-verify"]
            export = timed(*OVSHIP, "export", MODELS[size], "-o", folder.parent, *options)
            size_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            peak = peak_under_load(folder.parent, "m", CONTEXT, CONCURRENCY)
            memory = [versus(row["serving_memory_bytes"], peak.held), versus(row["resident_bytes"], peak.resident)]
            rows.append([size, name, versus(row["size_bytes"], size_bytes), *memory])
            if name != "int4":  # whose figure is for calibration
                exports.append([size, name, versus(row["export_memory_bytes"], export.peak_bytes)])
            shutil.rmtree(folder.parent)
    title = f"Planned / measured, at {CONCURRENCY} requests of {CONTEXT:,} tokens"
    table(title, ["Model", "Format", "Size", "Serving memory", "With the mapped file"], rows)
    table("Planned / measured memory of an unchecked export", ["Model", "Format", "Memory"], exports)
    table("Time to plan", ["Command", "Time"], times)


def unchanged_build(work: Path) -> None:
    with docker_registry(work) as host:
        models = [
            {"name": name, "source": MODELS["135M"], "cache_size": index + 1, "tags": f"{host}/{name}:v1"}
            for index, name in enumerate("abc")
        ]
        (work / "ovship.yaml").write_text(json.dumps({"models": models}))
        command = [*OVSHIP, "build", "-f", work / "ovship.yaml", "--push", "--plain-http", "--base", "host", "--json"]
        env = {"OVSHIP_HOME": str(work / "home")}
        runs = {"first": timed(*command, env=env), "second": median_of(3, lambda: timed(*command, env=env))}
    rows = [
        [name, f"{run.seconds:.2f} s", megabytes(sum(m["uploaded_bytes"] for m in json.loads(run.output)["models"]))]
        for name, run in runs.items()
    ]
    table("`build -f --push` of three 135M models", ["Run", "Time", "Uploaded"], rows)


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        accuracy(sys.argv[1:] or list(MODELS), Path(folder))
        unchanged_build(Path(folder))
