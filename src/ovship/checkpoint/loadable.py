"""The files of a source that transformers or diffusers reads."""

import re
from pathlib import Path

from ovship.checkpoint.source import Source
from ovship.errors import InputError

_SETTINGS = re.compile(r".*\.(json|txt|model|py|jinja|tiktoken)")
_PICKLED = re.compile(r"(.*/)?((diffusion_)?pytorch_model[-\d of]*\.bin|.*\.pth)|voices/.*\.pt")
_SAFETENSORS = re.compile(r"(.*/)?(diffusion_pytorch_)?model[-\d of]*\.safetensors")
_OTHER_RUNTIMES = ("onnx/", "openvino/", "original/", "coreml/")


def files_to_load(source: Source) -> list[str]:
    """Its settings and one copy of its weights. A repository often has several, for other libraries."""
    names = sorted(name for name in source.files if not name.startswith(_OTHER_RUNTIMES))
    safe = [name for name in names if _SAFETENSORS.fullmatch(name)]
    covered = {Path(name).parent for name in safe}
    weights = safe + [name for name in names if _PICKLED.fullmatch(name) and Path(name).parent not in covered]
    if not weights:
        raise InputError(f"{source.label} has no weights: neither model.safetensors nor pytorch_model.bin is there")
    return [name for name in names if _SETTINGS.fullmatch(name)] + weights
