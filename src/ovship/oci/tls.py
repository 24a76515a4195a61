"""Which certificate authorities are trusted: the public ones, the system's, and a registry's own."""

import glob
import os
import ssl
from functools import cached_property
from pathlib import Path
from typing import Any

from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from ovship.errors import InputError
from ovship.files import read_text

CA_VARIABLE = "OVSHIP_CA_FILE"


def private_authorities(host: str, ca_file: Path | None) -> list[Path]:
    named = (ca_file, os.environ.get(CA_VARIABLE), os.environ.get("REQUESTS_CA_BUNDLE"))
    folders = (Path.home() / ".config/containers", Path.home() / ".docker", "/etc/containers", "/etc/docker")
    # `Path.glob` raises where /etc/docker is closed to all but root.
    places = (Path(folder, "certs.d", host) for folder in folders)
    installed = [place / name for place in places for name in sorted(glob.glob("*.crt", root_dir=place))]
    return [*(Path(name) for name in named if name), *installed]


class TrustingAdapter(HTTPAdapter):
    """requests takes one bundle in place of its own, but a private registry may redirect to public storage."""

    def __init__(self, authorities: list[Path]) -> None:
        super().__init__()
        self._authorities = authorities

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH)
        for path in self._authorities:
            try:
                if path.is_dir():
                    context.load_verify_locations(capath=path)
                else:
                    # Bundles carry their authorities' names as comments, which `ssl` takes only in ASCII.
                    context.load_verify_locations(cadata=read_text(path).encode("ascii", "ignore").decode())
            except (ssl.SSLError, ValueError):
                raise InputError(f"{path} holds no certificate in PEM format") from None
        return context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context has every authority already."""
