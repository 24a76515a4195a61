"""The files that are made from the source. Run this to write them again."""

import inspect
import typing
from pathlib import Path

import typer

from ovship import report
from ovship.cli.main import app
from ovship.deploy import build_schema

ROOT = Path(__file__).parents[2]


def _row(parameter):
    name = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        kind = parameter.type_descriptor.annotation
        choices = "|".join(typing.get_args(kind)) if typing.get_origin(kind) is typing.Literal else None
        value = parameter.metavar or choices or ("N" if kind in (int, float) else "TEXT")
        name = ", ".join([*parameter.opts, *parameter.secondary_opts]) + ("" if parameter.is_flag else f" {value}")
    shows_default = parameter.show_default and parameter.default not in (None, False, ())
    cells = [f"`{name}`", (parameter.help or "") + (f" Default: {parameter.default}." if shows_default else "")]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def command_reference():
    lines, first_in = ["# Commands", "", "Made from `ovship COMMAND --help` by `make generated`."], {}
    for name, command in typer.main.get_command(app).commands.items():
        summary, *more = inspect.cleandoc(command.help).replace("\\[", "[").split("\n\n")
        lines += ["", f"## {name}", "", summary, *(part for text in more for part in ("", text))]
        panels = {}
        for parameter in filter(lambda parameter: not getattr(parameter, "hidden", False), command.params):
            panels.setdefault(getattr(parameter, "rich_help_panel", None), []).append(_row(parameter))
        shared = {}
        for panel, rows in panels.items():
            if panel and (owner := first_in.setdefault((panel, *rows), name)) != name:
                shared.setdefault(owner, []).append(panel)
            else:
                lines += ["", f"| {panel or 'Arguments and options'} | |", "|---|---|", *rows]
        for owner, names in shared.items():
            lines += ["", f"It also takes these groups of [{owner}](#{owner}): {'; '.join(names)}."]
    return "\n".join(lines) + "\n"


FILES = {
    "schemas/ovship.schema.json": report.json_schema,
    "schemas/build-file.schema.json": build_schema.json_schema,
    "docs/commands.md": command_reference,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        (ROOT / path).write_bytes(make().encode())
