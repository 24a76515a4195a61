"""Other tools read what ovship writes."""

import gzip
import io
import json
import os
import select
import socket
import subprocess
import sys
import tarfile
import tempfile

import oras.client
import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from ovship import api
from ovship.api import images
from ovship.oci import compression
from support.checkpoints import SMOL
from support.commands import ovship, ovship_json, program, refusal, run
from support.images import files_under, make_image, noise, remote_manifest, shell_layer, small_model, tar_of, unpacked
from support.registries import PASSWORD, USER, docker_login, docker_registry


def fetch_as_kserve_does(reference, folder):
    """Unmodified oras-py, with each layer streamed through tarfile."""
    client = oras.client.OrasClient(insecure=True)
    for layer in client.get_manifest(reference)["layers"]:
        content = client.get_blob(reference, layer["digest"]).content
        with tarfile.open(
            fileobj=io.BytesIO(content), mode="r|gz" if "gzip" in layer["mediaType"] else "r|"
        ) as archive:
            for member in archive:
                if member.name.startswith("models/"):
                    archive.extract(member, folder, filter="data")
    return folder / "models"


@pytest.mark.parametrize("kind", ["none", "gzip", "zstd"])
def test_every_compression_is_read_by_other_tools(registry, store, tmp_path, kind):
    source, tag = small_model(tmp_path / "source", noise(1_500_000) + bytes(3_000_000)), f"{registry}/{kind}:1"
    options = api.ImageOptions(base="host", compression=kind, archive=tmp_path / "m.tar")
    image = api.pack(source, tag, options, store=store, push=True)
    info = images.inspect(tag, store=store)
    assert (info.compression, info.layers[1]["size"] < 2_000_000) == (kind, kind != "none")
    api.pull(tag, tmp_path / "out", store=api.StoreOptions(layout=tmp_path / "other", plain_http=True))
    assert files_under(tmp_path / "out") == files_under(source)
    assert run("crane", "digest", tag).strip() == image.digest
    run("crane", "export", tag, tmp_path / "flat.tar")
    with tarfile.open(tmp_path / "flat.tar") as archive:
        assert archive.extractfile("models/m/weights.bin").read() == (source / "m" / "weights.bin").read_bytes()
    if kind != "zstd":
        assert files_under(fetch_as_kserve_does(tag, tmp_path / "fetched")) == files_under(source)
    # Podman checks each layer against the config's digest of its plain tar.
    with tempfile.TemporaryDirectory() as state:  # Podman wants a short path
        podman = ("podman", "--root", f"{state}/root", "--runroot", f"{state}/run", "--storage-driver=vfs")
        assert tag in run(*podman, "load", "--input", tmp_path / "m.tar")


@pytest.mark.slow
def test_a_file_over_8_gib_is_packed_in_flat_memory_and_read_by_crane(registry, tmp_path):
    (source := tmp_path / "source").mkdir()
    with (source / "big").open("wb") as file:
        file.truncate(9 << 30)
    report = "import re; print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    pack = (
        "pack",
        source,
        "-t",
        f"{registry}/big:1",
        "--base",
        "host",
        "--compression",
        "zstd",
        "--push",
        "--plain-http",
    )
    said = run(sys.executable, "-c", f"from ovship.cli.main import main; main(); {report}", *pack)
    assert int(said.split()[-1]) < 150_000
    assert f"{9 << 30} " in run("sh", "-c", f"{program('crane')} export {registry}/big:1 - | tar -tv")


@given(st.lists(st.binary(max_size=300), max_size=8), st.sampled_from(["gzip", "zstd"]))
def test_compression_round_trips_and_ignores_how_the_input_is_cut(chunks, kind):
    packed = b"".join(compression.compressed(chunks, kind))
    assert compression.decompressed([packed]).read() == b"".join(chunks)
    assert packed == b"".join(compression.compressed([b"".join(chunks)], kind))
    assert kind == "zstd" or gzip.decompress(packed) == b"".join(chunks)


@pytest.mark.parametrize("kind", ["gzip", "zstd"])
def test_compressed_bytes_do_not_depend_on_the_cores(monkeypatch, kind):
    results = set()
    for threads in (1, 4):
        monkeypatch.setattr(compression, "_THREADS", threads)
        results.add(b"".join(compression.compressed([noise(100_000)] * 90, kind)))
    assert len(results) == 1


def test_an_archive_is_both_dockers_and_ocis_and_replaces_only_an_archive(store, tmp_path):
    base = make_image(tmp_path / "base", [shell_layer()], architectures=("amd64", "arm64"))
    source = small_model(tmp_path / "source")
    api.pack(source, "m:1", api.ImageOptions(base=base, platform="linux/amd64,linux/arm64"), store=store)
    for transport in ("docker-archive", "oci-archive"):
        ovship("save", "m:1", "-o", tmp_path / "m.tar", "--layout", store.layout)
        (work := tmp_path / transport).mkdir()
        root, _ = unpacked(f"{transport}:{tmp_path}/m.tar:m:1", work)
        assert files_under(root / "models") == files_under(source)
    for content in (b"notes", tar_of(("manifest.json", b"{}")), tar_of(("w", bytes(5000)))[:2000]):
        (tmp_path / "mine.tar").write_bytes(content)
        with pytest.raises(api.InputError, match="is not an image archive"):
            images.save("m:1", tmp_path / "mine.tar", store=store)
        assert (tmp_path / "mine.tar").read_bytes() == content


def test_what_a_killed_save_left_is_cleared_by_the_next(store, tmp_path):
    api.pack(small_model(tmp_path / "source"), "m:1", api.ImageOptions(base="host"), store=store)
    (folder := tmp_path / "out").mkdir()
    for name in ("left.tar", "left.lock", "in-use.tar"):
        (folder / f".ovship-{name}").touch()
    with FileLock(folder / ".ovship-in-use.lock"):
        ovship("save", "m:1", "-o", folder / "m.tar", "--layout", store.layout)
        assert {path.name for path in folder.iterdir()} == {"m.tar", ".ovship-in-use.tar", ".ovship-in-use.lock"}


def test_a_modelpack_has_a_layer_for_each_file(registry, store, tiny_repository, tmp_path):
    tag = f"{registry}/modelpack:1"
    api.pack(tiny_repository, tag, api.ImageOptions(format="modelpack"), store=store, push=True)
    manifest = remote_manifest(tag)
    assert manifest["artifactType"] == "application/vnd.cncf.model.manifest.v1+json"
    kinds = {layer["annotations"]["org.cncf.model.filepath"]: layer["mediaType"] for layer in manifest["layers"]}
    assert set(kinds) == set(files_under(tiny_repository))
    assert kinds["tiny/openvino_model.bin"] == "application/vnd.cncf.model.weight.v1.tar"
    assert kinds["tiny/config.json"] == "application/vnd.cncf.model.weight.config.v1.tar"
    config = json.loads(run("crane", "blob", f"{registry}/modelpack@{manifest['config']['digest']}"))
    assert config["modelfs"]["diffIds"] == [layer["digest"] for layer in manifest["layers"]]
    assert (config["descriptor"]["name"], config["config"]["precision"]) == ("tiny", "int8")
    assert images.inspect(tag, store=store, remote=True).format == "modelpack"
    api.pull(tag, tmp_path / "out", store=api.StoreOptions(layout=tmp_path / "other", plain_http=True))
    assert files_under(tmp_path / "out") == files_under(tiny_repository)


def test_the_bill_of_materials_is_under_the_fallback_tag_once(registry, store, smol_repository):
    tag = f"{registry}/bill:1"
    image = api.pack(smol_repository, tag, api.ImageOptions(base="host"), store=store, push=True)
    assert api.push(tag, store=store).sbom == image.sbom
    (listed,) = remote_manifest(f"{registry}/bill:{image.digest.replace(':', '-')}")["manifests"]
    assert (listed["digest"], listed["artifactType"]) == (image.sbom, "application/vnd.cyclonedx+json")
    referrer = remote_manifest(f"{registry}/bill@{image.sbom}")
    assert referrer["subject"]["digest"] == image.digest
    bill = json.loads(run("crane", "blob", f"{registry}/bill@{referrer['layers'][0]['digest']}"))
    assert bill == ovship_json("inspect", tag, "--sbom", "--plain-http")

    model, report = bill["components"][0], json.loads((smol_repository / "smol" / "ovship.json").read_text())
    assert model["pedigree"]["ancestors"][0]["purl"] == f"pkg:huggingface/{SMOL}@{report['source']['revision']}"
    assert model["licenses"] == [{"license": {"id": "Apache-2.0"}}]
    properties = {entry["name"]: entry["value"] for entry in model["properties"]}
    assert properties["ovship:recipe:weight_format"] == "int8"
    assert all(properties[f"ovship:checks:{check['name']}"] == check["status"] for check in report["checks"])
    text = ovship("inspect", tag, "--plain-http").stdout
    assert all(part in text for part in (SMOL, "apache-2.0", "cyclonedx", "in its registry"))
    images.remove_images([tag], store=store)


def test_cosign_verifies_a_key_signature_that_no_public_log_has_seen(store, tmp_path):
    (tmp_path / "root.json").write_text('{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}')
    with docker_registry(tmp_path, basic_auth=True, tls=True) as host, socket.create_server(("127.0.0.1", 0)) as proxy:
        # Whatever cosign sent beyond loopback would arrive at the proxy.
        env = {
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}",
            "NO_PROXY": "127.0.0.1",
            "HOME": str(tmp_path),
        }
        env |= {name.lower(): value for name, value in env.items()} | {"COSIGN_PASSWORD": "key's"}
        run("cosign", "generate-key-pair", cwd=tmp_path, env=os.environ | env)
        login = {"OVSHIP_REGISTRY": host, "OVSHIP_REGISTRY_USERNAME": USER, "OVSHIP_REGISTRY_PASSWORD": PASSWORD}
        tag, trust = f"{host}/signed:1", ("--ca-file", tmp_path / "ca.crt")
        pack = ("pack", small_model(tmp_path / "source"), "-t", tag, "--base", "host", "--push", *trust)
        sign = ("--sign", "--sign-key", tmp_path / "cosign.key")
        assert "cosign could not sign" in refusal(
            *pack, *sign, env=env | login | {"COSIGN_PASSWORD": "wrong"}, status=1
        )
        assert "not found" in refusal("inspect", tag, "--remote", *trust, env=login, status=1)

        def verifies():
            offline = ("--insecure-ignore-tlog", "--trusted-root", tmp_path / "root.json")
            command = [program("cosign"), "verify", "--key", tmp_path / "cosign.pub", *offline, tag]
            others = docker_login(tmp_path / "docker", host) | {"SSL_CERT_FILE": str(tmp_path / "ca.crt")}
            return subprocess.run(command, env=os.environ | env | others, timeout=120).returncode == 0

        ovship(*pack, env=login)
        assert not verifies()
        assert ovship_json("push", tag, *sign, *trust, env=env | login)["signed"]
        assert verifies()
        assert select.select([proxy], [], [], 0)[0] == []
