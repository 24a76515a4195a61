"""Answers one registry's Basic or bearer-token challenge, and renews tokens before they expire."""

import threading
import time
from urllib.parse import urlencode

import requests
from oras.auth.utils import get_basic_auth
from pydantic import BaseModel, Field, ValidationError

from ovship.errors import OvshipError
from ovship.oci.challenge import bearer_parameters
from ovship.oci.connection import Connection
from ovship.oci.credentials import Credentials, find_credentials
from ovship.oci.documents import MAX_DOCUMENT_BYTES
from ovship.oci.reference import Reference

Scopes = tuple[str, ...]
_DEFAULT_TOKEN_SECONDS = 60
_HEADER_TEXT = r"^[!-~]*$"


class _Grant(BaseModel):
    token: str | None = Field(default=None, pattern=_HEADER_TEXT)
    access_token: str | None = Field(default=None, pattern=_HEADER_TEXT)
    expires_in: float | None = None


class RegistryAuth:
    """oras's own token backend keeps one token for all scopes, and sends it again after it has expired."""

    def __init__(self, reference: Reference, connection: Connection, credentials: Credentials | None) -> None:
        self._reference = reference
        self._connection = connection
        self._credentials = credentials
        self._lookup_problem: str | None = None
        self._challenge: str | None = None
        self._headers: dict[Scopes, tuple[str | None, float]] = {}
        self._demanded: dict[Scopes, Scopes] = {}
        self._lock = threading.Lock()

    def describe(self) -> str:
        if self._credentials:
            return f"with the credentials from {self._credentials.origin}"
        return f"and {self._lookup_problem or 'no credentials are stored'}"

    def header(self, scopes: Scopes) -> str | None:
        with self._lock:
            if self._challenge is None:
                return None
            header, renew_at = self._headers.get(scopes, (None, 0.0))
            if time.monotonic() >= renew_at:
                header, _ = self._headers[scopes] = self._answer(self._challenge, scopes)
            return header

    def challenged(self, challenge: str, scopes: Scopes, refused: str | None) -> None:
        with self._lock:
            if self._challenge is None and self._credentials is None:
                try:
                    self._credentials = find_credentials(self._reference)
                except OvshipError as error:
                    # A public image needs no credentials, so this is only told if access is denied.
                    self._lookup_problem = ". ".join(filter(None, (error.message, error.hint))).rstrip(".")
            self._challenge = challenge
            # A proxy or a mirror may know the repository by another name than the one in the URL.
            ours = {scope.rpartition(":")[0] for scope in scopes}
            named = (bearer_parameters(challenge) or {}).get("scope", "").split()
            if others := tuple(scope for scope in named if scope.rpartition(":")[0] not in ours):
                self._demanded[scopes] = others
            # Another thread may have renewed it already.
            if scopes in self._headers and self._headers[scopes][0] == refused:
                del self._headers[scopes]

    def _basic(self) -> str | None:
        found = self._credentials
        return f"Basic {get_basic_auth(found.username, found.secret)}" if found else None

    def _answer(self, challenge: str, scopes: Scopes) -> tuple[str | None, float]:
        if (asked := bearer_parameters(challenge)) is None:
            return self._basic(), float("inf")
        started = time.monotonic()
        reply = self._ask_for_token(asked["realm"], asked.get("service"), scopes + self._demanded.get(scopes, ()))
        content = b"".join(self._connection.chunks(reply, MAX_DOCUMENT_BYTES))
        if reply.status_code in (400, 401, 403):
            return None, float("inf")  # the registry's next refusal is then reported
        service = f"the token service of {self._reference.api_host}"
        if reply.status_code != 200:
            raise OvshipError(f"{service} failed (HTTP {reply.status_code})")
        try:
            grant = _Grant.model_validate_json(content)
        except ValidationError:
            grant = _Grant()
        if not (token := grant.token or grant.access_token):
            raise OvshipError(f"{service} answered without a token")
        return f"Bearer {token}", started + (grant.expires_in or _DEFAULT_TOKEN_SECONDS) / 2

    def _ask_for_token(self, realm: str, service: str | None, scopes: Scopes) -> requests.Response:
        named = {"service": service} if service else {}
        if self._credentials and self._credentials.is_identity_token:
            form = named | {"grant_type": "refresh_token", "refresh_token": self._credentials.secret}
            body = urlencode(form | {"client_id": "ovship", "scope": " ".join(scopes)}).encode()
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            # A redirect would carry the body, and the secret in it, to another host.
            reply = self._connection.send(
                "POST", realm, headers, body, authorization=None, meant_for=realm, follow=False
            )
            if reply.status_code not in (404, 405):
                return reply
            reply.close()
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode({**named, 'scope': scopes}, doseq=True)}"
        return self._connection.send("GET", url, {}, authorization=self._basic(), meant_for=realm)
