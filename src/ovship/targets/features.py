"""What each release accepts in `graph.pbtxt`, from the server's `.proto` files and parsers."""

from dataclasses import dataclass, field

from ovship.targets.releases import Span

ALWAYS = Span()


@dataclass(frozen=True)
class Field:
    """`kind` is a protobuf scalar type, a message of this table, or an enum's values."""

    kind: str | tuple[str, ...]
    span: Span = ALWAYS
    repeated: bool = False
    required: bool = False
    value_spans: dict[str, Span] = field(default_factory=dict)
    """Where given for a string, only these values are known."""


@dataclass(frozen=True)
class Calculator:
    task: str
    span: Span
    options: str | None
    side_packet: str = ""
    device_field: str = "target_device"
    stream_prefix: str = "HTTP_"


LLM_CALCULATOR = "HttpLLMCalculator"
LLM_OPTIONS = "LLMCalculatorOptions"

CALCULATORS = {
    LLM_CALCULATOR: Calculator("text_generation", ALWAYS, LLM_OPTIONS, "LLM_NODE_RESOURCES:llm", "device"),
    "EmbeddingsCalculator": Calculator("embeddings", Span("2024.5", "2025.3"), None),
    "RerankCalculator": Calculator("rerank", Span("2024.5", "2026.1"), None),
    "EmbeddingsCalculatorOV": Calculator(
        "embeddings",
        Span("2025.2"),
        "EmbeddingsCalculatorOVOptions",
        "EMBEDDINGS_NODE_RESOURCES:embeddings_servable",
        stream_prefix="",
    ),
    "RerankCalculatorOV": Calculator(
        "rerank", Span("2025.2"), "RerankCalculatorOVOptions", "RERANK_NODE_RESOURCES:rerank_servable", stream_prefix=""
    ),
    "ImageGenCalculator": Calculator(
        "image_generation", Span("2025.2"), "ImageGenCalculatorOptions", "IMAGE_GEN_NODE_RESOURCES:pipes", "device"
    ),
    "S2tCalculator": Calculator(
        "speech2text", Span("2025.4"), "S2tCalculatorOptions", "STT_NODE_RESOURCES:s2t_servable"
    ),
    "T2sCalculator": Calculator(
        "text2speech", Span("2025.4"), "T2sCalculatorOptions", "TTS_NODE_RESOURCES:t2s_servable"
    ),
}

# The calculator that an export writes for each task.
CALCULATOR_OF = {calculator.task: name for name, calculator in CALCULATORS.items() if calculator.options}

EXECUTION_CONTEXTS = Span("2026.2")
STREAMED_TRANSCRIPTS = Span("2026.2")
VISION_MODELS = Span("2025.1")
# Earlier servers let a request run past the context length in config.json.
CONTEXT_LIMIT = Span("2025.1")
# Earlier runtimes ignore a sliding window in continuous batching, or decode wrongly past it.
SLIDING_WINDOWS = Span("2026.0")
EXPERTS = Span("2025.4")
# Continuous batching crashes on them before that.
QK_NORMS = Span("2024.5")
GROWING_CACHE = Span("2025.4")
NPU_DEVICE = Span("2025.1")
GRAPHS_IN_MODEL_LIST = Span("2025.1")
PROMPT_LOOKUP = Span("2025.2")
# Earlier servers add the tokenizer's special tokens to a rendered chat too, which doubles its first token.
SPECIAL_TOKEN_SWITCH = Span("2024.5")
# Earlier servers stop at one token: generation_config.json's first in 2025.0, and config.json's before that.
SEVERAL_END_TOKENS = Span("2025.1")
# Earlier servers render chats with Python's Jinja only, never with openvino-genai's engine.
GENAI_CHAT_TEMPLATES = Span("2025.1")


def _since(**first_releases: str) -> dict[str, Span]:
    return {value: Span(release) for value, release in first_releases.items()}


_TOOL_PARSERS = _since(
    llama3="2025.3", hermes3="2025.3", phi4="2025.3", mistral="2025.3", gptoss="2025.4", qwen3coder="2025.4",
    devstral="2026.0", lfm2="2026.2", gemma4="2026.2", minicpm5="2026.3", none="2026.3", onyx="2026.4",
)  # fmt: skip
_REASONING_PARSERS = _since(
    qwen3="2025.3", gptoss="2025.4", gemma4="2026.2", lfm2="2026.3", minicpm5="2026.3", none="2026.3",
    onyx="2026.4",
)  # fmt: skip
_RESPONSE_PARSERS = _since(llama3="2025.2", hermes3="2025.2", phi4="2025.2", qwen3="2025.2")
_DRAFT = Span("2025.0")
_COUNT = Field("uint64")
_REQUIRED_COUNT = Field("uint64", required=True)
_REQUIRED_TEXT = Field("string", required=True)
_MODEL = {"models_path": _REQUIRED_TEXT, "plugin_config": Field("string")}
_TARGETED_MODEL = _MODEL | {"target_device": Field("string")}

MESSAGES: dict[str, dict[str, Field]] = {
    LLM_OPTIONS: _MODEL | {
        "device": Field("string"),
        "cache_size": _COUNT,
        "max_num_batched_tokens": _COUNT,
        "max_num_seqs": _COUNT,
        "dynamic_split_fuse": Field("bool"),
        "enable_prefix_caching": Field("bool"),
        "best_of_limit": Field("uint32"),
        "max_tokens_limit": Field("uint32"),
        "block_size": Field("uint64", Span("2024.4", "2024.5")),
        "draft_models_path": Field("string", _DRAFT),
        "draft_device": Field("string", _DRAFT),
        "draft_max_num_batched_tokens": Field("uint64", _DRAFT),
        "draft_cache_size": Field("uint64", _DRAFT),
        "draft_block_size": Field("uint64", _DRAFT),
        "draft_max_num_seqs": Field("uint64", _DRAFT),
        "draft_dynamic_split_fuse": Field("bool", _DRAFT),
        "draft_eagle3_mode": Field("bool", Span("2026.0")),
        "pipeline_type": Field(
            ("AUTO", "LM", "LM_CB", "VLM", "VLM_CB", "OMNI"), Span("2025.1"), value_spans=_since(OMNI="2026.3")
        ),
        "response_parser": Field("string", Span("2025.2", "2025.2"), value_spans=_RESPONSE_PARSERS),
        "tool_parser": Field("string", Span("2025.3"), value_spans=_TOOL_PARSERS),
        "reasoning_parser": Field("string", Span("2025.3"), value_spans=_REASONING_PARSERS),
        "enable_tool_guided_generation": Field("bool", Span("2025.3")),
        "cache_eviction_config": Field("CacheEvictionConfig", Span("2025.2")),
        "sparse_attention_config": Field("SparseAttentionConfig", Span("2025.4")),
        "cache_interval_multiplier": Field("uint64", Span("2026.2.1")),
        "chat_template_mode": Field(("MINJA", "JINJA"), Span("2026.3")),
    },
    "CacheEvictionConfig": {
        "start_size": _REQUIRED_COUNT,
        "recent_size": _REQUIRED_COUNT,
        "max_cache_size": _REQUIRED_COUNT,
        "aggregation_mode": Field(("SUM", "NORM_SUM")),
        "apply_rotation": Field("bool"),
        "snapkv_window_size": Field("uint64", Span("2025.4")),
        "kv_crush_config": Field("KVCrushConfig", Span("2025.4")),
    },
    "KVCrushConfig": {
        "budget": _COUNT,
        "rng_seed": _COUNT,
        "anchor_point_mode": Field(("RANDOM", "ZEROS", "ONES", "MEAN", "ALTERNATING")),
    },
    "SparseAttentionConfig": {
        "mode": Field(("TRISHAPE", "XATTENTION")),
        "num_last_dense_tokens_in_prefill": _COUNT,
        "num_retained_start_tokens_in_cache": _COUNT,
        "num_retained_recent_tokens_in_cache": _COUNT,
        "xattention_block_size": _COUNT,
        "xattention_stride": _COUNT,
        "xattention_threshold": Field("float"),
    },
    "EmbeddingsCalculatorOVOptions": _TARGETED_MODEL | {
        "normalize_embeddings": Field("bool"),
        "mean_pooling": Field("bool", Span("2025.2", "2025.2")),
        "truncate": Field("bool", Span("2025.3")),
        "pooling": Field(("CLS", "LAST", "MEAN"), Span("2025.3"), value_spans=_since(MEAN="2025.4")),
    },
    "RerankCalculatorOVOptions": _TARGETED_MODEL | {
        "max_allowed_chunks": _COUNT,
        "max_position_embeddings": _COUNT,
    },
    "S2tCalculatorOptions": _TARGETED_MODEL | {"enable_word_timestamps": Field("bool", Span("2026.0"))},
    "T2sCalculatorOptions": _TARGETED_MODEL | {
        "voices": Field("Voice", Span("2026.0"), repeated=True),
        "speed_min": Field("float", Span("2026.4")),
        "speed_max": Field("float", Span("2026.4")),
    },
    "Voice": {"name": _REQUIRED_TEXT, "path": _REQUIRED_TEXT},
    "ImageGenCalculatorOptions": _MODEL | {
        "device": Field("string"),
        "max_resolution": Field("string"),
        "default_resolution": Field("string"),
        "max_num_images_per_prompt": _COUNT,
        "default_num_inference_steps": _COUNT,
        "max_num_inference_steps": _COUNT,
        "resolution": Field("string", Span("2025.3")),
        "num_images_per_prompt": Field("int64", Span("2025.3")),
        "guidance_scale": Field("float", Span("2025.3")),
        "lora_adapters": Field("LoraAdapter", Span("2026.2"), repeated=True),
        "composite_lora_adapters": Field("CompositeLoraAdapter", Span("2026.2"), repeated=True),
    },
    "LoraAdapter": {
        "alias": Field("string"),
        "path": Field("string"),
        "alpha": Field("float"),
        "mode": Field(("DYNAMIC", "STATIC", "FUSE")),
    },
    "CompositeLoraAdapter": {"alias": Field("string"), "components": Field("LoraComponent", repeated=True)},
    "LoraComponent": {"adapter_alias": Field("string"), "alpha": Field("float")},
}  # fmt: skip
