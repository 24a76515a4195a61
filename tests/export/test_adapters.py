import numpy as np
import pytest

from ovship import api
from support.checkpoints import edit_json, make_adapter, make_checkpoint
from support.families import FAMILIES
from support.logits import kl, random_ids, reference_logits, stateful_logits, write_ir

CASES = {
    "every projection": ("llama", {"target_modules": "all-linear", "lora_alpha": 16}),
    "fused": ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj"], "use_rslora": True}),
    "transposed": ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}),
    "patterns": ("qwen2", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.self_attn.q_proj": 40}}),
    "embeddings and head": ("llama", {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head"]}),
}


@pytest.mark.parametrize(("family", "settings"), CASES.values(), ids=CASES)
def test_a_merged_adapter_matches_peft(family, settings, tmp_path):
    base = make_checkpoint(tmp_path / "base", family, **FAMILIES[family])
    ids = random_ids(1, 30)
    expected = make_adapter(tmp_path / "adapter", base, ids, **settings)
    assert kl(expected, reference_logits(base, ids)).mean() > 0.01
    folder = write_ir(tmp_path / "adapter", tmp_path / "ir", weight_format="fp16", route="direct")
    assert kl(expected, stateful_logits(folder, ids)).max() < 1e-4


def test_an_adapter_exports_with_its_bases_tokenizer_and_is_refused_where_it_does_not_fit(tiny, tmp_path):
    make_adapter(adapter := tmp_path / "adapter", tiny, np.array([[1]]))
    report = api.export(adapter, tmp_path / "out", api.ExportOptions(weight_format="int4")).report
    assert (report.name, report.source.base[0]) == ("adapter", "@")
    edit_json(adapter / "adapter_config.json", use_dora=True)
    with pytest.raises(api.InputError, match="use_dora"):
        write_ir(adapter, tmp_path / "ir", route="direct")
    other = make_checkpoint(tmp_path / "other", hidden_size=32)
    edit_json(adapter / "adapter_config.json", use_dora=False, base_model_name_or_path=str(other))
    with pytest.raises(api.InputError, match="does not fit its base"):
        write_ir(adapter, tmp_path / "ir")
