"""One repository of a registry, over the distribution API."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urljoin

import requests

from ovship.errors import OvshipError
from ovship.oci.access import Access
from ovship.oci.auth import RegistryAuth
from ovship.oci.connection import Body, Connection, origin
from ovship.oci.credentials import Credentials
from ovship.oci.documents import MANIFEST_TYPES, MAX_DOCUMENT_BYTES, Descriptor, describe, digest_of
from ovship.oci.errors import NotFoundError, RefusedError, TransientError
from ovship.oci.reference import Reference

_ACCEPT_MANIFESTS = {"Accept": ", ".join(MANIFEST_TYPES)}
# The first try may lack a token, and the second one's may expire on the way.
_AUTH_TRIES = 3


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    content: bytes
    location: str | None
    """Absolute, as is `next_page`."""
    next_page: str | None


class Registry:
    def __init__(
        self, reference: Reference, access: Access, *, for_push: bool = False, credentials: Credentials | None = None
    ) -> None:
        self.reference = reference
        self.host = reference.api_host
        access = replace(access, plain_http=access.plain_http and not reference.on_docker_hub)
        self.connection = Connection(self.host, access)
        self._base = f"{'http' if access.plain_http else 'https'}://{self.host}/v2/{reference.api_repository}/"
        self._auth = RegistryAuth(reference, self.connection, credentials)
        # Everything that the job needs is asked for at once; a first HEAD would only earn a pull token.
        scope = f"repository:{reference.api_repository}:{'pull,push' if for_push else 'pull'}"
        self._scopes = (scope,) if reference.repository else ()

    def close(self) -> None:
        self.connection.close()

    def check_login(self) -> None:
        self.call("GET", "/v2/")

    def has_blob(self, blob: Descriptor) -> bool:
        return self.call("HEAD", f"blobs/{blob.digest}", accept=(200, 404)).status == 200

    def has_manifest(self, name: str) -> bool:
        return self.call("HEAD", f"manifests/{name}", _ACCEPT_MANIFESTS, accept=(200, 404)).status == 200

    def blob_chunks(self, blob: Descriptor, offset: int = 0) -> Iterator[bytes]:
        """One try at the bytes from `offset` on. The caller checks the digest."""
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
        reply = self._open("GET", f"blobs/{blob.digest}", headers, None, accept=(200, 206))
        # A registry without ranges sends it all.
        position = offset if reply.status_code == 206 else 0
        for chunk in self.connection.chunks(reply, blob.size - position):
            if wanted := chunk[max(0, offset - position) :]:
                yield wanted
            position += len(chunk)
        if position < blob.size:
            raise TransientError(f"{self.host} sent only a part of {blob.digest}")

    def read_document(self, blob: Descriptor) -> bytes:
        if blob.media_type in MANIFEST_TYPES:
            return self.get_manifest(blob.digest)[1]
        return self._checked(self.call("GET", f"blobs/{blob.digest}").content, blob.digest)

    def put_manifest(self, name: str, content: bytes, media_type: str) -> Reply:
        return self.call("PUT", f"manifests/{name}", {"Content-Type": media_type}, content, accept=(200, 201))

    def get_manifest(self, name: str) -> tuple[Descriptor, bytes]:
        reply = self.call("GET", f"manifests/{name}", _ACCEPT_MANIFESTS)
        media_type = reply.headers.get("Content-Type", "").partition(";")[0]
        if media_type not in MANIFEST_TYPES:
            raise OvshipError(f"{self.host} answered for {self.reference} with {media_type[:100]!r}, not a manifest")
        promised = name if name.startswith("sha256:") else reply.headers.get("Docker-Content-Digest", "")
        content = self._checked(reply.content, promised) if promised.startswith("sha256:") else reply.content
        return describe(content, media_type), content

    def _checked(self, content: bytes, digest: str) -> bytes:
        if digest_of(content) != digest:
            raise OvshipError(f"the document {digest} of {self.reference} arrived damaged")
        return content

    def call(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        accept: tuple[int, ...] = (200,),
    ) -> Reply:
        """For requests that may safely be repeated."""
        return self.connection.retrying(lambda: self.call_once(method, path, headers, body, accept=accept))

    def call_once(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | Body | None = None,
        *,
        accept: tuple[int, ...] = (200,),
        also_pull: str | None = None,
        patience: float = 0,
    ) -> Reply:
        reply = self._open(method, path, headers or {}, body, accept=accept, also_pull=also_pull, patience=patience)
        content = b"".join(self.connection.chunks(reply, MAX_DOCUMENT_BYTES))
        links = reply.headers.get("Location"), reply.links.get("next", {}).get("url")
        location, next_page = (link and urljoin(reply.url, link) for link in links)
        return Reply(reply.status_code, reply.headers, content, location, next_page)

    def _open(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | Body | None,
        *,
        accept: tuple[int, ...],
        also_pull: str | None = None,
        patience: float = 0,
    ) -> requests.Response:
        url = urljoin(self._base, path)
        scopes = (*self._scopes, f"repository:{also_pull}:pull") if also_pull else self._scopes
        tried: list[str | None] = []
        header = self._auth.header(scopes)
        while True:
            reply = self.connection.send(
                method, url, headers, body, authorization=header, meant_for=self._base, patience=patience
            )
            if reply.status_code in accept:
                return reply
            said = self._said(reply)
            challenge = reply.headers.get("WWW-Authenticate")
            tried.append(header)
            # Storage that the registry redirects to has no say in where the credentials go.
            ours = origin(reply.url) == origin(self._base)
            if not (reply.status_code == 401 and challenge and ours) or len(tried) == _AUTH_TRIES:
                break
            self._auth.challenged(challenge, scopes, header)
            if (header := self._auth.header(scopes)) in tried:
                break
        raise self._refusal(method, reply.status_code, said)

    def _said(self, reply: requests.Response) -> str:
        with suppress(OvshipError, ValueError, LookupError, TypeError, RecursionError):
            first = json.loads(b"".join(self.connection.chunks(reply, MAX_DOCUMENT_BYTES)))["errors"][0]
            return f", {first['code']}: {first['message']}"[:300]
        return ""

    def _refusal(self, method: str, status: int, said: str) -> OvshipError:
        answer = f"HTTP {status}{said}"
        subject = self.reference if self.reference.repository else "its API"
        if status in (401, 403):
            return RefusedError(
                f"{self.host} denied access to {subject} ({answer}), {self._auth.describe()}",
                status,
                hint=f"Check the name, and run `ovship login {self.reference.host or self.host}`.",
            )
        if status == 404:
            return NotFoundError(f"{subject} was not found in the registry {self.host} ({answer})")
        hint = "The registry, or a proxy in front of it, limits the size of a request." if status == 413 else None
        return RefusedError(f"{self.host} refused a {method} for {subject} ({answer})", status, hint=hint)
