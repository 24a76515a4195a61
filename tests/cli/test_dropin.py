import json
import shlex

import pytest

from ovship.repository.graph_file import read_graph
from support.checkpoints import SMOL
from support.commands import ovship, ovship_json, refusal


def test_the_command_of_the_ovms_guide_works_as_typed(tmp_path):
    typed = (
        f"export text_generation --source_model {SMOL} --weight-format int8 --kv_cache_precision u8 "
        "--config_file_path models/config.json --model_repository_path models"
    )
    ovship(*typed.split(), cwd=tmp_path)
    entries = json.loads((tmp_path / "models" / "config.json").read_text())["mediapipe_config_list"]
    assert entries == [{"name": SMOL, "base_path": SMOL}]
    assert read_graph(tmp_path / "models" / SMOL / "graph.pbtxt").plugin_config["KV_CACHE_PRECISION"] == "u8"


SPELLINGS = [
    (
        "--model_name 'my model' --target_device GPU --cache_size=3 --max_num_seqs 7 --enable_prefix_caching False "
        "--disable_dynamic_split_fuse --max_num_batched 999 --ov_cache_dir '/a \"b\"' --tool_parser hermes3 "
        "--reasoning_parser qwen3 --enable_tool_guided_generation --pipeline_type LM_CB --prompt_lookup_decoding "
        "--weight-format int4 --extra_quantization_params '--sym --group-size 32' --overwrite_models",
        "--name 'my model' --target-device GPU --cache-size 3 --max-num-seqs 7 --no-prefix-caching "
        "--no-dynamic-split-fuse --max-num-batched-tokens 999 --ov-cache-dir '/a \"b\"' --tool-parser hermes3 "
        "--reasoning-parser qwen3 --tool-guided-generation --pipeline-type LM_CB --prompt-lookup "
        "--weight-format int4 --sym --group-size 32",
    ),
    ("--target_device NPU --weight-format int8 --max_prompt_len 200", "--target-device NPU --max-prompt-len 200"),
]


@pytest.mark.parametrize(("theirs", "ours"), SPELLINGS, ids=["gpu", "npu"])
def test_both_spellings_give_the_same_export(theirs, ours, tiny, tmp_path):
    first = ovship_json("text_generation", "--source", tiny, *shlex.split(theirs), "--no-verify", cwd=tmp_path)
    second = ovship_json("export", tiny, *shlex.split(ours), "--no-verify", cwd=tmp_path)
    assert second["up_to_date"]
    assert first["fingerprint"] == second["fingerprint"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("embeddings --source_model a/b", "legacy layout"),
        ("rerank --source_model a/b", "rerank_ov"),
        ("text_generation", "--source_model"),
        ("text_generation --source_model a/b --enable_prefix_caching yes", "invalid choice"),
        ("text_generation --source_model a/b --max_prompt_len 5", "needs --target-device NPU"),
        ("text_generation --source_model a/b --cache_size lots", "--cache-size"),
        ("text_generation --source_model a/b --extra_quantization_params '; touch x'", "unrecognized"),
        ("text_generation --source_model a/b --config_file_path other/config.json", "in a folder above"),
    ],
)
def test_what_the_script_let_through_is_refused_before_any_download(typed, message, tmp_path):
    assert message in refusal("export", *shlex.split(typed), cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert list(tmp_path.iterdir()) == []
