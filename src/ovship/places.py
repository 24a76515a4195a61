"""Where ovship keeps its state, and where its templates are."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("OVSHIP_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("ovship")


def templates() -> Path:
    """Inside the package in a wheel, at the top level in a checkout."""
    package = Path(__file__).parent
    packaged = package / "templates"
    return packaged if packaged.is_dir() else package.parents[1] / "templates"
