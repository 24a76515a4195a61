import base64
import json
import os
import ssl
import sys
import tempfile
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from ovship import api
from ovship.api import images
from ovship.oci.challenge import bearer_parameters
from ovship.oci.credentials import find_credentials
from ovship.oci.limits import layer_limit, may_take_chunks
from ovship.oci.reference import Reference
from ovship.oci.tls import private_authorities
from support.commands import ovship, ovship_json, refusal, run
from support.images import small_model
from support.mock_registry import mock_registry
from support.registries import BASIC, IDENTITY_TOKEN, PASSWORD, USER, docker_registry, private_authority, token_front
from support.servers import Handler, http_server

HOST = api.ImageOptions(base="host")
STORE = api.StoreOptions(plain_http=True)
HELPER = """
import json, pathlib, sys
path, text = pathlib.Path(__file__).with_suffix(".json"), sys.stdin.read()
kept = json.loads(path.read_text()) if path.exists() else {}
if sys.argv[1] == "store":
    kept[json.loads(text)["ServerURL"]] = json.loads(text)
elif text not in kept:
    sys.exit(print("credentials not found in native keychain") or 1)
elif sys.argv[1] == "get":
    print(json.dumps(kept[text]))
else:
    del kept[text]
path.write_text(json.dumps(kept))
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("DOCKER_CONFIG", "XDG_CONFIG_HOME", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    return path


def entry(user):
    return {"auth": base64.b64encode(f"{user}:pass:word\n".encode()).decode()}


def helper(home, name, kept=None):
    (path := home / f"docker-credential-{name}").write_text(f"#!{sys.executable}{HELPER}")
    path.chmod(0o755)
    path.with_suffix(".json").write_text(json.dumps(kept or {}))
    return path.with_suffix(".json")


def user_for(text):
    found = find_credentials(Reference.parse(text))
    return found and found.username


def test_each_source_hides_those_after_it(home, monkeypatch):
    def found_after(name, path=None):
        if path:
            write(home / path, {"auths": {"r.test": entry(name)}})
        assert user_for("r.test/m") == name

    assert user_for("r.test/m") is None
    write(home / ".dockercfg", {"r.test": entry("oldest")})
    found_after("oldest")
    found_after("docker", ".docker/config.json")
    assert find_credentials(Reference.parse("r.test/m")).secret == "pass:word"
    found_after("podman", ".config/containers/auth.json")
    found_after("runtime", "run/containers/auth.json")
    monkeypatch.setenv("DOCKER_CONFIG", str(home / "named"))
    found_after("named", "named/config.json")
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(home / "file.json"))
    found_after("file", "file.json")
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": {"r.test": {"username": "inline", "password": "p"}}}))
    found_after("inline")
    monkeypatch.setenv("OVSHIP_REGISTRY_USERNAME", "variable")
    monkeypatch.setenv("OVSHIP_REGISTRY_PASSWORD", "p")
    with pytest.raises(api.InputError, match="OVSHIP_REGISTRY is not set"):
        user_for("r.test/m")
    monkeypatch.setenv("OVSHIP_REGISTRY", "https://R.test/")
    found_after("variable")
    assert user_for("other.test/m") is None
    assert user_for("r.test:5000/m") is None


def test_keys_are_matched_as_docker_and_podman_write_them(home):
    keys = {"https://index.docker.io/v1/": "hub", "https://R.test/v2/": "url", "q.test": "host", "q.test/team": "team"}
    write(home / ".docker/config.json", {"auths": {key: entry(user) for key, user in keys.items()}})
    names = ("busybox", "docker.io/a/b", "r.test/m", "q.test/team/m", "q.test/teammate/m", "q.test.other/m")
    assert list(map(user_for, names)) == ["hub", "hub", "url", "team", "host", None]


def test_a_hosts_helper_comes_before_the_store_and_the_file(home):
    helper(home, "own", {"a.test": {"Username": "own", "Secret": "s"}})
    helper(home, "all", {host: {"Username": "all", "Secret": "s"} for host in ("a.test", "b.test")})
    auths = {host: entry("file") for host in ("a.test", "b.test", "c.test")}
    write(home / ".docker/config.json", {"auths": auths, "credHelpers": {"a.test": "own"}, "credsStore": "all"})
    assert [user_for(f"{name}.test/m") for name in "abcd"] == ["own", "all", "file", None]


@pytest.mark.parametrize("where", ["file", "helper"])
def test_an_identity_token_is_exchanged(registry, home, where):
    with token_front(registry) as (host, _):
        helper(home, "it", {host: {"Username": "<token>", "Secret": IDENTITY_TOKEN}})
        inline = {"auths": {host: entry("unused") | {"identitytoken": IDENTITY_TOKEN}}}
        write(home / ".docker/config.json", inline if where == "file" else {"credsStore": "it"})
        assert api.pack(small_model(home / "m"), f"{host}/identity/{where}:1", HOST, store=STORE, push=True).sbom


@pytest.mark.parametrize(
    ("header", "others"),
    [
        ('Bearer realm="https://t/a?b=c",scope="repository:m:pull,push"', {"scope": "repository:m:pull,push"}),
        ('Bearer realm="https://t/a?b=c",service="s", BASIC realm="Other, too"', {"service": "s"}),
        ('Negotiate, Basic realm="x", bearer Realm = "https://t/a?b=c", service=s', {"service": "s"}),
        ('Bearer service="",realm="https://t/a?b=c"', {"service": ""}),
    ],
)
def test_the_token_service_is_found_in_any_form_of_challenge(header, others):
    assert bearer_parameters(header) == {"realm": "https://t/a?b=c", **others}
    assert bearer_parameters(header.lower().replace("bearer", "other")) is None


def test_a_token_also_covers_the_scope_that_the_registry_names(home):
    mirror = "repository:mirror/m:pull"
    with mock_registry() as mock:

        def guard(request):
            url = urlsplit(request.path)
            if url.path == "/token":
                request.reply(200, {"token": "+".join(parse_qs(url.query)["scope"])})
            elif not request.headers.get("Authorization", "").endswith(f"pull,push+{mirror}"):
                request.read_body()
                challenge = f'Bearer realm="http://{mock.host}/token",scope="repository:m:pull {mirror}"'
                request.reply(401, headers={"WWW-Authenticate": f'Basic realm="tests", {challenge}'})
            else:
                return False
            return True

        mock.fault = guard
        api.pack(small_model(home / "m"), f"{mock.host}/m:1", HOST, store=STORE, push=True)
        assert ("m", "1") in mock.manifests


def test_a_certificate_folder_that_is_closed_to_this_user_is_passed_over(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("HOME", folder)
        (closed := Path(folder, ".docker")).joinpath("certs.d", "r.test").mkdir(parents=True)
        (closed / "certs.d" / "r.test" / "ca.crt").touch()
        closed.chmod(0)
        user = os.geteuid()
        os.seteuid(user or 65534)  # no folder is closed to root
        try:
            assert not [path for path in private_authorities("r.test", None) if path.is_relative_to(folder)]
        finally:
            os.seteuid(user)
            closed.chmod(0o700)


def test_a_broken_setup_is_named_when_access_is_denied(registry, home):
    with token_front(registry) as (host, _):
        for document, cause in (
            ({"credsStore": "absent"}, "docker-credential-absent is not on PATH"),
            ({"auths": {host: {"auth": "bm8gY29sb24="}}}, "not user:password in base64"),
            ({"auths": ["secret"]}, "not a valid credentials file"),
        ):
            write(home / ".docker/config.json", document)
            with pytest.raises(api.OvshipError, match=cause):
                api.pull(f"{host}/m:1", store=STORE)


def test_login_and_logout_over_tls_with_a_private_authority(home, monkeypatch):
    config = write(home / ".docker/config.json", {"auths": {"other.test": entry("kept")}, "psFormat": "table"})
    with docker_registry(home, basic_auth=True, tls=True) as host:
        login = ("login", host, "-u", USER, "--password-stdin")
        trust = ("--ca-file", home / "ca.crt")
        assert "--ca-file" in refusal(*login, input=PASSWORD, status=1)
        assert "denied access" in refusal(*login, *trust, input="wrong", status=1)
        assert host not in config.read_text(encoding="utf-8")
        done = ovship(*login, *trust, input=f"{PASSWORD}\r\n")
        assert PASSWORD not in done.stdout + done.stderr
        assert "--push --ca-file" in done.stdout
        assert json.loads(config.read_text())["auths"][host] == {"auth": BASIC}
        assert config.stat().st_mode & 0o077 == 0

        (certificates := home / ".config/containers/certs.d" / host).mkdir(parents=True)
        (certificates / "ca.crt").write_bytes((home / "ca.crt").read_bytes())
        image = api.pack(small_model(home / "m"), f"{host}/m:1", HOST, push=True)
        assert json.loads(run("skopeo", "inspect", f"docker://{host}/m:1"))["Digest"] == image.digest

        assert ovship_json("logout", host)["places"] == [str(config)]
        assert json.loads(config.read_text()) == {"auths": {"other.test": entry("kept")}, "psFormat": "table"}
        with pytest.raises(api.OvshipError, match="no credentials are stored"):
            images.inspect(image.reference, remote=True)
        with pytest.raises(api.InputError, match="holds no certificate"):
            images.inspect(image.reference, store=api.StoreOptions(ca_file=config), remote=True)


def test_login_uses_the_helper_and_replaces_a_login_that_would_hide_it(registry, home):
    kept = helper(home, "it")
    config = write(home / ".docker/config.json", {"credsStore": "it"})
    with token_front(registry) as (host, _):
        images.login(f"http://{host}/v2/", USER, PASSWORD, store=STORE)
        assert json.loads(kept.read_text())[host]["Secret"] == PASSWORD
        assert json.loads(config.read_text())["auths"] == {host: {}}
        write(home / "run/containers/auth.json", {"auths": {host: entry("stale")}})
        images.login(host, USER, PASSWORD, store=STORE)
        assert user_for(f"{host}/m") == USER
        images.logout(host)
        assert user_for(f"{host}/m") is None
    assert "--password-stdin" in refusal("login", host, "-u", USER)


def test_credentials_stay_with_the_registry_when_it_points_elsewhere(home):
    write_login = lambda host: write(home / ".docker/config.json", {"auths": {host: {"auth": BASIC}}})  # noqa: E731
    seen = []
    with (
        mock_registry() as mock,
        http_server(lambda request: (seen.append(request.headers), mock.serve(request))) as cdn,
    ):

        def guard(request):
            if request.headers.get("Authorization") != f"Basic {BASIC}":
                request.read_body()
                request.reply(401, headers={"WWW-Authenticate": 'Basic realm="tests"'})
            elif "/blobs/" in request.path:
                request.read_body()
                request.reply(307, headers={"Location": f"http://{cdn}{request.path}", "Set-Cookie": "id=1; Path=/"})
            else:
                return False
            return True

        mock.fault = guard
        write_login(mock.host)
        (home / ".netrc").write_text("default login netrc password secret")
        image = api.pack(small_model(home / "m"), f"{mock.host}/m:1", HOST, store=STORE, push=True)
        api.pull(image.reference, store=api.StoreOptions(layout=home / "other", plain_http=True))
    assert len(seen) > 10
    assert not [headers for headers in seen if "Authorization" in headers or "Cookie" in headers]


@pytest.mark.parametrize("header", ["Location", "WWW-Authenticate"])
def test_https_never_gives_way_to_http(home, header):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    store = api.StoreOptions(ca_file=private_authority(home))
    context.load_cert_chain(home / "server.pem", home / "server.key")
    with mock_registry() as plain, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://{plain.host}/v2/"
        status, value = (307, url) if header == "Location" else (401, f'Bearer realm="{url}"')
        server.answer = lambda request: request.reply(status, headers={header: value})
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        server.block_on_close = False
        with pytest.raises(api.OvshipError, match="which is not HTTPS"):
            api.pull(f"127.0.0.1:{server.server_port}/m:1", store=store)
        assert plain.log == []


@pytest.mark.parametrize(
    ("host", "name", "chunks"),
    [
        ("ghcr.io", "GHCR", False),
        ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", "Amazon ECR", False),
        ("europe-docker.pkg.dev", None, False),
        ("team.azurecr.io", "Azure Container Registry", True),
        ("ghcr.io.example.com", None, True),
    ],
)
def test_known_registries_are_told_by_their_host(host, name, chunks):
    reference = Reference.parse(f"{host}/team/m")
    assert (getattr(layer_limit(reference), "registry", None), may_take_chunks(reference)) == (name, chunks)
