"""What the export asks of a task. Each task overrides what is particular to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ovship.checkpoint.source import Source
from ovship.export.options import ExportOptions
from ovship.graph.spec import Output
from ovship.targets.releases import Release
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import Conversion

if TYPE_CHECKING:
    from ovship.graph.edits import Edits

PIPELINE_INDEX = "model_index.json"


class TaskSetup:
    """Made from the small files alone."""

    name: ClassVar[str]
    direct_output: Output | None = None
    """What a graph of the direct route gives; None where that route has none for the task."""
    optimum_task: str
    has_tokenizer = True
    """At the top of its folder."""

    def __init__(self, source: Source, config: Mapping[str, Any], options: ExportOptions, release: Release) -> None:
        self.source, self.config, self.options, self.release = source, config, options, release
        self.graph_fields: dict[str, Any] = {}
        self.files: list[str] = []
        """Of the source, read by this task."""
        self.other_inputs: list[str] = []
        """What identifies any other source that it reads."""
        self.context_limit: int | None = None
        self.limits: list[str] = []
        self.prepare()

    def prepare(self) -> None:
        """Read the checkpoint's settings, and refuse what cannot be served."""

    def start_tokenizer(self, source: Source, folder: Path, runtime: Runtime) -> Conversion:
        return Conversion(source, folder, runtime, self.options.trust_remote_code)

    def edits(self, tokenizer: Conversion | None) -> "Edits | None":
        return None

    def optimum_arguments(self) -> dict[str, Any]:
        return {}

    def finish(self, folder: Path, tokenizer: Conversion | None, runtime: Runtime) -> None:
        """Write what else the server reads, once the IR is there."""
