import json
import os
import shutil
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship import api
from ovship.api import images
from ovship.modelcar import bases, contents, host_base
from ovship.modelcar.stock_runtime import rebased
from ovship.oci import layer_writer
from ovship.oci.layer import Member, tar_chunks, tar_size
from ovship.repository.graph_file import read_graph
from support.commands import ovship, program, refusal, run
from support.images import (
    INIT_SCRIPT,
    files_under,
    make_image,
    remote_manifest,
    shell_layer,
    small_model,
    tar_of,
    unpacked,
)

HOST = api.ImageOptions(base="host")


def test_other_tools_unpack_the_same_files_with_modes_that_any_user_can_read(store, tmp_path):
    source = small_model(tmp_path / "source")
    (source / "m" / "graph.pbtxt").chmod(0o600)
    api.pack(source, "m:1", HOST, store=store)
    root, config = unpacked(f"oci:{store.layout}:m:1", tmp_path)
    assert files_under(root / "models") == files_under(source)
    assert {path.stat().st_mode & 0o777 for path in (root / "models").rglob("*")} == {0o644, 0o755}
    image = json.loads(run("skopeo", "inspect", "--config", f"oci:{store.layout}:m:1"))
    assert image["config"]["User"] == "5000:5000"
    assert "Entrypoint" not in image["config"]
    assert len(image["history"]) == len(image["rootfs"]["diff_ids"])
    assert config["process"]["args"] == ["sh"]


def test_file_times_do_not_reach_the_digest_and_content_does(store, tmp_path):
    source = small_model(tmp_path / "source")
    before = api.pack(source, "m:1", HOST, store=store).digest
    os.utime(source / "m" / "weights.bin", (1, 1))
    assert api.pack(source, "m:2", HOST, store=store).digest == before
    (source / "m" / "graph.pbtxt").write_text("# second")
    assert api.pack(source, "m:2", HOST, store=store).digest != before


def test_the_host_base_works_without_busybox(tmp_path):
    (tmp_path / "base.tar").write_bytes(b"".join(tar_chunks(host_base.system_members())))
    with tarfile.open(tmp_path / "base.tar") as archive:
        archive.extractall(tmp_path / "root", filter="data")
    small_model(tmp_path / "root" / "models")
    if os.geteuid():
        pytest.skip("chroot needs root")
    subprocess.run([program("chroot"), tmp_path / "root", "/bin/sh", "-c", INIT_SCRIPT], check=True)


def test_a_base_comes_from_a_layout_or_a_registry_and_loses_its_entrypoint(registry, store, tmp_path):
    api.pack(small_model(tmp_path / "first", b"1"), "base", HOST, store=store)
    run("umoci", "config", "--image", f"{store.layout}:base:latest", "--tag", "it", "--config.entrypoint", "/bin/ls")
    copy = ("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", f"oci:{store.layout}:it")
    run(*copy, "--format", "v2s2", f"docker://{registry}/bases/shell:1")
    source = small_model(tmp_path / "source")
    for index, base in enumerate([f"oci-layout:{store.layout}:it", f"{registry}/bases/shell:1"]):
        (work := tmp_path / str(index)).mkdir()
        ovship("pack", source, "-t", "m:1", "--base", base, "--plain-http", "--layout", work / "out")
        root, config = unpacked(f"oci:{work}/out:m:1", work)
        assert config["process"]["args"] == ["sh"]
        assert (root / "models" / "m" / "weights.bin").stat().st_size == 1_500_000


def test_an_unreachable_default_base_falls_back_but_is_never_pushed(registry, store, tmp_path, monkeypatch):
    monkeypatch.setattr(bases, "DEFAULT_BASE", f"{registry}/absent:1")
    source, tag = small_model(tmp_path / "source"), f"{registry}/fallback:1"
    api.pack(source, tag, store=store)
    with pytest.raises(api.InputError, match="this machine's own shell"):
        api.push(tag, store=store)
    with pytest.raises(api.OvshipError, match="not found"):
        api.pack(source, tag, api.ImageOptions(base=f"{registry}/absent:1"), store=store)


def test_what_cannot_be_an_image_is_refused(tmp_path):
    source = small_model(tmp_path / "source")
    assert "names no registry" in refusal("pack", source, "-t", "m:1", "--base", "host", "--push")
    assert "not an image reference" in refusal("pack", source, "-t", "Upper/Case", "--base", "host")
    assert "neither empty nor" in refusal("pack", source, "-t", "m", "--base", "host", "--layout", source / "m")
    (tmp_path / "empty").mkdir()
    assert "holds no files" in refusal("pack", tmp_path / "empty", "-t", "m", "--base", "host")
    (tmp_path / "secret").write_text("key")
    (source / "link").symlink_to(tmp_path / "secret")
    assert "leads out of" in refusal("pack", source, "-t", "m", "--base", "host")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compression": "xz"}, "--compression must be one of"),
        ({"device": "GPU"}, "--device needs --with-engine"),
        ({"sign": True}, "--sign needs --push"),
        ({"annotation": ["io.ovship.base=mine"]}, "--annotation takes KEY=VALUE"),
        ({"format": "modelpack"}, "--base does not go with"),
        ({"platform": "windows/amd64"}, "takes Linux platforms"),
        ({"platform": "linux/s390x"}, "the host base is for"),
        ({"with_engine": True}, "needs Python 3.11"),
    ],
)
def test_options_that_cannot_work_are_refused(store, tmp_path, options, cause):
    with pytest.raises(api.InputError, match=cause):
        api.pack(tmp_path, "m", api.ImageOptions(base="host", **options), store=store)


def test_two_platforms_share_the_model_layers(registry, store, tmp_path):
    base = make_image(tmp_path / "base", [shell_layer()], architectures=("amd64", "arm64"))
    source, tag = small_model(tmp_path / "source"), f"{registry}/platforms:1"
    image = api.pack(
        source, tag, api.ImageOptions(base=base, platform="linux/arm64, linux/amd64"), store=store, push=True
    )
    assert (
        api.pack(source, "m", api.ImageOptions(base=base, platform="linux/amd64,linux/arm64"), store=store).digest
        == image.digest
    )
    children = remote_manifest(tag)["manifests"]
    assert [child["platform"]["architecture"] for child in children] == ["amd64", "arm64"]
    first, second = (remote_manifest(f"{registry}/platforms@{child['digest']}") for child in children)
    assert first["layers"] == second["layers"]
    assert first["config"] != second["config"]
    info = images.inspect(tag, store=store, remote=True)
    assert (info.digest, info.platforms) == (image.digest, ["linux/amd64", "linux/arm64"])

    # Pushing back what was pulled must not cost the tag a platform.
    other = api.StoreOptions(layout=tmp_path / "other", plain_http=True)
    assert api.pull(tag, store=other).digest == api.push(tag, store=other).digest == image.digest
    with pytest.raises(api.InputError, match="lacks its platform"):
        api.push(tag, f"{registry}/platforms-copy:1", store=other)
    api.pull(tag, store=other, all_platforms=True)
    assert api.push(tag, f"{registry}/platforms-copy:1", store=other).digest == image.digest


def test_a_base_for_another_processor_or_with_no_shell_is_refused(store, tmp_path):
    source = small_model(tmp_path / "source")
    moved = tar_of(("bin/.wh.sh", b""), ("usr/local/bin/sh", tarfile.SYMTYPE, "../../../bin/./busybox"))
    api.pack(
        source,
        "m",
        api.ImageOptions(base=make_image(tmp_path / "ok", [shell_layer(), moved]), platform="linux/amd64"),
        store=store,
    )
    for layers, architecture, cause in (
        ([shell_layer()], "arm64", "is for linux/arm64, not linux/amd64"),
        ([tar_of(("bin/sh", b"not executable"))], "amd64", "has no sh, ls, ln, mkdir, sleep"),
        ([shell_layer(), tar_of(("bin/.wh.sleep", b""))], "amd64", "has no sleep on"),
        ([shell_layer(), tar_of(("bin/.wh..wh..opq", b""))], "amd64", "has no sh"),
        ([shell_layer(), tar_of(("bin/sh", tarfile.SYMTYPE, "/bin/sh"))], "amd64", "has no sh on"),
    ):
        base = make_image(tmp_path / "base", layers, architectures=(architecture,))
        with pytest.raises(api.InputError, match=cause):
            api.pack(source, "m", api.ImageOptions(base=base, platform="linux/amd64"), store=store)


def test_a_hub_snapshot_becomes_real_files_without_history_or_caches(store, tmp_path):
    cache = tmp_path / "hub" / "models--team--m"
    snapshot = cache / "snapshots" / "abc"
    for name in ("1/deep", ".git", ".cache/huggingface", "1/__pycache__", "empty"):
        (snapshot / name).mkdir(parents=True)
    (cache / "blobs").mkdir()
    (cache / "blobs" / "f00").write_bytes(b"weights")
    (snapshot / "1" / "deep" / "model.bin").symlink_to("../../../../blobs/f00")
    (snapshot / "latest").symlink_to("1")
    (snapshot / "README.md").write_bytes(b"\xef\xbb\xbf---\r\nlicense: other\r\nlicense_name: 'own-1.0'\r\n---\r\n")
    (snapshot / "config.json").write_text("not JSON")
    for name in (".git/config", ".cache/huggingface/token", "1/__pycache__/m.pyc"):
        (snapshot / name).write_text("private")
    api.pack(snapshot, "m:1", HOST, store=store)
    root, _ = unpacked(f"oci:{store.layout}:m:1", tmp_path)
    assert set(files_under(root / "models")) == {
        "1/deep/model.bin",
        "latest/deep/model.bin",
        "README.md",
        "config.json",
    }
    assert (root / "models" / "empty").is_dir()
    assert not any(path.is_symlink() for path in (root / "models").rglob("*"))
    assert images.inspect("m:1", store=store).annotations["org.opencontainers.image.licenses"] == "own-1.0"
    (snapshot / "1" / "loop").symlink_to("..")
    with pytest.raises(api.InputError, match="circular link"):
        api.pack(snapshot, "m:1", HOST, store=store)


def test_thousands_of_files_and_many_large_ones_stay_in_few_even_layers(store, tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "_OWN_LAYER_BYTES", 10_000)
    source = tmp_path / "source"
    for number in range(3000):
        (folder := source / f"{number % 30}" / ("long" * 40)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.bin").write_bytes(b"%d" % number * (20_000 if 100 <= number < 220 else 1))
    api.pack(source, "m:1", HOST, store=store)
    sizes = [layer["size"] for layer in images.inspect("m:1", store=store).layers]
    assert len(sizes) == 42
    assert max(sizes[1:41]) < 1.1 * min(sizes[1:41])
    api.pull("m:1", tmp_path / "out", store=store)
    assert files_under(tmp_path / "out") == files_under(source)
    monkeypatch.setattr(contents, "MAX_FILES", 2999)
    with pytest.raises(api.InputError, match="limit of 2,999 files"):
        api.pack(source, "m:1", HOST, store=store)


def test_the_header_of_a_file_over_8_gib_holds_its_size(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(9 << 30)
    header = b"".join(tar_chunks([Member("big", tmp_path / "big")], 0, 512))
    assert tarfile.TarInfo.frombuf(header, "utf-8", "strict").size == 9 << 30


@given(st.lists(st.binary(max_size=1200), max_size=3), st.integers(0, 6000), st.integers(0, 6000))
def test_any_range_of_a_layer_is_that_part_of_the_whole(files, start, end):
    members = [Member(f"a/{number}", content=content) for number, content in enumerate(files)]
    whole = b"".join(tar_chunks(members))
    assert len(whole) == tar_size(members)
    assert b"".join(tar_chunks(members, start, end)) == whole[start:end]


def test_unchanged_files_are_not_read_again_and_a_disguised_change_is_seen(store, tmp_path, monkeypatch):
    monkeypatch.setattr(layer_writer, "SETTLED_SECONDS", -1)
    weights = small_model(tmp_path / "source") / "m" / "weights.bin"
    first = api.pack(tmp_path / "source", "m:1", HOST, store=store).digest
    with monkeypatch.context() as patch:
        patch.setattr(layer_writer, "tar_chunks", None)
        assert api.pack(tmp_path / "source", "m:2", HOST, store=store).digest == first
    before = weights.stat()
    weights.write_bytes(b"x" * before.st_size)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert api.pack(tmp_path / "source", "m:2", HOST, store=store).digest != first


def test_one_model_gets_a_root_graph_that_follows_its_own(store, tiny_repository, tmp_path):
    first = api.pack(tiny_repository, "m:1", HOST, store=store)
    api.pull("m:1", out := tmp_path / "out", store=store)
    own, root = read_graph(out / "tiny" / "graph.pbtxt"), read_graph(out / "graph.pbtxt")
    assert root.options == {**own.options, "models_path": "./tiny"}
    assert (out / root.options["models_path"] / "openvino_model.xml").is_file()
    assert json.loads((out / "subconfig.json").read_text()) == {"model_config_list": []}
    assert api.pack(out, "m:2", HOST, store=store).digest == first.digest

    shutil.copytree(out / "tiny", out / "second")
    (out / "config.json").write_text(json.dumps({"mediapipe_config_list": [{"name": "tiny"}, {"name": "second"}]}))
    api.pack(out, "m:2", HOST, store=store)
    api.pull("m:2", tmp_path / "two", store=store)
    assert sorted(os.listdir(tmp_path / "two")) == ["config.json", "second", "tiny"]


def test_only_relative_paths_of_a_graph_are_moved():
    graph = """# models_path: "./"\nmodels_path: './', draft_models_path: "d" x: 'models_path: "./"' path: "/abs\""""
    assert rebased(graph, 'o/é"') == graph.replace("'./',", "'./o/\\303\\251\\042',").replace(
        '"d"', '"./o/\\303\\251\\042/d"'
    )
