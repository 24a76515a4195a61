"""The option groups that commands share. Types and defaults come from the API's dataclasses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ovship.cli.output import Output
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions


def _panel(title: str) -> Callable[..., Any]:
    def option(help_text: str, *names: str, metavar: str | None = None) -> Any:
        return typer.Option(*names, help=help_text, metavar=metavar, rich_help_panel=title, show_default=False)

    return option


_model, _weights, _server, _image = map(_panel, ("Model", "Weights", "Server (graph.pbtxt)", "Image"))

GROUPS: dict[type, dict[str, Any]] = {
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
    ImageOptions: {
        "base": _image("An image, oci-layout:DIR with an optional :TAG, or host. Default: BusyBox."),
        "platform": _image("Such as linux/arm64. Default: Linux on this machine's processor."),
    },
    StoreOptions: {
        "layout": _image("An OCI layout to use in place of the local store.", metavar="DIR"),
        "plain_http": _image("Speak HTTP to the registry, not HTTPS.", "--plain-http"),
    },
}

Source = Annotated[str, typer.Argument(metavar="SOURCE", help="org/name, hf://org/name, or a folder.")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="An image reference, with or without oci://.")]
Servable = Annotated[
    str, typer.Argument(metavar="MODEL", help="A repository, a model's folder, oci://REF or a Hub id.")
]
Tag = Annotated[str, typer.Option("--tag", "-t", metavar="REF", help="The image's reference.")]
Push = Annotated[bool, typer.Option("--push", help="Push the image to its registry.")]
Device = Annotated[str | None, typer.Option(help="CPU, GPU, ... Default: the graph's device.")]
_AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer each field of a group parameter as an option, and `Output` as --json."""
    parameters = inspect.signature(command).parameters.values()
    groups = {parameter.name: parameter.annotation for parameter in parameters if parameter.annotation in GROUPS}
    own = [_keyword(p.name, p.annotation, p.default) for p in parameters if p.annotation not in (*GROUPS, Output)]
    shared = [
        _keyword(field.name, Annotated[field.type, GROUPS[group][field.name]], field.default)
        for group in groups.values()
        for field in dataclasses.fields(group)
    ]

    @functools.wraps(command)
    def run(*, as_json: bool, **values: Any) -> None:
        built = {name: group(**{key: values.pop(key) for key in GROUPS[group]}) for name, group in groups.items()}
        command(out=Output(as_json), **built, **values)

    shown = [*own, *shared, _keyword("as_json", _AsJson, False)]
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
