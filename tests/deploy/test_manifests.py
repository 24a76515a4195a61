import json
import re
import subprocess
import sys
from urllib.error import URLError
from urllib.request import urlopen

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ovship import api
from ovship.api.plans import plan
from ovship.deploy.manifests import make_manifests
from ovship.deploy.names import MAX_NAME_LENGTH, service_name
from ovship.deploy.options import DeployOptions
from ovship.deploy.writing import to_yaml
from ovship.errors import InputError, OvshipError
from ovship.sizing.quantities import MIB, parse_memory
from support.commands import OVSHIP, background, free_port, ovship, ovship_json, program, refusal, wait_until
from support.kserve import (
    DIGEST,
    RUNTIMES,
    VARIANTS,
    container_of,
    image,
    image_for,
    require_schema,
    served,
    validate,
    written,
)

HOST_BASE = api.ImageOptions(base="host")


def text_of(info, **options):
    return make_manifests(info, DeployOptions(**options)).text


def limit_of(documents):
    return parse_memory(container_of(documents)["resources"]["limits"]["memory"])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_runtime_is_valid_pinned_and_limited(runtime, variant):
    documents = written(image_for(runtime, "GPU"), runtime=runtime, **VARIANTS[variant])
    serving_runtime, service = documents[:2]
    validate(serving_runtime)
    validate(service)
    model = service["spec"]["predictor"]["model"]
    assert model["storageUri"].endswith(f"://registry.example.com/team/model@{DIGEST}")
    assert model["runtime"] == serving_runtime["metadata"]["name"]
    assert model["modelFormat"]["name"] == serving_runtime["spec"]["supportedModelFormats"][0]["name"]
    resources = container_of(documents)["resources"]
    gpu = "gpu.intel.com/i915" if runtime.startswith("ov") else "nvidia.com/gpu"
    assert resources["requests"].keys() == {"cpu", "memory", gpu}
    assert resources["requests"] == resources["limits"] == model["resources"]["limits"]


def test_the_schemas_refuse_an_unknown_field():
    documents = written(image())
    container_of(documents)["startupProbe"]["httpGet"]["route"] = "/"
    with pytest.raises(jsonschema.ValidationError, match="route"):
        validate(documents[0])


@pytest.mark.parametrize(
    ("device", "tag", "devices"),
    [
        ("CPU", "2025.4", {}),
        ("GPU", "2025.4-gpu", {"gpu.intel.com/i915": "1"}),
        ("HETERO:GPU.0,GPU.1", "2025.4-gpu", {"gpu.intel.com/i915": "2"}),
        ("NPU", "2025.4-gpu", {"npu.intel.com/accel": "1"}),
    ],
)
def test_the_server_suits_the_target_and_device(device, tag, devices):
    container = container_of(written(image(served(device=device))))
    assert container["image"] == f"openvino/model_server:{tag}"
    assert {key: value for key, value in container["resources"]["limits"].items() if "/" in key} == devices


def test_several_targets_get_the_newest_server():
    assert container_of(written(image(target="ovms-2025.0,ovms-2026.2")))["image"].endswith(":2026.2")


def test_probes_ask_for_each_model_and_allow_for_its_size():
    small, large = (container_of(written(image(served(weights_bytes=size)))) for size in (10**8, 4 * 10**10))
    assert small["readinessProbe"]["httpGet"]["path"] == "/v2/models/acme%2FChat-8B/ready"
    assert large["startupProbe"]["failureThreshold"] > 10 * small["startupProbe"]["failureThreshold"]
    urls = container_of(written(image(served("a"), served("b"))))["readinessProbe"]["exec"]["command"][-2:]
    assert urls == [f"http://127.0.0.1:8080/v2/models/{name}/ready" for name in "ab"]
    engine = container_of(written(image(served("a"), served("b")), runtime="ovship"))
    assert engine["readinessProbe"]["httpGet"]["path"] == "/v2/health/ready"


def test_ovms_gets_no_metrics_flag_where_its_config_has_them():
    assert "--metrics_enable" in container_of(written(image()))["args"]
    assert "--metrics_enable" not in container_of(written(image(monitoring=True)))["args"]


def test_a_lone_model_is_served_by_its_path():
    arguments = container_of(written(image(server_config=False), model_name="chat"))["args"]
    assert arguments[:2] == ["--model_path=/mnt/models", "--model_name=chat"]
    with pytest.raises(InputError, match="cannot serve one model's folder"):
        written(image(server_config=False, target="ovms-2025.0"))


def test_a_cache_that_the_graph_leaves_open_follows_the_release():
    old, new = (image(served(cache_gb=None), target=target) for target in ("ovms-2025.3", "ovms-2025.4"))
    assert limit_of(written(old)) - limit_of(written(new)) == (8 - 2) * 1024 * MIB
    assert "has no limit" in text_of(new)


def test_too_little_memory_names_the_cache_that_would_fit():
    with pytest.raises(OvshipError, match=r"8\.00 GiB KV cache.*--memory is 8\.00 GiB") as raised:
        written(image(served(cache_gb=8)), memory="8Gi")
    assert (raised.value.exit_status, raised.value.hint) == (1, "Build it again with --cache-size 1.")
    assert limit_of(written(image(), memory="9Gi")) == 9216 * MIB


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_mounts_and_shared_memory_suit_the_runtime(runtime):
    info = image_for(runtime)
    documents, is_volume = written(info, runtime=runtime), runtime in ("triton", "nim")
    uri = documents[1]["spec"]["predictor"]["model"]["storageUri"]
    assert uri.startswith("oci+native://" if is_volume else "oci://")
    assert ("Kubernetes 1.35" in text_of(info, runtime=runtime)) == is_volume
    assert ("Warning" in text_of(info, runtime=runtime, mount="modelcar")) == is_volume
    mounts = [mount["mountPath"] for mount in container_of(documents).get("volumeMounts", [])]
    assert mounts == ([] if runtime.startswith("ov") else ["/dev/shm"])


def test_openshift_fixes_no_user_and_the_daemon_set_pulls_the_same_image():
    assert "runAsUser: 5000" in text_of(image(), prepull=True)
    assert not re.search("runAs(User|Group)", text_of(image(), openshift=True, prepull=True))
    pod = written(image(), prepull=True, pull_secret=["login"])[2]["spec"]["template"]["spec"]
    assert (pod["containers"][0]["image"][-71:], pod["imagePullSecrets"]) == (DIGEST, [{"name": "login"}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"namespace": "Chat"}, "--namespace must be"),
        ({"name": "8b"}, "--name must be"),
        ({"pull_secret": ["a b"]}, "--pull-secret must be"),
        ({"cpu": "0"}, "--cpu must be"),
        ({"replicas": 3, "max_replicas": 2}, "at least --replicas"),
        ({"scale_target": 50}, "needs a --max-replicas"),
        ({"replicas": 0, "scale_metric": "cpu"}, "Knative scales by"),
        ({"format": "compose", "prepull": True}, "--prepull needs --format kserve"),
        ({"runtime_image": "not an image"}, "not an image reference"),
        ({"gpus": 2}, "no model in the image is for a GPU"),
        ({"model_name": "other"}, "cannot rename"),
        ({"runtime": "tgi"}, "--runtime must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        written(image(), **options)


def test_ovms_is_refused_an_arm_image():
    with pytest.raises(InputError, match="linux/arm64"):
        written(image(platforms=["linux/arm64"]))


@given(st.text(max_size=120), st.none() | st.from_regex(r"[a-z]{1,40}", fullmatch=True))
def test_any_id_gives_a_valid_name(text, namespace):
    name = service_name(text, namespace)
    assert re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name)
    assert len(name) <= MAX_NAME_LENGTH
    assert len(f"{name}-predictor-{namespace or ''}") <= 63


def test_names_stay_readable_and_apart():
    assert service_name("meta-llama/Llama-3.1-8B_Instruct") == "llama-3-1-8b-instruct"
    assert service_name("org/7B") == "model-7b"
    assert len({service_name(text) for text in ("x" * 60 + "a", "x" * 60 + "b", "模型", "模块")}) == 4


@given(st.text(min_size=1, max_size=40))
def test_a_name_cannot_change_the_documents(name):
    documents = written(image(served(name)), name="chat")
    assert [document["kind"] for document in documents] == ["ServingRuntime", "InferenceService"]
    assert documents[0].keys() == {"apiVersion", "kind", "metadata", "spec"}


def test_text_is_not_expanded_by_kubernetes_kserve_or_compose():
    options = {"runtime": "vllm", "model_name": "$(HOME){{.Name}}"}
    assert "--served-model-name=$$(HOME){{`{{`}}.Name}}" in container_of(written(image_for("vllm"), **options))["args"]
    command = written(image_for("vllm"), format="compose", **options)[0]["services"]["server"]["command"]
    assert "--served-model-name=$$(HOME){{.Name}}" in command
    assert to_yaml([{"a": ["y", "1e3", "0o17", "2Gi"]}]) == 'a:\n- "y"\n- "1e3"\n- "0o17"\n- 2Gi\n'


def test_compose_gives_a_gpu_its_device_and_group():
    info = image(served(device="GPU"))
    (compose,) = written(info, format="compose")
    model, server = compose["services"]["model"], compose["services"]["server"]
    assert (server["devices"], server["ports"]) == (["/dev/dri:/dev/dri"], ["127.0.0.1:8000:8080"])
    assert server["group_add"][0].startswith("${RENDER_GID:?")
    assert server["command"] == container_of(written(info))["args"]
    assert int(server["mem_limit"][:-1]) * MIB == limit_of(written(info))
    (volume,) = compose["volumes"]
    assert (model["volumes"], server["volumes"]) == ([f"{volume}:/models"], [f"{volume}:/mnt/models:ro"])


def test_compose_files_fit_the_specification(tmp_path):
    for runtime in RUNTIMES:
        text = text_of(image_for(runtime, "GPU"), runtime=runtime, format="compose", cpu="1500m")
        (tmp_path / f"{runtime}.yaml").write_text(text)
    require_schema("compose-spec", *tmp_path.glob("*.yaml"))


def test_the_docker_script_passes_each_word_as_it_is():
    def calls(script):
        stand_ins = "docker() { printf '%s\\0' \"$@\"; printf '\\1'; }; stat() { echo 109; echo 110; }\n"
        output = subprocess.run([program("sh")], input=stand_ins + script, capture_output=True, text=True, check=True)
        return [call.split("\0")[:-1] for call in output.stdout.split("\1")[:-1]]

    name = "it's $(echo x)\n`y`"
    fill, run = calls(text_of(image_for("vllm"), format="docker", model_name=name))
    assert f"registry.example.com/team/model@{DIGEST}" in fill
    assert f"--served-model-name={name}" in run
    assert " --shm-size 2048m --gpus 1 " in " ".join(run)
    assert "--device /dev/dri --group-add 109 " in " ".join(
        calls(text_of(image_for("ovms", "GPU"), format="docker"))[1]
    )


def test_the_limit_is_the_plans_and_follows_an_edited_graph(tiny, tmp_path):
    options = api.ExportOptions(cache_size=2, verify=False)
    folder = api.export(tiny, tmp_path / "models", options).folder

    def limit():
        digest = api.pack(folder.parent, "edited:v1", HOST_BASE).digest
        done = ovship("manifests", "edited:v1")
        assert "names no registry" in done.stderr
        assert digest in done.stdout
        return limit_of(list(yaml.safe_load_all(done.stdout)))

    before = limit()
    assert before == pytest.approx(plan(tiny, options).recommended.memory.total, abs=2 * MIB)
    graph = folder / "graph.pbtxt"
    graph.write_text(graph.read_text().replace("cache_size: 2", "cache_size: 5"))
    assert limit() - before == 3 * 1024 * MIB


def test_an_image_in_a_registry_needs_no_pull(tiny_repository, registry, tmp_path):
    tag = f"{registry}/manifests/tiny:v1"
    digest = api.pack(tiny_repository, tag, HOST_BASE, store=api.StoreOptions(plain_http=True), push=True).digest
    result = ovship_json("manifests", tag, "--plain-http", env={"OVSHIP_HOME": str(tmp_path)})
    assert (result["name"], result["image"]) == ("tiny", f"{registry}/manifests/tiny@{digest}")
    assert not list(tmp_path.rglob("blobs/*/*"))
    assert "OpenVINO IR" in ovship("manifests", tag, "--runtime", "vllm").stderr
    assert "manifests/absent" in refusal("manifests", f"{registry}/manifests/absent:v1", "--plain-http", status=1)


@pytest.mark.parametrize(("packed", "name"), [("repository", "acme/Tiny"), ("one folder", "probed")])
def test_the_engines_arguments_and_probes_work_against_it(tiny, tmp_path, packed, name):
    exported = api.export(tiny, tmp_path / "models", api.ExportOptions(name="acme/Tiny", verify=False))
    folder = exported.config_path.parent if packed == "repository" else exported.folder
    api.pack(folder, "probed:v1", HOST_BASE)
    documents = ovship_json("manifests", "probed:v1", "--runtime", "ovship")["documents"]
    (compose,) = ovship_json("manifests", "probed:v1", "--runtime", "ovship", "--format", "compose")["documents"]
    container, port = container_of(documents), str(free_port())
    *_, script, url = compose["services"]["server"]["healthcheck"]["test"]
    health_check = [sys.executable, "-c", script, url.replace(":8080/", f":{port}/")]
    assert subprocess.run(health_check, capture_output=True).returncode == 1
    # The same words, but on loopback and with this machine's folder.
    here = {"/mnt/models": folder, "0.0.0.0": "127.0.0.1", "8080": port}
    assert container["command"][0] == "ovship"
    assert here.keys() <= set(container["args"])

    def get(path):
        try:
            with urlopen(f"http://127.0.0.1:{port}{path}") as response:
                return response.read() or True
        except (URLError, ConnectionError):
            return None

    with background([*OVSHIP, *container["command"][1:], *(here.get(word, word) for word in container["args"])]):
        wait_until(lambda: get(container["startupProbe"]["httpGet"]["path"]))
        assert all(get(container[probe]["httpGet"]["path"]) for probe in ("readinessProbe", "livenessProbe"))
        assert b"# TYPE" in get(documents[0]["spec"]["annotations"]["prometheus.kserve.io/path"])
        assert json.loads(get("/v3/models"))["data"][0]["id"] == name
        assert get("/v2/models/other/ready") is None
        assert subprocess.run(health_check).returncode == 0
