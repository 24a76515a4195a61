"""CNCF ModelPack: a model's files as an artifact, one layer for each, with nothing to run."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from ovship.errors import InputError
from ovship.modelcar.annotations import LICENSES, headlines_of
from ovship.modelcar.contents import MODELS_ROOT
from ovship.oci.documents import LAYER, TITLE, Manifest
from ovship.oci.layer import Member
from ovship.oci.layer_writer import Layer
from ovship.oci.layout import Layout

ARTIFACT_TYPE = "application/vnd.cncf.model.manifest.v1+json"
FILE_PATH = "org.cncf.model.filepath"
_CONFIG = "application/vnd.cncf.model.config.v1+json"
# About what a manifest of 4 MB can list.
_MAX_FILES = 10_000
_KINDS = {
    "weight": r".*\.(bin|safetensors|gguf|onnx|onnx_data|pt|pth|plan|engine|h5|pb|ckpt|npy|npz)",
    "doc": r"(readme|licen[cs]e|notice|use_policy|copying).*|.*\.(md|pdf|rst)",
    "code": r".*\.(py|ipynb|sh)",
    "weight.config": r".*",
}


def split_files(members: Sequence[Member]) -> list[list[Member]]:
    files = sorted((member for member in members if member.is_file), key=lambda member: member.name)
    if len(files) > _MAX_FILES:
        raise InputError(f"a ModelPack holds at most {_MAX_FILES:,} files, not {len(files):,}", hint="Use a modelcar.")
    return [[replace(member, name=member.name.removeprefix(f"{MODELS_ROOT}/"))] for member in files]


def modelpack_manifest(
    layout: Layout, groups: Sequence[Sequence[Member]], layers: Sequence[Layer], annotations: dict[str, str]
) -> Manifest:
    blobs = []
    for (member,), layer in zip(groups, layers, strict=True):
        name = posixpath.basename(member.name)
        kind = next(kind for kind, names in _KINDS.items() if re.fullmatch(names, name, re.IGNORECASE | re.DOTALL))
        media_type = f"application/vnd.cncf.model.{kind}.v1.tar{layer.blob.media_type.removeprefix(LAYER)}"
        blobs.append(layer.blob.model_copy(update={"media_type": media_type, "annotations": {FILE_PATH: member.name}}))
    about = {
        "name": annotations.get(TITLE),
        "licenses": annotations[LICENSES].split(" AND ") if LICENSES in annotations else None,
    }
    technical = {}
    if len(models := headlines_of(annotations)) == 1:
        about["revision"] = models[0]["source"]["revision"]
        technical = {"format": "openvino", "precision": models[0]["recipe"]["weight_format"]}
    config = {
        "descriptor": {name: value for name, value in about.items() if value},
        "config": technical,
        "modelfs": {"type": "layers", "diffIds": [layer.diff_id for layer in layers]},
    }
    stored = layout.add_blob([json.dumps(config, sort_keys=True).encode()], _CONFIG)
    return Manifest(artifact_type=ARTIFACT_TYPE, config=stored, layers=blobs, annotations=annotations)
