"""What each model of a repository asks of its server. An image carries this, so that sizing it needs no layers."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ovship.errors import InputError
from ovship.files import read_json
from ovship.report import first_problem
from ovship.repository.models import find_entries, holds_models, open_entry
from ovship.repository.server_config import SERVER_CONFIG, Entry
from ovship.sizing.model import TEXT_GENERATION, Footprint
from ovship.sizing.serving import DEFAULT_SEQUENCES, footprint_of_folder

SERVED = "io.ovship.served"


class Served(BaseModel):
    """Read from the graph as it is, which may have been edited since the export, or be anyone's."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(min_length=1)
    task: str = "other"
    weights_bytes: int = Field(ge=0)
    vocabulary: int = Field(default=0, ge=0)
    device: str = "CPU"
    cache_gb: int | None = Field(default=None, ge=0)
    """None leaves it to the release, and 0 lets it grow."""
    usual_cache_gb: int = Field(default=0, ge=0)
    sequences: int = Field(default=DEFAULT_SEQUENCES, ge=0)

    @property
    def footprint(self) -> Footprint:
        return Footprint(self.weights_bytes, (), 0, self.vocabulary, self.task)


class Contents(BaseModel):
    models: list[Served] = []
    server_config: bool = True
    """False for one model's folder."""
    monitoring: bool = False
    """The server's config has settings for metrics, and OVMS then refuses the flag for them."""


def _served(entry: Entry) -> Served:
    try:
        if model := open_entry(entry):
            footprint, options = footprint_of_folder(model.folder), model.graph.options
            precision = str(model.graph.plugin_config.get("KV_CACHE_PRECISION", "f16"))
            return Served(
                name=entry.name,
                task=footprint.task,
                weights_bytes=footprint.weights_bytes,
                vocabulary=footprint.vocabulary,
                device=(options.get("device") or options.get("target_device") or "CPU").upper(),
                cache_gb=options.get("cache_size") and options["cache_size"] + options.get("draft_cache_size", 0),
                usual_cache_gb=footprint.default_cache_gb(precision) if footprint.task == TEXT_GENERATION else 0,
                sequences=options.get("max_num_seqs", DEFAULT_SEQUENCES),
            )
    except InputError:
        pass  # judging a model is for `verify`; one that cannot be read is sized by its files
    files = (path for path in entry.folder.rglob("*") if path.is_file())
    return Served(name=entry.name, weights_bytes=sum(path.stat().st_size for path in files))


def served_annotation(folder: Path) -> dict[str, str]:
    """Empty for a folder that is neither a repository nor a model. Any folder may be packed."""
    try:
        entries = find_entries(folder) if holds_models(folder) else []
    except InputError:
        return {}
    models = [_served(entry) for entry in entries if entry.name and entry.folder.is_relative_to(folder)]
    if not models:
        return {}
    if entries[0].base_path:
        contents = Contents(models=models, monitoring="monitoring" in read_json(folder / SERVER_CONFIG))
    else:
        # Whoever serves a lone model names it, and its folder's name must not reach a digest.
        contents = Contents(models=[models[0].model_copy(update={"name": "model"})], server_config=False)
    return {SERVED: contents.model_dump_json()}


def read_served(annotations: Mapping[str, str]) -> Contents:
    try:
        return Contents.model_validate_json(annotations.get(SERVED, "{}"))
    except ValidationError as error:
        raise InputError(f"the image's annotation {SERVED} is damaged: {first_problem(error)}") from None
