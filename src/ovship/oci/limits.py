"""What well-known registries say that they accept."""

import re
from dataclasses import dataclass

from ovship.oci.reference import Reference

_MIB = 1 << 20
_ECR = r"\d+\.dkr[.-]ecr(-fips)?\.[\w-]+\.(amazonaws\.com(\.cn)?|on\.aws)"
_GOOGLE = r"([\w-]+\.)?gcr\.io|[\w.-]+\.pkg\.dev"


@dataclass(frozen=True)
class LayerLimit:
    registry: str
    max_bytes: int


# Quay and Harbor are absent, because whoever runs one sets its limit.
_LAYER_LIMITS = {
    r"ghcr\.io": LayerLimit("GHCR", 10 << 30),
    r"public\.ecr\.aws": LayerLimit("Amazon ECR Public", 10_000 * _MIB),
    _ECR: LayerLimit("Amazon ECR", 200 * 10**9),
    r"[\w.-]+\.azurecr\.(io|cn|us)": LayerLimit("Azure Container Registry", 195 << 30),
}
_WHOLE_BLOBS_ONLY = rf"ghcr\.io|public\.ecr\.aws|{_ECR}|{_GOOGLE}"


def _is(reference: Reference, hosts: str) -> bool:
    return bool(re.fullmatch(hosts, reference.api_host.removesuffix(":443")))


def layer_limit(reference: Reference) -> LayerLimit | None:
    """None where no limit is known."""
    return next((limit for hosts, limit in _LAYER_LIMITS.items() if _is(reference, hosts)), None)


def may_take_chunks(reference: Reference) -> bool:
    return not _is(reference, _WHOLE_BLOBS_ONLY)
