"""A transformer as plain numbers: enough to size it, find its tensors and build its graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

Role = Literal["embedding", "projection", "sensitive", "vector"]
Output = Literal["logits", "hidden", "score"]

EMBEDDINGS = "embed_tokens.weight"
POSITIONS = "embed_positions.weight"
TOKEN_TYPES = "embed_types.weight"
HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Weight:
    """Named as in a Llama checkpoint. A matrix is (outputs, inputs), and experts are (count, outputs, inputs)."""

    name: str
    shape: tuple[int, ...]
    role: Role

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Origin:
    """Where a checkpoint keeps a weight. Several tensors are stacked."""

    tensors: tuple[str, ...]
    fused_rows: int | None = None
    """The tensor has this many rows, of which the weight's start at `first_row`."""
    first_row: int = 0
    transposed: bool = False
    plus_one: bool = False


def as_named(_: "Transformer", weight: Weight) -> Origin:
    return Origin((weight.name,))


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]
    """One for each pair of turned channels; a head's other channels pass unchanged."""
    gain: float = 1.0
    switch: "tuple[int, Rotary] | None" = None
    """LongRoPE: a sequence longer than this uses the other table, for all of its tokens."""


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    width: int
    renormalize: bool


@dataclass(frozen=True)
class Layer:
    """What may differ from one layer to the next."""

    rotary: Rotary | None = None
    window: int | None = None
    experts: Experts | None = None


@dataclass(frozen=True, kw_only=True)
class Transformer:
    """The defaults are Llama's."""

    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    context_length: int
    norm_epsilon: float
    stack: tuple[Layer, ...]
    output: Output = "logits"
    causal: bool = True
    tied: bool = False

    norm: Literal["rms", "layer"] = "rms"
    norm_place: Literal["before", "around", "after"] = "before"
    qk_norm: bool = False
    activation: Literal["silu", "gelu", "gelu_tanh"] = "silu"
    gated: bool = True
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False

    learned_positions: int = 0
    first_position: int = 0
    token_types: int = 0
    labels: int = 1
    embedding_scale: float = 1.0
    attention_scale: float | None = None
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    attention_cap: float | None = None
    logit_cap: float | None = None

    prefix: str = "model."
    """What a checkpoint may put before its tensors' names."""
    derived_tensors: str = r".*\.rotary_emb\.inv_freq"
    """Stored, but of no use to this output."""
    origin: Callable[["Transformer", Weight], Origin] = field(default=as_named, compare=False)

    @property
    def layers(self) -> int:
        return len(self.stack)

    @property
    def cache_heads(self) -> list[tuple[int, int]]:
        """Heads and head size of each key or value state."""
        return [(self.kv_heads, self.head_size)] * (2 * self.layers) if self.output == "logits" else []

    @property
    def head_name(self) -> str:
        return EMBEDDINGS if self.tied else HEAD

    def weights(self) -> list[Weight]:
        layers = (weight for index in range(self.layers) for weight in self.layer_weights(index))
        return [*self.input_weights(), *layers, *self.output_weights()]

    def input_weights(self) -> list[Weight]:
        rows = {EMBEDDINGS: self.vocabulary, POSITIONS: self.learned_positions, TOKEN_TYPES: self.token_types}
        tables = [Weight(name, (count, self.width), "embedding") for name, count in rows.items() if count]
        return tables + (self._norm("embed_norm") if self.norm_place == "after" else [])

    def layer_weights(self, index: int) -> list[Weight]:
        prefix, experts = layer_prefix(index), self.stack[index].experts
        norms = ["input_layernorm", "post_attention_layernorm"]
        norms += ["attention_output_norm", "mlp_output_norm"] if self.norm_place == "around" else []
        weights = [weight for name in norms for weight in self._norm(f"{prefix}.{name}")]
        for name, heads in (("q", self.heads), ("k", self.kv_heads), ("v", self.kv_heads)):
            weights += _linear(f"{prefix}.self_attn.{name}_proj", (heads * self.head_size, self.width), self.qkv_bias)
            if self.qk_norm and name != "v":
                weights.append(Weight(f"{prefix}.self_attn.{name}_norm.weight", (self.head_size,), "vector"))
        weights += _linear(f"{prefix}.self_attn.o_proj", (self.width, self.heads * self.head_size), self.output_bias)
        stacked, inner = ((experts.count,), experts.width) if experts else ((), self.mlp_width)
        if experts:
            weights += _linear(f"{prefix}.mlp.router", (experts.count, self.width), False, "sensitive")
        for name in ("gate", "up") if self.gated else ("up",):
            weights += _linear(f"{prefix}.mlp.{name}_proj", (*stacked, inner, self.width), self.mlp_bias)
        return weights + _linear(f"{prefix}.mlp.down_proj", (*stacked, self.width, inner), self.mlp_bias)

    def output_weights(self) -> list[Weight]:
        weights = [] if self.norm_place == "after" else self._norm("norm")
        if self.output == "score":
            weights += _linear("pooler", (self.width, self.width), True, "sensitive")
            weights += _linear("classifier", (self.labels, self.width), True, "sensitive")
        if self.output == "logits" and not self.tied:
            weights.append(Weight(HEAD, (self.vocabulary, self.width), "embedding"))
        return weights

    def _norm(self, name: str) -> list[Weight]:
        kinds = ("weight", "bias") if self.norm == "layer" else ("weight",)
        return [Weight(f"{name}.{kind}", (self.width,), "vector") for kind in kinds]


def _linear(name: str, shape: tuple[int, ...], bias: bool, role: Role = "projection") -> list[Weight]:
    return [Weight(f"{name}.weight", shape, role), *([Weight(f"{name}.bias", shape[:1], "vector")] if bias else [])]


def layer_prefix(index: int) -> str:
    return f"layers.{index}"
