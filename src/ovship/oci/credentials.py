"""Finds a registry's credentials where CI, Docker and Podman keep them."""

import base64
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from ovship.errors import InputError, OvshipError
from ovship.files import read_json, read_text
from ovship.oci.reference import DOCKER_HUB, Reference
from ovship.report import first_problem

HOST_VARIABLE = "OVSHIP_REGISTRY"
USER_VARIABLE = "OVSHIP_REGISTRY_USERNAME"
PASSWORD_VARIABLE = "OVSHIP_REGISTRY_PASSWORD"
_INLINE_VARIABLE = "DOCKER_AUTH_CONFIG"
_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_IDENTITY_USER = "<token>"
_HELPER_SECONDS = 120


@dataclass(frozen=True)
class Credentials:
    username: str
    secret: str = field(repr=False)
    origin: str
    """Where they were found, for messages."""

    @property
    def is_identity_token(self) -> bool:
        return self.username == _IDENTITY_USER


class _Entry(BaseModel):
    auth: str | None = None
    username: str | None = None
    password: str | None = None
    identitytoken: str | None = None

    def credentials(self, origin: str) -> Credentials | None:
        if self.identitytoken:
            return Credentials(_IDENTITY_USER, self.identitytoken, origin)
        if not self.auth:
            return Credentials(self.username, self.password, origin) if self.username and self.password else None
        try:
            username, password = base64.b64decode(self.auth).decode().split(":", 1)
        except ValueError:
            raise InputError(f"{origin}: an `auth` value is not user:password in base64") from None
        # `echo user:password | base64` is how many of these are made.
        return Credentials(username, password.rstrip("\r\n"), origin)


class AuthFile(BaseModel):
    auths: dict[str, _Entry] | None = None
    helpers: dict[str, str] | None = Field(default=None, alias="credHelpers")
    store: str | None = Field(default=None, alias="credsStore")

    @classmethod
    def of(cls, document: object, origin: str) -> "AuthFile":
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise InputError(f"{origin} is not a valid credentials file: {first_problem(error)}") from None

    def helper_for(self, host: str) -> str | None:
        own = (helper for key, helper in (self.helpers or {}).items() if place_of(key) == place_of(host))
        return next(own, self.store) or None

    def find(self, host: str, repository: str, origin: str) -> Credentials | None:
        if (helper := self.helper_for(host)) and (found := _ask_helper(helper, host)):
            return found
        entries = {place_of(key): entry for key, entry in (self.auths or {}).items()}
        # Podman's keys may name a namespace, and the longest wins.
        parts = [place_of(host), *filter(None, repository.split("/"))]
        for count in range(len(parts), 0, -1):
            if (entry := entries.get("/".join(parts[:count]))) and (found := entry.credentials(origin)):
                return found
        return None


def place_of(key: str) -> str:
    """One spelling for a key: `host` or `host/namespace`. The path of a URL names an API, not a namespace."""
    _, scheme, rest = key.strip().lower().rpartition("://")
    host, _, namespace = rest.partition("/")
    host = DOCKER_HUB[0] if host in DOCKER_HUB else host.removesuffix(":443")
    return host if scheme else f"{host}/{namespace}".rstrip("/")


def key_for(host: str) -> str:
    """As Docker spells it."""
    return _DOCKER_HUB_KEY if host in DOCKER_HUB else host


def docker_file() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"


def auth_files() -> list[Path]:
    """Files named by a variable come first. The rest are in Podman's order, which ends with Docker's."""
    variables = os.environ
    candidates = (
        variables.get("REGISTRY_AUTH_FILE"),
        variables.get("DOCKER_CONFIG") and docker_file(),
        variables.get("XDG_RUNTIME_DIR") and Path(variables["XDG_RUNTIME_DIR"], "containers", "auth.json"),
        Path(variables.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers", "auth.json"),
        docker_file(),
    )
    return list(dict.fromkeys(Path(path) for path in candidates if path))


def read_document(path: Path) -> dict[str, Any]:
    # `os.path` answers no for another user's folder, where `Path` raises; `su` leaves XDG_RUNTIME_DIR at one.
    return read_json(path) if os.path.isfile(path) and read_text(path).strip() else {}


def run_helper(helper: str, action: str, text: str) -> str | None:
    """None where the helper has nothing for the host."""
    name = f"docker-credential-{helper}"
    if not (program := shutil.which(name)):
        raise OvshipError(
            f"the credential helper {name} is not on PATH",
            hint="Install it, or take it out of credsStore and credHelpers in the credentials file.",
        )
    try:
        done = subprocess.run(
            [program, action], input=text.encode(), capture_output=True, timeout=_HELPER_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise OvshipError(f"{name} did not answer in {_HELPER_SECONDS} s") from None
    if done.returncode == 0:
        return done.stdout.decode(errors="replace")
    said = (done.stdout + done.stderr).decode(errors="replace").strip()
    if "credentials not found" in said.lower():
        return None
    # What it was given to store may come back in its complaint.
    raise OvshipError(f"{name} {action} failed" + ("" if action == "store" else f": {said[:300]}"))


def _ask_helper(helper: str, host: str) -> Credentials | None:
    name = f"docker-credential-{helper}"
    if (answer := run_helper(helper, "get", key_for(host))) is None:
        return None
    try:
        found = json.loads(answer)
        return Credentials(str(found["Username"]), str(found["Secret"]), name) if found["Secret"] else None
    except (ValueError, LookupError, TypeError):
        raise OvshipError(f"{name} did not answer with a Username and a Secret in JSON") from None


def _from_variables(host: str) -> Credentials | None:
    values = {
        name: os.environ.get(name, "").strip("\r\n") for name in (HOST_VARIABLE, USER_VARIABLE, PASSWORD_VARIABLE)
    }
    if not (values[USER_VARIABLE] or values[PASSWORD_VARIABLE]):
        return None
    # The host is required, or the password would also go to the registry of a base image.
    if missing := [name for name, value in values.items() if not value]:
        raise InputError(f"{missing[0]} is not set", hint=f"Set all of {', '.join(values)}, or none.")
    if place_of(values[HOST_VARIABLE]).partition("/")[0] != place_of(host):
        return None
    return Credentials(values[USER_VARIABLE], values[PASSWORD_VARIABLE], USER_VARIABLE)


def _documents() -> Iterator[tuple[object, str]]:
    if inline := os.environ.get(_INLINE_VARIABLE, "").strip():
        try:
            yield json.loads(inline), _INLINE_VARIABLE
        except ValueError:
            raise InputError(f"{_INLINE_VARIABLE} is not valid JSON") from None
    for path in auth_files():
        yield read_document(path), str(path)
    oldest = Path.home() / ".dockercfg"
    yield {"auths": read_document(oldest)}, str(oldest)


def find_credentials(reference: Reference) -> Credentials | None:
    host, repository = reference.api_host, reference.api_repository
    stored = (AuthFile.of(document, origin).find(host, repository, origin) for document, origin in _documents())
    return _from_variables(host) or next(filter(None, stored), None)
