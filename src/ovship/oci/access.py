"""How registries are reached."""

from dataclasses import dataclass
from pathlib import Path

TIMEOUT_SECONDS = 120
RETRIES = 6


@dataclass(frozen=True, kw_only=True)
class Access:
    plain_http: bool = False
    ca_file: Path | None = None
    timeout: float = TIMEOUT_SECONDS
    """Of silence, not of a whole transfer."""
    retries: int = RETRIES
