import json
import os
import subprocess
import tarfile

import pytest

from ovship import api
from ovship.modelcar import bases, host_base
from ovship.oci.layer import tar_chunks
from support.commands import ovship, program, refusal, run
from support.images import INIT_SCRIPT, files_under, small_model, unpacked

HOST = api.ImageOptions(base="host")


@pytest.fixture
def store(tmp_path):
    return api.StoreOptions(layout=tmp_path / "store")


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
    with pytest.raises(api.OvshipError, match="cannot reach"):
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
