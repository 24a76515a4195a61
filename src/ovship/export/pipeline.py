"""An export from start to finish: plan, write, check, publish."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ovship import __version__
from ovship.checkpoint.source import default_name
from ovship.errors import OvshipError
from ovship.export.checks import checked, require_within_gate
from ovship.export.destination import finished_report, is_occupied, require_safe_to_replace
from ovship.export.model import PlannedModel, plan_model
from ovship.export.options import ExportOptions, require_valid_name
from ovship.export.serving import draft_folder_name, requested_fields, with_model_defaults, with_speed_settings
from ovship.files import key_of
from ovship.report import REPORT_FILE, Report, Sizes, record_files
from ovship.repository.graph_file import GRAPH_FILE, render_graph
from ovship.repository.server_config import SERVER_CONFIG, base_path_of, read_entries, register
from ovship.sizing.exporting import require_export_memory
from ovship.sizing.machine import require_disk
from ovship.sizing.model import Footprint
from ovship.staging import locked, replace_file, staged_folder
from ovship.targets.environment import is_ready
from ovship.targets.features import CALCULATOR_OF, GRAPHS_IN_MODEL_LIST
from ovship.targets.releases import (
    INSTALLED,
    Release,
    find_release,
    installed_version,
    library_versions,
    require_matching_install,
)
from ovship.targets.runtime import Runtime
from ovship.verify.suite import RUNS
from ovship.verify.tokenizer import require_same_vocabulary

# The XML and the converted tokenizer, beyond the size of the tokenizer's own files.
_OVERHEAD_BYTES = 10_000_000
_CONVERTERS = ("optimum-intel", "nncf", "torch")


@dataclass(frozen=True)
class ExportResult:
    folder: Path
    config_path: Path
    report: Report
    up_to_date: bool
    """Nothing had to be converted."""


@dataclass(frozen=True)
class _Plan:
    model: PlannedModel
    draft: PlannedModel | None
    graph_fields: dict[str, Any]
    """Without the defaults that come from the model's sizes."""
    report: Report
    """Without its files and checks."""

    @property
    def models(self) -> list[PlannedModel]:
        return [self.model, self.draft] if self.draft else [self.model]


def model_name(source: str, options: ExportOptions) -> str:
    return require_valid_name(default_name(source) if options.name is None else options.name, "--name")


def planned_report(source: str, options: ExportOptions) -> Report:
    """The report that an export would have, without its files and checks. No weights are downloaded."""
    release = find_release(options.target)
    return _plan(source, model_name(source, options), options, release).report


def export_model(
    source: str,
    repository: Path,
    options: ExportOptions,
    config_path: Path | None = None,
    *,
    replace_stale: bool = False,
) -> ExportResult:
    """With `replace_stale`, a different export is replaced without --overwrite; the same one is still kept."""
    require_matching_install()
    release = find_release(options.target)
    requested_fields(options, release)  # refused before anything is downloaded
    name = model_name(source, options)
    folder, config_path = repository / name, config_path or repository / SERVER_CONFIG
    base_path_of(folder, config_path)
    entries = read_entries(config_path)

    with Runtime(release) as runtime:
        if is_ready(release) and (options.overwrite or not folder.exists()):
            runtime.send("import_libraries")
        plan = _plan(source, name, options, release)
        for model in plan.models:
            model.require_route()
        adapters = [model.adapter.source.folder for model in plan.models if model.adapter]
        require_safe_to_replace(folder, name, entries, [model.source.folder for model in plan.models] + adapters)
        with locked(folder):
            report = _reusable(folder, plan, options, replace_stale)
            up_to_date = report is not None
            report = (
                _complete_checks(folder, report, plan, options, runtime)
                if report
                else _write(folder, plan, options, runtime)
            )
            register(config_path, name, folder, graphs_in_model_list=release.has(GRAPHS_IN_MODEL_LIST))
    return ExportResult(folder, config_path, report, up_to_date)


def _plan(source: str, name: str, options: ExportOptions, release: Release) -> _Plan:
    model, draft = plan_model(source, options.revision, options, release), None
    fields = requested_fields(options, release, model.task) | model.setup.graph_fields
    if options.draft_source:
        # What sizes the main model is not meant for the draft.
        own = replace(options, max_context=None, max_size=None, pipeline_type=None, task="text_generation")
        if options.draft_eagle3 and own.stored_format == "int4" and not own.uses_nncf:
            own = replace(own, quality="fast", ratio=None, dataset=None)  # it cannot run on text alone
        draft = plan_model(options.draft_source, None, own, release, has_tokenizer=not options.draft_eagle3)
    versions = {"ovship": __version__, "ir-writer": INSTALLED.openvino} | library_versions(release)
    if model.route.name == "optimum" or options.uses_nncf:
        versions |= {package: version for package in _CONVERTERS if (version := installed_version(package))}
    report = Report(
        name=name,
        task=model.task,
        source=model.source_record(),
        route=model.route.name,
        recipe=model.route.recipe,
        target=release.name,
        device=options.device,
        versions=versions,
        fingerprint=key_of(model.identity(), draft and draft.identity(), name, release.name, fields, versions),
        sizes=_sizes(model, model.route.footprint, fields, options),
        files={},
        checks=[],
        limits=model.limits,
    )
    return _Plan(model, draft, fields, report)


def _sizes(model: PlannedModel, footprint: Footprint, fields: dict[str, Any], options: ExportOptions) -> Sizes:
    return Sizes(
        weights_bytes=footprint.weights_bytes,
        kv_bytes_per_token=footprint.kv_bytes_per_token(options.kv_cache_precision),
        cache_size_gb=with_model_defaults(fields, options, footprint).get("cache_size", 0),
        context_length=model.context.length,
    )


def _reusable(folder: Path, plan: _Plan, options: ExportOptions, replace_stale: bool) -> Report | None:
    if options.overwrite or not is_occupied(folder):
        return None
    try:
        return finished_report(folder, plan.report.fingerprint)
    except OvshipError:
        if replace_stale:
            return None
        raise


def _write(destination: Path, plan: _Plan, options: ExportOptions, runtime: Runtime) -> Report:
    needs = {destination: sum(_disk_needed(model) for model in plan.models)}
    require_disk(needs | {model.source.folder: model.download_bytes() for model in plan.models})
    for model in plan.models:
        route = model.route
        kind = route.name if route.recipe.nncf is None else "optimum"  # NNCF holds the whole model too
        require_export_memory(model.source.label, kind, route.recipe.quality, route.footprint, route.source_bytes)
    with staged_folder(destination) as folder:
        written, model = plan.model.write(folder, runtime)
        digests = dict(written.digests)
        if plan.draft and (draft_name := draft_folder_name(options)):
            (folder / draft_name).mkdir()
            draft_digests = plan.draft.write(folder / draft_name, runtime)[0].digests
            digests |= {f"{draft_name}/{name}": digest for name, digest in draft_digests.items()}
            if plan.draft.has_tokenizer:
                require_same_vocabulary(folder, folder / draft_name, runtime, options.trust_remote_code)
        footprint = replace(written.footprint, context_length=model.context.length)
        fields = with_speed_settings(with_model_defaults(plan.graph_fields, options, footprint), written.recipe)
        (folder / GRAPH_FILE).write_bytes(render_graph(fields, runtime.release, CALCULATOR_OF[model.task]))
        sizes = _sizes(model, footprint, fields, options)
        report = plan.report.model_copy(update={"recipe": written.recipe, "sizes": sizes, "limits": model.limits})
        if options.verify:
            report = checked(folder, report, model, runtime)
        report = report.model_copy(update={"files": record_files(folder, digests)})
        (folder / REPORT_FILE).write_bytes(report.to_bytes())
    return report


def _disk_needed(model: PlannedModel) -> int:
    route = model.route
    # NNCF starts from a whole fp16 copy.
    scratch = route.source_bytes if route.name == "optimum" or route.recipe.nncf is not None else 0
    return max(route.footprint.weights_bytes, route.recipe.max_bytes or 0) + scratch + _OVERHEAD_BYTES


def _complete_checks(folder: Path, report: Report, plan: _Plan, options: ExportOptions, runtime: Runtime) -> Report:
    if not options.verify:
        return report
    if any(check.name in RUNS and check.status != "skipped" for check in report.checks):
        require_within_gate(report, options.max_kl)
        return report
    report = checked(folder, report, plan.model, runtime)
    replace_file(folder / REPORT_FILE, report.to_bytes(), within=folder)
    return report
