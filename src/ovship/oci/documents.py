"""Descriptors, manifests, indexes and configs. Stored documents are handled as exact bytes."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from ovship.errors import OvshipError
from ovship.oci.reference import DIGEST
from ovship.report import first_problem

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
EMPTY = "application/vnd.oci.empty.v1+json"
TITLE = "org.opencontainers.image.title"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_CONFIG = "application/vnd.docker.container.image.v1+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_LAYERS = {
    "application/vnd.docker.image.rootfs.diff.tar": LAYER,
    "application/vnd.docker.image.rootfs.diff.tar.gzip": f"{LAYER}+gzip",
}
INDEX_TYPES = (INDEX, DOCKER_INDEX)
MANIFEST_TYPES = (MANIFEST, DOCKER_MANIFEST, *INDEX_TYPES)
MAX_DOCUMENT_BYTES = 4 << 20


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Document(BaseModel):
    # Fields that other tools wrote survive a round trip.
    model_config = ConfigDict(frozen=True, extra="allow", alias_generator=to_camel, validate_by_name=True)

    @classmethod
    def parse(cls, content: bytes, label: str) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise OvshipError(f"{label} is not a valid image {cls.__name__.lower()}: {first_problem(error)}") from None

    def to_bytes(self) -> bytes:
        document = self.model_dump(by_alias=True, exclude_none=True)
        return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


class Platform(Document):
    os: str
    architecture: str
    variant: str | None = None

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))

    def suits(self, wanted: "Platform") -> bool:
        same_kind = (self.os, self.architecture) == (wanted.os, wanted.architecture)
        return same_kind and (wanted.variant is None or self.variant in (None, wanted.variant))


class Descriptor(Document):
    media_type: str
    # The pattern matters: a digest becomes a file name and part of a URL.
    digest: str = Field(pattern=f"^{DIGEST}$")
    size: int = Field(ge=0)
    annotations: dict[str, str] | None = None
    platform: Platform | None = None
    artifact_type: str | None = None


def describe(content: bytes, media_type: str) -> Descriptor:
    return Descriptor(media_type=media_type, digest=digest_of(content), size=len(content))


class Manifest(Document):
    schema_version: int = 2
    media_type: str = MANIFEST
    config: Descriptor
    layers: list[Descriptor]
    annotations: dict[str, str] | None = None
    artifact_type: str | None = None
    subject: Descriptor | None = None

    @property
    def is_image(self) -> bool:
        return self.config.media_type in (CONFIG, DOCKER_CONFIG)

    @property
    def blobs(self) -> list[Descriptor]:
        return list({blob.digest: blob for blob in (*self.layers, self.config)}.values())


class Index(Document):
    schema_version: int = 2
    media_type: str = INDEX
    manifests: list[Descriptor] | None = None
    annotations: dict[str, str] | None = None


class RootFs(Document):
    type: str = "layers"
    diff_ids: list[str] = Field(alias="diff_ids")


class Config(Platform):
    rootfs: RootFs
    config: dict[str, Any] | None = None
    history: list[dict[str, Any]] | None = None
