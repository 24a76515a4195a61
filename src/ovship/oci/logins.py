"""Stores and removes credentials, in the files and helpers that Docker and Podman use."""

import json
import os
import tempfile
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oras.auth.utils import get_basic_auth

from ovship import places
from ovship.errors import InputError
from ovship.files import json_bytes
from ovship.oci.access import Access
from ovship.oci.credentials import (
    AuthFile,
    Credentials,
    auth_files,
    docker_file,
    key_for,
    place_of,
    read_document,
    run_helper,
)
from ovship.oci.reference import Reference
from ovship.oci.registry import Registry
from ovship.staging import locked


@dataclass(frozen=True)
class LoginResult:
    registry: str
    places: list[str]
    """The files and helpers that were changed."""


def _locked() -> AbstractContextManager[None]:
    return locked(places.home() / "logins")


def _write(path: Path, document: dict[str, Any]) -> None:
    """The new file is private from its first byte."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        staged = Path(private, path.name)
        staged.write_bytes(json_bytes(document))
        staged.chmod(0o600)
        staged.replace(path)


def _keys(document: dict[str, Any], host: str) -> list[str]:
    return [key for key in document.get("auths") or {} if place_of(key) == place_of(host)]


def _file_for(host: str) -> Path:
    """Docker's, unless a file that is read before it would hide the new login."""
    for path in auth_files():
        document = read_document(path)
        known = AuthFile.of(document, str(path)).helper_for(host) or _keys(document, host)
        if known or path in (docker_file(), Path(os.environ.get("REGISTRY_AUTH_FILE", ""))):
            return path
    return docker_file()


def login(text: str, username: str, password: str, access: Access) -> LoginResult:
    reference = Reference.of_registry(text)
    host, credentials = reference.api_host, Credentials(username, password, "this login")
    if not username or ":" in username or not password:
        raise InputError("a login needs a user name with no colon in it, and a password")
    with closing(Registry(reference, access, credentials=credentials)) as registry:
        registry.check_login()
    with _locked():
        path = _file_for(host)
        document = read_document(path)
        if helper := AuthFile.of(document, str(path)).helper_for(host):
            run_helper(
                helper, "store", json.dumps({"ServerURL": key_for(host), "Username": username, "Secret": password})
            )
            entry = {}
        elif credentials.is_identity_token:
            entry = {"identitytoken": password}
        else:
            entry = {"auth": get_basic_auth(username, password)}
        stale = _keys(document, host)
        kept = {key: value for key, value in (document.get("auths") or {}).items() if key not in stale}
        _write(path, document | {"auths": kept | {key_for(host): entry}})
    return LoginResult(str(reference.host), [f"docker-credential-{helper}" if helper else str(path)])


def logout(text: str) -> LoginResult:
    reference = Reference.of_registry(text)
    host, changed = reference.api_host, []
    with _locked():
        for path in auth_files():
            document = read_document(path)
            helper = AuthFile.of(document, str(path)).helper_for(host)
            if helper and run_helper(helper, "get", key_for(host)) is not None:
                run_helper(helper, "erase", key_for(host))
                changed.append(f"docker-credential-{helper}")
            if keys := _keys(document, host):
                _write(path, document | {"auths": {k: v for k, v in document["auths"].items() if k not in keys}})
                changed.append(str(path))
    return LoginResult(str(reference.host), changed)
