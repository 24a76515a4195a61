import shlex
import shutil
import sys

import pytest

from ovship import api
from ovship.api.plans import fitted, plan
from ovship.errors import InputError, OvshipError
from ovship.sizing.model import GIB
from support.checkpoints import SMOL, edit_json, make_checkpoint
from support.commands import ovship, ovship_json, refusal
from support.hub import mock_hub
from support.kserve import ROOT
from support.memory import peak_under_load

LLAMA_8B = ROOT / "examples" / "failures" / "llama-8b"


def row_of(result, weight_format):
    return next(row for row in result.formats if row.weight_format == weight_format)


def choice(source=LLAMA_8B, *, context=None, concurrency=None, **options):
    result = plan(source, api.ExportOptions(**options), context=context, concurrency=concurrency)
    return result.recommended and (result.recommended.weight_format, result.recommended.cache_gb), result.problem


def test_an_8b_config_is_recommended_int4_in_8_gib():
    result = ovship_json("plan", LLAMA_8B, "--memory", "8Gi")
    assert (result["route"], result["download_bytes"]) == ("direct", 0)
    assert (result["recommended"]["weight_format"], result["recommended"]["cache_size_gb"]) == ("int4", 1)
    fp16, int8, int4 = result["formats"]
    assert [row["fits"] for row in (fp16, int8, int4)] == [False, False, True]
    assert fp16["largest_layer_bytes"] == pytest.approx(2 * 8_030_261_248, rel=1e-4)


def test_fp16_in_8_gib_exits_1_with_the_numbers():
    message = refusal("plan", LLAMA_8B, "--memory", "8Gi", "--weight-format", "fp16", status=1)
    assert "GiB weights, 1.00 GiB KV cache" in message
    assert "there is 8.00 GiB" in message
    assert "--weight-format int4 --cache-size 1 fits" in message


def test_the_choice_follows_the_memory_and_the_load():
    assert choice() == choice(memory="64Gi") == (("int8", 2), None)
    assert choice(memory="8Gi") == (("int4", 1), None)
    assert choice(memory="17Gi", context=8192, concurrency=16) == (("int4", 10), None)
    assert choice(memory="64Gi", weight_format="fp16", cache_size=8) == (("fp16", 8), None)
    recommended, problem = choice(memory="4Gi")
    assert (recommended, problem.exit_status) == (None, 1)
    # A load that was asked for is not quietly cut.
    recommended, problem = choice(memory="16Gi", context=8192, concurrency=16)
    assert recommended == ("int4", 9)
    assert "holds fewer tokens" in problem.hint


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"context": 9000}, "--context must be from 1 to 8,192"),
        ({"concurrency": 0}, "--concurrency must be"),
        ({"context": 8192, "concurrency": 8, "cache_size": 1}, "cannot hold 8 requests"),
        ({"memory": "8"}, "only 8 bytes"),
        ({"memory": "lots"}, "an amount such as 8Gi"),
    ],
)
def test_bad_questions_are_named(asked, message):
    with pytest.raises(InputError, match=message):
        choice(**asked)


def test_the_table_is_for_the_cache_that_is_recommended():
    result = plan(LLAMA_8B, api.ExportOptions(memory="8Gi"))
    assert (result.cache_size_gb, result.load.concurrency, row_of(result, "int4").fits) == (1, 3, True)


def test_extra_bits_and_a_shorter_context_count():
    def weights(**options):
        return row_of(plan(LLAMA_8B, api.ExportOptions(weight_format="int4", **options)), "int4").largest_layer_bytes

    assert weights() < weights(ratio=0.8) < weights(max_size="6GB") == 6 * 10**9
    assert plan(LLAMA_8B, api.ExportOptions(max_context=1024)).load.context == 1024


def test_a_registrys_layer_limit_is_checked():
    options = api.ExportOptions(weight_format="fp16")
    assert "--weight-format int8" in plan(LLAMA_8B, options, tag="ghcr.io/acme/llama:v1").problem.hint
    assert plan(LLAMA_8B, options, tag="registry.example.com/llama:v1").problem is None


def test_a_device_gives_the_budget(monkeypatch):
    monkeypatch.setattr("ovship.sizing.serving.available_memory", lambda: 8 * GIB)
    assert plan(LLAMA_8B, device="cpu").recommended.weight_format == "int4"
    with pytest.raises(InputError, match=r"no single GPU\.7"):
        plan(LLAMA_8B, device="GPU.7")


def test_auto_follows_the_plan_and_a_memory_alone_keeps_the_format():
    chosen = fitted(LLAMA_8B, api.ExportOptions(weight_format="auto", memory="8Gi", quality="fast"))
    assert (chosen.weight_format, chosen.cache_size, chosen.quality) == ("int4", 1, "fast")
    chosen = fitted(LLAMA_8B, api.ExportOptions(weight_format="auto", memory="32Gi", quality="fast"))
    assert (chosen.weight_format, chosen.quality) == ("int8", None)
    with pytest.raises(OvshipError, match="as int8 it needs"):
        fitted(LLAMA_8B, api.ExportOptions(memory="8Gi"))


def test_the_next_command_exports_what_was_planned(tiny, tmp_path):
    lines = ovship("plan", tiny, "--memory", "2Gi", "--name", "my model", "--no-verify", "--sym").stdout.splitlines()
    report = ovship_json(*shlex.split(lines[-1])[2:], cwd=tmp_path)
    assert (report["name"], report["recipe"]["sym"], report["checks"]) == ("my model", True, [])
    planned = row_of(plan(tiny, api.ExportOptions(sym=True)), "int8")
    assert (planned.largest_layer_bytes, planned.kv_bytes_per_token) == (
        report["sizes"]["weights_bytes"],
        report["sizes"]["kv_bytes_per_token"],
    )


def test_no_weights_leave_the_hub(tmp_path):
    folder = make_checkpoint(tmp_path / "shards", shard_size="100KB")
    with mock_hub(folder, tmp_path / "cache") as (env, fetched):
        result = ovship_json("plan", "acme/open", env=env)
        assert "does not fit" in refusal("export", "acme/open", "--memory", "1Gi", env=env, cwd=tmp_path, status=1)
    assert not [name for name in fetched if name.endswith(".safetensors")]
    assert result["download_bytes"] == pytest.approx(sum(p.stat().st_size for p in folder.glob("*.safetensors")), 0.02)


def test_an_unknown_architecture_is_sized_by_its_headers(tiny, tmp_path):
    known = plan(tiny, api.ExportOptions(weight_format="int8"))
    edit_json(tiny / "config.json", architectures=["NovelForCausalLM"], model_type="novel")
    with mock_hub(tiny, tmp_path / "cache") as (env, fetched):
        result = ovship_json("plan", "acme/open", env=env)
    assert (known.route, result["route"], "model.safetensors" in fetched) == ("direct", "optimum", False)
    assert result["formats"][1]["largest_layer_bytes"] == pytest.approx(known.formats[1].largest_layer_bytes, 0.02)
    assert result["formats"][1]["kv_bytes_per_token"] == known.formats[1].kv_bytes_per_token
    (tiny / "model.safetensors").unlink()
    with pytest.raises(InputError, match="from its config alone"):
        plan(tiny)


def test_a_draft_counts(tiny):
    alone, with_draft = (plan(LLAMA_8B, api.ExportOptions(draft_source=draft)) for draft in (None, str(tiny)))
    assert row_of(with_draft, "int8").memory_limit_bytes > row_of(alone, "int8").memory_limit_bytes


def test_an_encoder_has_no_cache(tmp_path):
    source, options = "sentence-transformers/all-MiniLM-L6-v2", api.ExportOptions(memory="2Gi", verify=False)
    result, folder = plan(source, options), api.export(source, tmp_path, options).folder
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    assert row_of(result, "int8").size_bytes == pytest.approx(size, rel=0.02)
    assert (result.task, result.load, result.recommended.flags) == ("embeddings", None, "--weight-format int8")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the server's memory maps")
@pytest.mark.parametrize(
    ("model", "weight_format"),
    [
        pytest.param(model, weight_format, marks=() if (model, weight_format) == (SMOL, "int8") else pytest.mark.slow)
        for model in (SMOL, SMOL.replace("135M", "360M"), SMOL.replace("135M", "1.7B"))
        for weight_format in ("int8", "int4", "fp16")
    ],
)
def test_sizes_and_memory_match_a_real_export_and_server(model, weight_format, tmp_path):
    quality = "fast" if weight_format == "int4" else None
    options = api.ExportOptions(name="m", weight_format=weight_format, quality=quality, verify=False)
    planned = row_of(plan(model, options, context=512, concurrency=2), weight_format)
    folder = api.export(model, tmp_path, options).folder
    try:
        assert planned.size_bytes == pytest.approx(sum(path.stat().st_size for path in folder.iterdir()), rel=0.02)
        assert planned.largest_layer_bytes == pytest.approx((folder / "openvino_model.bin").stat().st_size, rel=0.001)
        peak = peak_under_load(tmp_path, "m", 512, 2)
    finally:
        shutil.rmtree(folder)
    assert peak.held <= planned.serving_memory_bytes <= 1.3 * peak.held
    assert peak.resident <= planned.resident_bytes <= 1.3 * peak.resident
