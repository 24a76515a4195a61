"""A decoder as plain numbers: enough to size it, check its tensors and build its graph."""

import math
from dataclasses import dataclass
from typing import Literal

Role = Literal["embedding", "projection", "vector"]

EMBEDDINGS = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
FINAL_NORM = "model.norm.weight"


@dataclass(frozen=True)
class Weight:
    """Named as in the checkpoint. A matrix is (outputs, inputs); the output head counts as an embedding."""

    name: str
    shape: tuple[int, ...]
    role: Role

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Decoder:
    architecture: str
    vocabulary: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context_length: int
    norm_epsilon: float
    rotary_frequencies: tuple[float, ...]
    tied: bool
    attention_bias: bool
    mlp_bias: bool

    def layer_weights(self, index: int) -> list[Weight]:
        prefix = layer_prefix(index)
        query_width, kv_width = self.heads * self.head_size, self.kv_heads * self.head_size
        projections = {
            "self_attn.q_proj": (query_width, self.width),
            "self_attn.k_proj": (kv_width, self.width),
            "self_attn.v_proj": (kv_width, self.width),
            "self_attn.o_proj": (self.width, query_width),
            "mlp.gate_proj": (self.mlp_width, self.width),
            "mlp.up_proj": (self.mlp_width, self.width),
            "mlp.down_proj": (self.width, self.mlp_width),
        }
        norms = ("input_layernorm", "post_attention_layernorm")
        weights = [Weight(f"{prefix}.{name}.weight", (self.width,), "vector") for name in norms]
        for name, shape in projections.items():
            weights.append(Weight(f"{prefix}.{name}.weight", shape, "projection"))
            if self.mlp_bias if name.startswith("mlp") else self.attention_bias:
                weights.append(Weight(f"{prefix}.{name}.bias", shape[:1], "vector"))
        return weights

    def weights(self) -> list[Weight]:
        table = (self.vocabulary, self.width)
        return [
            Weight(EMBEDDINGS, table, "embedding"),
            *(weight for index in range(self.layers) for weight in self.layer_weights(index)),
            Weight(FINAL_NORM, (self.width,), "vector"),
            *([] if self.tied else [Weight(HEAD, table, "embedding")]),
        ]


def layer_prefix(index: int) -> str:
    return f"model.layers.{index}"
