"""From a recipe to an image, and whether an image that exists already is that one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ovship import places
from ovship.deploy.checkpoints import PlannedCheckpoint, read_checkpoint, require_no_conversion
from ovship.deploy.options import OPENVINO_RUNTIMES
from ovship.deploy.recipes import ImageRecipe
from ovship.export.pipeline import export_model, model_name, planned_report
from ovship.export.serving import requested_fields
from ovship.files import key_of
from ovship.modelcar.annotations import PACKING
from ovship.modelcar.inspection import ImageInfo, inspect
from ovship.modelcar.pack import PlannedImage
from ovship.modelcar.publish import ImageResult, require_pushable
from ovship.modelcar.store import add_tag
from ovship.oci.errors import NotFoundError
from ovship.oci.reference import Reference
from ovship.oci.signing import Signer
from ovship.report import Report
from ovship.sizing.machine import available_memory
from ovship.sizing.model import TEXT_GENERATION, load_bytes
from ovship.staging import locked, remove
from ovship.targets.releases import find_release
from ovship.verify.suite import GENERATION


@dataclass(frozen=True)
class Built:
    images: list[ImageResult]
    """One for each tag."""
    reports: list[Report]
    """Empty for a checkpoint that was packed as it is, and for an image that was not built again."""


def plan_image(recipe: ImageRecipe, *, push: bool) -> PlannedImage:
    for member in recipe.members:  # refused before a base is downloaded
        if recipe.runtime in OPENVINO_RUNTIMES:
            requested_fields(member.options, find_release(member.options.target))
        else:
            require_no_conversion(member.options, recipe.runtime)
    for tag in recipe.tags if push else ():
        require_pushable(Reference.parse(tag))
    return PlannedImage.of(recipe.tags[0], recipe.image, recipe.store, push=push)


@contextmanager
def _content(recipe: ImageRecipe) -> Iterator[tuple[Path, list[Report], dict[str, str]]]:
    """A folder that holds only these models, with their reports and any annotations of its own."""
    members = recipe.members
    names = sorted(model_name(member.source, member.options) for member in members)
    is_export = recipe.runtime in OPENVINO_RUNTIMES
    folder = places.home() / "builds" / (key_of(*names)[:16] + ("" if is_export else "-checkpoint"))
    with locked(folder):
        if is_export:  # kept, so that the next run can skip the export
            yield folder, [export_model(m.source, folder, m.options, replace_stale=True).report for m in members], {}
            return
        remove(folder)
        try:
            yield folder, [], PlannedCheckpoint.of(members[0].source, members[0].options, recipe.runtime).write(folder)
        finally:
            remove(folder)


def build_image(recipe: ImageRecipe, planned: PlannedImage) -> Built:
    with _content(recipe) as (folder, reports, annotations):
        first = planned.fill(folder, annotations=annotations)
    others = [_tag(first, tag, recipe, planned) for tag in recipe.tags[1:]]
    return Built([first, *others], reports)


def _signer(tag: str, recipe: ImageRecipe, planned: PlannedImage) -> Signer | None:
    """A signature is of a digest in a repository, so the first tag of each repository brings it."""
    repositories = [other.rpartition(":")[0] for other in recipe.tags]
    return planned.signer if repositories.index(tag.rpartition(":")[0]) == recipe.tags.index(tag) else None


def _tag(image: ImageResult | ImageInfo, tag: str, recipe: ImageRecipe, planned: PlannedImage) -> ImageResult:
    pinned = f"{image.reference}@{image.digest}"  # another job may move its tag meanwhile
    signer = _signer(tag, recipe, planned)
    return add_tag(pinned, tag, recipe.store, remote=planned.push, sbom=recipe.image.sbom, signer=signer)


def fingerprints(recipe: ImageRecipe) -> list[str]:
    """Of each model's source, options and library versions. No weights are downloaded."""
    if recipe.runtime in OPENVINO_RUNTIMES:
        return sorted(planned_report(member.source, member.options).fingerprint for member in recipe.members)
    member = recipe.members[0]
    return [PlannedCheckpoint.of(member.source, member.options, recipe.runtime).facts.fingerprint]


def _lacks_checks(recipe: ImageRecipe, info: ImageInfo) -> bool:
    """A check that was left out, or that an earlier machine had no room for, still has to run."""
    wanted = {model_name(member.source, member.options) for member in recipe.members if member.options.verify}
    for model in (model for model in info.models if model["name"] in wanted):
        was_skipped = model["task"] == TEXT_GENERATION and model["checks"].get(GENERATION) == "skipped"
        if not model["checks"] or (was_skipped and load_bytes(model["sizes"]["weights_bytes"]) <= available_memory()):
            return True
    return False


def _find_same(tag: str, recipe: ImageRecipe, planned: PlannedImage, wanted: Sequence[str]) -> ImageInfo | None:
    try:
        info = inspect(tag, recipe.store, remote=planned.push)
    except NotFoundError:
        return None
    checkpoint = read_checkpoint(info.annotations)
    found = [checkpoint.fingerprint] if checkpoint else sorted(str(model.get("fingerprint")) for model in info.models)
    is_same = found == list(wanted) and info.annotations.get(PACKING) == planned.key
    return info if is_same and not _lacks_checks(recipe, info) else None


def reuse_image(recipe: ImageRecipe, planned: PlannedImage, wanted: Sequence[str]) -> Built | None:
    """If any of the tags already has these inputs, the others are pointed at it. None if it must be built."""
    if recipe.image.archive or any(member.options.overwrite for member in recipe.members):
        return None
    found = {tag: _find_same(tag, recipe, planned, wanted) for tag in recipe.tags}
    if (same := next(filter(None, found.values()), None)) is None:
        return None
    images = [
        ImageResult(info.reference, info.digest, info.size, 0 if planned.push else None)
        if info and info.digest == same.digest and not _signer(tag, recipe, planned)
        else _tag(same, tag, recipe, planned)
        for tag, info in found.items()
    ]
    return Built(images, [])
