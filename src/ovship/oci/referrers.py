"""Documents attached to an image, through the referrers API or its fallback tag."""

from ovship.errors import OvshipError
from ovship.oci.documents import EMPTY, INDEX, MANIFEST, TITLE, Descriptor, Index, Manifest, describe
from ovship.oci.errors import NotFoundError, TransientError
from ovship.oci.parallel import Meter
from ovship.oci.registry import Registry
from ovship.oci.upload import Upload

_EMPTY_CONFIG = b"{}"
_MAX_PAGES = 100


def _fallback_tag(subject: Descriptor) -> str:
    return subject.digest.replace(":", "-")


def _fallback_index(registry: Registry, subject: Descriptor) -> Index:
    try:
        return Index.parse(registry.get_manifest(_fallback_tag(subject))[1], _fallback_tag(subject))
    except NotFoundError:
        return Index()


def list_referrers(registry: Registry, subject: Descriptor) -> list[Descriptor]:
    # Registries from before this API answer an unknown path in several ways.
    reply = registry.call("GET", f"referrers/{subject.digest}", accept=(200, 400, 403, 404, 405, 406))
    if reply.status != 200:
        return _fallback_index(registry, subject).manifests or []
    found: list[Descriptor] = []
    for _ in range(_MAX_PAGES):
        found += Index.parse(reply.content, "the referrers").manifests or []
        if reply.next_page is None:
            return found
        reply = registry.call("GET", reply.next_page)
    raise OvshipError(f"{registry.host} lists the referrers of {subject.digest} on more than {_MAX_PAGES} pages")


def _put_blob(registry: Registry, content: bytes, media_type: str) -> Descriptor:
    blob = describe(content, media_type)
    if not registry.has_blob(blob):
        Upload(registry, blob, lambda start, end: iter([content[start:end]]), Meter(lambda _: None)).run()
    return blob


def attach(registry: Registry, subject: Descriptor, content: bytes, media_type: str, file_name: str) -> Descriptor:
    manifest = Manifest(
        artifact_type=media_type,
        config=_put_blob(registry, _EMPTY_CONFIG, EMPTY),
        layers=[_put_blob(registry, content, media_type).model_copy(update={"annotations": {TITLE: file_name}})],
        subject=Descriptor(media_type=subject.media_type, digest=subject.digest, size=subject.size),
    ).to_bytes()
    referrer = describe(manifest, MANIFEST).model_copy(update={"artifact_type": media_type})
    if "OCI-Subject" in registry.put_manifest(referrer.digest, manifest, MANIFEST).headers:
        return referrer

    def is_listed(index: Index) -> bool:
        return any(other.digest == referrer.digest for other in index.manifests or [])

    def add_to_fallback() -> None:
        if is_listed(index := _fallback_index(registry, subject)):
            return
        extended = index.model_copy(update={"manifests": [*(index.manifests or []), referrer]})
        registry.put_manifest(_fallback_tag(subject), extended.to_bytes(), INDEX)
        if not is_listed(_fallback_index(registry, subject)):
            raise TransientError(f"another writer replaced the tag {_fallback_tag(subject)}")

    registry.connection.retrying(add_to_fallback)
    return referrer
