"""One server for one image, described apart from what runs it: KServe, Compose or Docker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

MODELS_PATH = "/mnt/models"
# The owner of a modelcar's sidecar, and the user of the OVMS image.
USER_ID = 5000
_BASE_STARTUP_SECONDS = 120
# A slow network disk, and compiling for a GPU.
_STARTUP_BYTES_PER_SECOND = 10_000_000


@dataclass(frozen=True)
class Accelerator:
    kind: Literal["intel-gpu", "intel-npu", "nvidia"]
    count: int = 1


@dataclass(frozen=True, kw_only=True)
class Server:
    image: str
    command: Sequence[str] = ()
    """Empty keeps the image's entrypoint."""
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    port: int = 8080
    metrics_port: int = 8080
    metrics_path: str = "/metrics"
    model_format: str
    model_names: Sequence[str]
    api_path: str
    ready_paths: Sequence[str]
    """All must answer before it takes requests."""
    live_path: str
    has_curl: bool = True
    resolves_links: bool = False

    weights_bytes: int
    memory_bytes: int
    cpu: str
    accelerators: Sequence[Accelerator] = ()
    shared_memory_bytes: int = 0
    extra_startup_seconds: int = 0
    notes: Sequence[str] = ()

    @property
    def startup_seconds(self) -> int:
        return _BASE_STARTUP_SECONDS + self.extra_startup_seconds + self.weights_bytes // _STARTUP_BYTES_PER_SECOND

    def curl_command(self) -> list[str]:
        urls = [f"http://127.0.0.1:{self.port}{path}" for path in self.ready_paths]
        return ["curl", "--fail", "--fail-early", "--silent", "--show-error", "--noproxy", "*", *urls]


@dataclass(frozen=True)
class Workload:
    name: str
    runtime: str
    model_image: str
    """Pinned by its digest."""
    architectures: Sequence[str]
    server: Server
