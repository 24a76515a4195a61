import pytest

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
