"""The libraries that `ovship serve` needs, at the installed versions, as files for any Linux platform."""

import re
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ovship.errors import InputError, OvshipError
from ovship.oci.documents import Platform
from ovship.targets.environment import run_uv
from ovship.targets.releases import installed_version, require_matching_install

# Every other dependency of ovship goes in, so a new one cannot be forgotten.
_EXPORT_ONLY = {
    "huggingface-hub",
    "nncf",
    "safetensors",
    "sentencepiece",
    "tiktoken",
    "tokenizers",
    "transformers",
    "uv",
}
# The oldest C library that OpenVINO publishes wheels for on each.
_WHEEL_PLATFORMS = {"amd64": "x86_64-manylinux_2_28", "arm64": "aarch64-manylinux_2_35"}
# These name the installer, the host's Python or the time. Scripts, headers and tests are of no use to a server.
_NOT_SHIPPED = re.compile(
    r"bin/|\.lock$|[^/]+\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)$"
    r"|(.*/)?(__pycache__|tests)/|.*\.(a|h|hpp|pyi|cmake)$"
)


def _requirements(package: str) -> list[Requirement]:
    """Without those of its extras. Other markers are left for the installer to judge, for the image's platform."""
    listed = map(Requirement, metadata.requires(package) or []) if installed_version(package) else ()
    return [requirement for requirement in listed if not re.search(r"\bextra\b", str(requirement.marker))]


@dataclass(frozen=True)
class EnginePackages:
    requirements: list[str]
    pins: list[str]
    python: str
    platform: str

    @classmethod
    def of(cls, python_minor: int, platform: Platform) -> "EnginePackages":
        require_matching_install()
        if platform.architecture not in _WHEEL_PLATFORMS:
            raise InputError(f"OpenVINO has no packages for {platform}", hint="Use linux/amd64 or linux/arm64.")
        roots = [root for root in _requirements("ovship") if canonicalize_name(root.name) not in _EXPORT_ONLY]
        if not roots:
            raise OvshipError("ovship is not installed as a package, so its dependencies are unknown")
        versions: dict[str, str] = {}
        waiting = list(roots)
        while waiting:
            name = canonicalize_name(waiting.pop().name)
            if name not in versions and (version := installed_version(name)):
                versions[name] = version
                waiting += _requirements(name)
        pins = [f"{name}=={version}" for name, version in sorted(versions.items())]
        return cls(sorted(map(str, roots)), pins, f"3.{python_minor}", _WHEEL_PLATFORMS[platform.architecture])

    def install(self, scratch: Path) -> dict[str, Path]:
        """Returns the files to ship, by their path in the library folder."""
        folder, constraints = scratch / "lib", scratch / "pins.txt"
        constraints.write_text("\n".join(self.pins), encoding="utf-8")
        target = ("--python-version", self.python, "--python-platform", self.platform, "--target", str(folder))
        options = (
            "--python",
            sys.executable,
            "--only-binary",
            ":all:",
            "--constraints",
            constraints.absolute().as_uri(),
        )
        if problem := run_uv("pip", "install", *target, *options, *self.requirements):
            raise OvshipError(
                f"the engine's libraries for Python {self.python} on {self.platform} could not be installed: {problem}",
                hint="This needs your package index once; the layer is then kept in the store.",
            )
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        return {name: path for name, path in files.items() if not _NOT_SHIPPED.match(name)}
