"""Records a real run in a terminal as `docs/demo.svg`."""

import io
import os
import pty
import re
import shlex
import tempfile

from measure import MODELS, OVSHIP, ROOT
from rich.console import Console
from rich.text import Text

COMMANDS = (
    ["build", MODELS["135M"], "--weight-format", "int4", "--base", "host", "-t", "smol:1"],
    ["run", "oci://smol:1", "What is the capital of France?"],
)


def final_screen(arguments: list[str]) -> str:
    """Each line as it was last drawn."""
    screen = io.BytesIO()

    def keep(descriptor: int) -> bytes:
        screen.write(data := os.read(descriptor, 4096))
        return data

    if pty.spawn([*OVSHIP, *arguments], keep):
        raise SystemExit(f"{arguments} failed")
    lines = screen.getvalue().decode().replace("\r\n", "\n").split("\n")
    return "\n".join(line.rpartition("\r")[2] for line in lines).rstrip()


if __name__ == "__main__":
    console = Console(record=True, width=110, file=io.StringIO())
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(OVSHIP_HOME=home, COLUMNS="110", TERM="xterm-256color")
        for arguments in COMMANDS:
            console.print(Text(f"$ ovship {shlex.join(arguments)}", "bold"))
            console.print(Text.from_ansi(final_screen(arguments)))
    # The reader's own monospace font will do, so the picture fetches nothing.
    picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="ovship"), flags=re.DOTALL)
    (ROOT / "docs" / "demo.svg").write_text(picture, "utf-8")
