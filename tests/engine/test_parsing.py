import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship.engine.calls import FORMATS, detect_format
from ovship.engine.jobs import Delta
from ovship.engine.parsing import ReplyParser

CALL = '{"name": "f", "arguments": {"a": "</tool_call>"}}'
PARSED = ("f", {"a": "</tool_call>"})
FRAGMENTS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|python_tag|>", CALL, *"[]{; \nx<"]


def parse(pieces, form, *, is_thinking=False):
    parser = ReplyParser(may_think=True, is_thinking=is_thinking, form=FORMATS[form], names={"f"}, parallel=True)
    delta = Delta()
    for piece in pieces:
        parser.feed(piece, delta)
    parser.finish(delta)
    return delta.reasoning, delta.content, [(call.name, json.loads(call.arguments)) for call in delta.calls]


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        ("hermes3", f"<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", ("", "", [PARSED] * 2)),
        ("hermes3", f"<think>\nhm\n</think>\n\nSo.\n<tool_call>{CALL}", ("hm", "So.", [PARSED])),
        (
            "hermes3",
            f"<tool_call>oops</tool_call><tool_call>{CALL}</tool_call>",
            ("", "<tool_call>oops</tool_call>", [PARSED]),
        ),
        (
            "hermes3",
            '<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call> Done.',
            ("", "Done.", [("f", {"a": 1})]),
        ),
        (
            "hermes3",
            '<tool_call>{"name": "f", "arguments": {"a": NaN}}',
            ("", '<tool_call>{"name": "f", "arguments": {"a": NaN}}', []),
        ),
        ("hermes3", "Write <think> to think.", ("", "Write <think> to think.", [])),
        ("hermes3", "<think>never ends </thi", ("never ends </thi", "", [])),
        ("llama3", '{"name": "f", "parameters": {"a": 1}}; {"name": "f"}', ("", "", [("f", {"a": 1}), ("f", {})])),
        ("llama3", '{"name": "Ada", "age": 36}', ("", '{"name": "Ada", "age": 36}', [])),
        ("mistral", f"[TOOL_CALLS] [{CALL}, {CALL}]", ("", "", [PARSED] * 2)),
        ("mistral", f"[{CALL}]", ("", "", [PARSED])),
        ("mistral", "[1] is a note", ("", "[1] is a note", [])),
        ("devstral", 'Hm.[TOOL_CALLS]f[ARGS]{"a": 1}[TOOL_CALLS]f[ARGS]{}', ("", "Hm.", [("f", {"a": 1}), ("f", {})])),
        ("granite", f"<|tool_call|>[{CALL}, {CALL}]", ("", "", [PARSED] * 2)),
        ("phi4", f"functools[{CALL}]", ("", "", [PARSED])),
    ],
)
def test_each_format_is_read(form, text, expected):
    assert parse([text], form) == parse(text, form) == expected


def test_a_template_may_open_the_thought():
    assert parse(["hm</think>So."], "hermes3", is_thinking=True) == ("hm", "So.", [])


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10), st.sampled_from(sorted(FORMATS)), st.booleans())
def test_the_result_does_not_depend_on_how_the_text_is_split(pieces, form, is_thinking):
    whole = "".join(pieces)
    results = [parse(split, form, is_thinking=is_thinking) for split in ([whole], pieces, whole)]
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("<tool_call></tool_call>", "hermes3"),
        ("<tool_call><function=<parameter=</parameter></tool_call>", "qwen3coder"),
        ("<|start_header_id|>ipython<|end_header_id|>", "llama3"),
        ("[AVAILABLE_TOOLS][TOOL_CALLS]", "mistral"),
        ("respond only with <|tool_call|> followed by", "granite"),
        ("<|im_start|>", None),
    ],
)
def test_the_format_is_found_in_the_template(template, expected):
    assert detect_format(template) == expected
