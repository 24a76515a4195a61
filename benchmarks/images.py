"""Pack and push against one raw upload, and a whole build against optimum-cli, olot and skopeo.

Needs docker-registry, skopeo and curl. Every run has a new registry on loopback and a new store.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from measure import MODELS, OVSHIP, PEER_BIN, Run, checkpoint, machine, median_of, megabytes, table, timed

from ovship.files import sha256_of

PUSH = ("--base", "host", "--push", "--plain-http", "--json")
FAST_INT4 = ("--weight-format", "int4", "--quality", "fast", "--no-verify", "--name", "model")


@contextmanager
def fresh(work: Path) -> Iterator[tuple[str, Path]]:
    """An empty registry and an empty folder."""
    with tempfile.TemporaryDirectory(dir=work) as name:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            host = f"127.0.0.1:{probe.getsockname()[1]}"
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{name}/data"}},
            "http": {"addr": host},
        }
        Path(name, "registry.yml").write_text(json.dumps(config))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["docker-registry", "serve", f"{name}/registry.yml"], **quiet) as registry:
            try:
                while subprocess.run(["curl", "-s", f"http://{host}/v2/"], **quiet).returncode:
                    if registry.poll() is not None:
                        raise SystemExit("docker-registry did not start")
                    time.sleep(0.05)
                os.sync()  # or this run would wait for the last one's writes
                yield host, Path(name)
            finally:
                registry.kill()


def ovship(home: Path, *arguments: object) -> Run:
    return timed(*OVSHIP, *arguments, env={"OVSHIP_HOME": str(home / "home")})


def together(*runs: Run) -> Run:
    return Run(sum(run.seconds for run in runs), max(run.peak_bytes for run in runs), "")


def row(name: str, run: Run, reference: Run) -> list[str]:
    return [name, f"{run.seconds:.2f} s", f"{run.seconds / reference.seconds:.2f}x", megabytes(run.peak_bytes)]


def in_turns(repeats: int, work: Path, *jobs: Callable[[str, Path], Run]) -> list[Run]:
    """Each job's median. They alternate, so that a machine whose speed drifts moves them all."""

    def in_fresh(job: Callable[[str, Path], Run]) -> Run:
        with fresh(work) as (host, folder):
            return job(host, folder)

    rounds = [[in_fresh(job) for job in jobs] for _ in range(repeats)]
    return [median_of(repeats, iter(runs).__next__) for runs in zip(*rounds, strict=True)]


def pack_and_push(source: Path, work: Path, repeats: int, large_gb: float) -> None:
    ovship(work, "export", source, "-o", repository := work / "repository", *FAST_INT4)
    weights = repository / "model" / "openvino_model.bin"
    digest = sha256_of(weights)

    def curl(host: str, _: Path) -> Run:
        location = requests.post(f"http://{host}/v2/m/blobs/uploads/", timeout=10).headers["Location"]
        return timed("curl", "-sSf", "-T", weights, f"{location}&digest=sha256:{digest}")

    def pack(host: str, home: Path, folder: Path = repository) -> Run:
        return ovship(home, "pack", folder, "-t", f"{host}/m:1", *PUSH)

    limit, packed = in_turns(repeats, work, curl, pack)
    rows = [row("`curl -T` of the weights, digest known", limit, limit)]
    rows.append(row("`ovship pack --push`", packed, limit))
    with fresh(work) as (host, home):
        pack(host, home)
        with (repository / "model" / "graph.pbtxt").open("a") as graph:
            graph.write("# changed\n")
        again = pack(host, home)
    uploaded = json.loads(again.output)["uploaded_bytes"]
    rows.append(row(f"The same after a change to `graph.pbtxt`: {uploaded / 1e3:.1f} kB uploaded", again, limit))
    if large_gb:
        (large := work / "large").mkdir()
        with (large / "weights.bin").open("wb") as file:
            file.truncate(int(large_gb * 1e9))
        (run,) = in_turns(1, work, lambda host, home: pack(host, home, large))
        rows.append(
            [f"`ovship pack --push` of one {large_gb:g} GB file", f"{run.seconds:.2f} s", "", megabytes(run.peak_bytes)]
        )
    table(
        f"Pack and push, {megabytes(weights.stat().st_size)} of weights",
        ("Job", "Time", "Of curl's", "Peak memory"),
        rows,
    )


def whole_build(source: Path, work: Path, repeats: int) -> None:
    # olot adds to an existing layout. It gets the same shell as ours, made before the clock starts.
    (seed := work / "seed").mkdir()
    (seed / "placeholder").write_text("")
    ovship(work, "pack", seed, "-t", "base:1", "--base", "host", "--layout", base := work / "base")

    def peers(host: str, folder: Path) -> Run:
        layout, model = shutil.copytree(base, folder / "layout"), folder / "model"
        task = ("--task", "text-generation-with-past", "--weight-format", "int4")
        return together(
            timed(PEER_BIN / "optimum-cli", "export", "openvino", "--model", source, *task, model),
            timed(PEER_BIN / "olot", layout, *sorted(path for path in model.iterdir() if path.is_file())),
            timed("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", "--preserve-digests",
                  f"oci:{layout}:base:1", f"docker://{host}/m:1"),
        )  # fmt: skip

    ours, theirs = in_turns(
        repeats, work, lambda host, home: ovship(home, "build", source, "-t", f"{host}/m:1", *FAST_INT4, *PUSH), peers
    )
    rows = [
        row("`ovship build --quality fast --no-verify --push`", ours, ours),
        row("`optimum-cli`, `olot`, `skopeo copy` (uncompressed)", theirs, ours),
    ]
    table("Checkpoint to pushed int4 image", ("Tools", "Time", "Of ovship's", "Peak memory"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="1.7B")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large-gb", type=float, default=10, help="needs twice that much disk; 0 leaves it out")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    print(f"{MODELS[arguments.model]} on {machine()}")
    source = checkpoint(MODELS[arguments.model])
    with tempfile.TemporaryDirectory() as work:
        pack_and_push(source, Path(work), arguments.repeats, arguments.large_gb)
        if not arguments.no_peers:
            whole_build(source, Path(work), arguments.repeats)


if __name__ == "__main__":
    main()
