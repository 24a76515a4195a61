"""From an image's annotations to what runs it."""

from dataclasses import dataclass, replace
from typing import Any

from ovship.deploy import kserve, nvidia_servers, one_host, openvino_servers
from ovship.deploy.checkpoints import read_checkpoint
from ovship.deploy.names import require_service_name, service_name
from ovship.deploy.options import OPENVINO_RUNTIMES, DeployOptions
from ovship.deploy.workload import Workload
from ovship.deploy.writing import comment, to_yaml
from ovship.errors import InputError
from ovship.modelcar.inspection import ImageInfo
from ovship.oci.reference import Reference
from ovship.sizing.served import read_served

SERVERS = {
    "ovms": openvino_servers.ovms,
    "ovship": openvino_servers.ovship,
    "vllm": nvidia_servers.vllm,
    "triton": nvidia_servers.triton,
    "nim": nvidia_servers.nim,
}
# NIM serves a checkpoint's folder as vLLM does.
_TAKES = {"vllm": ("vllm", "nim"), "triton": ("triton",)}


@dataclass(frozen=True)
class Manifests:
    workload: Workload
    documents: list[dict[str, Any]]
    """Empty for the `docker` format, which is a script."""
    notes: list[str]
    text: str
    next_command: str
    """With FILE for where the text was saved."""


def _content_warning(info: ImageInfo, runtime: str) -> list[str]:
    """A warning and no refusal: --runtime-image can be a build of that server that does read these files."""
    if checkpoint := read_checkpoint(info.annotations):
        holds, suits = f"a checkpoint packed for {checkpoint.runtime}", _TAKES.get(checkpoint.runtime, ())
    elif info.models:
        holds, suits = "OpenVINO IR", OPENVINO_RUNTIMES
    else:
        return []
    packed_for = {"nim": "vllm", "ovship": "ovms"}.get(runtime, runtime)
    warning = (
        f"Warning: the image holds {holds}, which a stock {runtime} cannot load. "
        f"`ovship build SOURCE --runtime {packed_for}` makes one that it can."
    )
    return [] if runtime in suits else [warning]


def _default_name(info: ImageInfo, reference: Reference, namespace: str | None) -> str:
    checkpoint, contents = read_checkpoint(info.annotations), read_served(info.annotations)
    names = [checkpoint.name] if checkpoint else [model.name for model in contents.models if contents.server_config]
    return service_name(names[0] if len(names) == 1 else reference.repository, namespace)


def make_manifests(info: ImageInfo, options: DeployOptions) -> Manifests:
    if info.format != "modelcar":
        raise InputError(
            f"{info.reference} is an artifact ({info.format}), not an image that a container runtime can start",
            hint="Build or pack it again, without --format.",
        )
    if options.runtime_image:
        options = replace(options, runtime_image=options.runtime_image.strip().removeprefix("oci://"))
        Reference.parse(str(options.runtime_image))
    reference, checkpoint = Reference.parse(info.reference), read_checkpoint(info.annotations)
    runtime = options.runtime or (checkpoint.runtime if checkpoint and checkpoint.runtime in SERVERS else "ovms")
    if options.name is None:
        name = _default_name(info, reference, options.namespace)
    else:
        name = require_service_name(options.name)
    server = SERVERS[runtime](info, options, name)
    if options.gpu_resource and not server.accelerators:
        raise InputError(
            "--gpu-resource was given, and no model in the image is for a GPU", hint="See --target-device."
        )
    architectures = sorted({platform.split("/")[1] for platform in info.platforms if platform.startswith("linux/")})
    if runtime == "ovms" and not options.runtime_image:
        architectures = ["amd64"]
    workload = Workload(name, runtime, str(replace(reference, tag=None, digest=info.digest)), architectures, server)

    served = ", ".join(server.model_names) or "its models"
    notes = [f"{info.reference} on {runtime}, serving {served} under {server.api_path}."]
    notes += [*_content_warning(info, runtime), *server.notes]
    if reference.host is None:
        notes.append("Warning: the image names no registry. Build it with -t REGISTRY/NAME:TAG --push, to be pulled.")
    elif not info.remote:
        notes.append(f"The digest is from this machine's store. Unless it was pushed: ovship push {info.reference}")
    if options.format == "kserve":
        documents, next_command = kserve.documents(workload, options), "kubectl apply -f FILE"
        notes += kserve.notes(workload, options)
    else:
        documents = [one_host.compose(workload, options)] if options.format == "compose" else []
        next_command = one_host.start_command(workload, options)
    body = to_yaml(documents) if documents else one_host.docker_script(workload, options)
    return Manifests(workload, documents, notes, comment(notes) + body, next_command)
