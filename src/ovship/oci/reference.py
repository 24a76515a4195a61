"""Image references: `[oci://][host/]repository[:tag][@digest]`."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass

from ovship.errors import InputError

SCHEME = "oci://"
DIGEST = r"sha256:[0-9a-f]{64}"
_MAX_LENGTH = 512
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_HOST = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[(?P<ipv6>[0-9a-f:]+)\])(?::(?P<port>[1-9]\d{{0,4}}))?"
_REST = rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{DIGEST}))?"
DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


def _is_host(text: str) -> bool:
    if not (match := re.fullmatch(_HOST, text, re.ASCII)) or int(match["port"] or 0) > 65535:
        return False
    try:
        return not match["ipv6"] or bool(ipaddress.IPv6Address(match["ipv6"]))
    except ValueError:
        return False


def _without_password(text: str) -> str:
    """A URL may hold one before its host."""
    _, at, rest = text.rpartition("@")
    return f"...@{rest}" if at and "/" in rest else text


@dataclass(frozen=True)
class Reference:
    host: str | None
    repository: str
    tag: str | None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        bare = text.strip().removeprefix(SCHEME)
        first, slash, rest = bare.partition("/")
        host = first.lower() if slash and (first == "localhost" or "." in first or ":" in first) else None
        match = re.fullmatch(_REST, rest if host else bare, re.ASCII) if len(bare) <= _MAX_LENGTH else None
        if not match or (host and not _is_host(host)):
            raise InputError(
                f"{_without_password(text)[:200]!r} is not an image reference",
                hint="Write it as registry.example.com/team/model:tag, with the repository in lower case.",
            )
        tag = match["tag"] or (None if match["digest"] else "latest")
        return cls(host, match["repository"], tag, match["digest"])

    @classmethod
    def of_registry(cls, text: str) -> "Reference":
        """A host with no repository, from a host, a URL or an image's reference."""
        host = text.strip().rpartition("://")[2].partition("/")[0]
        with suppress(InputError):
            if parsed := cls.parse(f"{host}/any").host:
                return cls(parsed, "", None)
        # The text is left out, since a URL may hold a password.
        raise InputError("that is not a registry's host", hint="Write it as registry.example.com or localhost:5000.")

    def __str__(self) -> str:
        name = f"{self.host}/{self.repository}" if self.host else self.repository
        return name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    @property
    def on_docker_hub(self) -> bool:
        return self.host is None or self.host in DOCKER_HUB

    @property
    def api_host(self) -> str:
        return DOCKER_HUB[-1] if self.on_docker_hub else str(self.host)

    @property
    def api_repository(self) -> str:
        return f"library/{self.repository}" if self.on_docker_hub and "/" not in self.repository else self.repository


def names_a_registry(text: str) -> bool:
    """Whether text that is no path is meant as an image: it has a host, and a tag or digest."""
    try:
        return Reference.parse(text).host is not None and ":" in text.rpartition("/")[2]
    except InputError:
        return False
