"""Help for the options of an export."""

from typing import Any

from ovship.cli.panels import panel
from ovship.export.options import ExportOptions

_model, _weights, _server = map(panel, ("Model", "Weights", "Server (graph.pbtxt)"))

EXPORT_GROUPS: dict[type, dict[str, Any]] = {
    ExportOptions: {
        "name": _model("The name that clients ask for. Default: the Hub id, or the folder's name."),
        "revision": _model("A branch, tag or commit on the Hub."),
        "task": _model("What the model is served for."),
        "route": _model("direct refuses a source that is already IR."),
        "target": _model("The server release, such as ovms-2025.4. Default: the installed OpenVINO's."),
        "trust_remote_code": _model("Run the tokenizer code that a checkpoint ships.", "--trust-remote-code"),
        "verify": _model("Run the result on the target's runtime first. Default: on."),
        "overwrite": _model("Replace an earlier export of this name.", "--overwrite"),
        "weight_format": _weights("Default: int8, or int4 for the NPU."),
        "quality": _weights("How int4 is rounded."),
        "group_size": _weights("Inputs that share an int4 scale; -1 is a row. Default: the largest fit up to 128."),
        "sym": _weights("Symmetric weights, with no zero points.", "--sym"),
        "target_device": _server("CPU (default), GPU, NPU, or HETERO:GPU.0,GPU.1."),
        "kv_cache_precision": _server("Default: u8."),
        "cache_size": _server("KV cache in GB. Default: room for 16,384 tokens.", metavar="GB"),
        "prefix_caching": _server("Reuse the cache of a repeated start of a prompt. Default: on."),
        "dynamic_split_fuse": _server("Split long prompts over several batches. Default: on."),
        "max_num_seqs": _server("Requests in one batch."),
        "max_num_batched_tokens": _server("Tokens in one batch."),
        "max_prompt_len": _server("The longest prompt on the NPU."),
        "pipeline_type": _server("OVMS's pipeline. Default: its own choice."),
        "ov_cache_dir": _server("Where the server keeps compiled models.", metavar="DIR"),
        "tool_parser": _server("OVMS's parser for function calls, such as hermes3 or llama3."),
        "reasoning_parser": _server("OVMS's parser for reasoning, such as qwen3."),
        "tool_guided_generation": _server("Hold function calls to their schema.", "--tool-guided-generation"),
        "prompt_lookup": _server("Speculate from the prompt's own text.", "--prompt-lookup"),
        "draft_source": _server("A smaller model to speculate with.", metavar="SOURCE"),
        "draft_name": _server("The draft model's folder."),
        "draft_eagle3": _server("The draft is an EAGLE3 head, given as IR.", "--draft-eagle3"),
    },
}
