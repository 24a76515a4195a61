"""Sizes and fit, before any weights are downloaded."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from ovship import progress
from ovship.api.places import PathLike
from ovship.deploy.options import without_low_bit_options
from ovship.errors import InputError
from ovship.export.options import ExportOptions

if TYPE_CHECKING:
    from ovship.deploy.planning import Plan


def _budget(options: ExportOptions, *, from_device: bool) -> int | None:
    from ovship.sizing.quantities import parse_memory
    from ovship.sizing.serving import device_memory

    if options.memory is not None:
        return parse_memory(options.memory)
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
    budget = _budget(options, from_device=bool(device) or options.weight_format == "auto")
    return within_layer_limit(make_plan(os.fspath(source), options, budget, context, concurrency), limit)


def fitted(source: PathLike, options: ExportOptions) -> ExportOptions:
    """The options with a format and a cache that fit, where the format is `auto` or a memory is given."""
    if options.weight_format != "auto" and options.memory is None:
        return options
    from ovship.sizing.quantities import human_memory

    # Only `auto` lets the plan choose the format. The NPU has only one.
    result = plan(
        source, options if options.weight_format or options.for_npu else replace(options, weight_format="int8")
    )
    if result.problem:
        raise result.problem
    assert result.recommended
    progress.note(f"For {human_memory(result.budget_bytes or 0)} of memory: {result.recommended.flags}")
    return following(result, options)


def following(result: "Plan", options: ExportOptions) -> ExportOptions:
    """The options of the export that a plan recommends."""
    fit = result.recommended
    assert fit
    if result.route == "ir":
        options = without_low_bit_options(options, None)  # its weights are kept as they are
    elif fit.weight_format in ("int8", "fp16"):
        options = without_low_bit_options(options, fit.weight_format)
    elif fit.weight_format != options.weight_format:
        options = replace(options, weight_format="int4")
    return replace(options, target_device=result.device, cache_size=fit.cache_gb or options.cache_size, memory=None)
