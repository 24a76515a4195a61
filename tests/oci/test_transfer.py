import pytest

from ovship import api
from support.commands import free_port, ovship, ovship_json, refusal
from support.images import files_under, remote_manifest, small_model
from support.registries import PASSWORD, docker_login, docker_registry, token_front

PUSH = ("--base", "host", "--push", "--plain-http")


def test_a_changed_graph_uploads_kilobytes_and_a_pull_gives_the_same_files(registry, tmp_path):
    source, tag = small_model(tmp_path / "source"), f"{registry}/team/m:1"
    first = ovship_json("pack", source, "-t", tag, *PUSH)
    assert first["uploaded_bytes"] > 1_500_000
    assert ovship_json("push", tag, "--plain-http")["uploaded_bytes"] == 0
    (source / "m" / "graph.pbtxt").write_text("# second")
    second = ovship_json("pack", source, "-t", tag, *PUSH)
    assert 0 < second["uploaded_bytes"] < 100_000
    assert remote_manifest(tag)["mediaType"] == "application/vnd.oci.image.manifest.v1+json"
    pulled = ovship_json("pull", tag, "--plain-http", "--layout", tmp_path / "other", "-o", tmp_path / "out")
    assert pulled["digest"] == second["digest"]
    assert files_under(tmp_path / "out") == files_under(source)
    assert "not an empty folder" in refusal("pull", tag, "--plain-http", "-o", tmp_path / "out")


@pytest.fixture(params=["basic", "bearer"])
def guarded(request, registry, tmp_path):
    if request.param == "basic":
        with docker_registry(tmp_path, basic_auth=True) as host:
            yield host
    else:
        with token_front(registry) as (host, _):
            yield host


def test_stored_credentials_open_a_guarded_registry(guarded, tmp_path):
    source, tag = small_model(tmp_path / "source"), f"{guarded}/guarded:1"
    assert "no credentials are stored" in refusal("pack", source, "-t", tag, *PUSH, status=1)
    wrong = docker_login(tmp_path / "wrong", guarded, "Y2k6d3Jvbmc=")
    assert "with the credentials from" in refusal("push", tag, "--plain-http", env=wrong, status=1)
    login = docker_login(tmp_path / "right", guarded)
    done = ovship("push", tag, "--plain-http", env=login)
    assert PASSWORD not in done.stdout + done.stderr
    ovship("pull", tag, "--plain-http", "--layout", tmp_path / "other", "-o", tmp_path / "out", env=login)
    assert files_under(tmp_path / "out") == files_under(source)


def test_a_registry_that_fails_is_explained(registry, tmp_path):
    assert "--plain-http" in refusal("pull", f"{registry}/absent:1", status=1)
    assert "not found" in refusal("pull", f"{registry}/absent:1", "--plain-http", status=1)
    with pytest.raises(api.OvshipError, match="cannot reach"):
        api.pull(f"127.0.0.1:{free_port()}/m:1")
