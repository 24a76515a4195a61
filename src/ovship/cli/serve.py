from typing import Annotated

import typer

from ovship import api
from ovship.cli.options import Device, Servable
from ovship.cli.output import Output
from ovship.cli.run import run


def serve(
    out: Output,
    what: Servable,
    store: api.StoreOptions,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    device: Device = None,
) -> None:
    """Serve OpenAI's chat API on the embedded engine."""
    from ovship.serve import server

    def announce(url: str, models: list[str]) -> None:
        out.result({"url": url, "models": models}, f"Serving {', '.join(models)} at {url}/v3")

    server.serve(api.locate(what, store=store), host, port, device, announce)


COMMANDS = (serve, run)
