"""Help for the options of an image and its store."""

from typing import Any

from ovship.cli.panels import panel
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.oci.access import RETRIES, TIMEOUT_SECONDS

_image = panel("Image")
_store = panel("Store and registry")

IMAGE_GROUPS: dict[type, dict[str, Any]] = {
    ImageOptions: {
        "base": _image(
            "An image, oci-layout:DIR with an optional :TAG, or host. Default: BusyBox, or Python for the engine."
        ),
        "platform": _image("Such as linux/amd64,linux/arm64. Default: Linux on this machine's processor."),
        "compression": _image("Of the layers. Default: none, since weights hardly shrink."),
        "format": _image("modelpack is a CNCF artifact, which KServe cannot use. Default: modelcar."),
        "with_engine": _image("Add the server, so that `docker run -p 8000:8000` serves the model.", "--with-engine"),
        "device": _image("GPU puts the engine on a base with Intel's drivers.", metavar="CPU|GPU"),
        "annotation": _image("For the image's manifest. May be repeated.", metavar="KEY=VALUE"),
        "archive": _image("Also write an archive for `docker load` and `podman load`.", metavar="FILE"),
        "sbom": _image("Attach a CycloneDX bill of materials when pushing. Default: on."),
        "sign": _image("Sign with cosign when pushing. Without a key, this writes to Sigstore's public log.", "--sign"),
        "sign_key": _image("Sign with this cosign key: a file, env://NAME or a KMS address.", metavar="KEY"),
    },
    StoreOptions: {
        "layout": _store("An OCI layout to use in place of the local store.", metavar="DIR"),
        "plain_http": _store("Speak HTTP to the registry, not HTTPS.", "--plain-http"),
        "ca_file": _store("Also trust this certificate authority, in PEM format.", metavar="FILE"),
        "registry_timeout": _store(
            f"How long a registry may be silent. Default: {TIMEOUT_SECONDS}.", metavar="SECONDS"
        ),
        "registry_retries": _store(f"Further tries after failures in a row. Default: {RETRIES}.", metavar="N"),
    },
}
