import dataclasses
import os
import shlex
from typing import Annotated

import typer

from ovship.cli.output import Output
from ovship.errors import InputError, OvshipError
from ovship.serve.workload import Route, Workload

_DEFAULTS = Workload()


def bench(
    out: Output,
    url: Annotated[
        str, typer.Argument(metavar="[URL]", help="An OpenAI base URL, which ends in /v1 or /v3.")
    ] = "http://127.0.0.1:8000/v3",
    model: Annotated[str | None, typer.Option(help="Default: the first that the server lists.")] = None,
    route: Annotated[Route, typer.Option(help="What to ask for.")] = _DEFAULTS.route,
    clients: Annotated[int, typer.Option("--clients", "-c", min=1, max=4096, help="At once.")] = _DEFAULTS.clients,
    requests: Annotated[
        int | None, typer.Option("--requests", "-n", min=1, max=10**6, help="Default: 4 for each client.")
    ] = None,
    input_tokens: Annotated[
        int, typer.Option(min=1, max=10**6, help="Words of a prompt; each is one token for most models.")
    ] = _DEFAULTS.input_tokens,
    output_tokens: Annotated[int, typer.Option(min=1, help="Of a reply.")] = _DEFAULTS.output_tokens,
    shared_tokens: Annotated[int, typer.Option(min=0, help="How many of those words all prompts begin with.")] = 0,
    ignore_eos: Annotated[
        bool, typer.Option("--ignore-eos/--allow-eos", help="Full-length replies. OpenAI itself needs --allow-eos.")
    ] = True,
    seed: Annotated[int | None, typer.Option(help="Default: new prompts each run, which no cache has seen.")] = None,
    timeout: Annotated[float, typer.Option(min=0.01, help="Seconds to wait for a silent server.")] = _DEFAULTS.timeout,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds the server's key.")
    ] = None,
) -> None:
    """Load any OpenAI endpoint, and report throughput and latency percentiles.

    Example: ovship bench http://127.0.0.1:8000/v3 --clients 16 --input-tokens 128 --output-tokens 32
    """
    from ovship.serve.bench import run_bench

    if api_key_env and not os.environ.get(api_key_env):
        raise InputError(f"the environment variable {api_key_env} is not set")
    workload = Workload(
        route=route,
        clients=clients,
        requests=requests,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        shared_tokens=shared_tokens,
        ignore_eos=ignore_eos,
        seed=seed,
        timeout=timeout,
    )
    result = run_bench(url, model, workload, os.environ[api_key_env].strip() if api_key_env else None)
    lines = [
        f"{result.model}: {result.requests} requests from {clients} clients in {result.seconds:.2f} s",
        f"  requests/s  {result.requests_per_second:,.2f}",
        f"  tokens/s    {result.total_tokens_per_second:,.1f} in all, {result.output_tokens_per_second:,.1f} generated",
        f"  {'milliseconds':<22}{'p50':>10}{'p90':>10}{'p99':>10}{'max':>10}",
        *(
            f"  {name.replace('_', ' '):<22}" + "".join(f"{value:>10,.1f}" for value in values.values())
            for name, values in result.latency_ms.items()
        ),
    ]
    lines.append(f"Next: ovship bench {shlex.quote(url)} --route {route} --clients {2 * clients}")
    failed = sum(result.failures.values())
    causes = "; ".join(f"{count} x {cause}" for cause, count in list(result.failures.items())[:3])
    error = OvshipError(f"{failed} requests failed: {causes}", hint="The figures count the others.") if failed else None
    out.result(dataclasses.asdict(result), *lines, error=error)
