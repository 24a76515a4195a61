"""Pack, push and pull."""

from pathlib import Path
from typing import TYPE_CHECKING

from ovship.api.places import PathLike
from ovship.modelcar.options import ImageOptions, StoreOptions

if TYPE_CHECKING:
    from ovship.modelcar.inspection import ImageInfo
    from ovship.modelcar.store import ImageResult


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


def push(reference: str, *, store: StoreOptions = StoreOptions()) -> "ImageResult":
    from ovship.modelcar import store as images

    return images.push(reference, store)


def pull(reference: str, output: PathLike | None = None, *, store: StoreOptions = StoreOptions()) -> "ImageResult":
    """Fetch an image into the store, and with `output` unpack its /models there."""
    from ovship.modelcar import store as images

    return images.pull(reference, store, Path(output) if output else None)


def inspect(reference: str, *, store: StoreOptions = StoreOptions(), remote: bool | None = None) -> "ImageInfo":
    """Describe an image without its weights. Raises `NotFoundError` if it does not exist.

    The store is asked and then the registry; `remote=True` asks only the registry, and `False` only the store.
    """
    from ovship.modelcar import inspection

    return inspection.inspect(reference, store, remote=remote)
