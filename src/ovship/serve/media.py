"""Where a request's images may come from: the request itself, and only if allowed a folder or named hosts."""

import base64
import binascii
import os
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ovship.errors import InputError
from ovship.serve.catalog import in_background
from ovship.serve.exchange import Exchange

_FETCH_SECONDS = 30
_CHUNK_BYTES = 1 << 16


async def load_image(url: str, exchange: Exchange) -> bytes:
    options = exchange.service.options
    scheme = url[:16].partition(":")[0].lower()
    if scheme == "data":
        return _decode(url)
    limit = options.max_body_mib << 20
    if scheme in ("http", "https"):
        data = await in_background(lambda: _fetch(url, options.media_domains, limit))
    else:
        data = await in_background(lambda: _read(url, options.media_path, limit))
    exchange.hold(len(data))
    return data


def _decode(url: str) -> bytes:
    header, _, text = url.partition(",")
    try:
        if not header.lower().endswith(";base64"):
            raise binascii.Error
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InputError("an image's data URL must hold base64") from None


def _read(url: str, allowed: Path | None, limit: int) -> bytes:
    if allowed is None:
        raise InputError("images are not read from files", hint="Send a data URL, or set --allowed-local-media-path.")
    from urllib.request import url2pathname

    try:
        named = url2pathname(url[len("file://") :]) if url.lower().startswith("file://") else url
        # Links are followed first, so that none leads out of the folder.
        path = Path(os.path.realpath(allowed / named))
        if not (path.is_relative_to(os.path.realpath(allowed)) and path.is_file()):
            raise FileNotFoundError
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError):
        raise InputError(f"{unquote(url)!r:.200} is not a file in the allowed folder") from None


def _fetch(url: str, domains: tuple[str, ...], limit: int) -> bytes:
    if not domains:
        raise InputError("images are not fetched from URLs", hint="Send a data URL, or set --allowed-media-domains.")
    import requests
    import urllib3

    try:
        # The host is read from the URL as it will be sent, so that no two parsers can disagree on it.
        request = requests.Request("GET", url, {"User-Agent": "ovship", "Accept-Encoding": "identity"}).prepare()
        if (host := urlsplit(str(request.url)).hostname) not in domains:
            raise InputError(f"images are not fetched from {host!r:.200}")
        deadline, data = time.monotonic() + _FETCH_SECONDS, bytearray()
        with (
            requests.Session() as session,
            session.send(request, stream=True, allow_redirects=False, timeout=_FETCH_SECONDS) as response,
        ):
            if response.status_code != 200:
                raise InputError(f"{host} answered {response.status_code} for an image; redirects are not followed")
            while len(data) <= limit and (chunk := response.raw.read1(_CHUNK_BYTES)):
                data += chunk
                if time.monotonic() > deadline:
                    raise InputError(f"an image from {host} took more than {_FETCH_SECONDS} s")
        return bytes(data)
    except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
        raise InputError(f"an image could not be fetched ({type(error).__name__})") from None
