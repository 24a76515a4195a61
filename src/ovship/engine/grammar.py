"""Constrains a reply to a JSON schema or to function calls, as XGrammar's structural tags."""

import json
import tempfile
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai
from openvino import opset13 as ops

from ovship.engine.calls import CallFormat
from ovship.engine.jobs import Tools
from ovship.engine.schemas import require_enforceable
from ovship.errors import InputError, root_cause
from ovship.files import read_text

# Compiling a grammar holds up every other request of the model.
MAX_GRAMMAR_CHARACTERS = 200_000
Format = dict[str, Any]


def _json(schema: Mapping[str, Any]) -> Format:
    return {"type": "json_schema", "json_schema": schema}


def _call_tags(tools: Tools, form: CallFormat) -> list[Format]:
    def tag(function: Mapping[str, Any]) -> Format:
        name = function["name"]
        head = f"{name}[ARGS]" if form.name_first else f'{{"name": {json.dumps(name)}, "{form.arguments_key}": '
        schema = function.get("parameters") or {"type": "object", "properties": {}, "additionalProperties": False}
        end = form.end if form.name_first else "}" + form.end
        return {"type": "tag", "begin": form.begin + head, "content": _json(schema), "end": end}

    return [tag(function) for function in tools.functions if tools.only in (None, function["name"])]


def _forced_calls(tools: Tools, form: CallFormat) -> Format:
    calls = {
        "type": "tags_with_separator",
        "tags": _call_tags(tools, form),
        "separator": form.separator,
        "at_least_one": True,
        "stop_after_first": bool(tools.only) or not tools.parallel,
    }
    return {"type": "tag", "begin": form.before, "content": calls, "end": form.after} if form.before else calls


def _free_calls(tools: Tools, form: CallFormat) -> Format:
    """Any text, but a call that begins must be valid."""
    tags = [_forced_calls(tools, form)] if form.before else _call_tags(tools, form)
    trigger = form.marker if form.before or form.begin else '{"name":'
    return {"type": "triggered_tags", "triggers": [trigger], "tags": tags, "stop_after_first": not tools.parallel}


def grammar_of(
    schema: Mapping[str, Any] | None, tools: Tools | None, form: CallFormat | None, *, guide_calls: bool
) -> tuple[str | None, bool]:
    """The grammar, if one is needed, and whether it leaves the model free to think first."""
    strict = [function for function in tools.functions if function.get("strict")] if tools else []
    for promised in (schema, *(function.get("parameters") for function in strict)):
        require_enforceable(promised)
    if tools and form and tools.choice == "required":
        chosen = _forced_calls(tools, form)
    elif tools and form and schema is not None:
        chosen = {"type": "or", "elements": [_json(schema), _forced_calls(tools, form)]}
    elif schema is not None:
        chosen = _json(schema)
    elif tools and form and (guide_calls or strict):
        chosen = _free_calls(tools, form)
    else:
        return None, True
    return json.dumps({"type": "structural_tag", "format": chosen}), chosen["type"] == "triggered_tags"


class Grammars:
    """The runtime compiles a grammar inside a step, and one that it rejects breaks the pipeline for good.

    Its own check has no Python binding, so each grammar is first tried on a model without weights.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.checked = lru_cache(maxsize=64)(self._checked)

    @cached_property
    def _trial(self) -> Any:
        ids, mask = (ops.parameter([-1, -1], np.int64, name=name) for name in ("input_ids", "attention_mask"))
        beams = ops.parameter([-1], np.int32, name="beam_idx")
        width = np.array([max(self._tokenizer.get_vocab().values(), default=0) + 1], np.int64)
        logits = ops.broadcast(np.float32(0), ops.concat([ops.shape_of(ids), ops.constant(width)], 0))
        logits.output(0).set_names({"logits"})
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trial.xml")
            openvino.save_model(openvino.Model([logits], [ids, mask, beams]), path, compress_to_fp16=False)
            xml, weights = read_text(path), np.fromfile(path.with_suffix(".bin"), np.uint8)
        self._weights = openvino.Tensor(weights)
        return genai.LLMPipeline(xml, self._weights, self._tokenizer, "CPU", ATTENTION_BACKEND="SDPA")

    def _checked(self, grammar: str) -> Any:
        if len(grammar) > MAX_GRAMMAR_CHARACTERS:
            raise InputError(f"the schemas have {len(grammar)} characters; the limit is {MAX_GRAMMAR_CHARACTERS}")
        structure = genai.StructuredOutputConfig(structural_tags_config=grammar)
        config = genai.GenerationConfig(max_new_tokens=1, structured_output_config=structure)
        trial = self._trial
        try:
            trial.generate(openvino.Tensor(np.zeros((1, 1), np.int64)), config)
        except RuntimeError as error:
            # The message opens with a place in XGrammar's source.
            cause = root_cause(str(error)).rpartition(".cc:")[2].lstrip("0123456789: ")
            raise InputError(f"the JSON schema cannot be enforced: {cause[:400]}") from None
        return structure
