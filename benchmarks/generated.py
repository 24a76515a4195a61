"""Checkpoints of realistic shapes with random weights, for the models that cannot be downloaded everywhere."""

import json
import shutil
from pathlib import Path

import numpy as np
from measure import MODELS, checkpoint

from ovship.graph.families import describe

_SHARD_BYTES = 4_000_000_000


def config_of(model_type: str, **settings: object) -> dict:
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    tokens = {"vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(model_type, **tokens | settings)
    config.architectures, config.dtype = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type]], "bfloat16"
    return json.loads(config.to_json_string())


def _shapes(config: dict) -> dict[str, tuple[int, ...]]:
    spec, shapes = describe(config, "generated"), {}
    for weight in spec.weights():
        origin = spec.origin(spec, weight)
        rows, *rest = weight.shape[len(weight.shape) == 3 :]
        shape = (origin.fused_rows or rows, *rest)[:: -1 if origin.transposed else 1]
        shapes |= {("" if name.startswith("lm_head") else spec.prefix) + name: shape for name in origin.tensors}
    return shapes


def write_checkpoint(folder: Path, config: dict) -> Path:
    """In bf16, with SmolLM2's tokenizer."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(checkpoint(MODELS["135M"]) / name, folder / name)
    noise = (np.random.default_rng(0).normal(0, 0.02, 1 << 23).astype("f4").view("u4") >> 16).astype("u2")
    shards: list[dict] = [{}]
    end = 0
    for name, shape in _shapes(config).items():
        if end > _SHARD_BYTES:
            shards, end = [*shards, {}], 0
        shards[-1][name] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [end, end := end + 2 * int(np.prod(shape))],
        }
    files = {f"model-{at + 1:05}-of-{len(shards):05}.safetensors": shard for at, shard in enumerate(shards)}
    for file, shard in files.items():
        header = json.dumps(shard | {"__metadata__": {"format": "pt"}}).encode()
        header += b" " * (-len(header) % 8)
        with (folder / file).open("wb") as out:
            out.write(len(header).to_bytes(8, "little") + header)
            for at, entry in enumerate(shard.values()):
                # Shifted, since the IR writer stores equal tensors once.
                count, source = int(np.prod(entry["shape"])), np.roll(noise, at * 4099)
                out.writelines(source[: count - done].data for done in range(0, count, len(noise)))
    weight_map = {name: file for file, shard in files.items() for name in shard}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return folder
