"""Where images are kept, how registries are reached, and how an image is made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from ovship.errors import InputError
from ovship.oci.access import RETRIES, TIMEOUT_SECONDS, Access

Compression = Literal["none", "gzip", "zstd"]
Format = Literal["modelcar", "modelpack"]
OWN_ANNOTATIONS = "io.ovship."
_DEVICES = ("CPU", "GPU")
_LONGEST_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    layout: Path | None = None
    plain_http: bool = False
    ca_file: Path | None = None
    registry_timeout: float = TIMEOUT_SECONDS
    registry_retries: int = RETRIES

    def __post_init__(self) -> None:
        if not 0 < self.registry_timeout <= _LONGEST_TIMEOUT_SECONDS:
            raise InputError(f"--registry-timeout must be above 0 and at most a day, not {self.registry_timeout}")
        if self.registry_retries < 0:
            raise InputError(f"--registry-retries must be 0 or more, not {self.registry_retries}")

    @property
    def access(self) -> Access:
        return Access(
            plain_http=self.plain_http,
            ca_file=self.ca_file,
            timeout=self.registry_timeout,
            retries=self.registry_retries,
        )


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    base: str | None = None
    platform: str | None = None
    compression: Compression = "none"
    format: Format = "modelcar"
    with_engine: bool = False
    device: str | None = None
    annotation: list[str] | None = None
    archive: Path | None = None
    sbom: bool = True
    sign: bool = False
    sign_key: str | None = None

    def __post_init__(self) -> None:
        for name, value, choices in (
            ("compression", self.compression, get_args(Compression)),
            ("format", self.format, get_args(Format)),
            ("device", self.engine_device or "CPU", _DEVICES),
        ):
            if value not in choices:
                raise InputError(f"--{name} must be one of {', '.join(choices)}, not {value!r}")
        for entry in self.annotation or []:
            key, equals, _ = entry.partition("=")
            if not (key and equals) or key.startswith(OWN_ANNOTATIONS):
                raise InputError(f"--annotation takes KEY=VALUE, with a key outside {OWN_ANNOTATIONS}*; not {entry!r}")
        runnable = {
            "base": self.base,
            "platform": self.platform,
            "with-engine": self.with_engine,
            "archive": self.archive,
        }
        if self.format == "modelpack" and (used := next((name for name, value in runnable.items() if value), None)):
            raise InputError(f"--{used} does not go with --format modelpack, which holds files only and is never run")

    @property
    def engine_device(self) -> str | None:
        return self.device.upper() if self.device else None

    @property
    def annotations(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.annotation or [])
