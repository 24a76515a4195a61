import json
import signal
import subprocess
import wave

import numpy as np
import openvino_genai as genai
import psutil
import pytest

from ovship.repository.graph_file import read_graph
from support.checkpoints import edit_json, edit_tensors, make_adapter, make_checkpoint
from support.commands import background, refusal, run, wait_until
from support.hub import mock_hub
from support.logits import kl, random_ids, stateful_logits
from support.peers import peer_program
from support.tasks import repository, with_optimum


def test_without_the_extra_the_reason_and_the_install_command_come_before_any_weights(tiny, tmp_path):
    edit_tensors(tiny, lambda tensors: tensors.update({"model.extra.weight": tensors["model.norm.weight"] * 2}))
    with mock_hub(tiny, tmp_path / "cache") as (env, fetched):
        message = refusal("export", "acme/open", "-o", tmp_path / "out", env=env)
        assert "no place for the tensor model.extra.weight" in message
        assert 'pip install "ovship[optimum]"' in message
        assert "model.safetensors" not in fetched
    edit_json(tiny / "config.json", model_type="olmo", architectures=["OlmoForCausalLM"])
    assert "does not know the architecture OlmoForCausalLM" in refusal("export", tiny, "-o", tmp_path / "out")


def test_another_architecture_gets_a_group_size_that_fits_and_the_same_checks(tmp_path):
    source = make_checkpoint(tmp_path / "olmo", "olmo", hidden_size=192, intermediate_size=320)
    done = with_optimum("export", source, "-o", tmp_path / "out", "--weight-format", "int4", "--json")
    report = json.loads(done.stdout)
    assert (report["route"], report["recipe"]["group_size"]) == ("optimum", 64)
    assert 0 < report["quality"]["kl"] < 0.2
    assert "Warning" not in done.stderr
    graph = (tmp_path / "out" / "olmo" / "openvino_model.xml").read_text()
    assert graph.count('element_type="u4"') == 2 * 7 * 2
    assert not [name for name in report["files"] if "scratch" in name]
    assert not [path for path in (tmp_path / "out").rglob("*.json") if str(tmp_path) in path.read_text()]


def test_a_pickled_base_with_a_dora_adapter_is_merged(tiny, tmp_path):
    import torch
    from safetensors.torch import load_file

    ids = random_ids(1, 30)
    expected = make_adapter(tmp_path / "dora", tiny, ids, use_dora=True)
    torch.save(load_file(tiny / "model.safetensors"), tiny / "pytorch_model.bin")
    (tiny / "model.safetensors").unlink()
    with_optimum("export", tmp_path / "dora", "-o", tmp_path / "out", "--weight-format", "fp16")
    assert kl(expected, stateful_logits(tmp_path / "out" / "dora", ids)).mean() < 1e-3


def test_remote_code_runs_only_when_asked_for(tiny, tmp_path):
    (tiny / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(tiny / "config.json", model_type="own", auto_map=own)
    assert "--trust-remote-code" in with_optimum("export", tiny, "-o", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "ran").exists()


def test_a_kill_is_explained_and_leaves_nothing(tiny, tmp_path):
    command = [peer_program("python"), "-m", "ovship", "export", tiny, "-o", tmp_path / "out", "--route", "optimum"]
    with background(command, stderr=subprocess.PIPE, text=True) as process:
        children = psutil.Process(process.pid).children
        wait_until(lambda: [child for child in children() if "ovship.child" in child.cmdline()])[0].send_signal(
            signal.SIGKILL
        )
        assert "most likely for lack of memory" in process.stderr.read()
        assert process.wait() == 1
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_whisper_transcribes_a_spoken_sentence(tmp_path):
    import soxr

    run("espeak-ng", "-s", 130, "-w", tmp_path / "speech.wav", "The weather is very nice today.")
    with wave.open(str(tmp_path / "speech.wav")) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16).astype(np.float32) / 32768
        samples = soxr.resample(samples, sound.getframerate(), 16_000)
    pipeline = genai.WhisperPipeline(repository("speech2text") / "speech2text", "CPU")
    assert "very nice today" in pipeline.generate(samples.tolist(), language="<|en|>").texts[0].lower()


@pytest.mark.parametrize("task", ["vision", "text2speech", "image_generation"])
def test_a_pipeline_exports_loads_and_produces_output(task):
    folder = repository(task) / task
    report = json.loads((folder / "ovship.json").read_text())
    assert {check["name"]: check["status"] for check in report["checks"]}["inference"] == "passed"
    options = read_graph(folder / "graph.pbtxt").options
    if task == "image_generation":
        assert options["lora_adapters"] == [
            {"alias": "ink", "path": "loras/ink.safetensors", "alpha": pytest.approx(0.8)}
        ]
        assert options["composite_lora_adapters"][0]["components"] == [{"adapter_alias": "ink", "alpha": 0.5}]
    if task == "text2speech":
        assert (folder / options["voices"][0]["path"]).stat().st_size == 512 * 4
