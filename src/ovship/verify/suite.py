"""Which checks run, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ovship import progress
from ovship.errors import OvshipError
from ovship.graph.reader import LANGUAGE_MODEL_XML
from ovship.report import CheckResult, Quality, read_report
from ovship.repository.models import ServedModel, open_entry
from ovship.repository.server_config import Entry
from ovship.targets.environment import python_for
from ovship.targets.releases import Release, find_release
from ovship.targets.runtime import Runtime
from ovship.tokenizer.compatibility import repair_hint
from ovship.verify import static
from ovship.verify.encoders import check_embeddings, check_rerank
from ovship.verify.generation import check_generation, check_pipeline, too_large_to_load
from ovship.verify.outcome import Outcome, run_check
from ovship.verify.quality import Comparison, QualityChecks
from ovship.verify.tokenizer import Reference, check_chat_template, check_tokenizer, load_reference
from ovship.verify.windows import check_window, window_in_reach

# One of these loads the model and runs it.
RUNS = GENERATION, INFERENCE = "generation", "inference"
Check = Callable[[], Outcome]


@dataclass(frozen=True)
class ModelVerdict:
    name: str
    target: str
    checks: list[CheckResult]
    quality: Quality | None = None


@dataclass(frozen=True)
class Verdict:
    models: list[ModelVerdict]

    @property
    def failures(self) -> list[CheckResult]:
        return [check for model in self.models for check in model.checks if check.status == "failed"]


def check_model(
    entry: Entry, runtime: Runtime, comparison: Comparison | None, *, trust_remote_code: bool
) -> tuple[list[CheckResult], Quality | None]:
    """Everything but the digests, which a new export has just computed."""
    release = runtime.release
    try:
        model = open_entry(entry)
    except OvshipError as error:
        return [CheckResult(name="graph", status="failed", detail=error.message, hint=error.hint)], None
    if model is None:
        return [CheckResult(name="graph", status="skipped", detail="a plain model, with no graph")], None
    repair = repair_hint(model.folder, model.name, release)
    graph = run_check("graph", lambda: static.check_graph(model.graph, release), repair)
    paths = run_check("paths", lambda: static.check_paths(model, entry.folder))
    results = [graph, paths] if entry.graph_path else [paths]
    if paths.status == "failed":
        return results, None
    # First, because a mismatched release is the cause of what the other checks then find.
    results.insert(0, run_check("versions", lambda: static.check_versions(model.folder, model.name, release)))
    python_for(release)  # failing to install the runtime says nothing about the model
    checks, quality = _runtime_checks(model, entry.folder, runtime, trust_remote_code), None
    if comparison and static.is_plain_language_model(model):
        quality = QualityChecks(model.folder, model.graph, runtime, comparison, trust_remote_code)
        checks["quality"] = _if_it_fits(model.folder, quality.check_short)
        if comparison.omitted:
            checks["omitted setting"] = quality.check_omitted
        if comparison.long_context:
            checks["long context"] = _if_it_fits(model.folder, quality.check_long)
    progress.note(f"Checking {model.name} on the runtime of {release.name}")
    results += [run_check(name, check, repair) for name, check in checks.items()]
    return results, quality.quality if quality else None


def _if_it_fits(folder: Path, check: Check) -> Check:
    return lambda: too_large_to_load(folder) or check()


def _runtime_checks(model: ServedModel, graph_folder: Path, runtime: Runtime, trust: bool) -> dict[str, Check]:
    folder, graph = model.folder, model.graph

    @cache
    def reference() -> Reference | None:
        return load_reference(folder, runtime, trust_remote_code=trust)

    if graph.task in ("embeddings", "rerank"):
        run = partial(check_embeddings, folder, runtime)
        return {
            "tokenizer": lambda: check_tokenizer(folder, runtime, reference(), decodes=False),
            INFERENCE: _if_it_fits(
                folder, run if graph.task == "embeddings" else lambda: check_rerank(folder, runtime, reference())
            ),
        }
    is_plain, sees = static.is_plain_language_model(model), (folder / LANGUAGE_MODEL_XML).exists()
    if graph.task is None or (graph.generates_text and not (is_plain or sees)):
        return {INFERENCE: lambda: Outcome("it has no graph that names a known task", "skipped")}
    checks: dict[str, Check] = {}
    if graph.generates_text:
        checks["tokenizer"] = lambda: check_tokenizer(folder, runtime, reference())
        checks["chat template"] = lambda: check_chat_template(folder, runtime, reference())
        if window := window_in_reach(folder):
            checks["sliding window"] = partial(check_window, folder, window, runtime)
    if not is_plain:
        return checks | {INFERENCE: _if_it_fits(folder, partial(check_pipeline, folder, graph, runtime))}
    checks[GENERATION] = _if_it_fits(folder, lambda: check_generation(folder, graph, runtime, reference()))
    # An EAGLE3 draft reads the main model's hidden states, so it cannot run alone.
    if (name := graph.options.get("draft_models_path")) and not graph.options.get("draft_eagle3_mode"):
        draft = graph_folder / name
        checks["draft tokenizer"] = lambda: check_tokenizer(draft, runtime, reference())
        checks["draft generation"] = _if_it_fits(draft, partial(check_generation, draft, graph, runtime, None))
    return checks


def _recorded_target(folder: Path) -> Release:
    try:
        report = read_report(folder)
        return find_release(report.target if report else None)
    except OvshipError:
        return find_release(None)  # the check of the digests reports a damaged report


def verify_entry(
    entry: Entry, target: Release | None, comparison: Comparison | None, *, timeout: float, trust_remote_code: bool
) -> ModelVerdict:
    release, quality = target or _recorded_target(entry.folder), None
    checks = [run_check("config", lambda: static.check_entry(entry, release))] if entry.base_path else []
    if entry.folder.is_dir():
        checks.append(run_check("digests", lambda: static.check_digests(entry.folder)))
        with Runtime(release, timeout) as runtime:
            more, quality = check_model(entry, runtime, comparison, trust_remote_code=trust_remote_code)
        checks += more
    return ModelVerdict(entry.name, release.name, checks, quality)
