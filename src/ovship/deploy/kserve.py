"""A workload as a ServingRuntime, an InferenceService and, if asked, a DaemonSet that pulls its image."""

import math
from typing import Any

from ovship.deploy.options import DeployOptions
from ovship.deploy.workload import USER_ID, Server, Workload
from ovship.deploy.writing import without_empty
from ovship.sizing.quantities import quantity

Document = dict[str, Any]

_RESOURCES = {"intel-gpu": "gpu.intel.com/i915", "intel-npu": "npu.intel.com/accel", "nvidia": "nvidia.com/gpu"}
_PERIOD_SECONDS = 10
_CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_REQUIREMENTS = {
    "modelcar": "The model is mounted as a modelcar, which needs KServe 0.16 or later, with enableModelcar on.",
    "volume": "The model is mounted as an image volume, which needs KServe 0.20 or later, Kubernetes 1.35 or later "
    "(1.33 and 1.34 with the ImageVolume feature gate), and containerd 2.0 or CRI-O 1.31 or later.",
}


def mount_of(server: Server, options: DeployOptions) -> str:
    return options.mount or ("volume" if server.resolves_links else "modelcar")


def notes(workload: Workload, options: DeployOptions) -> list[str]:
    server, mount = workload.server, mount_of(workload.server, options)
    lines = [_REQUIREMENTS[mount]]
    if server.resolves_links and mount == "modelcar":
        lines.append(
            f"Warning: {workload.runtime} resolves the link /mnt/models -> /proc/PID/root/models to /models, which "
            "its container does not have. Use --mount volume if it cannot find its files."
        )
    if options.uses_knative:
        lines.append("It scales through Knative 1.15 or later, with kubernetes.podspec-securitycontext enabled.")
    if options.render_group is None and any(item.kind != "nvidia" for item in server.accelerators):
        lines.append("If the server may not open the device, give the nodes' render group as --render-group GID.")
    return lines


def documents(workload: Workload, options: DeployOptions) -> list[Document]:
    prepull = [_daemon_set(workload, options)] if options.prepull else []
    return [_runtime(workload, options), _service(workload, options), *prepull]


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in a container's words, and KServe runs them as a Go template."""
    return text.replace("$", "$$").replace("{{", "{{`{{`}}")


def _metadata(name: str, workload: Workload, options: DeployOptions, **more: object) -> Document:
    labels = {"app.kubernetes.io/name": workload.name, "app.kubernetes.io/managed-by": "ovship"}
    labels |= {"opendatahub.io/dashboard": "true"} if options.openshift else {}
    return without_empty(name=name, namespace=options.namespace, labels=labels, **more)


def _resources(server: Server, options: DeployOptions) -> Document:
    """Requests equal limits: a pod that asks for less is the first to be evicted, and its cache is never given back."""
    amounts = {"cpu": server.cpu, "memory": quantity(server.memory_bytes)}
    for index, accelerator in enumerate(server.accelerators):
        named = options.gpu_resource if index == 0 else None
        amounts[named or _RESOURCES[accelerator.kind]] = str(accelerator.count)
    return {"requests": amounts, "limits": amounts}


def _probes(server: Server) -> Document:
    def get(path: str) -> Document:
        return {"httpGet": {"path": path, "port": server.port}}

    ready = get(server.ready_paths[0]) if len(server.ready_paths) == 1 else {"exec": {"command": server.curl_command()}}
    timing = {"periodSeconds": _PERIOD_SECONDS, "timeoutSeconds": 5}
    return {
        "startupProbe": ready | timing | {"failureThreshold": math.ceil(server.startup_seconds / _PERIOD_SECONDS)},
        "readinessProbe": ready | timing | {"failureThreshold": 3},
        "livenessProbe": get(server.live_path) | timing | {"failureThreshold": 12},
    }


def _runtime(workload: Workload, options: DeployOptions) -> Document:
    server = workload.server
    shared = server.shared_memory_bytes
    container = without_empty(
        name="kserve-container",
        image=server.image,
        command=list(server.command),
        args=[_literal(argument) for argument in server.arguments],
        env=[{"name": name, "value": _literal(value)} for name, value in server.environment.items()],
        ports=[{"containerPort": server.port, "protocol": "TCP"}],
        resources=_resources(server, options),
        **_probes(server),
        securityContext=_CONTAINER_SECURITY,
        volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}] if shared else None,
    )
    scraping = {"prometheus.kserve.io/port": str(server.metrics_port), "prometheus.kserve.io/path": server.metrics_path}
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "ServingRuntime",
        "metadata": _metadata(f"{workload.name}-{workload.runtime}", workload, options),
        "spec": without_empty(
            annotations=scraping if options.metrics else None,
            # It is sized and probed for one model, so no other service may pick it.
            supportedModelFormats=[{"name": server.model_format, "autoSelect": False}],
            multiModel=False,
            containers=[container],
            volumes=[{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": quantity(shared)}}]
            if shared
            else [],
        ),
    }


def _pod(workload: Workload, options: DeployOptions) -> Document:
    """What the server's pod and the pre-pulling one share."""
    # The server can follow the sidecar's link only as the same user and group. OpenShift gives a pod both.
    identity = {} if options.openshift else {"runAsUser": USER_ID, "runAsGroup": USER_ID}
    groups = {} if options.render_group is None else {"supplementalGroups": [options.render_group]}
    on_nvidia = any(accelerator.kind == "nvidia" for accelerator in workload.server.accelerators)
    # Knative refuses a choice of nodes unless more of its features are enabled.
    chooses_nodes = not options.uses_knative
    has_one_architecture = len(workload.architectures) == 1
    return without_empty(
        serviceAccountName=options.service_account,
        imagePullSecrets=[{"name": name} for name in dict.fromkeys(options.pull_secret or [])],
        securityContext={"runAsNonRoot": True, **identity, **groups, "seccompProfile": {"type": "RuntimeDefault"}},
        nodeSelector={"kubernetes.io/arch": workload.architectures[0]}
        if chooses_nodes and has_one_architecture
        else {},
        tolerations=[{"key": _RESOURCES["nvidia"], "operator": "Exists"}] if chooses_nodes and on_nvidia else [],
    )


def _service(workload: Workload, options: DeployOptions) -> Document:
    server = workload.server
    annotations = {"serving.kserve.io/deploymentMode": "Knative" if options.uses_knative else "Standard"}
    if options.uses_knative:
        # Knative's ten minutes must also cover the pull.
        annotations["serving.knative.dev/progress-deadline"] = f"{600 + 2 * server.startup_seconds}s"
    if options.metrics:
        annotations["serving.kserve.io/enable-prometheus-scraping"] = "true"
    scheme = "oci+native" if mount_of(server, options) == "volume" else "oci"
    model = {
        "modelFormat": {"name": server.model_format},
        "runtime": f"{workload.name}-{workload.runtime}",
        "storageUri": f"{scheme}://{workload.model_image}",
        # Repeated, since KServe gives a service that has none its own defaults, which then beat the runtime's.
        "resources": _resources(server, options),
    }
    scaling = without_empty(
        minReplicas=options.replicas,
        maxReplicas=options.max_replicas or max(1, options.replicas),
        scaleMetric=options.scale_metric,
        scaleTarget=options.scale_target,
    )
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": _metadata(workload.name, workload, options, annotations=annotations),
        "spec": {"predictor": scaling | _pod(workload, options) | {"model": model}},
    }


def _daemon_set(workload: Workload, options: DeployOptions) -> Document:
    """A running container also keeps the kubelet from clearing the image away."""
    labels, amounts = {"app.kubernetes.io/name": f"{workload.name}-prepull"}, {"cpu": "10m", "memory": "16Mi"}
    container = {
        "name": "model",
        "image": workload.model_image,
        "command": ["sleep", "infinity"],
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": _CONTAINER_SECURITY,
    }
    pod = {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1, "containers": [container]}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": _metadata(f"{workload.name}-prepull", workload, options),
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": _pod(workload, options) | pod},
        },
    }
