"""Runs inside a release's environment: one JSON request per line in, one JSON reply per line out.

It imports nothing of ovship and must work with every release in the table. It only observes; the
caller judges. A runtime that crashes takes this process with it, and nothing else.
"""

import copy
import gc
import json
import os
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from typing import Any

Json = dict[str, Any]

# The largest length that the converter's 32-bit arithmetic takes.
NO_TRUNCATION = 2**31 - 1 - 64
PIECE_TOKENS = 64
BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The same after every digit has been split off, so that a digit ends a run of spaces as the text's end does.
SINGLE_DIGITS_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"


@lru_cache(maxsize=1)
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


def pair_frame(tokenizer: Any) -> list[list[int]]:
    """The special tokens before, between and after a pair of texts."""
    first, second = (len(tokenizer(text, add_special_tokens=False).input_ids) for text in ("a", "b"))
    pair = tokenizer("a", "b", return_special_tokens_mask=True)
    ids, own = pair.input_ids, [at for at, special in enumerate(pair.special_tokens_mask) if not special]
    if not first or not second or len(own) != first + second:
        return [[], [], []] if len(own) == len(ids) else [ids, [], []]
    return [ids[: own[0]], ids[own[first - 1] + 1 : own[first]], ids[own[-1] + 1 :]]


def convert(
    folder: str,
    trust_remote_code: bool,
    add_special_tokens: bool,
    padding_side: str | None,
    max_length: Any,
    decodes: bool,
) -> Json:
    tokenizer = copy.copy(load_reference(folder, trust_remote_code))
    import openvino
    from openvino_tokenizers import convert_tokenizer

    mend_converter()
    if isinstance(tokenizer.chat_template, dict):
        tokenizer.chat_template = tokenizer.chat_template.get("default")
    # Older converters cut every prompt at this length, and say nothing.
    if max_length != "own":
        tokenizer.model_max_length = max_length or NO_TRUNCATION
    tokenizer.padding_side = padding_side or tokenizer.padding_side
    # Newer converters cut only when they are told to.
    cuts = {"truncation": True} if max_length and "truncation" in signature(convert_tokenizer).parameters else {}
    # Tidying spaces would change what the model wrote, and 2024's pattern for it drops letters.
    models = convert_tokenizer(
        tokenizer,
        with_detokenizer=decodes,
        add_special_tokens=add_special_tokens,
        clean_up_tokenization_spaces=False,
        **cuts,
    )
    for model, name in zip(models if decodes else [models], ("tokenizer", "detokenizer"), strict=False):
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
        "pair_frame": pair_frame(tokenizer),
    }


def vocabulary(folder: str, trust_remote_code: bool) -> Json:
    return {"tokens": load_reference(folder, trust_remote_code).get_vocab()}


def encode(folder: str, trust_remote_code: bool, samples: list[Any]) -> Json:
    tokenizer = load_reference(folder, trust_remote_code)

    def as_text(sample: Any) -> str:
        if isinstance(sample, str):
            return sample
        try:
            return str(tokenizer.apply_chat_template(sample, tokenize=False))
        except Exception:  # There is no template, or it refuses these roles.
            return "\n\n".join(message["content"] for message in sample)

    opening = [id_ for id_ in tokenizer("a").input_ids[:1] if id_ == tokenizer.bos_token_id]
    rows = tokenizer([as_text(sample) for sample in samples], add_special_tokens=False).input_ids
    return {"opening": opening, "ids": [row[len(opening) :] if row[:1] == opening else row for row in rows]}


def reference(folder: str, trust_remote_code: bool, texts: list[str], chats: list[list[Json]], pair: list[str]) -> Json:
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
        "pair": dict(tokenizer(*pair)),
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


def logits(folder: str, rows: list[list[int]], scored: int, properties: Json, output: str) -> Json:
    """Saves the logits of each row's last `scored` tokens. Rows go in by pieces, so later ones read the cache."""
    import numpy
    import openvino

    model = openvino.Core().compile_model(os.path.join(folder, "openvino_model.xml"), "CPU", properties)
    request, names = model.create_infer_request(), {port.get_any_name() for port in model.inputs}
    ids = numpy.array(rows, dtype=numpy.int64)
    pieces: list[Any] = []
    for start in range(0, ids.shape[1], PIECE_TOKENS):
        mask = numpy.ones_like(ids[:, : start + PIECE_TOKENS])
        inputs = {
            "input_ids": ids[:, start : start + PIECE_TOKENS],
            "attention_mask": mask,
            "position_ids": mask.cumsum(1)[:, start:] - 1,
            "beam_idx": numpy.arange(len(ids), dtype=numpy.int32),
        }
        found = request.infer({name: numpy.ascontiguousarray(inputs[name]) for name in names})["logits"]
        pieces += [found] if mask.shape[1] > ids.shape[1] - scored else []
    numpy.save(output, numpy.concatenate(pieces, 1)[:, -scored:])
    return {}


def windows(xml: str) -> Json:
    """Whether continuous batching finds a sliding window in any layer."""
    import openvino
    from openvino._offline_transformations import paged_attention_transformation

    model = openvino.Core().read_model(xml)
    paged_attention_transformation(model)

    def is_set(node: Any) -> bool:
        return node.get_type_name() != "Constant" or bool(node.data.any())

    nodes = [node for node in model.get_ordered_ops() if node.get_type_name().startswith("PagedAttention")]
    return {"found": any(is_set(node.input_value(10).get_node()) for node in nodes)}


def infer(folder: str, batches: list[Json]) -> Json:
    """An encoder's first output for each batch. As in OVMS, type ids that are not given are zero."""
    import numpy
    import openvino

    model = openvino.Core().compile_model(os.path.join(folder, "openvino_model.xml"), "CPU")
    outputs = []
    for batch in batches:
        zeros = numpy.zeros_like(batch["input_ids"])
        names = [port.get_any_name() for port in model.inputs]
        outputs.append(model({name: numpy.array(batch.get(name, zeros), numpy.int64) for name in names})[0].tolist())
    return {"outputs": outputs}


def exercise(folder: str, task: str, word_timestamps: bool) -> Json:
    """Loads the task's pipeline and runs it once. Gives how many values came out, and whether all are finite."""
    import numpy
    import openvino
    import openvino_genai as genai

    if task == "speech2text":
        pipeline = genai.WhisperPipeline(folder, "CPU", **({"word_timestamps": True} if word_timestamps else {}))
        values = pipeline.generate(numpy.sin(numpy.arange(16_000) / 9).tolist(), max_new_tokens=4).scores
    elif task == "text2speech":
        pipeline = genai.Text2SpeechPipeline(folder, "CPU")
        values = pipeline.generate("Hello.").speeches[0].data
    elif task == "image_generation":
        pipeline = genai.Text2ImagePipeline(folder, "CPU")
        values = pipeline.generate("a red apple", width=256, height=256, num_inference_steps=2).data
    else:
        image = openvino.Tensor(numpy.full((1, 64, 64, 3), 200, numpy.uint8))
        values = genai.VLMPipeline(folder, "CPU").generate("Describe it.", images=[image], max_new_tokens=4).scores
    return {"count": int(numpy.size(values)), "finite": bool(numpy.isfinite(values).all())}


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
    step.__name__: step
    for step in (
        *(import_libraries, convert, vocabulary, encode, reference),
        *(tokenize, render_chats, generate, logits, windows, infer, exercise, devices),
    )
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
