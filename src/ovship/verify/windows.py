"""Continuous batching ignores a sliding window that it does not recognise, and then answers wrongly past it."""

from pathlib import Path

from ovship.checkpoint.config import sliding_window_of
from ovship.errors import OvshipError
from ovship.files import read_json
from ovship.graph.reader import LANGUAGE_MODEL_XML, MODEL_XML
from ovship.targets.features import SLIDING_WINDOWS
from ovship.targets.runtime import Runtime
from ovship.verify.outcome import Outcome


def runtime_applies_window(folder: Path, runtime: Runtime) -> bool:
    xml = folder / (MODEL_XML if (folder / MODEL_XML).exists() else LANGUAGE_MODEL_XML)
    return runtime.release.has(SLIDING_WINDOWS) and bool(runtime.call("windows", xml=str(xml))["found"])


def window_in_reach(folder: Path) -> int | None:
    """The model's window, if a request may be longer than it."""
    config = read_json(folder / "config.json")
    window, context = sliding_window_of(config), config.get("max_position_embeddings")
    return None if window is None or (type(context) is int and context <= window) else window


def check_window(folder: Path, window: int, runtime: Runtime) -> Outcome:
    if not runtime_applies_window(folder, runtime):
        raise OvshipError(
            f"{runtime.release.name} ignores the sliding window, so answers past {window} tokens are wrong"
        )
    return Outcome(f"continuous batching applies the window of {window} tokens")
