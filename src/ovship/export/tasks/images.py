"""Diffusion pipelines, with a tokenizer for each text encoder, and LoRA files that the server applies."""

import re
import shutil
from pathlib import Path
from typing import Any

from ovship.checkpoint.source import Source, open_source
from ovship.checkpoint.tensors import read_tensors
from ovship.errors import InputError
from ovship.export.tasks.base import TaskSetup
from ovship.targets.runtime import Runtime
from ovship.tokenizer.convert import Conversion

_ALIAS = r"\w[\w.-]*"
_WEIGHTED = re.compile(r"(.*?)(?::(-?\d*\.?\d+))?")
_FORM = "Write each as alias=SOURCE[@FILE][:ALPHA], or alias=@one:0.5+@other:0.5, with commas between."


def _weighted(text: str) -> tuple[str, dict[str, float]]:
    found = _WEIGHTED.fullmatch(text.strip())
    if found is None:
        raise InputError(f"--loras cannot hold {text!r}", hint=_FORM)
    return found[1], {"alpha": float(found[2])} if found[2] else {}


class ImageGeneration(TaskSetup):
    name = "image_generation"
    optimum_task = "text-to-image"
    has_tokenizer = False

    def prepare(self) -> None:
        self._lora_files: dict[str, tuple[Source, str]] = {}
        adapters: list[dict[str, Any]] = []
        mixes: list[dict[str, Any]] = []
        for entry in filter(None, map(str.strip, (self.options.loras or "").split(","))):
            alias, _, text = entry.rpartition("=")
            place, alpha = _weighted(text)
            alias = alias or place.partition("@")[0].rstrip("/").rpartition("/")[2]
            if not re.fullmatch(_ALIAS, alias, re.ASCII) or alias in (item["alias"] for item in adapters + mixes):
                raise InputError(f"--loras: {entry!r} needs an alias of its own, of letters and digits", hint=_FORM)
            if text.startswith("@"):
                parts = (_weighted(part.strip().removeprefix("@")) for part in text.split("+"))
                mixes.append({"alias": alias, "components": [{"adapter_alias": n, **alpha} for n, alpha in parts]})
            else:
                adapters.append({"alias": alias, "path": self._add_lora(alias, place), **alpha})
        aliases = {adapter["alias"] for adapter in adapters}
        if unknown := {part["adapter_alias"] for mix in mixes for part in mix["components"]} - aliases:
            raise InputError(f"--loras mixes {min(unknown)!r}, which it does not list", hint=_FORM)
        lists = {"lora_adapters": adapters, "composite_lora_adapters": mixes}
        self.graph_fields = {name: items for name, items in lists.items() if items}

    def _add_lora(self, alias: str, place: str) -> str:
        name, _, file = place.partition("@")
        if Path(name).is_file():
            name, file = str(Path(name).parent), Path(name).name
        source = open_source(name)
        files = [file] if file else sorted(each for each in source.files if each.endswith(".safetensors"))
        if len(files) != 1 or files[0] not in source.files:
            raise InputError(f"--loras: {place} must come to one safetensors file", hint=_FORM)
        self.other_inputs.append(f"{source.revision(files)}/{files[0]}")
        self._lora_files[path := f"loras/{alias}.safetensors"] = (source, files[0])
        return path

    def finish(self, folder: Path, tokenizer: Conversion | None, runtime: Runtime) -> None:
        for part in sorted({name.partition("/")[0] for name in self.source.files if re.match(r"tokenizer\w*/", name)}):
            (folder / part).mkdir(exist_ok=True)
            # A text encoder has a fixed number of positions, so here the tokenizer's own limit stays.
            Conversion(self.source.part(part), folder / part, runtime, False, max_length="own").finish()
        for path, (source, file) in self._lora_files.items():
            read_tensors([source.path(file)])
            (folder / path).parent.mkdir(exist_ok=True)
            shutil.copyfile(source.path(file), folder / path)
