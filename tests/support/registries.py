"""Debian's docker-registry on loopback, and a front for it that asks for bearer tokens."""

import base64
import http.client
import json
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from support.commands import background, free_port, program, run, wait_until
from support.servers import http_server

USER, PASSWORD = "ci", "s3cret:with a colon"
IDENTITY_TOKEN = "a refresh/token"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def private_authority(folder):
    """Writes ca.crt, and the certificate and key that it signs for 127.0.0.1."""
    common = ("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2")
    authority = ("-subj", "/CN=Test authority", "-addext", "keyUsage=keyCertSign")
    run("openssl", *common, *authority, "-keyout", "ca.key", "-out", "ca.crt", cwd=folder)
    leaf = ("-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key")
    run("openssl", *common, *leaf, *signed, "-keyout", "server.key", "-out", "server.pem", cwd=folder)
    return folder / "ca.crt"


@contextmanager
def docker_registry(folder, *, basic_auth=False, tls=False):
    port = free_port()
    config = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}", "relativeurls": True},
    }
    if basic_auth:
        import bcrypt

        (folder / "htpasswd").write_bytes(f"{USER}:".encode() + bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)))
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    if tls:
        private_authority(folder)
        config["http"]["tls"] = {"certificate": str(folder / "server.pem"), "key": str(folder / "server.key")}
    (folder / "registry.yml").write_text(json.dumps(config))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with background([program("docker-registry"), "serve", folder / "registry.yml"], stderr=subprocess.DEVNULL):
        wait_until(listens)
        yield f"127.0.0.1:{port}"


def docker_login(folder, host, auth=BASIC):
    """Returns the variables under which these credentials are found."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))
    return {"DOCKER_CONFIG": str(folder)}


def forward(request, upstream, body=None):
    """Pass a request on to the real registry, and its answer back."""
    connection = http.client.HTTPConnection(upstream)
    headers = {name: value for name, value in request.headers.items() if name != "Authorization"}
    connection.request(request.command, request.path, request.read_body() if body is None else body, headers)
    answer = connection.getresponse()
    kept = {name: value for name, value in answer.getheaders() if name not in ("Transfer-Encoding", "Date")}
    request.reply(answer.status, answer.read(), kept)
    connection.close()


@contextmanager
def token_front(upstream, *, lifetime=60, delay=0, claimed=None):
    """Docker's token flow, in front of a real registry. Yields its host and the tokens that it has granted."""
    granted = {}

    def answer(request):
        url = urlsplit(request.path)
        if url.path == "/token":
            form = parse_qs(request.read_body().decode() or url.query)
            refreshes = request.command == "POST" and form["grant_type"] == ["refresh_token"]
            if request.headers.get("Authorization") != f"Basic {BASIC}" and not (
                refreshes and form["refresh_token"] == [IDENTITY_TOKEN]
            ):
                return request.reply(401)
            token = secrets.token_hex()
            granted[token] = (time.monotonic() + lifetime, " ".join(form.get("scope", [])))
            return request.reply(
                200, {"access_token" if refreshes else "token": token, "expires_in": claimed or lifetime}
            )
        expiry, scope = granted.get(request.headers.get("Authorization", "").removeprefix("Bearer "), (0, ""))
        if time.monotonic() > expiry or (request.command not in ("GET", "HEAD") and "push" not in scope):
            request.read_body()
            challenge = f'Bearer realm="http://{request.headers["Host"]}/token",service="tests"'
            return request.reply(401, headers={"WWW-Authenticate": challenge})
        time.sleep(delay)
        return forward(request, upstream)

    with http_server(answer) as host:
        yield host, granted
