"""The engine's image, on a base made from this machine's own Python."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib import metadata
from pathlib import Path

import openai
import pytest

from ovship import api
from ovship.api import images
from ovship.modelcar import engine, host_base
from ovship.oci.layer import Member, tar_chunks
from ovship.oci.layout import Layout
from support.commands import background, free_port, ovship_json, program, require_mount_namespaces, run, wait_until
from support.images import INIT_SCRIPT, make_image

SYSTEM_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libz.so.1")
FOREIGN = ("PYTHONPATH=/opt/intel/openvino/python", "LD_LIBRARY_PATH=/opt/intel/openvino/lib:/drivers", "LANG=C.UTF-8")


def python_layer():
    python, library = Path(os.path.realpath(sys.executable)), Path(sysconfig.get_path("stdlib"))
    unneeded = {"site-packages", "test", "__pycache__", "idlelib", "tkinter", "ensurepip"}
    files = {
        Path(folder, name)
        for folder, _, names in os.walk(library)
        if unneeded.isdisjoint(Path(folder).relative_to(library).parts)
        for name in names
        if name.endswith((".py", ".so"))
    }
    linked = {Path(path) for each in (python, *files) if each.suffix != ".py" for path in host_base._libraries(each)}
    system = next(path.parent for path in linked if path.name == "libc.so.6")
    files |= {python, *linked, *(system / name for name in SYSTEM_LIBRARIES)}
    members = [Member(str(path).lstrip("/"), path) for path in files]
    return tar_chunks([*host_base.host_members(), *members, Member("usr/local/bin/python3", link_target=str(python))])


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    yield make_image(folder, [python_layer()], architectures=("amd64", "arm64"), environment=FOREIGN)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    yield api.StoreOptions(layout=(folder := tmp_path_factory.mktemp("engine")))
    shutil.rmtree(folder)


def names_in(layer, store):
    with tarfile.open(Layout(store.layout).blob_path(layer["digest"])) as archive:
        return archive.getnames()


def test_an_image_with_the_engine_answers_a_chat_and_is_still_a_modelcar(base, shared_store, smol_repository, tmp_path):
    require_mount_namespaces()
    api.pack(smol_repository, "both:1", api.ImageOptions(base=base, with_engine=True), store=shared_store)
    run("umoci", "unpack", "--image", f"{shared_store.layout}:both:1", tmp_path / "bundle")
    root, process = tmp_path / "bundle" / "rootfs", json.loads((tmp_path / "bundle/config.json").read_text())["process"]
    assert process["args"] == ["ovship", "serve", "/models", "--host", "0.0.0.0", "--port", "8000"]
    as_user = [program("chroot"), f"--userspec={process['user']['uid']}:{process['user']['gid']}", root]
    assert process["user"]["uid"] == 5000
    run(*as_user, "/bin/sh", "-c", INIT_SCRIPT)

    # The image's own command, except that it stays on loopback and takes a free port.
    port = free_port()
    command = [*process["args"], "--host", "127.0.0.1", "--port", port]
    mounts = 'for each in proc sys dev; do mount --rbind /$each "$0/$each" || exit; done; exec "$@"'
    container = [program("unshare"), "--mount", "sh", "-c", mounts, root, "env", "-i", *process["env"], *as_user]
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v3", api_key="none", max_retries=0)

    def answer():
        assert server.poll() is None
        try:
            question = [{"role": "user", "content": "What is the capital of France?"}]
            return client.chat.completions.create(model="smol", messages=question, temperature=0, max_tokens=30)
        except (openai.APIConnectionError, openai.InternalServerError):
            return None

    with background([*container, *command], start_new_session=True, stdin=subprocess.DEVNULL) as server:
        try:
            assert "Paris" in wait_until(answer, 240).choices[0].message.content
        finally:
            os.killpg(server.pid, 9)
    shutil.rmtree(tmp_path / "bundle")


def test_the_engines_own_image_holds_only_what_serving_needs(base, shared_store):
    ovship_json("engine-image", "-t", "engine:1", "--base", base, "--device", "gpu", "--layout", shared_store.layout)
    info = images.inspect("engine:1", store=shared_store)
    assert info.config["Cmd"][:3] + info.config["Cmd"][-2:] == ["ovship", "serve", "/mnt/models", "--device", "GPU"]
    assert "Entrypoint" not in info.config
    assert {"LD_LIBRARY_PATH=/drivers", "LANG=C.UTF-8"} <= set(info.config["Env"])
    assert not [entry for entry in info.config["Env"] if "openvino" in entry]
    packages = {name.split("/")[3] for name in names_in(info.layers[1], shared_store) if name.count("/") > 2}
    assert {"openvino_genai", "uvicorn"} <= packages
    assert not packages & {"torch", "transformers", "huggingface_hub", "uv", "pytest", "bin"}
    listed = {part["name"]: part.get("version") for part in info.sbom["components"]}
    assert listed["numpy"] == metadata.version("numpy")


def test_a_model_for_a_gpu_gets_the_base_with_drivers(base, shared_store, tiny_repository, tmp_path, monkeypatch):
    with_drivers = make_image(tmp_path / "gpu", [python_layer(), b"".join(tar_chunks([Member("drivers")]))])
    monkeypatch.setattr(engine, "ENGINE_BASES", {"CPU": base, "GPU": with_drivers})
    report = shutil.copytree(tiny_repository, tmp_path / "models") / "tiny" / "ovship.json"
    for device, layer_count in (("CPU", 1), ("GPU", 2)):
        report.write_text(json.dumps(json.loads(report.read_text()) | {"device": device}))
        api.pack(tmp_path / "models", "m:1", api.ImageOptions(with_engine=True), store=shared_store)
        layers = images.inspect("m:1", store=shared_store).layers
        assert "io.ovship.engine.packages" in layers[layer_count]["annotations"]


@pytest.mark.slow
def test_the_engine_is_reproducible_and_has_each_platforms_libraries(base, tmp_path):
    arguments = ("engine-image", "-t", "e:1", "--base", base, "--platform", "linux/amd64,linux/arm64")
    first = ovship_json(*arguments, "--layout", tmp_path / "first")
    second = ovship_json(*arguments, "--layout", tmp_path / "é second", umask=0o077, cwd=tmp_path)
    assert first["digest"] == second["digest"]
    names = []
    for path in Layout(tmp_path / "first").blob_paths():
        if path.stat().st_size > 100_000_000:
            with tarfile.open(path) as archive:
                names += [name for name in archive.getnames() if "_pyopenvino.cpython" in name]
    assert sorted("aarch64" in name for name in names) == [False, True]
