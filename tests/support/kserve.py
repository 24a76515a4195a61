"""KServe's schemas, and images to write manifests for."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import yaml

from ovship.deploy.checkpoints import CHECKPOINT, Checkpoint
from ovship.deploy.manifests import make_manifests
from ovship.deploy.options import DeployOptions
from ovship.modelcar.annotations import TARGET
from ovship.modelcar.inspection import ImageInfo
from ovship.sizing.served import SERVED, Contents, Served

ROOT = Path(__file__).parents[2]
DIGEST = "sha256:" + "ab" * 32
REFERENCE = "registry.example.com/team/model:v1"
RUNTIMES = ("ovms", "ovship", "vllm", "triton", "nim")
VARIANTS = {
    "default": {},
    "cluster": {"namespace": "chat", "pull_secret": ["one", "two"], "service_account": "serve", "prepull": True},
    "autoscaled": {"replicas": 2, "max_replicas": 5, "scale_metric": "cpu", "scale_target": 70, "metrics": False},
    "knative": {"replicas": 0, "max_replicas": 3, "scale_metric": "concurrency", "scale_target": 8},
    "openshift": {"openshift": True, "mount": "volume", "render_group": 109, "prepull": True},
}


@cache
def definitions():
    folder = ROOT.parent / "shared" / "data" / "kserve-0.20-crds"
    if not folder.is_dir():
        pytest.skip(f"KServe's definitions are not in {folder}")
    loaded = (yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) for path in folder.iterdir())
    return {definition["spec"]["names"]["kind"]: definition for definition in loaded}


def _closed(schema):
    """Kubernetes refuses unknown fields under strict validation; plain JSON Schema has to be told to."""
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        schema = schema | {"additionalProperties": False}
        schema["properties"] = {name: _closed(part) for name, part in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema = schema | {key: _closed(schema[key])}
    return schema


@cache
def validator(kind, version):
    import jsonschema

    (found,) = (item for item in definitions()[kind]["spec"]["versions"] if item["name"] == version)
    return jsonschema.Draft4Validator(_closed(found["schema"]["openAPIV3Schema"]))


def validate(document):
    validator(document["kind"], document["apiVersion"].removeprefix("serving.kserve.io/")).validate(document)


def require_schema(name, *paths):
    """By the copy of a service's own schema that check-jsonschema ships."""
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{name}", *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def served(name="acme/Chat-8B", **changes):
    usual = {"task": "text_generation", "weights_bytes": 4_700_000_000, "vocabulary": 128_256, "cache_gb": 2}
    return Served(name=name, **usual | {"usual_cache_gb": 2} | changes)


def image(*models, target="ovms-2025.4", annotations=None, platforms=("linux/amd64",), **contents):
    if annotations is None:
        annotations = {SERVED: Contents(models=models or [served()], **contents).model_dump_json(), TARGET: target}
    return ImageInfo(REFERENCE, DIGEST, 5_000_000_000, True, list(platforms), annotations, [])


def image_for(runtime, device="CPU"):
    if runtime in ("ovms", "ovship"):
        return image(served(device=device), served("second", task="embeddings", cache_gb=None))
    facts = {"fingerprint": "f", "weights_bytes": 16 * 10**9, "context_length": 131_072, "trust_remote_code": False}
    checkpoint = Checkpoint(name="chat", runtime=runtime, **facts)
    return image(annotations={} if runtime == "nim" else {CHECKPOINT: checkpoint.model_dump_json()})


def written(info, **options):
    """As a reader of the output gets them."""
    return list(yaml.safe_load_all(make_manifests(info, DeployOptions(**options)).text))


def container_of(documents):
    return documents[0]["spec"]["containers"][0]
