"""BERT, and RoBERTa with XLM-RoBERTa, whose positions start after the padding token's."""

from dataclasses import replace
from functools import partial

from ovship.graph.families.llama import ACTIVATIONS
from ovship.graph.settings import MAX_LAYERS, Settings
from ovship.graph.spec import Layer, Origin, Transformer, Weight

_NAMES = {
    "embed_tokens": "embeddings.word_embeddings",
    "embed_positions": "embeddings.position_embeddings",
    "embed_types": "embeddings.token_type_embeddings",
    "embed_norm": "embeddings.LayerNorm",
    "layers": "encoder.layer",
    "q_proj": "attention.self.query",
    "k_proj": "attention.self.key",
    "v_proj": "attention.self.value",
    "o_proj": "attention.output.dense",
    "input_layernorm": "attention.output.LayerNorm",
    "up_proj": "intermediate.dense",
    "down_proj": "output.dense",
    "post_attention_layernorm": "output.LayerNorm",
}


def describe(config: Settings) -> Transformer:
    config.assume(hidden_act="gelu")
    config.require("position_embedding_type", "absolute")
    config.ignore("tie_word_embeddings", "directionality", "pooler_type", "pooler_fc_size", "pooler_size_per_head")
    config.ignore("pooler_num_attention_heads", "pooler_num_fc_layers")
    width, heads = config.count("hidden_size", 768), config.count("num_attention_heads", 12)
    positions = config.count("max_position_embeddings", 512)
    return Transformer(
        vocabulary=config.count("vocab_size", 30522),
        width=width,
        mlp_width=config.count("intermediate_size", 3072),
        heads=heads,
        kv_heads=heads,
        head_size=width // heads,
        context_length=positions,
        learned_positions=positions,
        token_types=config.count("type_vocab_size", 2),
        labels=len(config.get("id2label", ())) or config.count("num_labels", 2),
        norm_epsilon=config.number("layer_norm_eps", 1e-12),
        stack=(Layer(),) * config.count("num_hidden_layers", 12, limit=MAX_LAYERS),
        causal=False,
        norm="layer",
        norm_place="after",
        activation=config.choice("hidden_act", ACTIVATIONS),
        gated=False,
        qkv_bias=True,
        output_bias=True,
        mlp_bias=True,
        prefix="bert.",
        derived_tensors=r"embeddings\.(position|token_type)_ids|pooler\..*",
        origin=partial(_origin, {"pooler": "pooler.dense"}),
    )


def describe_roberta(config: Settings) -> Transformer:
    spec, first = describe(config), config.get("pad_token_id", 1)
    if type(first) is not int or not 0 <= first < spec.context_length - 1:
        raise config.invalid("pad_token_id", "less than max_position_embeddings")
    return replace(
        spec,
        first_position=first + 1,
        context_length=spec.context_length - first - 1,
        prefix="roberta.",
        origin=partial(_origin, {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}),
    )


def _origin(head: dict[str, str], _: Transformer, weight: Weight) -> Origin:
    parts = (part for part in weight.name.split(".") if part not in ("self_attn", "mlp"))
    return Origin((".".join((_NAMES | head).get(part, part) for part in parts),))
