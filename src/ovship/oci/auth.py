"""Answers one registry's Basic or bearer-token challenge, with the credentials that Docker keeps."""

import os
import threading
import time
from pathlib import Path

import requests
from oras.auth.base import AuthBackend
from oras.auth.utils import parse_auth_header

from ovship.errors import OvshipError
from ovship.files import read_json
from ovship.oci.reference import Reference

TIMEOUT_SECONDS = (10, 300)
_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_DEFAULT_TOKEN_SECONDS = 60


class RegistryAuth(AuthBackend):  # type: ignore[misc]
    """oras supplies the credential helpers. Its token backend resends expired tokens, so that part is ours."""

    def __init__(self, reference: Reference, actions: str, session: requests.Session, *, plain_http: bool) -> None:
        super().__init__()
        self.session = session
        self._reference = reference
        self._scope = f"repository:{reference.api_repository}:{actions}"
        self._plain_http = plain_http
        self._basic_auth: str | None = None
        self._challenge: str | None = None
        self._header: str | None = None
        self._renew_at = 0.0
        self._lock = threading.Lock()

    @property
    def has_credentials(self) -> bool:
        return self._basic_auth is not None

    def header(self) -> str | None:
        with self._lock:
            if self._challenge and time.monotonic() >= self._renew_at:
                self._answer(self._challenge)
            return self._header

    def challenged(self, challenge: str) -> None:
        with self._lock:
            if self._challenge is None:
                self._load_credentials()
            self._challenge, self._renew_at = challenge, 0.0

    def _load_credentials(self) -> None:
        path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
        self._auth_config = read_json(path) if path.is_file() else {}
        host = _DOCKER_HUB_KEY if self._reference.on_docker_hub else self._reference.api_host
        spelled = [key for key in self._auth_config.get("auths", {}) if key.split("://")[-1].split("/")[0] == host]
        any(map(self._load_auth, dict.fromkeys([host, *spelled])))

    def _answer(self, challenge: str) -> None:
        basic = f"Basic {self._basic_auth}" if self._basic_auth else None
        if not challenge.lower().startswith("bearer"):
            self._header, self._renew_at = basic, float("inf")
            return
        asked = parse_auth_header(challenge)
        if not (asked.realm or "").startswith(("https://", "http://") if self._plain_http else "https://"):
            raise OvshipError(f"{self._reference.api_host} asks for a login at {asked.realm!r}, which is not HTTPS")
        # Everything that the job needs is asked for at once; a first HEAD would only earn a pull token.
        query = {"service": asked.service, "scope": self._scope}
        reply = self.session.get(asked.realm, params=query, headers={"Authorization": basic}, timeout=TIMEOUT_SECONDS)
        if reply.status_code in (401, 403):
            self._header, self._renew_at = None, float("inf")  # the registry's next refusal is then reported
            return
        if not reply.ok:
            raise OvshipError(f"the token service of {self._reference.api_host} failed (HTTP {reply.status_code})")
        grant = reply.json()
        self._header = f"Bearer {grant.get('token') or grant.get('access_token')}"
        self._renew_at = time.monotonic() + float(grant.get("expires_in") or _DEFAULT_TOKEN_SECONDS) / 2
