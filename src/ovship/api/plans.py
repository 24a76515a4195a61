"""Sizes and fit, before any weights are downloaded."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ovship import progress
from ovship.api.places import PathLike
from ovship.errors import InputError
from ovship.export.options import ExportOptions

if TYPE_CHECKING:
    from ovship.deploy.planning import Plan


def _budget(options: ExportOptions, *, from_device: bool) -> int | None:
    from ovship.sizing.quantities import parse_memory
    from ovship.sizing.serving import device_memory

    if (memory := getattr(options, "memory", None)) is not None:
        return parse_memory(memory)
    if not from_device:
        return None
    if (found := device_memory(options.device)) is None:
        raise InputError(
            f"this machine has no single {options.device} whose memory could be read",
            hint="Give the server's memory, as in --memory 8Gi.",
        )
    return found


def plan(
    source: PathLike,
    options: ExportOptions = ExportOptions(),
    *,
    context: int | None = None,
    concurrency: int | None = None,
    device: str | None = None,
    tag: str | None = None,
) -> "Plan":
    """Size a checkpoint in each format. The budget is `options.memory`, else that of this machine's `device`.

    A model that does not fit is a result, with `problem` set, not an exception.
    """
    from ovship.deploy.planning import make_plan, within_layer_limit
    from ovship.oci.limits import layer_limit
    from ovship.oci.reference import Reference

    limit = layer_limit(Reference.parse(tag)) if tag else None
    options = replace(options, target_device=device) if device else options
    budget = _budget(options, from_device=bool(device) or str(options.weight_format) == "auto")
    return within_layer_limit(make_plan(os.fspath(source), options, budget, context, concurrency), limit)


def fitted(source: PathLike, options: ExportOptions) -> ExportOptions:
    """The options with a format and a cache that fit, where the format is `auto` or a memory is given."""
    if str(options.weight_format) != "auto" and getattr(options, "memory", None) is None:
        return options
    from ovship.sizing.quantities import human_memory

    # Only `auto` lets the plan choose; otherwise the export keeps its usual format, or is refused.
    asked: dict[str, Any] = {"weight_format": options.stored_format}
    result = plan(source, replace(options, **asked))
    if result.problem:
        raise result.problem
    fit = result.recommended
    assert fit
    progress.note(f"For {human_memory(result.budget_bytes or 0)} of memory: {fit.flags}")
    chosen: dict[str, Any] = {"weight_format": None if result.route == "ir" else fit.weight_format, "memory": None}
    if fit.cache_gb:
        chosen["cache_size"] = fit.cache_gb
    if fit.weight_format != "int4":
        chosen |= {name: None for name in ("quality", "group_size", "ratio") if hasattr(options, name)}
    return replace(options, **chosen)
