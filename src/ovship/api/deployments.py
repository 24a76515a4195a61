"""What runs an image."""

from typing import TYPE_CHECKING

from ovship.api.images import inspect
from ovship.deploy.options import DeployOptions
from ovship.modelcar.options import StoreOptions

if TYPE_CHECKING:
    from ovship.deploy.manifests import Manifests

_DEFAULTS = DeployOptions()


def manifests(
    reference: str, options: DeployOptions = _DEFAULTS, *, store: StoreOptions = StoreOptions()
) -> "Manifests":
    """KServe YAML, a Compose file or a Docker script for an image. No layer is read or fetched."""
    from ovship.deploy.manifests import make_manifests

    return make_manifests(inspect(reference, store=store), options)
