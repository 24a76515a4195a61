"""What can be asked of a deployment. Contradictions are refused here."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from ovship.errors import InputError
from ovship.export.options import ExportOptions, flag

Runtime = Literal["ovms", "ovship", "vllm", "triton", "nim"]
BuildRuntime = Literal["ovms", "ovship", "vllm", "triton"]
Format = Literal["kserve", "compose", "docker"]
Mount = Literal["modelcar", "volume"]
ScaleMetric = Literal["cpu", "concurrency", "rps"]
OPENVINO_RUNTIMES = ("ovms", "ovship")

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*"
_PATTERNS = {
    "namespace": (_LABEL, "lower-case letters, digits and dashes, at most 63"),
    "service_account": (_SUBDOMAIN, "lower-case letters, digits, dashes and dots"),
    "pull_secret": (_SUBDOMAIN, "lower-case letters, digits, dashes and dots"),
    "gpu_resource": (r"[a-z0-9.-]+/\w[\w.-]{0,62}", "a resource's name, such as gpu.intel.com/xe"),
    "cpu": (r"(?=.*[1-9])(\d{1,4}(\.\d{1,3})?|\d{1,7}m)", "a number of cores, such as 4 or 500m"),
}
_MAX_COUNT = 2**31 - 1
_LEAST = {"replicas": 0, "max_replicas": 1, "scale_target": 1, "gpus": 1, "render_group": 0, "context": 1, "port": 1}
_KUBERNETES_ONLY = (
    *("namespace", "pull_secret", "service_account", "gpu_resource", "mount", "openshift", "prepull"),
    *("knative", "max_replicas", "scale_metric", "scale_target"),
)


_LOW_BIT_OPTIONS = ("quality", "group_size", "ratio", "max_size", "dataset")


def without_low_bit_options(options: ExportOptions, weight_format: str | None) -> ExportOptions:
    """The same export in a format that has no use for them."""
    usual: dict[str, Any] = {name: getattr(ExportOptions, name) for name in (*_LOW_BIT_OPTIONS, *options.nncf_settings)}
    usual |= {"weight_format": weight_format, "sym": options.sym and weight_format != "fp16"}
    return replace(options, **usual)


@dataclass(frozen=True, kw_only=True)
class DeployOptions:
    runtime: Runtime | None = None
    format: Format = "kserve"
    name: str | None = None
    runtime_image: str | None = None
    model_name: str | None = None
    context: int | None = None
    metrics: bool = True
    port: int | None = None

    memory: str | None = None
    cpu: str | None = None
    gpus: int | None = None
    gpu_resource: str | None = None
    render_group: int | None = None

    namespace: str | None = None
    mount: Mount | None = None
    pull_secret: list[str] | None = None
    service_account: str | None = None
    openshift: bool = False
    prepull: bool = False

    replicas: int = 1
    max_replicas: int | None = None
    scale_metric: ScaleMetric | None = None
    scale_target: int | None = None
    knative: bool = False

    @property
    def uses_knative(self) -> bool:
        """Only Knative scales to zero, or by requests."""
        return self.knative or self.replicas == 0 or self.scale_metric in ("concurrency", "rps")

    def __post_init__(self) -> None:
        for name, kind in {"runtime": Runtime, "format": Format, "mount": Mount, "scale_metric": ScaleMetric}.items():
            if (choice := getattr(self, name)) not in (None, *get_args(kind)):
                raise InputError(f"{flag(name)} must be one of {', '.join(get_args(kind))}, not {choice!r}")
        for name, (pattern, expected) in _PATTERNS.items():
            given = getattr(self, name)
            for value in [given] if isinstance(given, str) else given or []:
                if not re.fullmatch(pattern, value, re.ASCII):
                    raise InputError(f"{flag(name)} must be {expected}, not {value!r:.80}")
        for name, least in _LEAST.items():
            most = 65_535 if name == "port" else _MAX_COUNT
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{flag(name)} must be from {least} to {most}, not {value}")
        for contradicts, message in self._contradictions():
            if contradicts:
                raise InputError(message)

    def _contradictions(self) -> list[tuple[object, str]]:
        on_one_host, most = self.format != "kserve", self.max_replicas or max(1, self.replicas)
        by_cpu = self.scale_metric == "cpu" or not (self.scale_metric or self.uses_knative)
        return [
            *(
                (on_one_host and getattr(self, name), f"{flag(name)} needs --format kserve")
                for name in _KUBERNETES_ONLY
            ),
            (on_one_host and self.replicas != 1, "--replicas needs --format kserve"),
            (self.port and not on_one_host, "--port needs --format compose or docker"),
            (most < self.replicas, "--max-replicas must be at least --replicas"),
            (
                (self.scale_metric or self.scale_target) and most == self.replicas,
                "autoscaling needs a --max-replicas above --replicas",
            ),
            (by_cpu and self.uses_knative, "Knative scales by --scale-metric concurrency or rps, not cpu"),
            (by_cpu and (self.scale_target or 0) > 100, "--scale-target for the CPU is a percentage, at most 100"),
            (self.model_name == "", "--model-name is empty"),
        ]
