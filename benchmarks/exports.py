"""Ours and optimum-cli as commands, each into a new folder, and the speed of what they wrote."""

import os
import shutil
import statistics
import time
from pathlib import Path

from measure import OVSHIP, PEER_BIN, Run, timed

from ovship import places

_NEW_TOKENS = 24


def _fresh(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.sync()  # the last run's writes must not be charged to this one


def ours(source: object, folder: Path, *options: object, program: list = OVSHIP) -> Run:
    """The model is then in `folder / "model"`."""
    _fresh(folder)
    # A first export of a folder reads its files to name their revision, and later ones remember that.
    shutil.rmtree(places.home() / "hashes", ignore_errors=True)
    return timed(*program, "export", source, "-o", folder, "--name", "model", *options)


def optimum(source: object, folder: Path, *options: object, task: str = "text-generation-with-past") -> Run:
    _fresh(folder)
    command = (PEER_BIN / "optimum-cli", "export", "openvino", "-m", source, "--task", task, *options, folder / "model")
    return timed(*command, env={"OPENVINO_TELEMETRY_OPTOUT": "1"})


def weights_bytes(folder: Path) -> int:
    return (folder / "model" / "openvino_model.bin").stat().st_size


def generation_ratio(first: Path, second: Path, rounds: int = 5) -> float:
    """How many times as fast the first generates, in continuous batching. They take turns step by step."""
    import numpy as np
    import openvino
    import openvino_genai as genai

    scheduler = genai.SchedulerConfig()
    scheduler.num_kv_blocks = 64
    settings = {"KV_CACHE_PRECISION": "u8"}
    pipelines = [
        genai.ContinuousBatchingPipeline(path / "model", scheduler, "CPU", settings) for path in (first, second)
    ]
    config, ratios = genai.GenerationConfig(max_new_tokens=_NEW_TOKENS, ignore_eos=True), []
    for seed in range(rounds + 1):
        prompt = openvino.Tensor(np.random.default_rng(seed).integers(10, 9000, (1, 64)))
        # A request lasts only as long as its handle.
        handles, seconds = [pipeline.add_request(seed, prompt, config) for pipeline in pipelines], [0.0, 0.0]
        for at in (0, 1) * _NEW_TOKENS:
            start = time.perf_counter()
            pipelines[at].step()
            seconds[at] += time.perf_counter() - start
        assert all(len(handle.read_all()[0].generated_ids) == _NEW_TOKENS for handle in handles)
        ratios.append(seconds[1] / seconds[0])
    return statistics.median(ratios[1:])
