import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from ovship import api
from ovship.api.serving import wait_for_models
from ovship.cli.bench import bench
from ovship.cli.options import Device
from ovship.cli.output import Output
from ovship.cli.panels import panel
from ovship.cli.run import run
from ovship.errors import InputError
from ovship.files import read_text
from ovship.serve.options import ServerOptions

_DEFAULTS = ServerOptions()
_loading, _access = panel("Loading"), panel("Access")


def _limit(text: str, *names: str, least: float = 0.01) -> Any:
    return typer.Option(*names, help=text, min=least, max=10**6, metavar="N", rich_help_panel="Limits")


def _hidden(name: str) -> Any:
    return typer.Option(name, hidden=True)


def _api_key(path: Path | None) -> str | None:
    """As in OVMS: the file's first line, else the environment."""
    if path is None:
        return os.environ.get("API_KEY", "").strip() or None
    if key := read_text(path).strip().partition("\n")[0].strip():
        return key
    raise InputError(f"{path} holds no API key")


def serve(
    out: Output,
    store: api.StoreOptions,
    what: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="A repository, a model's folder, oci://REF or a Hub id.")
    ] = None,
    host: Annotated[str, typer.Option("--host", help="0.0.0.0 lets other machines in.")] = _DEFAULTS.host,
    port: Annotated[
        int, typer.Option("--port", "--rest_port", min=0, max=65535, help="0 takes any free port.")
    ] = _DEFAULTS.port,
    device: Device = None,
    config_path: Annotated[Path | None, _loading("OVMS's config, in place of MODEL.", "--config_path")] = None,
    model_path: Annotated[Path | None, _loading("A model's folder, in place of MODEL.", "--model_path")] = None,
    model_name: Annotated[str | None, _loading("Rename the only model.", "--model-name")] = None,
    cache_dir: Annotated[Path | None, _loading("Keep compiled models here.", "--cache-dir")] = None,
    cache_tokens: Annotated[
        int | None, typer.Option(min=64, help="KV cache size. Default: the graph's.", rich_help_panel="Loading")
    ] = None,
    poll_seconds: Annotated[
        float,
        _limit(
            "Between looks for changed files; 0 for never.",
            "--poll-seconds",
            least=0,
        ),
    ] = _DEFAULTS.poll_seconds,
    api_key_file: Annotated[
        Path | None,
        _access("Holds the key that clients must send. Default: $API_KEY.", "--api-key-file"),
    ] = None,
    media_path: Annotated[
        Path | None,
        _access("Let requests name images in this folder.", "--allowed-local-media-path"),
    ] = None,
    media_domains: Annotated[
        str,
        _access(
            "Let requests name images on these hosts.",
            "--allowed-media-domains",
            metavar="A,B",
        ),
    ] = "",
    max_requests: Annotated[int, _limit("In progress at once; more get 429.", least=1)] = _DEFAULTS.max_requests,
    max_body_mib: Annotated[int, _limit("A larger request gets 413.", least=1)] = _DEFAULTS.max_body_mib,
    request_seconds: Annotated[float, _limit("A request's deadline.")] = _DEFAULTS.request_seconds,
    send_seconds: Annotated[float, _limit("Drop a client that stops for this long.")] = _DEFAULTS.send_seconds,
    stall_seconds: Annotated[float, _limit("Not ready after this long without progress.")] = _DEFAULTS.stall_seconds,
    drain_seconds: Annotated[float, _limit("For requests to finish after SIGTERM.", least=0)] = _DEFAULTS.drain_seconds,
    # OVMS's spellings, which would crowd the help. Metrics are always on here.
    ovms_host: Annotated[str | None, _hidden("--rest_bind_address")] = None,
    ovms_name: Annotated[str | None, _hidden("--model_name")] = None,
    ovms_cache: Annotated[Path | None, _hidden("--cache_dir")] = None,
    ovms_poll: Annotated[int | None, _hidden("--file_system_poll_wait_seconds")] = None,
    ovms_key: Annotated[Path | None, _hidden("--api_key_file")] = None,
    ovms_media: Annotated[Path | None, _hidden("--allowed_local_media_path")] = None,
    ovms_domains: Annotated[str, _hidden("--allowed_media_domains")] = "",
    metrics_enable: Annotated[bool, _hidden("--metrics_enable")] = False,
) -> None:
    """Serve OpenAI's and OVMS's APIs on the embedded engine. OVMS's spellings of these options work too.

    Example: ovship serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000
    """
    named = [os.fspath(source) for source in (what, config_path, model_path) if source is not None]
    if len(named) != 1:
        raise InputError("give one of MODEL, --config_path and --model_path", hint="See `ovship serve --help`.")
    media_path = media_path or ovms_media
    if media_path and not media_path.is_dir():
        raise InputError(f"--allowed-local-media-path {media_path} is not a folder")
    options = ServerOptions(
        host=ovms_host or host,
        port=port,
        model_name=model_name or ovms_name,
        device=device,
        cache_tokens=cache_tokens,
        cache_dir=cache_dir or ovms_cache,
        poll_seconds=poll_seconds if ovms_poll is None else ovms_poll,
        api_key=_api_key(api_key_file or ovms_key),
        media_path=media_path,
        media_domains=tuple((media_domains or ovms_domains).lower().replace(",", " ").split()),
        max_requests=max_requests,
        max_body_mib=max_body_mib,
        request_seconds=request_seconds,
        send_seconds=send_seconds,
        stall_seconds=stall_seconds,
        drain_seconds=drain_seconds,
    )
    source = named[0]

    def locate() -> Path:
        is_path = what is None or os.path.isabs(source) or source.startswith(".") or os.path.lexists(source)
        if is_path and os.environ.get("MODEL_INIT_MODE") == "async":
            wait_for_models(Path(source))
        if is_path and not os.path.exists(source):
            raise InputError(f"{source} does not exist")
        return api.locate(source, store=store)

    def announce(url: str, models: list[str]) -> None:
        out.result(
            {"url": url, "models": models},
            f"Serving {', '.join(models)} at {url}/v3, with a chat page at {url}/",
            f"Next: ovship bench {shlex.quote(f'{url}/v3')}",
        )

    from ovship.serve import server

    server.serve(source, locate, options, announce)


COMMANDS = (serve, run, bench)
