"""How a server is set up."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    model_name: str | None = None
    """Renames the only model."""
    device: str | None = None
    cache_tokens: int | None = None
    cache_dir: Path | None = None
    poll_seconds: float = 1
    """Between looks at the config and the graphs. 0 leaves reloading to `POST /v1/config/reload`."""
    api_key: str | None = field(default=None, repr=False)
    media_path: Path | None = None
    media_domains: tuple[str, ...] = ()
    max_requests: int = 512
    max_body_mib: int = 32
    request_seconds: float = 600
    send_seconds: float = 30
    stall_seconds: float = 120
    drain_seconds: float = 25
    """Just under the 30 that Kubernetes allows."""
