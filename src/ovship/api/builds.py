"""From a checkpoint to an image in one call, and the same for every model in a build file."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ovship import progress
from ovship.api.places import PathLike
from ovship.api.plans import fitted
from ovship.deploy.options import OPENVINO_RUNTIMES, BuildRuntime
from ovship.deploy.recipes import ImageRecipe, Member
from ovship.errors import OvshipError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions

if TYPE_CHECKING:
    from ovship.modelcar.store import ImageResult
    from ovship.report import Report

_PARALLEL_LOOKUPS = 8


@dataclass(frozen=True)
class BuildResult:
    image: "ImageResult"
    report: "Report | None"
    """None for a checkpoint that was packed as it is."""


@dataclass(frozen=True)
class BuildOutcome:
    """What became of one model of a build file."""

    name: str
    status: Literal["built", "skipped", "failed"]
    images: "list[ImageResult]" = field(default_factory=list)
    """One for each tag."""
    reports: "list[Report]" = field(default_factory=list)
    error: OvshipError | None = None


def _settled(recipe: ImageRecipe) -> ImageRecipe:
    if recipe.runtime not in OPENVINO_RUNTIMES:
        return recipe
    return replace(
        recipe, members=[replace(item, options=fitted(item.source, item.options)) for item in recipe.members]
    )


def build(
    source: PathLike,
    tag: str,
    options: ExportOptions = ExportOptions(),
    image: ImageOptions = ImageOptions(),
    *,
    store: StoreOptions = StoreOptions(),
    push: bool = False,
    runtime: BuildRuntime = "ovms",
) -> BuildResult:
    """Export, check and pack one model, and push it if asked. For vllm and triton it is packed unconverted."""
    from ovship.deploy.building import build_image, plan_image

    recipe = _settled(ImageRecipe(tag, [tag], [Member(os.fspath(source), options)], image, store, runtime))
    built = build_image(recipe, plan_image(recipe, push=push))
    return BuildResult(built.images[0], next(iter(built.reports), None))


def read_build_file(
    path: PathLike, *, only: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> list[ImageRecipe]:
    """Check the whole file. `overrides` holds values, by the file's keys, that beat its own."""
    from ovship.deploy import build_file

    return build_file.select(build_file.read_build_file(Path(path), overrides or {}), only)


def build_file(
    path: PathLike, *, push: bool = False, only: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> list[BuildOutcome]:
    """Build each model that its registry (or, without `push`, the store) does not have. A failure is a result."""
    from ovship.deploy.building import fingerprints

    def look_up(recipe: ImageRecipe) -> tuple[ImageRecipe, list[str]]:
        recipe = _settled(recipe)
        return recipe, fingerprints(recipe)

    recipes = read_build_file(path, only=only, overrides=overrides)
    pool = ThreadPoolExecutor(_PARALLEL_LOOKUPS)  # each waits on the Hub
    try:
        lookups = [pool.submit(look_up, recipe) for recipe in recipes]
        return [_outcome(recipe.name, lookup, push) for recipe, lookup in zip(recipes, lookups, strict=True)]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _outcome(name: str, lookup: Future[tuple[ImageRecipe, list[str]]], push: bool) -> BuildOutcome:
    from ovship.deploy.building import build_image, plan_image, reuse_image

    try:
        recipe, wanted = lookup.result()
        planned = plan_image(recipe, push=push)
        if reused := reuse_image(recipe, planned, wanted):
            progress.note(f"{name} is unchanged")
            return BuildOutcome(name, "skipped", reused.images)
        progress.note(f"Building {name}")
        built = build_image(recipe, planned)
        return BuildOutcome(name, "built", built.images, built.reports)
    except Exception as error:  # whatever went wrong here, the other models are still wanted
        failure = error if isinstance(error, OvshipError) else OvshipError(f"{type(error).__name__}: {error}")
        progress.note(f"{name} failed: {failure.message}")
        return BuildOutcome(name, "failed", error=failure)
