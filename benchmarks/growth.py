"""Each command on an input and on one ten times larger, as a command and from Python. `growth.py [CASE...]`

A ratio above 10 means that time grows faster than the input. Python's times leave out the start, so they show it first.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from generated import config_of, write_checkpoint
from images import fresh
from measure import OVSHIP, machine, table, timed

from ovship import api

SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 2}
HOST, ON_HOST = ("--base", "host"), api.ImageOptions(base="host")
PLAIN = api.StoreOptions(plain_http=True)


@dataclass(frozen=True)
class Job:
    label: str
    words: tuple[object, ...]
    call: Callable[[], object] | None
    """The same from Python."""


def llama(work: Path, **settings: object) -> Path:
    return write_checkpoint(work / "source", config_of("llama", **SMALL | settings))


def export(source: Path, repository: Path, weight_format: str = "int8") -> Job:
    options = api.ExportOptions(name="model", weight_format=weight_format, verify=False, overwrite=True)
    words = ("--name", "model", "--weight-format", weight_format, "--no-verify", "--overwrite")
    call = partial(api.export, source, repository, options)
    return Job(f"`export`, {weight_format}", ("export", source, "-o", repository, *words), call)


def pack(folder: Path, tag: str) -> Job:
    return Job("`pack`", ("pack", folder, "-t", tag, *HOST), partial(api.pack, folder, tag, ON_HOST))


def unpack(tag: str, folder: Path) -> Job:
    return Job("`pull -o`", ("pull", tag, "-o", folder), partial(api.pull, tag, folder))


def layers(work: Path, count: int) -> Iterator[Job]:
    source, out = llama(work, num_hidden_layers=count), work / "out"
    yield Job("`plan`", ("plan", source), partial(api.plan, source))
    yield export(source, out, "int4")
    yield export(source, out)
    yield Job("`run`, 8 tokens", ("run", out, "Hello", "--max-tokens", 8), None)


def shards(work: Path, count: int) -> Iterator[Job]:
    from safetensors.torch import load_file, save_file

    source = llama(work, num_hidden_layers=60)
    (whole,) = source.glob("*.safetensors")
    tensors = load_file(whole)
    places = {name: f"part-{at % count}.safetensors" for at, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, source / file)
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    yield export(source, work / "out")


def vocabulary(work: Path, count: int) -> Iterator[Job]:
    source = llama(work, vocab_size=count)
    document = json.loads((source / "tokenizer.json").read_text())
    tokens = {token: id_ for token, id_ in document["model"]["vocab"].items() if id_ < count}
    tokens |= {f"unused{id_}": id_ for id_ in range(len(tokens), count)}
    pairs = (merge.split() if isinstance(merge, str) else merge for merge in document["model"]["merges"])
    document["model"] |= {"vocab": tokens, "merges": [[a, b] for a, b in pairs if {a, b, a + b} <= tokens.keys()]}
    (source / "tokenizer.json").write_text(json.dumps(document))
    yield export(source, work / "out")


def files(work: Path, count: int) -> Iterator[Job]:
    for index in range(count):
        (folder := work / "source" / str(index % 50)).mkdir(parents=True, exist_ok=True)
        (folder / str(index)).write_text(str(index))
    yield pack(work / "source", "m")
    yield unpack("m", work / "out")
    yield Job("`save`", ("save", "m", "-o", work / "m.tar"), partial(api.save, "m", work / "m.tar"))


def megabytes(work: Path, count: int) -> Iterator[Job]:
    (work / "source").mkdir()
    (work / "source" / "weights.bin").write_bytes(os.urandom(count * 1_000_000))
    with fresh(work) as (host, _):
        yield pack(work / "source", tag := f"{host}/m:1")
        yield Job("`push`", ("push", tag, "--plain-http"), partial(api.push, tag, store=PLAIN))
        yield Job("`rm`", ("rm", tag), partial(api.remove_images, [tag]))
        yield Job("`pull`", ("pull", tag, "--plain-http"), partial(api.pull, tag, store=PLAIN))


def models(work: Path, count: int) -> Iterator[Job]:
    source, out = llama(work, hidden_size=64, tie_word_embeddings=True), work / "out"
    export(source, out).call()
    names = [f"m{index}" for index in range(count)]
    for name in names:
        shutil.copytree(out / "model", out / name)
    entries = [{"config": {"name": name, "base_path": name}} for name in names]
    (out / "config.json").write_text(json.dumps({"model_config_list": entries}))
    yield export(source, out)
    yield Job("`verify`", ("verify", out), partial(api.verify, out))
    yield pack(out, "m")
    yield Job("`manifests`", ("manifests", "m"), partial(api.manifests, "m"))
    listed = [{"name": name, "source": str(source), "tags": f"{name}:1"} for name in names]
    (file := work / "ovship.yaml").write_text(
        json.dumps({"defaults": {"base": "host", "verify": False}, "models": listed})
    )
    for label in ("`build -f`", "`build -f` again"):
        yield Job(label, ("build", "-f", file), partial(api.build_file, file))


def images(work: Path, count: int) -> Iterator[Job]:
    (work / "source").mkdir()
    for index in range(count):
        (work / "source" / "file").write_text(str(index))
        api.pack(work / "source", f"m:{index}", ON_HOST)
    yield Job("`list`", ("list",), api.list_images)
    yield Job("`inspect`", ("inspect", "m:1"), partial(api.inspect, "m:1"))
    yield pack(work / "source", "new")
    yield Job("`rm`", ("rm", "m:1"), partial(api.remove_images, ["m:1"]))


CASES = {layers: 30, shards: 50, vocabulary: 25_000, files: 2_000, megabytes: 100, models: 2, images: 30}


def as_command(job: Job) -> float | None:
    return timed(*OVSHIP, *job.words).seconds


def from_python(job: Job) -> float | None:
    if job.call is None:
        return None
    start = time.perf_counter()
    job.call()
    return time.perf_counter() - start


def times(case: Callable[[Path, int], Iterator[Job]], count: int, run: Callable[[Job], float | None]) -> dict:
    with tempfile.TemporaryDirectory() as work:
        os.environ["OVSHIP_HOME"] = f"{work}/home"
        return {job.label: run(job) for job in case(Path(work), count)}


def cells(small: float | None, large: float | None) -> list[str]:
    return [f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}"] if small and large else ["", "", ""]


if __name__ == "__main__":
    rows = []
    for case, count in CASES.items():
        if sys.argv[1:] and case.__name__ not in sys.argv:
            continue
        found = [times(case, size, run) for run in (as_command, from_python) for size in (count, 10 * count)]
        for label in found[0]:
            seconds = [each[label] for each in found]
            rows.append([f"{case.__name__} ({count:,})", label, *cells(*seconds[:2]), *cells(*seconds[2:])])
            print(*rows[-1], file=sys.stderr, flush=True)
    print(machine())
    table("Growth", ["What grows (from)", "Job", "Command", "At 10x", "Ratio", "Python", "At 10x", "Ratio"], rows)
