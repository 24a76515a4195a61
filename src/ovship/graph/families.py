"""From `config.json` to the family that can build it."""

from collections.abc import Callable, Mapping
from typing import Any

from ovship.errors import UnsupportedModelError
from ovship.graph import llama
from ovship.graph.settings import Settings
from ovship.graph.spec import Decoder

FAMILIES: dict[str, Callable[[Settings], Decoder]] = {
    llama.ARCHITECTURE: llama.describe,
    "LLaMAForCausalLM": llama.describe,
}
_BY_MODEL_TYPE = {"llama": llama.ARCHITECTURE}


def architecture_of(config: Mapping[str, Any]) -> str:
    named, model_type = config.get("architectures"), str(config.get("model_type"))
    return str(named[0]) if isinstance(named, list) and named else _BY_MODEL_TYPE.get(model_type, model_type)


def describe(config: Mapping[str, Any], label: str) -> Decoder:
    architecture = architecture_of(config)
    if architecture not in FAMILIES:
        raise UnsupportedModelError(
            f"{label}: the architecture {architecture} (model type {config.get('model_type')}) is not supported",
            hint=f"Supported: {', '.join(_BY_MODEL_TYPE.values())}. "
            "Export others with optimum-cli, then give that folder to `ovship export`.",
        )
    if config.get("quantization_config"):
        raise UnsupportedModelError(
            f"{label} is already quantized (it has a quantization_config)",
            hint="Export the full-precision checkpoint that it was made from.",
        )
    settings = Settings(config, f"{label}: config.json")
    decoder = FAMILIES[architecture](settings)
    settings.finish()
    return decoder
