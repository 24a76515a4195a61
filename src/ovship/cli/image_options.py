"""Help for the options of an image and its store."""

from typing import Any

from ovship.cli.panels import panel
from ovship.modelcar.options import ImageOptions, StoreOptions

_image = panel("Image")

IMAGE_GROUPS: dict[type, dict[str, Any]] = {
    ImageOptions: {
        "base": _image("An image, oci-layout:DIR with an optional :TAG, or host. Default: BusyBox."),
        "platform": _image("Such as linux/arm64. Default: Linux on this machine's processor."),
    },
    StoreOptions: {
        "layout": _image("An OCI layout to use in place of the local store.", metavar="DIR"),
        "plain_http": _image("Speak HTTP to the registry, not HTTPS.", "--plain-http"),
    },
}
