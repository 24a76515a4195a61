import sys
from dataclasses import asdict
from typing import Annotated

import typer

from ovship.api import StoreOptions, images
from ovship.cli.image_lines import next_command
from ovship.cli.output import Output
from ovship.errors import InputError

Host = Annotated[str, typer.Argument(metavar="REGISTRY", help="A host, such as registry.example.com.")]


def login(
    out: Output,
    registry: Host,
    store: StoreOptions,
    username: Annotated[str | None, typer.Option("--username", "-u", help="Asked for on a terminal.")] = None,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read the password or token from standard input.")
    ] = False,
) -> None:
    """Check a registry's credentials, and keep them where Docker and Podman do.

    Example: echo "$TOKEN" | ovship login registry.example.com -u ci --password-stdin
    """
    if password_stdin and username:
        try:
            password = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise InputError("the password on standard input is not UTF-8 text") from None
    elif sys.stdin.isatty() and not password_stdin:
        username = username or typer.prompt("User name", err=True)
        password = typer.prompt("Password", hide_input=True, err=True)
    else:
        raise InputError("without a terminal, a login needs --username and --password-stdin")
    result = images.login(registry, str(username), password, store=store)
    out.result(
        asdict(result),
        f"Logged in to {result.registry}",
        f"  kept in   {result.places[0]}",
        next_command(store, "build", "SOURCE", "-t", f"{result.registry}/NAME:TAG", "--push"),
    )


def logout(out: Output, registry: Host) -> None:
    """Remove a registry's stored credentials.

    Example: ovship logout registry.example.com
    """
    result = images.logout(registry)
    out.result(
        asdict(result),
        f"Logged out of {result.registry}" if result.places else f"There was no login to {result.registry}",
        *(f"  changed   {place}" for place in result.places),
        f"Next: ovship login {result.registry}",
    )
