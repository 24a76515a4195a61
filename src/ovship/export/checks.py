"""The checks of a new export. A failed one publishes nothing."""

from pathlib import Path

from ovship import progress
from ovship.errors import OvshipError
from ovship.export.model import PlannedModel
from ovship.report import Report
from ovship.repository.graph_file import GRAPH_FILE
from ovship.repository.server_config import Entry
from ovship.targets.runtime import Runtime
from ovship.verify.quality import Comparison, over_the_gate
from ovship.verify.suite import check_model


def comparison_with(model: PlannedModel, max_kl: float, long_context: int = 0) -> Comparison:
    route = model.route
    return Comparison(route.reference_logits, max_kl, route.omitted, min(long_context, model.context.length))


def checked(folder: Path, report: Report, model: PlannedModel, runtime: Runtime) -> Report:
    options = model.setup.options
    is_lossy = report.recipe.weight_format not in ("int8", "fp16") or model.route.omitted
    comparison = comparison_with(model, options.max_kl) if is_lossy and model.route.name != "ir" else None
    entry = Entry(report.name, folder, folder / GRAPH_FILE)
    checks, quality = check_model(entry, runtime, comparison, trust_remote_code=options.trust_remote_code)
    for check in checks:
        if check.status == "failed":
            general = "A newer --target may run it; --no-verify exports it unchecked."
            raise OvshipError(
                f"{report.name} failed its {check.name} check on {runtime.release.name}: {check.detail}",
                hint=f"Nothing was published. {check.hint if check.name == 'quality' else general}",
            )
        if check.status != "passed":
            progress.note(f"Check of {check.name}, {check.status}: {check.detail}")
    return report.model_copy(update={"checks": checks, "quality": quality})


def require_within_gate(report: Report, max_kl: float) -> None:
    """The gate may have moved since a finished export was measured."""
    if report.quality and report.quality.kl > max_kl:
        raise over_the_gate(report.quality, max_kl)
