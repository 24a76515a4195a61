"""The help text of `DeployOptions`."""

from typing import Any

from ovship.cli.panels import panel
from ovship.deploy.options import DeployOptions

_server, _resources, _cluster, _scaling = map(panel, ("Server", "Resources", "Kubernetes", "Scaling"))

DEPLOY_GROUPS: dict[type, dict[str, Any]] = {
    DeployOptions: {
        "runtime": _server("Default: ovms, or the one that the image was built for."),
        "format": _server("KServe YAML (default), a Compose file, or a docker run script."),
        "name": _server("The service's name. Default: from the model's."),
        "runtime_image": _server("The server's image. Default: the one that suits the model.", metavar="REF"),
        "model_name": _server("The name that clients ask for, where the image does not fix it."),
        "context": _server("The longest request, for vllm and nim.", metavar="N"),
        "metrics": _server("Have Prometheus metrics served and scraped. Default: on."),
        "port": _server("The host's port, for compose and docker. Default: 8000."),
        "memory": _resources("Such as 8Gi. Default: what the model and its cache need."),
        "cpu": _resources("Cores. Default: by the model's size."),
        "gpus": _resources("How many. Default: as the graph's device needs, or 1 for NVIDIA's.", metavar="N"),
        "gpu_resource": _resources("Such as gpu.intel.com/xe. Default: gpu.intel.com/i915 or nvidia.com/gpu."),
        "render_group": _resources("The group that owns /dev/dri/render* on the host.", metavar="GID"),
        "namespace": _cluster("Default: kubectl's.", "--namespace", "-n"),
        "mount": _cluster("Default: modelcar, or an image volume for triton and nim."),
        "pull_secret": _cluster("A secret for the registry. Repeat it for several.", metavar="NAME"),
        "service_account": _cluster("The pod's service account.", metavar="NAME"),
        "openshift": _cluster("Leave the user and group to OpenShift.", "--openshift"),
        "prepull": _cluster("Add a DaemonSet that pulls the image on each node.", "--prepull"),
        "replicas": _scaling("The least number of pods; 0 needs Knative. Default: 1.", "--replicas", "--min-replicas"),
        "max_replicas": _scaling("Autoscale up to this many."),
        "scale_metric": _scaling("Default: cpu, or concurrency on Knative."),
        "scale_target": _scaling("A percentage of the CPU, or requests for each pod."),
        "knative": _scaling("Deploy through Knative.", "--knative"),
    }
}
