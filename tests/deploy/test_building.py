import json
import shutil

import pytest
import yaml

from ovship import api
from ovship.api.builds import build_file
from ovship.api.images import inspect
from ovship.errors import InputError
from support.checkpoints import edit_json, make_checkpoint
from support.commands import ovship, ovship_json, refusal
from support.hub import mock_hub
from support.images import files_under
from support.kserve import container_of

HOST_BASE = api.ImageOptions(base="host")
PLAIN = api.StoreOptions(plain_http=True)


def write(folder, *models, **defaults):
    path = folder / "ovship.yaml"
    path.write_text(yaml.safe_dump({"defaults": {"base": "host", "plain_http": True} | defaults, "models": models}))
    return path


def statuses(path, **options):
    return [outcome.error.message if outcome.error else outcome.status for outcome in build_file(path, **options)]


def test_a_fresh_runner_skips_what_the_registry_has(tiny, registry, tmp_path):
    models = [
        {"name": "a", "source": "acme/open", "tags": [f"{registry}/skip/a:v1", f"{registry}/skip/a:${{COMMIT}}"]},
        {"name": "b", "source": "acme/open", "weight_format": "fp16", "tags": f"{registry}/skip/b:v1"},
        {"name": "c", "source": "acme/open", "runtime": "vllm", "tags": f"{registry}/skip/c:v1"},
    ]
    path = write(tmp_path, *models, verify=False)

    def run(runner):
        with mock_hub(tiny, tmp_path / runner / "hub") as (env, fetched):
            env |= {"OVSHIP_HOME": str(tmp_path / runner), "COMMIT": runner}
            return ovship_json("build", "-f", path, "--push", env=env)["models"], fetched

    first, fetched = run("one")
    assert ([model["status"] for model in first], "model.safetensors" in fetched) == (["built"] * 3, True)
    second, fetched = run("two")
    assert [(model["status"], model["uploaded_bytes"]) for model in second] == [("skipped", 0)] * 3
    assert "model.safetensors" not in fetched
    assert [model["digest"] for model in second] == [model["digest"] for model in first]
    for tag in ("one", "two"):
        assert inspect(f"{registry}/skip/a:{tag}", store=PLAIN, remote=True).digest == first[0]["digest"]


def test_any_changed_input_is_built_again(tiny, tmp_path):
    model = {"source": "tiny", "tags": "changes:v1", "layout": "layout"}
    assert statuses(write(tmp_path, model, verify=False)) == ["built"]
    assert statuses(write(tmp_path, model, verify=False)) == ["skipped"]
    assert statuses(write(tmp_path, model)) == ["built"], "its checks had not run"
    for change in ({"annotation": "team=search"}, {"cache_size": 2, "verify": False}):
        model |= change
        assert statuses(write(tmp_path, model)) == ["built"]
    edit_json(tiny / "generation_config.json", top_k=7)
    assert statuses(tmp_path) == ["built"]
    assert statuses(tmp_path) == ["skipped"]


def test_one_failure_stops_no_other_and_the_job_is_told(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "broken")
    (tmp_path / "broken" / "model.safetensors").write_bytes(b"cut")
    path = write(
        tmp_path,
        {"name": "bad [x](y)", "source": "broken", "tags": "job-bad:v1"},
        {"name": "good", "source": "tiny", "tags": ["job-good:v1", "job-good:v2"]},
        verify=False,
    )
    digests, summary = tmp_path / "out" / "digests", tmp_path / "summary.md"
    summary.write_text("Earlier step\n")
    result = ovship_json(
        "build", "-f", path, "--digest-file", digests, env={"GITHUB_STEP_SUMMARY": str(summary)}, status=1
    )
    bad, good = result["models"]
    assert (bad["status"], good["status"]) == ("failed", "built")
    assert "model.safetensors" in bad["error"]["message"]
    assert "1 of 2 models failed" in result["error"]["message"]
    assert digests.read_text().split() == [f"job-good:{tag}@{good['digest']}" for tag in ("v1", "v2")]
    text = summary.read_text()
    assert text.startswith("Earlier step\n")
    assert "| bad \\[x\\](y) | **failed** |" in text
    assert f"| good | built | `job-good:v1`<br>`job-good:v2` | `{good['digest']}` |" in text
    assert "1 skipped" in ovship("build", "-f", path, "--only", "good").stdout
    assert ovship("build", "-f", path, "--list").stdout == "bad [x](y)\ngood\n"
    # One model gets the same image from the command line as from a file.
    ovship("build", tiny, "--name", "good", "-t", "alone", "--base", "host", "--no-verify", "--digest-file", digests)
    assert digests.read_text() == f"{good['digest']}\n"


def test_an_image_holds_only_its_own_sources(tiny, tmp_path):
    def names(*listed):
        sources = [{"source": "tiny", "name": name} for name in listed]
        assert statuses(write(tmp_path, {"name": "stack", "tags": "stack:v1", "sources": sources}, verify=False)) == [
            "built"
        ]
        return sorted(model["name"] for model in inspect("stack:v1").models)

    assert names("one", "two") == ["one", "two"]
    assert names("two") == ["two"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "SOURCE is missing"),
        (["acme/one"], "--tag is missing"),
        (["acme/one", "-f", "ovship.yaml"], "with -f, the file gives"),
        (["acme/one", "-t", "x", "--only", "a"], "need a build file"),
        (["-f", "absent.yaml"], "absent.yaml is missing"),
        (["acme/one", "-t", "x", "--digest-file", "."], "cannot be written"),
        (["acme/one", "-t", "x", "--runtime", "vllm", "--weight-format", "int4"], "packs the checkpoint as it is"),
    ],
)
def test_bad_arguments_are_named(arguments, message, tmp_path):
    assert message in refusal("build", *arguments, cwd=tmp_path)


def test_vllm_gets_the_checkpoint_and_nothing_else(tmp_path):
    source = make_checkpoint(tmp_path / "My Model", shard_size="100KB")
    wanted = files_under(source)
    for name in ("optimizer.pt", "credentials.json", "train.py"):
        (source / name).write_text("{}")
    (tmp_path / "secret").write_text("private")
    (source / "README.md").symlink_to(tmp_path / "secret")
    assert api.build(source, "raw:vllm", image=HOST_BASE, runtime="vllm").report is None
    api.pull("raw:vllm", tmp_path / "pulled")
    assert files_under(tmp_path / "pulled") == wanted
    result = ovship_json("manifests", "raw:vllm")
    assert (result["runtime"], result["name"]) == ("vllm", "my-model")
    assert {"--served-model-name=My Model", "--max-model-len=256"} < set(container_of(result["documents"])["args"])


def test_triton_gets_a_repository_whose_paths_hold_in_the_pod(tiny, tmp_path):
    api.build(tiny, "raw:triton", api.ExportOptions(name="acme/Tiny-1.0"), HOST_BASE, runtime="triton")
    api.pull("raw:triton", root := tmp_path / "pulled")
    (model,) = root.iterdir()
    assert 'backend: "vllm"' in (model / "config.pbtxt").read_text()
    inside = json.loads((model / "1" / "model.json").read_text())["model"].removeprefix("/mnt/models/")
    assert files_under(root / inside) == files_under(tiny)
    probe = container_of(ovship_json("manifests", "raw:triton")["documents"])["readinessProbe"]
    assert probe["httpGet"]["path"] == f"/v2/models/{model.name}/ready"


def test_a_damaged_checkpoint_is_not_packed(tiny):
    with (tiny / "model.safetensors").open("r+b") as file:
        file.truncate(50_000)
    with pytest.raises(InputError, match="truncated"):
        api.build(tiny, "raw:damaged", image=HOST_BASE, runtime="vllm")
