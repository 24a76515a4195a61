import pytest

from ovship.engine.pairs import PairLayout, pair_layout
from ovship.engine.templates import render
from support.checkpoints import byte_level_tokenizer

TEMPLATE = """
{% for tool in tools or [] %}
    {{ tool | tojson(indent=2) }}{{ tool | tojson }}
{% endfor %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% generation %}{{ message.content }}{{ eos_token }}{% endgeneration %}
{% endfor %}
{% if add_generation_prompt and documents is none %}{{ strftime_now('%%') }}{% endif %}
"""


def test_a_template_renders_as_in_transformers():
    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": "{{ 1 + 1 }} <b>"}]
    tools = [{"z": "é<", "a": [1.5, None]}]
    expected = byte_level_tokenizer().apply_chat_template(
        messages, tools, chat_template=TEMPLATE, tokenize=False, add_generation_prompt=True
    )
    assert render(TEMPLATE, {"messages": messages, "tools": tools, "eos_token": "<|im_end|>"}) == expected


def test_a_template_cannot_reach_python():
    with pytest.raises(Exception, match="unsafe"):
        render("{{ messages.__class__.__mro__ }}", {"messages": []})


@pytest.mark.parametrize(
    ("config", "spelled", "expected"),
    [
        ({"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}, {"bos_token": "7", "sep_token": "9"}, (7, 2, 2, 1)),
        ({"sep_token_id": 0}, {"eos_token": "8"}, (0, 8, 0, 0)),
        ({}, {"eos_token": "8", "sep_token": "9", "bos_token": "12"}, (0, 8, 9, 0)),
        ({}, {"eos_token": "8"}, (0, 8, 8, 0)),
    ],
)
def test_a_rerankers_tokens_are_found_as_in_ovms(config, spelled, expected):
    assert pair_layout(config, spelled, lambda text: list(map(int, text))) == PairLayout(*expected)


def test_a_long_query_is_cut_and_a_long_document_is_chunked():
    rows = list(PairLayout(1, 2, 3, 0).rows([7] * 9, [8, 8, 9], 12))
    assert rows == [[1, *[7] * 6, 2, 3, 8, 8, 2], [1, *[7] * 6, 2, 3, 9, 2]]
