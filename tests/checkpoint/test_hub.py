import pytest

from support.checkpoints import edit_json
from support.commands import ovship, ovship_json, refusal
from support.hub import COMMIT, TOKEN, mock_hub


@pytest.fixture
def hub(tiny, tmp_path):
    for name in ("pytorch_model.bin", "model.onnx", "README.md", "LICENSE"):
        (tiny / name).write_text(name)
    with mock_hub(tiny, tmp_path / "hf") as served:
        yield served


def test_only_the_needed_files_are_fetched_and_offline_mode_then_works(hub, tmp_path):
    env, fetched = hub
    first = ovship_json("export", "acme/open", "-o", tmp_path / "a", "--no-verify", env=env)
    assert (first["name"], first["source"]["revision"]) == ("acme/open", COMMIT)
    assert not {"pytorch_model.bin", "model.onnx"} & set(fetched)
    assert {"README.md", "LICENSE"} < first["files"].keys()
    offline = env | {"HF_HUB_OFFLINE": "1"}
    second = ovship_json("export", "hf://acme/open", "-o", tmp_path / "b", "--no-verify", env=offline)
    assert second["files"] == first["files"]


def test_a_gated_model_needs_the_token_which_reaches_no_output(hub, tmp_path):
    env, _ = hub
    assert "HF_TOKEN" in refusal("export", "acme/gated", "-o", tmp_path / "out", env=env, status=1)
    assert not (tmp_path / "out").exists()
    done = ovship("export", "acme/gated", "-o", tmp_path / "out", "--no-verify", env=env | {"HF_TOKEN": TOKEN})
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert TOKEN not in done.stdout + done.stderr + written.decode("latin-1")


@pytest.mark.parametrize(
    ("arguments", "extra", "status", "message"),
    [
        (["acme/absent"], {}, 2, "acme/absent was not found"),
        (["acme/open", "--revision", "v9"], {}, 2, "no revision 'v9'"),
        (["acme/open"], {"HF_HUB_OFFLINE": "1"}, 1, "HF_HUB_OFFLINE is set"),
        (["acme/open", "--weight-format", "int4", "--group-size", "48"], {}, 2, "48 does not divide"),
        (["acme/open", "--target", "ovms-2025.1", "--tool-parser", "hermes3"], {}, 2, "ovms-2025.3 or later"),
    ],
)
def test_a_hopeless_export_ends_before_any_weights_are_fetched(arguments, extra, status, message, hub, tmp_path):
    env, fetched = hub
    assert message in refusal("export", *arguments, "-o", tmp_path / "out", env=env | extra, status=status)
    assert "model.safetensors" not in fetched


def test_an_unknown_architecture_is_refused_from_the_config_alone(hub, tiny, tmp_path):
    env, fetched = hub
    edit_json(tiny / "config.json", architectures=["WarpForCausalLM"], model_type="warp")
    assert "WarpForCausalLM" in refusal("export", "acme/open", "-o", tmp_path / "out", env=env)
    assert fetched == ["config.json"]
