import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest

from ovship import api
from ovship.repository.graph_file import read_graph
from support.checkpoints import CHAT_TEMPLATE, SMOL, edit_json, edit_tensors
from support.commands import OVSHIP, background, ovship, ovship_json, refusal, require_mount_namespaces, wait_until


def published(repository):
    return sorted(path.name for path in repository.glob("*") if path.name != ".ovship")


def leftovers(repository):
    return [path for path in repository.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_an_export_has_what_the_server_reads(smol_repository):
    folder = smol_repository / "smol"
    config = json.loads((smol_repository / "config.json").read_text())
    assert config == {"model_config_list": [], "mediapipe_config_list": [{"name": "smol", "base_path": "smol"}]}
    graph = read_graph(folder / "graph.pbtxt")
    assert graph.plugin_config["KV_CACHE_PRECISION"] == "u8"
    assert {name: graph.options[name] for name in ("models_path", "device", "cache_size")} == {
        "models_path": "./",
        "device": "CPU",
        "cache_size": 1,
    }
    template = (folder / "chat_template.jinja").read_text()
    assert json.loads((folder / "tokenizer_config.json").read_text())["chat_template"] == template
    assert "<chat_template " in (folder / "openvino_tokenizer.xml").read_text()


def test_the_report_follows_its_schema_and_names_no_place(smol_repository):
    text = (smol_repository / "smol" / "ovship.json").read_text()
    report = json.loads(text)
    jsonschema.validate(report, json.loads((Path(__file__).parents[2] / "schemas" / "ovship.schema.json").read_text()))
    assert {check["status"] for check in report["checks"]} == {"passed"}
    assert report["sizes"]["weights_bytes"] == pytest.approx(report["files"]["openvino_model.bin"]["size"], rel=1e-4)
    assert report["sizes"]["kv_bytes_per_token"] == 30 * 3 * (80 + 72)
    assert str(smol_repository.parent) not in text
    assert str(Path.home()) not in text


def test_every_end_token_reaches_the_generation_config(tiny, tmp_path):
    edit_json(tiny / "config.json", eos_token_id=7)
    edit_json(tiny / "generation_config.json", eos_token_id=[0, 9])
    folder = api.export(tiny, tmp_path / "out", api.ExportOptions(verify=False)).folder
    assert json.loads((folder / "generation_config.json").read_text())["eos_token_id"] == [0, 9, 7, 2]


def test_a_second_run_does_nothing_and_other_settings_need_overwrite(tiny, tmp_path):
    command = ("export", tiny, "-o", tmp_path / "out")
    weights = tmp_path / "out" / "tiny" / "openvino_model.bin"
    assert ovship_json(*command, "--no-verify")["checks"] == []
    written = weights.stat().st_mtime_ns
    again = ovship_json(*command)
    assert again["up_to_date"]
    assert again["checks"], "the checks that were skipped before must run now"
    assert "--overwrite" in refusal(*command, "--weight-format", "fp16")
    assert weights.stat().st_mtime_ns == written
    replaced = ovship_json(*command, "--weight-format", "fp16", "--overwrite", "--no-verify")
    assert replaced["recipe"]["weight_format"] == "fp16"


def test_changed_weights_are_no_finished_export(tiny, tmp_path):
    options = api.ExportOptions(verify=False)
    api.export(tiny, tmp_path / "out", options)
    edit_tensors(tiny, lambda tensors: tensors["lm_head.weight"].mul_(2))
    with pytest.raises(api.InputError, match="other content"):
        api.export(tiny, tmp_path / "out", options)


def truncate(folder):
    os.truncate(folder / "model.safetensors", (folder / "model.safetensors").stat().st_size - 100)


DAMAGE = {
    "is truncated": truncate,
    "model.norm.weight is missing": lambda folder: edit_tensors(folder, lambda t: t.pop("model.norm.weight")),
    "holds NaN": lambda folder: edit_tensors(folder, lambda t: t["lm_head.weight"][5].fill_(float("nan"))),
    "has no tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
    "could not be converted": lambda folder: (folder / "tokenizer.json").write_text("{}"),
    "has no weights": lambda folder: (folder / "model.safetensors").unlink(),
    "not valid JSON": lambda folder: (folder / "config.json").write_text("{"),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint_gives_one_message_and_leaves_nothing(message, tiny, tmp_path):
    DAMAGE[message](tiny)
    errors = ovship("export", tiny, "-o", tmp_path / "out", status=2).stderr
    assert errors.count("error: ") == 1
    assert message in errors
    assert leftovers(tmp_path / "out") == []


def test_a_failed_check_keeps_the_old_model(tiny, tmp_path):
    report = api.export(tiny, tmp_path / "out", api.ExportOptions(verify=False)).folder / "ovship.json"
    before = report.read_bytes()
    (tiny / "chat_template.jinja").write_text("{{ raise_exception('no') }}")
    assert "chat template" in refusal("export", tiny, "-o", tmp_path / "out", "--overwrite", status=1)
    assert report.read_bytes() == before


def test_files_with_a_bom_and_crlf_give_the_same_export(tiny, tiny_repository, tmp_path):
    for path in tiny.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (tiny / "chat_template.jinja").write_text("\ufeff" + CHAT_TEMPLATE)
    files = api.export(tiny, tmp_path / "out", api.ExportOptions(verify=False)).report.files
    clean = json.loads((tiny_repository / "tiny" / "ovship.json").read_text())["files"]
    assert {name: file.model_dump() for name, file in files.items()} == clean


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(sent, tmp_path):
    with background([*OVSHIP, "export", SMOL, "-o", tmp_path], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: list(tmp_path.rglob("openvino_model.bin")))
        process.send_signal(sent)
        errors = process.stderr.read()
        assert process.wait() == 130
    assert errors.endswith("error: interrupted\n")
    assert "Traceback" not in errors
    assert leftovers(tmp_path) == []


def test_a_small_disk_is_refused_before_the_work(tmp_path):
    require_mount_namespaces()
    script = f'mount -t tmpfs -o size=20m none {tmp_path} && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    assert "not enough disk space" in refusal("export", SMOL, "-o", tmp_path, prefix=prefix, status=1)


def test_a_disk_that_fills_during_the_work_is_explained(tiny, tmp_path, monkeypatch):
    from ovship.export import direct

    real = direct.write_hashed
    monkeypatch.setattr(direct, "write_hashed", lambda _, chunks: real(Path("/dev/full"), chunks))
    with pytest.raises(api.OvshipError, match="the disk is full"):
        api.export(tiny, tmp_path / "out")
    assert leftovers(tmp_path / "out") == []


@pytest.mark.parametrize("name", ["../up", "/abs", "a/../../b", ".ovship", "config.json", "a\nb", 'q"uote', ""])
def test_a_name_cannot_leave_the_repository(name, tiny, tmp_path):
    with pytest.raises(api.InputError, match="cannot be a model's name"):
        api.export(tiny, tmp_path / "out", api.ExportOptions(name=name))
    assert published(tmp_path) == ["tiny"]


def test_overwrite_never_replaces_the_source_or_other_files(tiny, tmp_path):
    options = api.ExportOptions(overwrite=True)
    with pytest.raises(api.InputError, match="would replace the source"):
        api.export(tiny, tmp_path, options)
    (notes := tmp_path / "out" / "tiny" / "notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(api.InputError, match="something other than an exported model"):
        api.export(tiny, tmp_path / "out", options)
    assert notes.read_text() == "mine"


def test_a_link_out_of_the_checkpoint_is_not_shipped_as_its_licence(tiny, tmp_path):
    (tmp_path / "secret").write_text("key")
    (tiny / "LICENSE").symlink_to(tmp_path / "secret")
    assert "LICENSE" not in api.export(tiny, tmp_path / "out", api.ExportOptions(verify=False)).report.files


def test_a_draft_model_is_exported_beside_its_main_model(tiny, tmp_path):
    result = api.export(tiny, tmp_path / "out", api.ExportOptions(draft_source=str(tiny), draft_name="small"))
    options = read_graph(result.folder / "graph.pbtxt").options
    assert (options["draft_models_path"], options["enable_prefix_caching"]) == ("./small", False)
    assert {"small/openvino_model.bin", "small/openvino_tokenizer.xml"} < result.report.files.keys()


@pytest.mark.parametrize(
    ("options", "groups"),
    [({"weight_format": "int4"}, "64"), ({"weight_format": "int4", "target_device": "GPU"}, None), ({}, None)],
)
def test_wider_activation_groups_go_only_with_int4_on_the_cpu(options, groups, tiny, tmp_path):
    folder = api.export(tiny, tmp_path / "out", api.ExportOptions(verify=False, **options)).folder
    assert read_graph(folder / "graph.pbtxt").plugin_config.get("DYNAMIC_QUANTIZATION_GROUP_SIZE") == groups


def test_ir_whose_weights_link_out_of_its_folder_is_refused(tiny_repository, tmp_path):
    source = shutil.copytree(tiny_repository / "tiny", tmp_path / "source")
    (source / "openvino_model.bin").rename(tmp_path / "secret")
    (source / "openvino_model.bin").symlink_to(tmp_path / "secret")
    with pytest.raises(api.InputError, match="leads out of"):
        api.export(source, tmp_path / "out")
