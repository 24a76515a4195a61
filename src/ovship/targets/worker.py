"""Runs inside a release's environment: one JSON request per line in, one JSON reply per line out.

It imports nothing of ovship and must work with every release in the table. It only observes; the
caller judges. A runtime that crashes takes this process with it, and nothing else.
"""

import gc
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

# The largest length that the converter's 32-bit arithmetic takes.
NO_TRUNCATION = 2**31 - 1 - 64
BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The same after every digit has been split off, so that a digit ends a run of spaces as the text's end does.
SINGLE_DIGITS_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"


def load_reference(folder: str, trust_remote_code: bool) -> Any:
    from transformers import AutoTokenizer, PretrainedConfig

    # With a blank config, a model type that this transformers does not know is no obstacle.
    with open(os.path.join(folder, "tokenizer_config.json"), encoding="utf-8") as file:
        config = {"config": PretrainedConfig()} if json.load(file).get("tokenizer_class") else {}
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code, **config)


def mend_converter() -> None:
    """Undo the converter's shortcuts that split text differently from the model's tokenizer."""
    from openvino_tokenizers.tokenizer_pipeline import BPETokenizationStep, RegexSplitStep, TokenizerPipeline

    # Before 2025.1 the pattern lacks its look-ahead, though those runtimes can run it.
    RegexSplitStep.byte_level_splitter = lambda individual_digits=False: RegexSplitStep(
        SINGLE_DIGITS_PATTERN if individual_digits else BYTE_LEVEL_PATTERN, invert=False, behaviour="isolate"
    )
    # Since 2025.2 successive splits become one pattern, whose look-ahead then sees past a split.
    TokenizerPipeline.merge_regex_split_steps = lambda _: None
    if hasattr(RegexSplitStep, "special_tokens_splitter"):
        read_bpe = BPETokenizationStep.from_hf_json

        def with_token_zero(document: Json) -> Any:
            """2024.4 takes the id 0 for no id, and then spells that special token out."""
            step = read_bpe(document)
            step.added_tokens |= {token["content"]: 0 for token in document["added_tokens"] if token["id"] == 0}
            return step

        BPETokenizationStep.from_hf_json = with_token_zero
    if not hasattr(TokenizerPipeline, "update_metaspace_step_with_special_tokens"):
        mend_leading_space()


def mend_leading_space() -> None:
    """Before 2026.0, a space mark meant for a text's start also goes before `<s>`, or after every special token."""
    from openvino_tokenizers.hf_parser import TransformersTokenizerPipelineParser as Parser
    from openvino_tokenizers.tokenizer_pipeline import RegexNormalizationStep

    parse_step = Parser.parse_pre_tokenization_step

    def mended(parser: Any, step: Json) -> None:
        if step["type"] != "Metaspace" or step.get("prepend_scheme") != "first":
            parse_step(parser, step)
            return
        parse_step(parser, step | {"prepend_scheme": "never", "add_prefix_space": False})
        mark = step["replacement"]
        add = RegexNormalizationStep.prepend_with_check_regex(mark, f" {mark}")
        special = "|".join(re.escape(token["content"]) for token in parser.tokenizer_json["added_tokens"])
        # Two steps, since 2024.4 has no look-ahead. Releases spell "the second group" differently.
        take_back = RegexNormalizationStep(f"(^{mark})({special})", add.replace_term.removeprefix(mark))
        before_splitting(parser.pipeline.steps, [add, take_back] if special else [add])

    Parser.parse_pre_tokenization_step = mended


def before_splitting(steps: list[Any], normalizers: list[Any]) -> None:
    """Since 2024.5 the first step must be the split at special tokens, so they become a part of that step."""
    if not steps or type(steps[0]).__name__ != "SpecialTokensSplit":
        steps[:0] = normalizers
        return
    split = steps[0].get_ov_subgraph

    def normalized_first(nodes: list[Any]) -> Any:
        rows, strings = nodes[:2], list(nodes[2:])
        for normalizer in normalizers:
            strings = list(normalizer.get_ov_subgraph(strings))
        return split([*rows, *strings])

    steps[0].get_ov_subgraph = normalized_first


def turn_end_token(tokenizer: Any) -> int | None:
    """The special token that the chat template puts after a reply."""
    marker = "ReplyMarker"
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": marker}]
    try:
        after = tokenizer.apply_chat_template(chat, tokenize=False).rpartition(marker)[2].lstrip()
    except Exception:  # A template may refuse any conversation; the checks report that.
        return None
    special = tokenizer.added_tokens_decoder.items()
    return next((id_ for id_, token in special if token.special and after.startswith(token.content)), None)


def convert(folder: str, trust_remote_code: bool, add_special_tokens: bool) -> Json:
    """Must be the first request: generated node names count everything this process has built."""
    tokenizer = load_reference(folder, trust_remote_code)
    import openvino
    from openvino_tokenizers import convert_tokenizer

    mend_converter()
    if isinstance(tokenizer.chat_template, dict):
        tokenizer.chat_template = tokenizer.chat_template.get("default")
    # Older converters cut every prompt at this length, and say nothing.
    tokenizer.model_max_length = NO_TRUNCATION
    # Tidying spaces would change what the model wrote, and 2024's pattern for it drops letters.
    models = convert_tokenizer(
        tokenizer, with_detokenizer=True, add_special_tokens=add_special_tokens, clean_up_tokenization_spaces=False
    )
    for model, name in zip(models, ("tokenizer", "detokenizer"), strict=True):
        # Which optional libraries happen to be installed must not change a digest.
        for library in ("tiktoken", "sentencepiece"):
            if model.has_rt_info(f"{library}_version"):
                del model.get_rt_info()[f"{library}_version"]
        openvino.save_model(model, os.path.join(folder, f"openvino_{name}.xml"), compress_to_fp16=False)
    return {
        "vocabulary_size": len(tokenizer),
        "bos_token": tokenizer.bos_token,
        "eos_token": tokenizer.eos_token,
        "eos_token_id": tokenizer.eos_token_id,
        "turn_end_id": turn_end_token(tokenizer),
    }


def reference(folder: str, trust_remote_code: bool, texts: list[str], chats: list[list[Json]]) -> Json:
    """What transformers makes of the probes. A chat that the template refuses gives null."""
    tokenizer = load_reference(folder, trust_remote_code)

    def render(chat: list[Json]) -> str | None:
        try:
            return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
        except Exception:
            return None

    rendered = [render(chat) for chat in chats]
    special = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    samples = [special[id_] for id_ in sorted(special)[:3]]
    texts = [*texts, "{}then {} and".format(*samples[:2] * 2) if samples else "", *filter(None, rendered)]
    ids = [tokenizer(text).input_ids for text in texts]
    turn_end = turn_end_token(tokenizer)
    return {
        "texts": texts,
        "ids": ids,
        "bare_ids": [tokenizer(text, add_special_tokens=False).input_ids for text in texts],
        "decoded": [tokenizer.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False) for row in ids],
        "tidied": [tokenizer.decode(row, skip_special_tokens=True) for row in ids],
        "has_template": bool(tokenizer.chat_template),
        "rendered": rendered,
        "end_id": tokenizer.eos_token_id if turn_end is None else turn_end,
    }


def tokenize(folder: str, texts: list[str], ids: list[list[int]]) -> Json:
    import openvino_genai

    tokenizer = openvino_genai.Tokenizer(folder)
    return {
        "ids": [tokenizer.encode(text).input_ids.data.reshape(-1).tolist() for text in texts],
        "decoded": [tokenizer.decode(row) if row else "" for row in ids],
    }


def render_chats(folder: str, chats: list[list[Json]]) -> Json:
    import openvino_genai

    tokenizer = openvino_genai.Tokenizer(folder)
    return {"rendered": [tokenizer.apply_chat_template(chat, True) for chat in chats]}


def generate(
    folder: str, prompt: str, prompt_ids: list[int], max_new_tokens: int, scheduler: Json, properties: Json
) -> Json:
    import numpy
    import openvino
    import openvino_genai

    scheduler_config = openvino_genai.SchedulerConfig()
    for name, value in scheduler.items():
        setattr(scheduler_config, name, value)
    pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler_config, "CPU", properties)
    stored = pipeline.get_config()
    # As the server does, this leaves the end tokens to the runtime.
    config = openvino_genai.GenerationConfig()
    config.max_new_tokens = max_new_tokens
    eos_id = pipeline.get_tokenizer().get_eos_token_id() if stored.eos_token_id == -1 else stored.eos_token_id
    facts = {"eos_id": eos_id, "stop_ids": sorted({*stored.stop_token_ids, eos_id})}
    if openvino.get_version().startswith("2024."):
        # Its Python binding takes and gives only text, so the tokens are counted again from the text.
        text = pipeline.generate([prompt], [config])[0].m_generation_ids[0]
        ids = pipeline.get_tokenizer().encode(text).input_ids.data.reshape(-1).tolist() if text else []
    else:
        given = openvino.Tensor(numpy.array([prompt_ids], dtype=numpy.int64))
        tensor = given if prompt_ids else pipeline.get_tokenizer().encode(prompt).input_ids
        ids = pipeline.generate([tensor], [config])[0].m_generation_ids[0]
        text = pipeline.get_tokenizer().decode(ids) if ids else ""
    return facts | {"text": text, "ids": ids}


def devices() -> Json:
    import openvino
    import openvino_genai  # noqa: F401  (its import fails on a broken install)

    core = openvino.Core()
    return {name: str(core.get_property(name, "FULL_DEVICE_NAME")).strip() for name in core.available_devices}


def import_libraries() -> Json:
    """Lets the caller overlap these imports with its own start."""
    from transformers import AutoTokenizer

    return {"loaded": AutoTokenizer.__name__}


STEPS: dict[str, Callable[..., Json]] = {
    step.__name__: step for step in (import_libraries, convert, reference, tokenize, render_chats, generate, devices)
}


def main() -> None:
    # Some runtimes print to standard output, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # None of these is needed here, and each costs more to import than the work takes.
    for name in ("torch", "tensorflow", "jax", "sklearn", "scipy", "openvino.tools.ovc"):
        sys.modules[name] = None  # type: ignore[assignment]
    gc.disable()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply: Json = {"result": STEPS[request.pop("step")](**request)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        replies.write(json.dumps(reply) + "\n")
        replies.flush()


if __name__ == "__main__":
    main()
