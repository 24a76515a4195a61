"""One repository of a registry, over the distribution API. Blobs stream in both directions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.cookiejar import DefaultCookiePolicy
from urllib.parse import urljoin, urlsplit

import requests

from ovship.errors import OvshipError, UnavailableError
from ovship.files import CHUNK_BYTES
from ovship.oci.auth import TIMEOUT_SECONDS, RegistryAuth
from ovship.oci.documents import MANIFEST_TYPES, MAX_DOCUMENT_BYTES, Descriptor, digest_of
from ovship.oci.errors import NotFoundError
from ovship.oci.reference import Reference


@dataclass(frozen=True)
class _Body:
    """Has a length, so that it is not sent chunked, and starts afresh if it must be sent again."""

    size: int
    open_chunks: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        return self.open_chunks()


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


class Registry:
    def __init__(self, reference: Reference, *, plain_http: bool, for_push: bool = False) -> None:
        self._reference = reference
        self._plain_http = plain_http and not reference.on_docker_hub
        self._base = f"{'http' if self._plain_http else 'https'}://{reference.api_host}/v2/{reference.api_repository}/"
        self._session = requests.Session()
        # A client that returns cookies is taken for a browser by Harbor, which then demands a CSRF token.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self._session.auth = lambda request: request  # keeps .netrc from replacing our header
        actions = "pull,push" if for_push else "pull"
        self._auth = RegistryAuth(reference, actions, self._session, plain_http=self._plain_http)

    def close(self) -> None:
        self._session.close()

    def has_blob(self, blob: Descriptor) -> bool:
        with self._request("HEAD", f"blobs/{blob.digest}", accept=(200, 404)) as reply:
            return reply.status_code == 200

    def put_blob(self, blob: Descriptor, open_chunks: Callable[[], Iterator[bytes]]) -> None:
        """One PUT of known length, which is the only form that every registry takes."""
        with self._request("POST", "blobs/uploads/", accept=(202,)) as started:
            location = urljoin(started.url, started.headers.get("Location", ""))
        url = f"{location}{'&' if '?' in location else '?'}digest={blob.digest}"
        headers = {"Content-Type": "application/octet-stream"}
        with self._request("PUT", url, headers, _Body(blob.size, open_chunks) if blob.size else b"", accept=(201,)):
            pass

    def blob_chunks(self, blob: Descriptor) -> Iterator[bytes]:
        with self._request("GET", f"blobs/{blob.digest}", {"Accept-Encoding": "identity"}) as reply:
            yield from self._at_most(reply, blob.size)

    def put_manifest(self, name: str, content: bytes, media_type: str) -> None:
        with self._request("PUT", f"manifests/{name}", {"Content-Type": media_type}, content, accept=(200, 201)):
            pass

    def get_manifest(self, name: str) -> tuple[Descriptor, bytes]:
        with self._request("GET", f"manifests/{name}", {"Accept": ", ".join(MANIFEST_TYPES)}) as reply:
            content = b"".join(self._at_most(reply, MAX_DOCUMENT_BYTES))
            media_type = reply.headers.get("Content-Type", "").partition(";")[0]
        if name.startswith("sha256:") and digest_of(content) != name:
            raise OvshipError(f"the manifest {name} of {self._reference} arrived damaged")
        return Descriptor(media_type=media_type, digest=digest_of(content), size=len(content)), content

    def _at_most(self, reply: requests.Response, limit: int) -> Iterator[bytes]:
        for chunk in reply.iter_content(CHUNK_BYTES):
            limit -= len(chunk)
            if limit < 0:
                raise OvshipError(f"{self._reference.api_host} sent more than was asked for of {self._reference}")
            yield chunk

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        body: bytes | _Body | None = None,
        *,
        accept: tuple[int, ...] = (200,),
    ) -> Iterator[requests.Response]:
        url = urljoin(self._base, path)
        if not self._plain_http and not url.startswith("https://"):
            raise OvshipError(f"{self._reference.api_host} asks for an upload over plain HTTP")
        # An upload may be sent to other storage, which must not see the registry's credentials.
        own = _origin(url) == _origin(self._base)

        def send() -> requests.Response:
            authorization = {"Authorization": self._auth.header() if own else None}
            return self._session.request(
                method, url, headers=authorization | (headers or {}), data=body, stream=True, timeout=TIMEOUT_SECONDS
            )

        try:
            reply = send()
            challenge = reply.headers.get("WWW-Authenticate")
            if reply.status_code == 401 and challenge and _origin(reply.url) == _origin(self._base):
                reply.close()
                self._auth.challenged(challenge)
                reply = send()
            with reply:
                if reply.status_code not in accept:
                    raise self._refusal(reply)
                yield reply
        except requests.RequestException as error:
            raise self._unreachable(error) from None

    def _refusal(self, reply: requests.Response) -> OvshipError:
        host, status = self._reference.api_host, reply.status_code
        said = ""
        with suppress(ValueError, LookupError, TypeError):
            first = reply.json()["errors"][0]
            said = f", {first['code']}: {first['message']}"[:300]
        if status in (401, 403):
            cause = "with the stored credentials" if self._auth.has_credentials else "and no credentials are stored"
            return OvshipError(
                f"{host} denied access to {self._reference} (HTTP {status}{said}), {cause}",
                hint=f"Check the name, and run `docker login {host}`.",
            )
        if status == 404:
            return NotFoundError(f"{self._reference} was not found in the registry (HTTP 404{said})")
        return OvshipError(f"{host} refused a {reply.request.method} for {self._reference} (HTTP {status}{said})")

    def _unreachable(self, error: BaseException) -> OvshipError:
        # The innermost error says what happened, and holds no URL with an upload's signature.
        while inner := error.__cause__ or error.__context__:
            error = inner
        cause = str(error)
        speaks_http = "WRONG_VERSION_NUMBER" in cause or "record layer" in cause
        return UnavailableError(
            f"cannot reach the registry {self._reference.api_host}: {cause}",
            hint="It seems to speak plain HTTP; pass --plain-http."
            if speaks_http
            else "Check the name and the network.",
        )
