"""`ovship.json`: what an export was made from, how, and what the checks found. No times, no local paths."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ovship.errors import InputError
from ovship.files import json_bytes, read_json, sha256_of

REPORT_FILE = "ovship.json"
FORMAT_VERSION = 1

Status = Literal["passed", "warning", "skipped", "failed"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class CheckResult(_Record):
    name: str
    status: Status
    detail: str
    hint: str | None = None


class FileRecord(_Record):
    size: int
    sha256: str


class SourceRecord(_Record):
    hub_id: str | None = Field(description="Null for a folder")
    revision: str = Field(description="The Hub commit, or a hash of the folder's content")
    architecture: str
    base: str | None = Field(default=None, description="For an adapter, its base's Hub id and revision")


class RecipeRecord(_Record):
    weight_format: str
    quality: str | None = None
    group_size: int | None = Field(default=None, description="-1 is one scale per row")
    sym: bool | None = None
    ratio: float | None = Field(default=None, description="The share of the layers' weights asked to stay at 4 bits")
    max_bytes: int | None = None
    dataset: str | None = Field(default=None, description="A hash of the user's calibration file")
    nncf: dict[str, bool | int | str] | None = Field(default=None, description="NNCF's settings, where it compressed")
    mix: dict[str, int] | None = Field(default=None, description="How many matrices got each storage")

    def describe(self) -> str:
        groups = "a scale per row" if self.group_size == -1 else self.group_size and f"group size {self.group_size}"
        if self.mix:
            groups = ", ".join(f"{count} matrices at {storage}" for storage, count in self.mix.items())
        methods = [name.replace("_", " ") for name, value in (self.nncf or {}).items() if value is True]
        details = ", ".join(filter(None, (self.quality, *methods, groups or None, "symmetric" if self.sym else None)))
        return f"{self.weight_format} ({details})" if details else self.weight_format


class Quality(_Record):
    """The export's next-token predictions against those of the source's weights."""

    kl: float = Field(description="Mean KL divergence, in nats")
    top1: float = Field(description="The share of positions with the same likeliest token")
    tokens: int

    def describe(self) -> str:
        return f"picks the source's next token {self.top1:.0%} of the time, KL {self.kl:.2g} (0 is exact)"


class Sizes(_Record):
    weights_bytes: int
    kv_bytes_per_token: int
    cache_size_gb: int = Field(description="As in graph.pbtxt; 0 lets the cache grow")
    context_length: int


class Report(_Record):
    """The report beside every model that ovship exports."""

    format_version: int = FORMAT_VERSION
    name: str
    task: str
    source: SourceRecord
    route: str = Field(description="direct, optimum, or ir when the source's IR weights were kept")
    recipe: RecipeRecord
    target: str
    device: str
    versions: dict[str, str]
    fingerprint: str = Field(description="Of the source's content, the options and the versions")
    sizes: Sizes
    files: dict[str, FileRecord]
    checks: list[CheckResult] = Field(description="Empty after --no-verify")
    quality: Quality | None = None
    limits: list[str] = Field(default=[], description="Where the export knowingly differs from its source")

    def to_bytes(self) -> bytes:
        return json_bytes(self.model_dump())


def read_report(folder: Path) -> Report | None:
    """None where the folder has no report, as in anyone else's export."""
    path = folder / REPORT_FILE
    if not path.is_file():
        return None
    document = read_json(path)
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}", hint="Upgrade ovship to read it.")
    try:
        return Report.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_problem(error)}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def record_files(folder: Path, known_digests: Mapping[str, str]) -> dict[str, FileRecord]:
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: FileRecord(size=path.stat().st_size, sha256=known_digests.get(name) or sha256_of(path))
        for name, path in sorted(paths.items())
    }


def changed_files(folder: Path, report: Report, *, trust_times: bool = False) -> list[str]:
    """Files that differ from the report. With `trust_times`, those older than it are only measured."""
    written = (folder / REPORT_FILE).stat().st_mtime_ns

    def intact(path: Path, record: FileRecord) -> bool:
        if not path.is_file() or path.stat().st_size != record.size:
            return False
        return (trust_times and path.stat().st_mtime_ns < written) or sha256_of(path) == record.sha256

    return [name for name, record in report.files.items() if not intact(folder / name, record)]


def json_schema() -> str:
    return json_bytes(Report.model_json_schema()).decode()
