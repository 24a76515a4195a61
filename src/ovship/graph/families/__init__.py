"""From `config.json` to the family that can build it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ovship.errors import UnsupportedModelError
from ovship.graph.families import bert, gemma, gpt2, granite, llama, mistral, phi3, qwen, smollm3
from ovship.graph.settings import Settings
from ovship.graph.spec import HEAD, Output, Transformer

FAMILIES: dict[str, Callable[[Settings], Transformer]] = {
    "llama": llama.describe,
    "mistral": mistral.describe,
    "mixtral": mistral.describe_mixtral,
    "qwen2": qwen.describe_qwen2,
    "qwen3": qwen.describe_qwen3,
    "qwen3_moe": qwen.describe_qwen3_moe,
    "phi3": phi3.describe,
    "gemma2": gemma.describe_gemma2,
    "gemma3_text": gemma.describe_gemma3,
    "granite": granite.describe,
    "smollm3": smollm3.describe,
    "gpt2": gpt2.describe,
    "bert": bert.describe,
    "xlm-roberta": bert.describe_roberta,
    "roberta": bert.describe_roberta,
}
_OUTPUTS: dict[str, Output] = {
    "ForCausalLM": "logits",
    "LMHeadModel": "logits",
    "ForSequenceClassification": "score",
    "ForMaskedLM": "hidden",
    "Model": "hidden",
}


def architecture_of(config: Mapping[str, Any]) -> str:
    named = config.get("architectures")
    return str(named[0] if isinstance(named, list) and named else config.get("_class_name") or config.get("model_type"))


def output_of(config: Mapping[str, Any]) -> Output | None:
    """What the checkpoint's class computes; None for any other head. With no class it is a language model."""
    if not config.get("architectures"):
        return "logits"
    return next((output for ending, output in _OUTPUTS.items() if architecture_of(config).endswith(ending)), None)


def describe(config: Mapping[str, Any], label: str, output: Output | None = None) -> Transformer:
    family, output = FAMILIES.get(str(config.get("model_type"))), output or output_of(config)
    unknown = UnsupportedModelError(
        f"{label}: the direct route does not know the architecture {architecture_of(config)} "
        f"(model type {config.get('model_type')})"
    )
    if family is None or output is None:
        raise unknown
    if config.get("quantization_config"):
        raise UnsupportedModelError(f"{label} is already quantized (it has a quantization_config)")
    settings = Settings(config, f"{label}: config.json")
    spec = family(settings)
    if output == ("score" if spec.causal else "logits"):
        raise unknown
    settings.finish()
    if output == "hidden":
        spec = replace(spec, derived_tensors=rf"{spec.derived_tensors}|{HEAD}|(cls|lm_head|pooler)\..*")
    return replace(spec, output=output)
