"""Each job on an input and on one ten times larger. A ratio above 10 means that time grows faster than the input."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from exports import ours
from generated import config_of, write_checkpoint
from measure import OVSHIP, machine, table, timed

from ovship import api

SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 2}
HOST = ("--base", "host")


def llama(work: Path, **settings: object) -> Path:
    return write_checkpoint(work / "source", config_of("llama", **SMALL | settings))


def layers(work: Path, count: int) -> dict[str, float]:
    source = llama(work, num_hidden_layers=count)
    return {
        "`plan`": timed(*OVSHIP, "plan", source).seconds,
        "`export`": ours(source, work / "out", "--no-verify").seconds,
        "`export`, calibrated": ours(source, work / "out", "--no-verify", "--weight-format", "int4").seconds,
    }


def shards(work: Path, count: int) -> dict[str, float]:
    from safetensors.torch import load_file, save_file

    source = llama(work, num_hidden_layers=60)
    (whole,) = source.glob("*.safetensors")
    tensors = load_file(whole)
    places = {name: f"part-{at % count}.safetensors" for at, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, source / file)
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return {"`export`": ours(source, work / "out", "--no-verify").seconds}


def vocabulary(work: Path, count: int) -> dict[str, float]:
    source = llama(work, vocab_size=count)
    document = json.loads((source / "tokenizer.json").read_text())
    tokens = {token: id_ for token, id_ in document["model"]["vocab"].items() if id_ < count}
    tokens |= {f"unused{id_}": id_ for id_ in range(len(tokens), count)}
    pairs = (merge.split() if isinstance(merge, str) else merge for merge in document["model"]["merges"])
    document["model"] |= {"vocab": tokens, "merges": [[a, b] for a, b in pairs if {a, b, a + b} <= tokens.keys()]}
    (source / "tokenizer.json").write_text(json.dumps(document))
    return {"`export`": ours(source, work / "out", "--no-verify").seconds}


def files(work: Path, count: int) -> dict[str, float]:
    for index in range(count):
        (folder := work / "source" / str(index % 50)).mkdir(parents=True, exist_ok=True)
        (folder / str(index)).write_text(str(index))
    store = ("--layout", work / "store")
    return {
        "`pack`": timed(*OVSHIP, "pack", work / "source", "-t", "m", *HOST, *store).seconds,
        "`pull -o`": timed(*OVSHIP, "pull", "m", "-o", work / "out", *store).seconds,
        "`save`": timed(*OVSHIP, "save", "m", "-o", work / "m.tar", *store).seconds,
    }


def models(work: Path, count: int) -> dict[str, float]:
    source = llama(work, hidden_size=64, tie_word_embeddings=True)
    ours(source, work / "out", "--no-verify")
    names = [f"m{index}" for index in range(count)]
    for name in names:
        shutil.copytree(work / "out" / "model", work / "out" / name)
    entries = [{"config": {"name": name, "base_path": name}} for name in names]
    (work / "out" / "config.json").write_text(json.dumps({"model_config_list": entries}))
    return {
        "`export` of one more": timed(*OVSHIP, "export", source, "-o", work / "out", "--no-verify").seconds,
        "`pack`": timed(*OVSHIP, "pack", work / "out", "-t", "m", *HOST, "--layout", work / "store").seconds,
    }


def images(work: Path, count: int) -> dict[str, float]:
    (work / "source").mkdir()
    for index in range(count):
        (work / "source" / "file").write_text(str(index))
        api.pack(
            work / "source", f"m:{index}", api.ImageOptions(base="host"), store=api.StoreOptions(layout=work / "store")
        )
    commands = (["list"], ["inspect", "m:1"], ["pack", work / "source", "-t", "new", *HOST], ["rm", "m:1"])
    return {f"`{words[0]}`": timed(*OVSHIP, *words, "--layout", work / "store").seconds for words in commands}


CASES = {layers: 30, shards: 50, vocabulary: 25_000, files: 2_000, models: 5, images: 30}

if __name__ == "__main__":
    rows = []
    for case, count in CASES.items():
        if sys.argv[1:] and case.__name__ not in sys.argv:
            continue
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            small, large = case(Path(first), count), case(Path(second), 10 * count)
        for job, seconds in small.items():
            times = f"{seconds:.2f} s", f"{large[job]:.2f} s", f"{large[job] / seconds:.1f}"
            rows.append([f"{case.__name__} ({count:,})", job, *times])
    print(machine())
    table("Growth", ["What grows (from)", "Job", "Time", "At 10x", "Ratio"], rows)
