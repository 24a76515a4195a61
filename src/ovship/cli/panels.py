"""Options under a heading of the help text."""

from collections.abc import Callable
from typing import Any

import typer


def panel(title: str) -> Callable[..., Any]:
    def option(help_text: str, *names: str, metavar: str | None = None) -> Any:
        return typer.Option(*names, help=help_text, metavar=metavar, rich_help_panel=title, show_default=False)

    return option
