"""An export from start to finish: plan, write, check, publish."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovship import __version__, progress
from ovship.checkpoint.source import default_name
from ovship.errors import OvshipError
from ovship.export.destination import finished_report, is_occupied, require_safe_to_replace
from ovship.export.model import PlannedModel, plan_model
from ovship.export.options import ExportOptions, require_valid_name
from ovship.export.serving import draft_folder_name, requested_fields, with_model_defaults
from ovship.files import key_of
from ovship.graph.reader import MODEL_BIN
from ovship.report import REPORT_FILE, CheckResult, Report, Sizes, record_files
from ovship.repository.graph_file import GRAPH_FILE, render_graph
from ovship.repository.server_config import SERVER_CONFIG, Entry, base_path_of, read_entries, register
from ovship.sizing.machine import require_disk
from ovship.staging import locked, replace_file, staged_folder
from ovship.targets.environment import is_ready
from ovship.targets.features import GRAPHS_IN_MODEL_LIST
from ovship.targets.releases import INSTALLED, Release, find_release, library_versions, require_matching_install
from ovship.targets.runtime import Runtime
from ovship.verify.suite import GENERATION, check_model

# The XML and the converted tokenizer, beyond the size of the tokenizer's own files.
_OVERHEAD_BYTES = 10_000_000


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
    return _plan(source, model_name(source, options), options, requested_fields(options, release), release).report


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
    fields = requested_fields(options, release)
    name = model_name(source, options)
    folder, config_path = repository / name, config_path or repository / SERVER_CONFIG
    base_path_of(folder, config_path)
    entries = read_entries(config_path)

    with Runtime(release) as runtime:
        if is_ready(release) and (options.overwrite or not folder.exists()):
            runtime.send("import_libraries")
        plan = _plan(source, name, options, fields, release)
        require_safe_to_replace(folder, name, entries, [model.source.folder for model in plan.models])
        with locked(folder):
            report = _reusable(folder, plan, options, replace_stale)
            up_to_date = report is not None
            report = (
                _complete_checks(folder, report, options, runtime) if report else _write(folder, plan, options, runtime)
            )
            register(config_path, name, folder, graphs_in_model_list=release.has(GRAPHS_IN_MODEL_LIST))
    return ExportResult(folder, config_path, report, up_to_date)


def _plan(source: str, name: str, options: ExportOptions, fields: dict[str, Any], release: Release) -> _Plan:
    model, draft = plan_model(source, options.revision, options, release), None
    if options.draft_source:
        draft = plan_model(options.draft_source, None, options, release, has_tokenizer=not options.draft_eagle3)
    route, footprint = model.route, model.route.footprint
    fields = with_model_defaults(fields, options, footprint)
    versions = {"ovship": __version__, "ir-writer": INSTALLED.openvino} | library_versions(release)
    record = model.source_record()
    contents = [record, route.recipe, *([draft.source_record(), draft.route.recipe] if draft else [])]
    settings = [name, route.name, release.name, fields, versions, options.trust_remote_code]
    report = Report(
        name=name,
        task=options.task,
        source=record,
        route=route.name,
        recipe=route.recipe,
        target=release.name,
        device=options.device,
        versions=versions,
        fingerprint=key_of([content.model_dump() for content in contents], settings),
        sizes=Sizes(
            weights_bytes=footprint.weights_bytes,
            kv_bytes_per_token=footprint.kv_bytes_per_token(options.kv_cache_precision),
            cache_size_gb=fields["cache_size"],
            context_length=footprint.context_length,
        ),
        files={},
        checks=[],
    )
    return _Plan(model, draft, fields, report)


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
    needs = {destination: sum(model.route.footprint.weights_bytes + _OVERHEAD_BYTES for model in plan.models)}
    require_disk(needs | {model.source.folder: model.download_bytes() for model in plan.models})
    with staged_folder(destination) as folder:
        digests = {MODEL_BIN: plan.model.write(folder, runtime)}
        if plan.draft and (draft_name := draft_folder_name(options)):
            (folder / draft_name).mkdir()
            runtime.stop()  # a conversion must be a worker's first work
            digests[f"{draft_name}/{MODEL_BIN}"] = plan.draft.write(folder / draft_name, runtime)
        (folder / GRAPH_FILE).write_bytes(render_graph(plan.graph_fields, runtime.release))
        checks = _check(folder, plan.report.name, options, runtime) if options.verify else []
        report = plan.report.model_copy(update={"files": record_files(folder, digests), "checks": checks})
        (folder / REPORT_FILE).write_bytes(report.to_bytes())
    return report


def _complete_checks(folder: Path, report: Report, options: ExportOptions, runtime: Runtime) -> Report:
    has_generated = any(check.name == GENERATION and check.status != "skipped" for check in report.checks)
    if has_generated or not options.verify:
        return report
    report = report.model_copy(update={"checks": _check(folder, report.name, options, runtime)})
    replace_file(folder / REPORT_FILE, report.to_bytes(), within=folder)
    return report


def _check(folder: Path, name: str, options: ExportOptions, runtime: Runtime) -> list[CheckResult]:
    entry = Entry(name, folder, folder / GRAPH_FILE)
    checks = check_model(entry, runtime, trust_remote_code=options.trust_remote_code)
    for check in checks:
        if check.status == "failed":
            raise OvshipError(
                f"{name} failed its {check.name} check on {runtime.release.name}: {check.detail}",
                hint="Nothing was published. A newer --target may run it; --no-verify exports it unchecked.",
            )
        if check.status != "passed":
            progress.note(f"Check of {check.name}, {check.status}: {check.detail}")
    return checks
