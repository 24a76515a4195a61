"""The OVMS releases. Each runs on the OpenVINO, Tokenizers and GenAI packages of its own line."""

import re
import shlex
import sys
from dataclasses import dataclass
from importlib import metadata

from ovship.errors import InputError, OvshipError

Version = tuple[int, ...]

SERVER_IMAGE = "openvino/model_server"


def parse_version(text: str) -> Version:
    """The leading numbers, without trailing zeros: `2025.4.0.0-abc` is (2025, 4)."""
    match = re.match(r"\d{1,9}(\.\d{1,9})*", text)
    numbers = [int(part) for part in match[0].split(".")] if match else []
    while len(numbers) > 2 and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


@dataclass(frozen=True)
class Release:
    number: str
    openvino: str
    tokenizers: str
    genai: str
    transformers: str
    newest_python: str
    opset: int

    @property
    def name(self) -> str:
        return f"ovms-{self.number}"

    @property
    def version(self) -> Version:
        return parse_version(self.number)

    @property
    def runtime_pins(self) -> dict[str, str]:
        return {"openvino": self.openvino, "openvino-tokenizers": self.tokenizers, "openvino-genai": self.genai}

    @property
    def pins(self) -> dict[str, str]:
        return self.runtime_pins | {"transformers": self.transformers}

    def image(self, *, gpu: bool = False) -> str:
        return f"{SERVER_IMAGE}:{self.number}{'-gpu' if gpu else ''}"

    def has(self, span: "Span") -> bool:
        before_end = span.until is None or self.version[:2] <= parse_version(span.until)
        return self.version >= parse_version(span.since) and before_end


@dataclass(frozen=True)
class Span:
    """The releases that have a feature. `until` is the last line, with its patch releases."""

    since: str = "2024.4"
    until: str | None = None

    def __str__(self) -> str:
        if self.until is None:
            return f"ovms-{self.since} or later"
        return f"ovms-{self.since}" + ("" if self.until == self.since else f" to ovms-{self.until}")


# transformers is the newest version that the release's own export script allows. Where it names none,
# it is the next release's (2024.4), the last one's (2026.2), or the one that ovship is locked to.
RELEASES = (
    Release("2024.4", "2024.4.0", "2024.4.0.0", "2024.4.0.0", "4.44.2", "3.12", 15),
    Release("2024.5", "2024.5.0", "2024.5.0.0", "2024.5.0.0", "4.44.2", "3.12", 15),
    Release("2025.0", "2025.0.0", "2025.0.0.0", "2025.0.0.0", "4.47.1", "3.13", 16),
    Release("2025.1", "2025.1.0", "2025.1.0.0", "2025.1.0.0", "4.49.0", "3.13", 16),
    Release("2025.2", "2025.2.0", "2025.2.0.1", "2025.2.0.0", "4.51.3", "3.13", 16),
    Release("2025.2.1", "2025.2.0", "2025.2.0.1", "2025.2.0.0", "4.51.3", "3.13", 16),
    Release("2025.3", "2025.3.0", "2025.3.0.0", "2025.3.0.0", "4.53.3", "3.13", 16),
    Release("2025.4", "2025.4.0", "2025.4.0.0", "2025.4.0.0", "4.55.4", "3.13", 16),
    Release("2025.4.1", "2025.4.1", "2025.4.1.0", "2025.4.1.0", "4.55.4", "3.13", 16),
    Release("2026.0", "2026.0.0", "2026.0.0.0", "2026.0.0.0", "4.57.6", "3.14", 16),
    Release("2026.1", "2026.1.0", "2026.1.0.0", "2026.1.0.0", "4.57.6", "3.14", 16),
    Release("2026.2", "2026.2.0", "2026.2.0.0", "2026.2.0.0", "4.57.6", "3.14", 17),
    Release("2026.2.1", "2026.2.1", "2026.2.1.0", "2026.2.1.0", "4.57.6", "3.14", 17),
    Release("2026.3", "2026.3.0", "2026.3.0.0", "2026.3.0.0", "5.27.1", "3.14", 17),
    Release("2026.3.1", "2026.3.1", "2026.3.1.0", "2026.3.1.0", "5.27.1", "3.14", 17),
    Release("2026.4", "2026.4.0", "2026.4.0.0", "2026.4.0.0", "5.27.1", "3.14", 17),
    Release("2026.4.1", "2026.4.1", "2026.4.1.0", "2026.4.1.0", "5.27.1", "3.14", 17),
)
# The release whose packages ovship itself depends on.
INSTALLED = RELEASES[-1]


def find_release(name: str | None) -> Release:
    if name is None:
        return INSTALLED
    match = re.fullmatch(r"(?:ovms-)?v?(\d{4}\.\d+(?:\.\d+)?)", name.strip(), re.IGNORECASE)
    for release in RELEASES:
        if match and release.version == parse_version(match[1]):
            return release
    known = ", ".join(release.name for release in RELEASES)
    raise InputError(f"unknown target {name!r}", hint=f"Known targets: {known}.")


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def library_versions(release: Release) -> dict[str, str]:
    """What converts the tokenizer for this release."""
    if release is not INSTALLED:
        return release.pins
    return release.runtime_pins | {"transformers": installed_version("transformers") or "missing"}


def require_matching_install() -> None:
    """Reads package metadata only: importing a mismatched set is what crashes."""
    found = {package: installed_version(package) for package in INSTALLED.runtime_pins}
    if found == INSTALLED.runtime_pins:
        return
    python = shlex.quote(sys.executable)
    installer = f"{python} -m pip install" if installed_version("pip") else f"{python} -m uv pip install"
    pins = " ".join(f"{package}=={version}" for package, version in INSTALLED.runtime_pins.items())
    have = ", ".join(f"{package} {version or 'missing'}" for package, version in found.items())
    raise OvshipError(
        f"the installed OpenVINO packages do not match ({have}); ovship needs the {INSTALLED.openvino} set",
        hint=f"Run: {installer} {pins}",
    )
