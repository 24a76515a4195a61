import numpy as np
import pytest

from ovship.errors import InputError, UnsupportedModelError
from support.checkpoints import SMOL, edit_json, edit_tensors, make_checkpoint, training_text
from support.logits import kl, random_ids, reference_logits, stateful_logits, write_ir

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
VARIANTS = {
    "grouped heads": {},
    "full heads": {"num_key_value_heads": 4},
    "one kv head": {"num_key_value_heads": 1},
    "tied": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "explicit head size": {"head_dim": 32},
    "llama3 rotary": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}},
    "linear rotary": {"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}},
    "f16 source": {"dtype": "float16"},
    "f32 source": {"dtype": "float32"},
    "sharded": {"shard_size": "60KB"},
}


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_fp16_matches_transformers_in_a_padded_batch_and_through_the_cache(settings, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", **settings)
    ids = random_ids(2, 60)
    mask = np.ones_like(ids)
    mask[1, :7] = 0
    found = stateful_logits(write_ir(checkpoint, tmp_path / "ir", weight_format="fp16"), ids, mask, prefill=50)
    assert kl(reference_logits(checkpoint, ids, mask), found)[mask == 1].max() < 1e-6


def test_the_old_spelling_of_rotary_scaling_gives_the_same_files(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", **VARIANTS["llama3 rotary"])
    new = write_ir(checkpoint, tmp_path / "new")
    edit_json(
        checkpoint / "config.json", rope_parameters=..., rope_theta=500.0, rope_scaling={"type": "llama3", **LLAMA3}
    )
    old = write_ir(checkpoint, tmp_path / "old")
    for name in ("openvino_model.xml", "openvino_model.bin"):
        assert (old / name).read_bytes() == (new / name).read_bytes()


@pytest.fixture(scope="module")
def smol_reference():
    from transformers import AutoTokenizer

    ids = np.array([AutoTokenizer.from_pretrained(SMOL)(training_text()[1]).input_ids[:192]])
    return ids, reference_logits(SMOL, ids)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"weight_format": "fp16"}, 1e-4),
        ({"weight_format": "int8"}, 0.01),
        ({"weight_format": "int8", "sym": True}, 0.02),
        ({"weight_format": "int4", "quality": "fast"}, 0.4),
        ({"weight_format": "int4", "quality": "fast", "sym": True, "group_size": 32}, 0.4),
    ],
    ids=str,
)
def test_a_real_model_stays_close_to_transformers(options, limit, smol_reference, tmp_path):
    ids, expected = smol_reference
    assert kl(expected, stateful_logits(write_ir(SMOL, tmp_path, **options), ids)).mean() < limit


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mystery_gain": 2.0}, UnsupportedModelError, "mystery_gain"),
        ({"hidden_act": "mish"}, UnsupportedModelError, "hidden_act"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, UnsupportedModelError, "rope_type"),
        ({"quantization_config": {"bits": 4}}, UnsupportedModelError, "already quantized"),
        ({"num_hidden_layers": 1}, UnsupportedModelError, "model.layers.1"),
        ({"num_hidden_layers": 10**9}, InputError, "num_hidden_layers must be"),
        ({"hidden_size": "64"}, InputError, "hidden_size must be"),
        ({"num_key_value_heads": 3}, InputError, "divisor"),
        ({"intermediate_size": 256}, InputError, "config.json implies"),
        ({"tie_word_embeddings": True}, InputError, "holds different ones"),
    ],
    ids=str,
)
def test_a_config_that_is_not_understood_is_refused_by_name(changes, error, message, tiny, tmp_path):
    edit_json(tiny / "config.json", **changes)
    with pytest.raises(error, match=message):
        write_ir(tiny, tmp_path / "ir", route="direct")


def test_a_stored_rotary_buffer_is_no_leftover(tiny, tmp_path):
    import torch

    before = (write_ir(tiny, tmp_path / "a") / "openvino_model.bin").read_bytes()
    edit_tensors(tiny, lambda tensors: tensors.update({"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}))
    assert (write_ir(tiny, tmp_path / "b") / "openvino_model.bin").read_bytes() == before
