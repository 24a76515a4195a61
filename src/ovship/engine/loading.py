"""Finds the text generation models under a path, and loads them."""

from pathlib import Path
from typing import TYPE_CHECKING

from ovship import progress
from ovship.errors import InputError
from ovship.repository.models import ServedModel, find_entries, open_entry

if TYPE_CHECKING:
    from ovship.engine.text import TextEngine


def text_models(path: Path) -> list[ServedModel]:
    models = []
    for entry in find_entries(path):
        model = open_entry(entry)
        if model and model.graph.generates_text:
            models.append(model)
        else:
            progress.note(f"Leaving out {entry.name}: the engine runs text generation only")
    if not models:
        raise InputError(f"{path} holds no text generation model")
    return models


def choose_model(models: list[ServedModel], name: str | None) -> ServedModel:
    chosen = [model for model in models if name in (None, model.name)]
    if len(chosen) != 1:
        raise InputError(
            f"there is no model {name!r}" if name else "there are several models",
            hint=f"Pass --model with one of: {', '.join(model.name for model in models)}.",
        )
    return chosen[0]


def load_engine(model: ServedModel, device: str | None) -> "TextEngine":
    with progress.task(f"Loading {model.name}"):
        from ovship.engine.text import TextEngine

        return TextEngine(model, device)
