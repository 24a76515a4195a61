"""A small config for each family, and for each setting that changes the maths."""

SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1 + index / 10 for index in range(8)],
    "long_factor": [2.0 + index for index in range(8)],
}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 16}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 16},
    "mixtral": {"num_local_experts": 4},
    "qwen2": {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1},
    "qwen3": {"head_dim": 32, "attention_bias": True, "tie_word_embeddings": True},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "mlp_only_layers": [0]},
    "phi3": {"sliding_window": 16},
    "gemma2": GEMMA | {"final_logit_softcapping": 2.0, "attn_logit_softcapping": None},
    "gemma3_text": GEMMA | {"layer_types": [SLIDING, FULL]},
    "granite": {
        "embedding_multiplier": 3,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.5,
        "logits_scaling": 2,
    },
    "smollm3": {"no_rope_layer_interval": 2},
    "gpt2": {"num_key_value_heads": ..., "intermediate_size": ...},
}
SETTINGS = {
    "yarn": ("qwen2", {"rope_parameters": YARN}),
    "partial rotary": ("phi3", {"partial_rotary_factor": 0.5}),
    "longrope": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 128}),
    "renormalized experts": ("qwen3_moe", FAMILIES["qwen3_moe"] | {"norm_topk_prob": True, "mlp_only_layers": []}),
    "scaled global rotary": (
        "gemma3_text",
        FAMILIES["gemma3_text"] | {"rope_parameters": {FULL: {"rope_type": "linear", "factor": 8.0}}},
    ),
}
CASES = {name: (name, settings) for name, settings in FAMILIES.items()} | SETTINGS
