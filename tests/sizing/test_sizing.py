import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship.errors import OvshipError
from ovship.report import read_report
from ovship.sizing.exporting import export_memory, require_export_memory
from ovship.sizing.model import CACHE_BLOCK_TOKENS, GIB, Footprint
from ovship.sizing.quantities import MIB, parse_memory, quantity
from ovship.sizing.served import read_served, served_annotation
from ovship.sizing.serving import best_fit, footprint_of_folder, serving_memory, what_would_fit

FP16_8B = Footprint(
    16 * 10**9, [(8, 128)] * 64, 8192, 128_256, weight_format="fp16", largest_layer_parameters=2 * 10**8
)


@pytest.mark.parametrize(
    ("text", "count"),
    [("8Gi", 8 * GIB), (" 8 gib", 8 * GIB), ("8GB", 8 * 10**9), ("1.5G", 15 * 10**8), ("512Mi", GIB // 2)],
)
def test_amounts(text, count):
    assert parse_memory(text) == count


@given(st.integers(MIB, 2**48))
def test_a_quantity_is_rounded_up_by_less_than_a_mebibyte(count):
    assert 0 <= parse_memory(quantity(count)) - count < MIB


@given(st.integers(0, 64 * GIB), st.integers(1, 12), st.sampled_from(["CPU", "GPU"]))
def test_a_fit_fits_and_is_found_if_there_is_one(budget, cache_gb, device):
    footprints = {"int8": Footprint(8 * 10**9, [], 1), "int4": Footprint(47 * 10**8, [], 1)}
    fit = best_fit(footprints, budget, cache_gb, device, least_cache_gb=1)
    assert bool(fit) == (serving_memory(footprints["int4"], GIB, device).needed <= budget)
    if fit:
        assert 1 <= fit.cache_gb <= cache_gb
        assert serving_memory(footprints[fit.weight_format], fit.cache_gb * GIB, device).needed <= budget


def test_an_export_that_is_too_large_is_told_what_would_fit():
    assert what_would_fit(FP16_8B, 8 * GIB, "GPU").flags == "--weight-format int4 --cache-size 2"
    assert what_would_fit(FP16_8B, 4 * GIB) is None


@pytest.mark.parametrize("precision", ["u8", "f16"])
def test_bytes_per_token_are_the_runtimes_own(tiny_repository, precision):
    import numpy
    import openvino
    import openvino_genai as genai

    scheduler = genai.SchedulerConfig()
    scheduler.cache_size = 1
    pipeline = genai.ContinuousBatchingPipeline(
        str(tiny_repository / "tiny"), scheduler, "CPU", {"KV_CACHE_PRECISION": precision}
    )
    config = genai.GenerationConfig(max_new_tokens=2, ignore_eos=True)
    pipeline.generate([openvino.Tensor(numpy.full((1, 8), 5))], [config])
    one_block = pipeline.get_metrics().max_cache_usage / 100 * GIB
    planned = footprint_of_folder(tiny_repository / "tiny").kv_bytes_per_token(precision)
    assert planned * CACHE_BLOCK_TOKENS == pytest.approx(one_block, rel=1e-3)


def test_a_folder_is_sized_the_same_without_its_report(tiny_repository, tmp_path):
    folder = shutil.copytree(tiny_repository / "tiny", tmp_path / "copy")
    ours, sizes = footprint_of_folder(folder), read_report(folder).sizes
    assert (ours.kv_bytes_per_token("u8"), ours.context_length) == (sizes.kv_bytes_per_token, sizes.context_length)
    (folder / "ovship.json").unlink()
    assert footprint_of_folder(folder) == ours
    shutil.copytree(tiny_repository / "tiny", folder / "draft")
    assert footprint_of_folder(folder).weights_bytes == 2 * ours.weights_bytes


def test_any_folder_can_be_described(tiny_repository, tmp_path):
    copy = shutil.copytree(tiny_repository, tmp_path / "copy")
    assert served_annotation(copy / "tiny") == served_annotation(shutil.copytree(copy / "tiny", tmp_path / "renamed"))
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | {"monitoring": {}}))
    (copy / "tiny" / "graph.pbtxt").write_text("damaged")
    contents = read_served(served_annotation(copy))
    assert (contents.monitoring, contents.models[0].name, contents.models[0].task) == (True, "tiny", "other")
    (copy / "config.json").write_text("[")
    assert served_annotation(copy) == served_annotation(tmp_path) == {}


def test_calibration_that_does_not_fit_offers_the_fast_quality(monkeypatch):
    monkeypatch.setattr("ovship.sizing.exporting.available_memory", lambda: 2 * GIB)
    require_export_memory("model", "direct", "fast", FP16_8B, 16 * 10**9)
    with pytest.raises(OvshipError, match=r"2\.00 GiB free") as raised:
        require_export_memory("model", "direct", "balanced", FP16_8B, 16 * 10**9)
    assert "--quality fast" in raised.value.hint
    assert export_memory("optimum", None, FP16_8B, 16 * 10**9) > 16 * 10**9
