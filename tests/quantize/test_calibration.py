import json
import os
import re
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship import api
from ovship.quantize import recipe, samples
from ovship.quantize.feedback import Feedback
from support.checkpoints import SMOL, edit_tensors, make_checkpoint, training_text
from support.commands import OVSHIP, background, ovship, ovship_json, program, refusal, wait_until
from support.families import FAMILIES
from support.logits import kl, random_ids, reference_logits, stateful_logits

INT4 = ("--weight-format", "int4")


def int4(source, folder, **options):
    return api.export(source, folder, api.ExportOptions(**{"weight_format": "int4", "verify": False} | options))


def test_each_quality_beats_the_one_before_on_a_real_model(tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    ids = np.array([tokenizer(text[:3000]).input_ids[:192] for text in training_text() if len(text) > 3000][:3])
    expected, errors, sizes = reference_logits(SMOL, ids), {}, {}
    for quality in ("fast", "balanced", "best"):
        folder = int4(SMOL, tmp_path / quality, quality=quality).folder
        errors[quality] = kl(expected, stateful_logits(folder, ids)).mean()
        sizes[quality] = (folder / "openvino_model.bin").stat().st_size
    assert sizes["fast"] < sizes["balanced"] == sizes["best"] < 1.03 * sizes["fast"]
    assert errors["balanced"] < 0.7 * errors["fast"]
    assert errors["best"] < min(0.5 * errors["fast"], errors["balanced"])


@pytest.mark.parametrize("family", FAMILIES)
def test_channel_scales_alone_do_not_change_what_a_family_computes(family, tmp_path, monkeypatch):
    from ovship.graph.storage import StoredWeight

    monkeypatch.setattr(recipe.Recipe, "store", lambda _, w: StoredWeight(w, "f32" if w.role == "vector" else "f16"))
    checkpoint = make_checkpoint(tmp_path / family, family, **FAMILIES[family])
    scaled, plain = (
        int4(checkpoint, tmp_path / quality, quality=quality, ratio=1).folder for quality in ("balanced", "fast")
    )
    assert (scaled / "openvino_model.bin").read_bytes() != (plain / "openvino_model.bin").read_bytes()
    ids = random_ids(1, 40)
    assert kl(stateful_logits(plain, ids), stateful_logits(scaled, ids)).mean() < 1e-5


@pytest.mark.parametrize("options", [{"sym": True}, {"group_size": -1}, {"group_size": 32, "ratio": 0.5}], ids=str)
def test_best_beats_fast_for_experts_and_every_storage(options, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", "mixtral", num_local_experts=4, num_experts_per_tok=4)
    fast, best = (int4(checkpoint, tmp_path / q, quality=q, verify=True, **options).report for q in ("fast", "best"))
    assert best.quality.kl < fast.quality.kl


@given(st.integers(0, 1000), st.sampled_from([(32, 16), (320, 64)]))
def test_feedback_lowers_the_error_of_the_output(seed, sizes):
    random, (width, group) = np.random.default_rng(seed), sizes
    inputs = (random.normal(size=(600, 8)) @ random.normal(size=(8, width)) + random.normal(size=(600, width))).astype(
        "f4"
    )
    weights = random.normal(size=(16, width)).astype("f4")
    scale, zero = np.full((16, width // group), 0.4), np.full((16, width // group), 8)
    fed = (Feedback.of(inputs).round(weights, scale, zero, "u4") - 8) * 0.4
    nearest = np.clip(np.rint(weights / 0.4), -8, 7) * 0.4
    assert np.square(inputs @ (fed - weights).T).sum() < 0.7 * np.square(inputs @ (nearest - weights).T).sum()


def test_a_calibrated_rebuild_on_one_core_has_the_same_files(tmp_path):
    prefix = [program("taskset"), "--cpu-list", 0]
    first = ovship_json("export", SMOL, *INT4, "-o", tmp_path / "a")
    second = ovship_json("export", SMOL, *INT4, "-o", tmp_path / "b", prefix=prefix)
    assert (first["files"], first["quality"]) == (second["files"], second["quality"])
    assert 0.02 < first["quality"]["kl"] < 0.3


def test_best_resumes_after_a_kill_with_the_same_result(tmp_path):
    source, home = make_checkpoint(tmp_path / "source", num_hidden_layers=12), {"OVSHIP_HOME": str(tmp_path / "home")}
    command = ("export", source, *INT4, "--quality", "best", "--no-verify", "-o")
    with background([*OVSHIP, *command, tmp_path / "a"], env=os.environ | home) as process:
        wait_until(lambda: list(tmp_path.glob("home/resume/*/1")))
        process.send_signal(signal.SIGKILL)
    resumed = ovship(*command, tmp_path / "a", "--json", env=home)
    assert "Resuming" in resumed.stderr
    assert json.loads(resumed.stdout)["files"] == ovship_json(*command, tmp_path / "b", env=home)["files"]
    assert not list(tmp_path.glob("home/resume/*"))


def test_extra_bits_go_to_the_matrices_that_matter_and_stay_within_the_size(tmp_path):
    source = make_checkpoint(tmp_path / "source", hidden_size=512, intermediate_size=512)
    edit_tensors(source, lambda tensors: tensors["model.layers.1.mlp.down_proj.weight"].mul_(0.01))
    plain = int4(source, tmp_path / "plain", verify=True).report
    limit = plain.sizes.weights_bytes + 500_000
    larger = int4(source, tmp_path / "larger", verify=True, max_size=str(limit)).report
    assert limit - 60_000 < larger.files["openvino_model.bin"].size <= limit
    assert larger.quality.kl < 0.75 * plain.quality.kl
    graph = (int4(source, tmp_path / "share", ratio=0.3).folder / "openvino_model.xml").read_text()
    kinds = re.findall(r'name="layers.(\d).mlp.\w+.weight".*\n.*element_type="(\w+)"', graph)
    assert sorted(kinds) == [("0", "u8")] * 3 + [("1", "u4")] * 3
    assert "is below the" in refusal("export", source, *INT4, "--max-size", "1.1MB", cwd=tmp_path)


def test_the_gate_fails_an_export_and_also_a_finished_one(tiny, tmp_path):
    assert "--max-kl" in refusal("export", tiny, *INT4, "--max-kl", "0.0001", cwd=tmp_path, status=1)
    assert not (tmp_path / "models" / "tiny").exists()
    assert "picks the source's next token" in ovship("export", tiny, *INT4, cwd=tmp_path).stdout
    assert "--max-kl" in refusal("export", tiny, *INT4, "--max-kl", "0.0001", cwd=tmp_path, status=1)


def test_verify_measures_any_format_against_a_source(tiny, tiny_repository):
    (model,) = ovship_json("verify", tiny_repository, "--source", tiny)["models"]
    assert 0 < model["quality"]["kl"] < 0.01
    assert "at the end of 256 tokens" in model["checks"][-1]["detail"]
    edit_tensors(tiny, lambda tensors: tensors["lm_head.weight"].mul_(-3))
    assert "quality check failed" in refusal("verify", tiny_repository, "--source", tiny, status=1)


def test_a_dataset_is_read_as_people_save_it(tmp_path):
    lines = ['"one"', "", '{"Text": "two"}', '{"messages": [{"role": "User", "content": "three"}]}']
    (path := tmp_path / "data.JSONL").write_text("\ufeff" + "\n".join(lines) + "\n\n", newline="\r\n")
    assert sorted(samples.read_dataset(path), key=str) == [[{"role": "user", "content": "three"}], "one", "two"]
    path.write_text('"one"\n{"prompt": 1}')
    with pytest.raises(api.InputError, match="line 2 of"):
        samples.read_dataset(path)
    (path := tmp_path / "data.json").write_text('[\n"one",\n{"text": "two"}\n]')
    assert sorted(samples.read_dataset(path)) == ["one", "two"]
    (path := tmp_path / "data.txt").write_text("\ufeff\none\n  two\n \n\nthree\n", newline="\r\n")
    assert sorted(samples.read_dataset(path)) == ["one\n  two", "three"]


def test_a_dataset_changes_the_weights_and_a_short_one_is_refused(tiny, tmp_path):
    (path := tmp_path / "data.txt").write_text(training_text()[1])
    own, built_in = int4(tiny, tmp_path / "a", dataset=str(path)).report, int4(tiny, tmp_path / "b").report
    assert own.files["openvino_model.bin"] != built_in.files["openvino_model.bin"]
    for text in ("Too short.", ""):
        path.write_text(text)
        with pytest.raises(api.InputError, match="needs at least 128"):
            int4(tiny, tmp_path / "c", dataset=str(path))


def test_calibration_lets_no_nan_pass(tiny, tmp_path):
    edit_tensors(tiny, lambda tensors: tensors["model.layers.0.mlp.up_proj.weight"][3].fill_(float("nan")))
    with pytest.raises(api.InputError, match=r"up_proj.* holds NaN"):
        int4(tiny, tmp_path / "out")


@pytest.mark.parametrize(
    ("flags", "element_type"),
    [
        ("nf4", "nf4"),
        ("mxfp4", "f4e2m1"),
        ("int4 --awq --scale-estimation --ratio 0.8 --sensitivity-metric mean_activation_variance", "u4"),
        ("int4 --gptq --sym --all-layers --num-samples 2", "i4"),
    ],
)
def test_nncfs_modes_and_methods_run_on_the_written_graph(flags, element_type, tiny, tmp_path):
    weight_format, _, extra = flags.partition(" ")
    arguments = ("--source_model", tiny, "--weight-format", weight_format, "--extra_quantization_params", extra)
    report = ovship_json("export", "text_generation", *arguments, cwd=tmp_path)
    assert 0 < report["quality"]["kl"] < 0.3
    assert f'element_type="{element_type}"' in (tmp_path / "models" / "tiny" / "openvino_model.xml").read_text()
