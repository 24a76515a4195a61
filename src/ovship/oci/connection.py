"""HTTP to a registry and to wherever it redirects. Credentials stay with their host, and HTTPS stays HTTPS."""

import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from http.cookiejar import DefaultCookiePolicy
from threading import Event
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from urllib3.exceptions import ConnectTimeoutError

from ovship import __version__
from ovship.errors import OvshipError, UnavailableError
from ovship.files import CHUNK_BYTES
from ovship.oci.access import Access
from ovship.oci.errors import TransientError
from ovship.oci.retry import Backoff, retry_after
from ovship.oci.tls import TrustingAdapter, private_authorities

_CONNECT_SECONDS = 10
_MAX_REDIRECTS = 10
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
T = TypeVar("T")


@dataclass(frozen=True)
class Body:
    """Has a length, so that it is not sent chunked, and starts afresh if it must be sent again."""

    size: int
    open_chunks: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        return self.open_chunks()


def origin(url: str) -> tuple[str, str | None, int]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        raise OvshipError("the registry named an address that is not a valid URL") from None


class Connection:
    def __init__(self, host: str, access: Access) -> None:
        self.host = host
        self.access = access
        self._closed = Event()
        self._has_answered = False
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"ovship/{__version__}"
        # A client that returns cookies is taken for a browser by Harbor, which then demands a CSRF token.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self._session.auth = lambda request: request  # keeps .netrc from replacing our header
        self._session.mount("https://", TrustingAdapter(private_authorities(host, access.ca_file)))

    def close(self) -> None:
        self._closed.set()
        self._session.close()

    def backoff(self) -> Backoff:
        return Backoff(self.access.retries, self._closed)

    def retrying(self, attempt: Callable[[], T]) -> T:
        backoff = self.backoff()
        while True:
            try:
                return attempt()
            except TransientError as error:
                backoff.wait(error)

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Body | None = None,
        *,
        authorization: str | None,
        meant_for: str,
        follow: bool = True,
        patience: float = 0,
    ) -> requests.Response:
        """One try. Only the origin of the URL `meant_for` sees `authorization`."""
        silence = max(self.access.timeout, patience)
        # The first limit also covers each write of a body.
        timeout = (silence if body else min(_CONNECT_SECONDS, silence), silence)
        for _ in range(_MAX_REDIRECTS):
            scheme, host, _port = origin(url)
            if scheme != "https" and not (scheme == "http" and self.access.plain_http):
                raise OvshipError(f"{self.host} points to {scheme}://{host}, which is not HTTPS")
            secret = {"Authorization": authorization} if authorization and origin(url) == origin(meant_for) else {}
            try:
                reply = self._session.request(
                    method, url, data=body, headers={**headers, **secret}, stream=True, timeout=timeout,
                    allow_redirects=False,
                )  # fmt: skip
            except requests.RequestException as error:
                raise self._failure(error) from None
            self._has_answered = True
            if reply.status_code in _PASSING_STATUSES:
                reply.close()
                wait = retry_after(reply.headers.get("Retry-After", ""))
                raise TransientError(f"{host} answered a {method} with HTTP {reply.status_code}", wait=wait)
            if not (follow and reply.is_redirect):
                return reply
            reply.close()
            url = urljoin(url, reply.headers["Location"])
        raise OvshipError(f"{self.host} redirects more than {_MAX_REDIRECTS} times")

    def chunks(self, reply: requests.Response, limit: int) -> Iterator[bytes]:
        with reply:
            try:
                for chunk in reply.iter_content(CHUNK_BYTES):
                    limit -= len(chunk)
                    if limit < 0:
                        raise OvshipError(f"{self.host} sent more than was asked for")
                    yield chunk
            except requests.RequestException as error:
                raise self._failure(error) from None

    def _failure(self, error: BaseException) -> OvshipError:
        chain = [error]
        while inner := chain[-1].__cause__ or chain[-1].__context__:
            chain.append(inner)
        # The innermost error says what happened. The outer ones hold the URL, and with it an upload's signature.
        cause = type(error).__name__ if isinstance(chain[-1], ValueError) and len(chain) == 1 else str(chain[-1])
        message = f"cannot reach the registry {self.host}: {cause}"
        if isinstance(chain[-1], ssl.SSLCertVerificationError):
            return OvshipError(message, hint="If a private authority signed its certificate, pass --ca-file.")
        if "WRONG_VERSION_NUMBER" in cause or "record layer" in cause.lower():
            return UnavailableError(message, hint="It seems to speak plain HTTP; pass --plain-http.")
        # A registry that never answered is mistyped or out of reach, which waiting does not mend.
        never_there = (ConnectTimeoutError, requests.Timeout, requests.exceptions.ProxyError)
        if not self._has_answered and any(isinstance(link, never_there) for link in chain):
            return UnavailableError(message, hint="Check the name and the network.")
        return TransientError(message, hint="Check the network and run it again; finished parts are kept.")
