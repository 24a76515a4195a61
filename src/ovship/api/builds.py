"""From a checkpoint to an image in one call."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ovship.api.places import PathLike, own_repository
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions

if TYPE_CHECKING:
    from ovship.modelcar.store import ImageResult
    from ovship.report import Report


@dataclass(frozen=True)
class BuildResult:
    image: "ImageResult"
    report: "Report"


def build(
    source: PathLike,
    tag: str,
    options: ExportOptions = ExportOptions(),
    image: ImageOptions = ImageOptions(),
    *,
    store: StoreOptions = StoreOptions(),
    push: bool = False,
) -> BuildResult:
    """Export, check and pack one model, and push it if asked."""
    from ovship.export.serving import requested_fields
    from ovship.modelcar.store import PlannedImage
    from ovship.targets.releases import find_release

    requested_fields(options, find_release(options.target))  # refused before a base is downloaded
    planned = PlannedImage.of(tag, image, store, push=push)
    with own_repository(os.fspath(source), options, "builds") as exported:
        return BuildResult(planned.fill(exported.config_path.parent), exported.report)
