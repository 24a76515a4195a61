"""Which checks run, and in what order."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ovship import progress
from ovship.errors import OvshipError
from ovship.report import CheckResult, read_report
from ovship.repository.models import ServedModel, find_entries, open_entry
from ovship.repository.server_config import Entry
from ovship.targets.environment import python_for
from ovship.targets.releases import Release, find_release
from ovship.targets.runtime import Runtime
from ovship.tokenizer.compatibility import repair_hint
from ovship.verify import static
from ovship.verify.generation import check_generation
from ovship.verify.outcome import run_check
from ovship.verify.tokenizer import Reference, check_chat_template, check_tokenizer, load_reference

GENERATION = "generation"


@dataclass(frozen=True)
class ModelVerdict:
    name: str
    target: str
    checks: list[CheckResult]


@dataclass(frozen=True)
class Verdict:
    models: list[ModelVerdict]

    @property
    def failures(self) -> list[CheckResult]:
        return [check for model in self.models for check in model.checks if check.status == "failed"]


def check_model(entry: Entry, runtime: Runtime, *, trust_remote_code: bool) -> list[CheckResult]:
    """Everything but the digests, which a new export has just computed."""
    release = runtime.release
    try:
        model = open_entry(entry)
    except OvshipError as error:
        return [CheckResult(name="graph", status="failed", detail=error.message, hint=error.hint)]
    if model is None:
        return [CheckResult(name="graph", status="skipped", detail="a plain model, with no graph")]
    repair = repair_hint(model.folder, release)
    graph = run_check("graph", lambda: static.check_graph(model.graph, release), repair)
    paths = run_check("paths", lambda: static.check_paths(model, entry.folder))
    results = [graph, paths] if entry.graph_path else [paths]
    if paths.status == "failed":
        return results
    # First, because a mismatched release is the cause of what the other checks then find.
    results.insert(0, run_check("versions", lambda: static.check_versions(model.folder, release)))
    if not static.is_plain_language_model(model):
        return [*results, CheckResult(name=GENERATION, status="skipped", detail="not a text generation model")]
    return results + _check_on_runtime(model, entry.folder, runtime, repair, trust_remote_code)


def _check_on_runtime(
    model: ServedModel, graph_folder: Path, runtime: Runtime, repair: str, trust_remote_code: bool
) -> list[CheckResult]:
    python_for(runtime.release)  # failing to install the runtime says nothing about the model

    @cache
    def reference() -> Reference | None:
        return load_reference(model.folder, runtime, trust_remote_code=trust_remote_code)

    folder, graph = model.folder, model.graph
    checks = {
        "tokenizer": lambda: check_tokenizer(folder, runtime, reference()),
        "chat template": lambda: check_chat_template(folder, runtime, reference()),
        GENERATION: lambda: check_generation(folder, graph, runtime, reference()),
    }
    # An EAGLE3 draft reads the main model's hidden states, so it cannot run alone.
    if (draft := graph.options.get("draft_models_path")) and not graph.options.get("draft_eagle3_mode"):
        checks["draft tokenizer"] = lambda: check_tokenizer(graph_folder / draft, runtime, reference())
        checks["draft generation"] = lambda: check_generation(graph_folder / draft, graph, runtime, None)
    with progress.task(f"Checking {model.name} on the runtime of {runtime.release.name}"):
        return [run_check(name, check, repair) for name, check in checks.items()]


def _recorded_target(folder: Path) -> Release:
    try:
        report = read_report(folder)
        return find_release(report.target if report else None)
    except OvshipError:
        return find_release(None)  # the check of the digests reports a damaged report


def _verify_entry(entry: Entry, target: Release | None, timeout: float, trust_remote_code: bool) -> ModelVerdict:
    release = target or _recorded_target(entry.folder)
    checks = [run_check("config", lambda: static.check_entry(entry, release))] if entry.base_path else []
    if entry.folder.is_dir():
        checks.append(run_check("digests", lambda: static.check_digests(entry.folder)))
        with Runtime(release, timeout) as runtime:
            checks += check_model(entry, runtime, trust_remote_code=trust_remote_code)
    return ModelVerdict(entry.name, release.name, checks)


def verify_path(path: Path, target: Release | None, *, timeout: float, trust_remote_code: bool) -> Verdict:
    return Verdict([_verify_entry(entry, target, timeout, trust_remote_code) for entry in find_entries(path)])
