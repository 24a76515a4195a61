"""Models and probes for the server's tests."""

import io
import json
import re
import shutil
from itertools import pairwise

import openai
import psutil
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from support.checkpoints import VOCABULARY, byte_level_tokenizer, random_model

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]"]
# A message that ends in a key is answered with these tokens. No token occurs twice.
SCRIPTS = {
    "@hermes": [
        "<think>", "\nIt_may_rain.\n", "</think>", "\n\nLooking.\n", "<tool_call>",
        '\n{"name":"weather","argu', 'ments":{"city":"Paris"}}\n', "</tool_call>",
    ],
    "@llama": ["<|python_tag|>", '{"name":"weather","para', 'meters":{"city":"Paris"}}'],
    "@mistral": ["[TOOL_CALLS]", '[{"name":"weather","arguments":{"city":"Paris"}},', '{"name":"time"}]'],
    "@split": [*"é€😀".encode(), "<ST", "OP>", "after"],
    "@markup": ["<img/src=x/onerror=document.title='hacked'>"],
    "@forever": ["tick_", "tock_", "tick_"],
}  # fmt: skip
TOOL_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
    "{% for message in messages %}{% for call in message.tool_calls or [] %}{{ call.function.arguments.city }}"
    "{% endfor %}{{ message.content }}{% endfor %}{# <think> <tool_call> </tool_call> #}"
)


def scripted_checkpoint(folder):
    """A real Llama whose next token depends only on the last, so a test can choose what it says."""
    import copy

    import torch
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    tokenizer = copy.deepcopy(byte_level_tokenizer())
    tokenizer.chat_template = TOOL_TEMPLATE
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    texts = [piece for key, script in SCRIPTS.items() for piece in (key, *script) if isinstance(piece, str)]
    tokenizer.add_tokens([text for text in dict.fromkeys(texts) if text not in MARKERS])
    successors = {}
    for key, script in SCRIPTS.items():
        pieces = [piece if isinstance(piece, str) else bytes_to_unicode()[piece] for piece in (key, *script)]
        for token, following in pairwise([*tokenizer.convert_tokens_to_ids(pieces), tokenizer.eos_token_id]):
            successors.setdefault(token, following)
    model = random_model(vocab_size=VOCABULARY + 64, max_position_embeddings=32768, tie_word_embeddings=False)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_(1 if "norm" in name else 0)
        embeddings, head = model.model.embed_tokens.weight, model.lm_head.weight
        embeddings[:, 0] = head[tokenizer.eos_token_id, 0] = 4
        for channel, (token, following) in enumerate(successors.items(), 1):
            embeddings[token, 0] = 0
            embeddings[token, channel] = head[following, channel] = 4
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def set_options(folder, **options):
    """Changes fields of a model's graph. Values are protobuf text; None removes a field."""
    path = folder / "graph.pbtxt"
    text = path.read_text()
    for name, value in options.items():
        text = re.sub(rf"(?m)^\s*{name}:.*\n", "", text)
        if value is not None:
            text = text.replace('models_path: "./"\n', f'models_path: "./"\n{name}: {value}\n', 1)
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def quoted(value):
    return json.dumps(value if isinstance(value, str) else json.dumps(value))


def write_config(repository, *names):
    entries = [{"name": name, "base_path": name} for name in names]
    (repository / "config.new").write_text(json.dumps({"model_config_list": [], "mediapipe_config_list": entries}))
    (repository / "config.new").replace(repository / "config.json")


def variants(source, repository, **options_by_name):
    """A repository of copies of one model's folder, each with its own graph options."""
    for name, options in options_by_name.items():
        set_options(shutil.copytree(source, repository / name), **options)
    write_config(repository, *options_by_name)
    return repository


def client_of(url, prefix="v3", key="none"):
    return openai.OpenAI(base_url=f"{url}/{prefix}", api_key=key, max_retries=0)


def saying(text, model="scripted", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], "temperature": 0, **more}


def metric(url, name, **labels):
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"ovship_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def states(url):
    config = requests.get(f"{url}/v1/config").json()
    return {name: versions["model_version_status"][0]["state"] for name, versions in config.items()}


def status_of(url, path):
    return requests.get(f"{url}{path}", timeout=60).status_code


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


def picture(colour, size=(64, 64), mode="RGB"):
    Image.new(mode, size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def showing(*image_urls, model="vision", text="What is this?", **more):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls]
    return saying([*parts, {"type": "text", "text": text}], model, **more)
