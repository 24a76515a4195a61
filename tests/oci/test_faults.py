"""Pushes and pulls against registries that fail in the ways that real ones do."""

import os
import socket
import sys
import threading
import time
from email.utils import formatdate

import pytest

from ovship import api
from ovship.api import images
from ovship.modelcar.store import add_tag
from ovship.oci import limits, retry, upload
from ovship.oci.layout import Layout
from support.commands import background, ovship_json
from support.images import files_under, noise, small_model
from support.mock_registry import hang_up, mock_registry
from support.registries import docker_login, forward, token_front
from support.servers import http_server

CHUNK, WEIGHTS = 3_000_000, 10_000_000
HOST = api.ImageOptions(base="host")
SMALL_CHUNKS = f"from ovship.oci import upload; upload.CHUNK_BYTES = {CHUNK}; from ovship.cli.main import main; main()"


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch, tmp_path):
    monkeypatch.setattr(upload, "CHUNK_BYTES", CHUNK)
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.002)
    monkeypatch.setenv("OVSHIP_HOME", str(tmp_path / "home"))


@pytest.fixture
def mock():
    with mock_registry() as registry:
        yield registry


@pytest.fixture
def source(tmp_path):
    return small_model(tmp_path / "source", noise(WEIGHTS))


STORE = api.StoreOptions(plain_http=True)


def packed(source, host):
    return api.pack(source, f"{host}/m:1", HOST)


def assert_pulls(reference, source, tmp_path):
    api.pull(reference, tmp_path / "out", store=api.StoreOptions(layout=tmp_path / "other", plain_http=True))
    assert files_under(tmp_path / "out") == files_under(source)


def at(method, numbers, action, part=""):
    """A fault for the requests of one kind that have these numbers, from 1."""
    seen = []

    def fault(request):
        if request.command != method or part not in request.path:
            return False
        seen.append(request)
        if hit := len(seen) in numbers:
            action(request)
        return hit

    return fault


def refuse(status, headers=None):
    return lambda request: (request.read_body(), request.reply(status, headers=headers))


def weights_digest(image):
    return max(images.inspect(image.reference).layers, key=lambda layer: layer["size"])["digest"]


ALWAYS = range(1, 1000)


def test_chunks_follow_a_changing_location_and_the_tag_moves_last(mock, source, tmp_path):
    image = packed(source, mock.host)
    result = api.push(image.reference, store=STORE)
    assert mock.count("PATCH") == 4
    assert mock.log[-1] == ("PUT", "/v2/m/manifests/1")
    assert image.size < result.uploaded_bytes <= mock.received < image.size + 10_000
    assert mock.count("PUT", "manifests/sha256-") == 0, "this registry has the referrers API"
    attached = images.inspect(image.reference, store=STORE, remote=True).referrers
    assert [referrer["digest"] for referrer in attached] == [result.sbom]
    assert_pulls(image.reference, source, tmp_path)


def test_the_smallest_chunk_that_a_registry_names_is_kept_to(mock, source):
    mock.least_chunk = 6_000_000
    api.push(packed(source, mock.host).reference, store=STORE)
    assert mock.count("PATCH") == 2


def test_a_connection_that_is_cut_again_and_again_sends_no_byte_twice(mock, source, tmp_path):
    image = packed(source, mock.host)
    mock.fault = at("PATCH", range(1, 10), lambda request: (mock.take(request, 700_000), hang_up(request)))
    api.push(image.reference, store=STORE)
    assert mock.received < image.size + 10_000
    assert_pulls(image.reference, source, tmp_path)


def test_a_killed_push_is_resumed_by_a_new_process(mock, source, tmp_path):
    image, reached = packed(source, mock.host), threading.Event()
    mock.fault = at("PATCH", [3], lambda request: (mock.take(request, 1000), reached.set(), request.read_body()))
    with background([sys.executable, "-c", SMALL_CHUNKS, "push", image.reference, "--plain-http"]):
        assert reached.wait(120)
    assert ("m", "1") not in mock.manifests
    assert api.push(image.reference, store=STORE).uploaded_bytes < image.size - 2 * CHUNK
    assert_pulls(image.reference, source, tmp_path)


def test_the_real_registry_resumes_after_a_whole_chunk_and_restarts_after_a_cut_one(registry, source, tmp_path):
    def cut(request):
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection(registry.split(":")) as upstream:
            upstream.sendall(f"PATCH {request.path} HTTP/1.1\r\n{head}\r\n".encode() + request.rfile.read(CHUNK // 2))
            upstream.shutdown(socket.SHUT_WR)
            upstream.recv(1)
        hang_up(request)

    for name, action, most in (("whole", refuse(503), WEIGHTS - CHUNK), ("cut", cut, 2 * WEIGHTS)):
        (source / "m" / "weights.bin").write_bytes(noise(WEIGHTS, name))
        fault = at("PATCH", [3], action)
        with http_server(lambda request, fault=fault: fault(request) or forward(request, registry)) as host:
            reference = api.pack(source, f"{host}/{name}:1", HOST).reference
            with pytest.raises(api.OvshipError):
                api.push(reference, store=api.StoreOptions(plain_http=True, registry_retries=0))
            assert api.push(reference, store=STORE).uploaded_bytes < most
            assert_pulls(reference, source, tmp_path / name)


def test_an_upload_that_the_registry_has_forgotten_starts_again(mock, source, tmp_path):
    image = packed(source, mock.host)
    mock.fault = at(
        "PATCH", [2], lambda request: (mock.uploads.pop(request.path.split("?")[0][-16:]), refuse(503)(request))
    )
    api.push(image.reference, store=STORE)
    assert mock.count("PATCH") == 6
    assert_pulls(image.reference, source, tmp_path)


@pytest.mark.parametrize("action", [*map(refuse, (201, 400, 404, 405, 413, 416, 500)), hang_up])
def test_refused_chunks_give_way_to_one_put(mock, source, tmp_path, action):
    mock.fault = at("PATCH", ALWAYS, action)
    image = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True)
    assert 1 <= mock.count("PATCH") <= 4
    assert mock.uploads == {}
    assert_pulls(image.reference, source, tmp_path)


def test_a_lost_answer_to_the_last_request_sends_nothing_again(mock, source):
    image = packed(source, mock.host)

    def commit_silently(request):
        request.reply = lambda *_, **__: hang_up(request)
        mock.serve(request)

    mock.fault = at("PUT", [1], commit_silently, part=weights_digest(image))
    api.push(image.reference, store=STORE)
    assert mock.received < image.size + 10_000


@pytest.mark.parametrize("status", [429, 503])
def test_every_kind_of_request_is_tried_again(mock, source, tmp_path, status):
    failed = set()

    def fault(request):
        kind = (request.command, request.path.split("/")[3], "digest=" in request.path)
        if first := kind not in failed:
            failed.add(kind)
            refuse(status)(request)
        return first

    mock.fault = fault
    api.push(packed(source, mock.host).reference, store=STORE)
    assert_pulls(f"{mock.host}/m:1", source, tmp_path)
    assert {method for method, _, _ in failed} >= {"HEAD", "POST", "PATCH", "PUT", "GET"}


def test_the_wait_doubles_or_is_what_the_registry_asks(mock, monkeypatch):
    waits = []

    class Clock:
        def wait(self, seconds):
            waits.append(seconds)

    monkeypatch.setattr("ovship.oci.connection.Connection.backoff", lambda _: retry.Backoff(3, Clock()))
    for header in ("", "7", formatdate(time.time() + 500, usegmt=True)):
        mock.fault = at("GET", ALWAYS, refuse(429, {"Retry-After": header}))
        with pytest.raises(api.OvshipError, match=r"HTTP 429 \(tried 4 times\)"):
            api.pull(f"{mock.host}/m:1", store=STORE)
    assert waits[0] < waits[1] < waits[2] < 1
    assert waits[3:6] == [7, 7, 7]
    assert all(100 < wait <= 500 for wait in waits[6:])
    mock.fault = at("GET", ALWAYS, refuse(429, {"Retry-After": "86400"}))
    with pytest.raises(api.OvshipError, match="asks for a wait of 86400 s"):
        api.pull(f"{mock.host}/m:1", store=STORE)


def test_a_silent_registry_times_out(mock):
    mock.fault = at("GET", ALWAYS, lambda request: request.rfile.read(1))
    with pytest.raises(api.OvshipError, match="timed out"):
        api.pull(f"{mock.host}/m:1", store=api.StoreOptions(plain_http=True, registry_timeout=0.1))


def test_a_failed_push_leaves_the_old_tag(mock, source):
    api.push(packed(source, mock.host).reference, store=STORE)
    before = mock.manifests["m", "1"]
    (source / "m" / "graph.pbtxt").write_text("# second")
    mock.fault = at("POST", ALWAYS, refuse(503))
    with pytest.raises(api.OvshipError, match="HTTP 503"):
        api.push(packed(source, mock.host).reference, store=STORE)
    assert mock.manifests["m", "1"] == before


@pytest.mark.parametrize("claimed", [None, 3600])
def test_two_second_tokens_are_renewed_inside_a_blob(registry, source, tmp_path, monkeypatch, claimed):
    monkeypatch.setattr(upload, "CHUNK_BYTES", WEIGHTS // 12)
    with token_front(registry, lifetime=2, delay=0.15, claimed=claimed) as (host, granted):
        monkeypatch.setenv("DOCKER_CONFIG", docker_login(tmp_path / "docker", host)["DOCKER_CONFIG"])
        api.push(api.pack(source, f"{host}/tokens{claimed or ''}:1", HOST).reference, store=STORE, sbom=False)
    assert len(granted) > 1
    assert_pulls(f"{registry}/tokens{claimed or ''}:1", source, tmp_path)


def test_another_repository_mounts_the_blobs(registry, source, tmp_path, monkeypatch):
    with token_front(registry) as (host, granted):
        monkeypatch.setenv("DOCKER_CONFIG", docker_login(tmp_path / "docker", host)["DOCKER_CONFIG"])
        first = api.pack(source, f"{host}/mount/first:1", HOST, store=STORE, push=True)
        api.pack(source, f"{host}/mount/never-pushed:1", HOST)
        assert api.push(first.reference, f"{host}/mount/second:1", store=STORE).uploaded_bytes == 0
        assert "repository:mount/second:pull,push repository:mount/first:pull" in {s for _, s in granted.values()}
    assert_pulls(f"{registry}/mount/second:1", source, tmp_path)


def test_a_refused_mount_is_an_upload(mock, source):
    first = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True)
    mock.fault = at("POST", ALWAYS, refuse(403), part="mount=")
    assert api.push(first.reference, f"{mock.host}/n:1", store=STORE).uploaded_bytes > WEIGHTS


def test_a_pushed_image_gets_new_names_without_the_store(mock, source, tmp_path):
    image = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True)
    images.remove_images([image.reference])
    assert add_tag(image.reference, f"{mock.host}/n:2", STORE, remote=True).digest == image.digest
    assert mock.served == 0
    with mock_registry() as other:
        add_tag(image.reference, f"{other.host}/m:1", STORE, remote=True)
        assert_pulls(f"{other.host}/m:1", source, tmp_path)


def test_a_new_layer_is_on_its_way_before_it_is_hashed_and_a_known_one_is_not(mock, source, tmp_path, monkeypatch):
    patched, add_blob = threading.Event(), Layout.add_blob
    mock.fault = lambda request: request.command == "PATCH" and patched.set()

    def slow_add(layout, chunks, *rest):
        assert isinstance(chunks, list) or patched.wait(60)
        return add_blob(layout, chunks, *rest)

    monkeypatch.setattr(Layout, "add_blob", slow_add)
    image = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True)
    assert image.size < image.uploaded_bytes <= mock.received < image.size + 10_000
    mock.received = 0
    (source / "m" / "graph.pbtxt").write_text("# second")
    monkeypatch.setenv("OVSHIP_HOME", str(tmp_path / "a fresh machine"))
    api.pack(source, f"{mock.host}/m:2", HOST, store=STORE, push=True)
    assert mock.received < 100_000


def test_a_damaged_stored_blob_is_named(mock, source):
    image = packed(source, mock.host)
    with Layout().blob_path(weights_digest(image)).open("r+b") as file:
        file.write(b"rot")
    with pytest.raises(api.OvshipError, match="is missing or damaged"):
        api.push(image.reference, store=STORE)


def test_a_layer_over_a_known_limit_is_refused_with_the_format_that_fits(mock, tiny_repository, monkeypatch):
    image = api.pack(tiny_repository, f"{mock.host}/m:1", HOST)
    largest = max(layer["size"] for layer in images.inspect(image.reference).layers)
    for share, advice in ((0.7, "--weight-format int4"), (0.1, "no weight format would fit")):
        monkeypatch.setitem(limits._LAYER_LIMITS, mock.host, limits.LayerLimit("Mock", int(largest * share)))
        with pytest.raises(api.OvshipError, match="that Mock takes") as caught:
            api.push(image.reference, store=STORE)
        assert advice in caught.value.hint
    assert mock.log == []


def cut_download(mock, count):
    def action(request):
        content = mock.blobs["m", request.path.rpartition("/")[2]]
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) if mock.ranges else 0
        request.reply(206 if start else 200, content[start : start + count], {"Content-Length": len(content) - start})
        hang_up(request)

    return action


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_pull_resumes_in_the_same_run_and_in_the_next(mock, source, tmp_path, ranges):
    image = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True)
    mock.ranges, mock.fault = ranges, at("GET", [1, 2], cut_download(mock, 4 << 20), part=weights_digest(image))
    other = api.StoreOptions(layout=tmp_path / "other", plain_http=True, registry_retries=0)
    with pytest.raises(api.OvshipError, match="cannot reach"):
        api.pull(image.reference, store=other)
    assert images.list_images(store=other) == []
    assert_pulls(image.reference, source, tmp_path)
    assert (mock.served < WEIGHTS) == ranges


def test_a_pull_checks_every_digest_and_drops_a_bad_partial_file(mock, source, tmp_path):
    image = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True)
    other, digest = api.StoreOptions(layout=tmp_path / "other", plain_http=True), weights_digest(image)
    for kept, key, name in ((mock.blobs, digest, ":1"), (mock.manifests, image.digest, f"@{image.digest}")):
        good = kept["m", key]
        kept["m", key] = good.replace(b"models", b"modelz").replace(b"host", b"hose")
        with pytest.raises(api.OvshipError, match="arrived damaged"):
            api.pull(f"{mock.host}/m{name}", store=other)
        kept["m", key] = good
    assert not Layout(other.layout).blob_path(digest).exists()
    (Layout(other.layout).downloads / digest[7:]).write_bytes(os.urandom(5000))
    assert_pulls(image.reference, source, tmp_path)


def test_a_stored_copy_never_passes_for_the_registrys_but_can_be_asked_for(mock, source, tmp_path):
    reference = api.pack(source, f"{mock.host}/m:1", HOST, store=STORE, push=True).reference
    (source / "m" / "graph.pbtxt").write_text("# other")
    other = api.StoreOptions(layout=tmp_path / "other", plain_http=True)
    local = api.pack(source, reference, HOST, store=other)
    for status, part in ((503, "/blobs/"), (503, ""), (404, "")):
        mock.fault = at("GET", ALWAYS, refuse(status), part=part)
        with pytest.raises(api.OvshipError, match=f"HTTP {status}") as caught:
            api.pull(reference, tmp_path / "out", store=other)
        assert not (tmp_path / "out").exists()
    assert api.pull(caught.value.hint.split()[-1], tmp_path / "out", store=other).digest == local.digest
    assert files_under(tmp_path / "out") == files_under(source)


def test_a_registry_that_takes_only_images_still_gets_the_image(mock, source):
    mock.fault = at("PUT", [2], refuse(400), part="/manifests/")
    result = ovship_json("pack", source, "-t", f"{mock.host}/m:1", "--base", "host", "--push", "--plain-http")
    assert result["sbom"] is None
    assert ("m", "1") in mock.manifests
