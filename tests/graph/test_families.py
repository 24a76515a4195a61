import shutil

import numpy as np
import openvino
import pytest

from ovship import api
from ovship.export.model import plan_model
from ovship.targets.releases import INSTALLED
from support.checkpoints import edit_json, make_checkpoint, training_text
from support.families import CASES, FAMILIES, LONGROPE
from support.logits import (
    kl,
    log_softmax,
    paged_log_probabilities,
    random_ids,
    reference_logits,
    stateful_logits,
    write_ir,
)


@pytest.fixture(scope="module", params=CASES)
def checkpoint(request, tmp_path_factory):
    family, settings = CASES[request.param]
    return make_checkpoint(tmp_path_factory.mktemp("family") / family, family, **settings)


def test_fp16_matches_transformers_stateful_and_in_continuous_batching(checkpoint, tiny_repository, tmp_path):
    folder = write_ir(checkpoint, tmp_path / "ir", weight_format="fp16", route="direct")
    ids = random_ids(2, 60)
    mask = np.ones_like(ids)
    mask[1, :7] = 0
    found = stateful_logits(folder, ids, mask, prefill=50)
    assert kl(reference_logits(checkpoint, ids, mask), found)[mask == 1].max() < 1e-5

    for path in (tiny_repository / "tiny").glob("openvino_*tokenizer.*"):
        (folder / path.name).symlink_to(path)
    rows = [ids[0].tolist(), ids[1, :11].tolist()]
    for row, (tokens, chances) in zip(rows, paged_log_probabilities(folder, rows), strict=True):
        expected = log_softmax(reference_logits(checkpoint, np.array([row + tokens])))[0, len(row) - 1 : -1]
        assert chances == pytest.approx(expected[np.arange(len(tokens)), tokens], abs=2e-3)


def test_the_layerwise_reference_matches_transformers(checkpoint):
    ids = random_ids(2, 140)
    found = plan_model(str(checkpoint), None, api.ExportOptions(), INSTALLED).route.reference_logits(ids.tolist(), 100)
    assert kl(reference_logits(checkpoint, ids)[:, -100:], found).max() < 1e-6


@pytest.mark.parametrize("weight_format", ["int8", "int4"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_passes_every_check_when_quantized(family, weight_format, tmp_path):
    checkpoint = make_checkpoint(tmp_path / family, family, **FAMILIES[family])
    report = api.export(checkpoint, tmp_path / "out", api.ExportOptions(weight_format=weight_format)).report
    assert (report.route, report.limits) == ("direct", [])
    assert "generation" in [check.name for check in report.checks if check.status != "skipped"]
    ids = random_ids(2, 40)
    error = kl(reference_logits(checkpoint, ids), stateful_logits(tmp_path / "out" / family, ids)).mean()
    assert error < (0.005 if weight_format == "int8" else 0.2)


@pytest.mark.parametrize("weight_format", ["int8", "int4"])
@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_the_runtime_runs_only_the_chosen_experts(family, weight_format, tmp_path):
    checkpoint = make_checkpoint(tmp_path / family, family, **FAMILIES[family])
    quality = "fast" if weight_format == "int4" else None
    folder = write_ir(checkpoint, tmp_path / "ir", weight_format=weight_format, quality=quality)
    compiled = openvino.Core().compile_model(folder / "openvino_model.xml", "CPU").get_runtime_model()
    steps = {node.get_rt_info()["layerType"].astype(str) for node in compiled.get_ordered_ops()}
    assert "GatherMatmul" in steps
    assert "Tile" not in steps


OLD_SPELLINGS = {
    "yarn": {
        "rope_theta": 1e4,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
    },
    "longrope": {"rope_scaling": {"type": "su", **{key: LONGROPE[key] for key in ("short_factor", "long_factor")}}},
    "partial rotary": {"partial_rotary_factor": 0.5},
    "scaled global rotary": {
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "rope_local_base_freq": 1e4,
        "layer_types": ...,
        "sliding_window_pattern": 2,
    },
    "qwen2": {"layer_types": ...},
    "gemma2": {"layer_types": ..., "hidden_act": "gelu_pytorch_tanh", "cache_implementation": "hybrid"},
    "smollm3": {"layer_types": ..., "no_rope_layers": ...},
}


@pytest.mark.parametrize("case", OLD_SPELLINGS)
def test_the_old_spelling_of_a_config_gives_the_same_files(case, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", CASES[case][0], **CASES[case][1])
    new = write_ir(checkpoint, tmp_path / "new")
    edit_json(checkpoint / "config.json", rope_parameters=..., **OLD_SPELLINGS[case])
    old = write_ir(checkpoint, tmp_path / "old", route="direct")
    for name in ("openvino_model.xml", "openvino_model.bin"):
        assert (old / name).read_bytes() == (new / name).read_bytes()


LARGE = ("ibm-granite/granite-3.3-2b-instruct", "HuggingFaceTB/SmolLM3-3B")


@pytest.mark.parametrize("name", ["openai-community/gpt2", *(pytest.param(n, marks=pytest.mark.slow) for n in LARGE)])
def test_a_real_checkpoint_matches_transformers(name, tmp_path):
    from transformers import AutoTokenizer

    options = api.ExportOptions(weight_format="fp16", route="direct", verify=name not in LARGE)
    folder = api.export(name, tmp_path, options).folder
    ids = np.array([AutoTokenizer.from_pretrained(name)(training_text()[1][:2000]).input_ids[:100]])
    found = stateful_logits(folder, ids, prefill=90)
    shutil.rmtree(folder)
    assert kl(reference_logits(name, ids), found).mean() < 1e-4
