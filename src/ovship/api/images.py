"""Images: making, moving, describing and removing them, and logging in to their registries."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ovship.api.places import PathLike
from ovship.modelcar.options import ImageOptions, StoreOptions

if TYPE_CHECKING:
    from ovship.modelcar.inspection import ImageInfo
    from ovship.modelcar.store import ImageResult, RemoveResult
    from ovship.oci.logins import LoginResult


def pack(
    folder: PathLike,
    tag: str,
    image: ImageOptions = ImageOptions(),
    *,
    store: StoreOptions = StoreOptions(),
    push: bool = False,
) -> "ImageResult":
    """Make any folder a modelcar image, with its content under /models."""
    from ovship.modelcar.store import PlannedImage

    return PlannedImage.of(tag, image, store, push=push).fill(Path(folder))


def engine_image(
    tag: str, image: ImageOptions = ImageOptions(), *, store: StoreOptions = StoreOptions(), push: bool = False
) -> "ImageResult":
    """Make an image of `ovship serve`, which serves what is mounted at /mnt/models."""
    from ovship.modelcar.store import PlannedImage

    return PlannedImage.of(tag, replace(image, with_engine=True), store, push=push).fill(None)


def push(
    reference: str,
    to: str | None = None,
    *,
    store: StoreOptions = StoreOptions(),
    sbom: bool = True,
    sign: bool = False,
    sign_key: str | None = None,
) -> "ImageResult":
    """Send a stored image to its registry, or under the reference `to`."""
    from ovship.modelcar import store as images
    from ovship.oci.signing import Signer

    signer = Signer.find(sign_key) if sign or sign_key is not None else None
    return images.push(reference, store, to=to, sbom=sbom, signer=signer)


def pull(
    reference: str, output: PathLike | None = None, *, store: StoreOptions = StoreOptions(), all_platforms: bool = False
) -> "ImageResult":
    """Fetch an image into the store, and with `output` unpack its /models there."""
    from ovship.modelcar import store as images

    return images.pull(reference, store, Path(output) if output else None, all_platforms=all_platforms)


def save(reference: str, output: PathLike, *, store: StoreOptions = StoreOptions()) -> "ImageResult":
    """Write an image as an archive for `docker load` and `podman load`."""
    from ovship.modelcar import store as images

    return images.save(reference, store, Path(output))


def inspect(reference: str, *, store: StoreOptions = StoreOptions(), remote: bool | None = None) -> "ImageInfo":
    """Describe an image without its weights. Raises `NotFoundError` if it does not exist.

    The store is asked and then the registry; `remote=True` asks only the registry, and `False` only the store.
    """
    from ovship.modelcar import inspection

    return inspection.inspect(reference, store, remote=remote)


def list_images(*, store: StoreOptions = StoreOptions()) -> list["ImageInfo"]:
    from ovship.modelcar import inspection

    return inspection.list_images(store)


def remove_images(references: Sequence[str] = (), *, store: StoreOptions = StoreOptions()) -> "RemoveResult":
    """Take images out of the store, and then every blob that no image needs. Registries are not touched."""
    from ovship.modelcar import store as images

    return images.remove([references] if isinstance(references, str) else references, store)


def login(registry: str, username: str, password: str, *, store: StoreOptions = StoreOptions()) -> "LoginResult":
    """Check credentials with the registry, and keep them where Docker and Podman find them too."""
    from ovship.oci import logins

    return logins.login(registry, username, password, store.access)


def logout(registry: str) -> "LoginResult":
    from ovship.oci import logins

    return logins.logout(registry)
