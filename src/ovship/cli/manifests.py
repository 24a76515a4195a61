from ovship import api
from ovship.api import deployments
from ovship.cli.options import Ref
from ovship.cli.output import Output, remark
from ovship.deploy.options import DeployOptions


def manifests(out: Output, reference: Ref, options: DeployOptions, store: api.StoreOptions) -> None:
    """Print what runs an image: KServe YAML, a Compose file or a docker run script.

    Example: ovship manifests registry.example.com/models/smol:v1 -n chat | kubectl apply -f -
    """
    result = deployments.manifests(reference, options, store=store)
    workload = result.workload
    document = {
        "name": workload.name,
        "runtime": workload.runtime,
        "image": workload.model_image,
        "memory_bytes": workload.server.memory_bytes,
        "notes": result.notes,
        "documents": result.documents,
        "text": result.text,
    }
    out.result(document, result.text.rstrip("\n"))
    # Standard output is often a pipe, where nobody reads the comments.
    for note in result.notes:
        if note.startswith("Warning"):
            remark(note)
    remark(f"Next, with this saved as FILE: {result.next_command}")
