"""The kinds of tokenizer that real checkpoints have must pass the parity check, not only byte-level BPE."""

import io
import json

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from ovship import api
from support.checkpoints import VOCABULARY, make_checkpoint, training_text

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def llama3_style(folder):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"), byte_level]
    )
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<|end_of_text|>", "<|begin_of_text|>", "<|eot_id|>"]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=byte_level.alphabet())
    tokenizer.train_from_iterator(training_text(), trainer)
    first = processors.TemplateProcessing(f"{special[1]} $A", f"{special[1]} $A $B:1", [(special[1], 1)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), first])
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}\n\n{{ m.content | trim }}<|eot_id|>{% endfor %}"
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=special[1], eos_token=special[0], chat_template=template
    ).save_pretrained(folder)


def sentencepiece_only(folder):
    """Llama 2's settings, with no tokenizer.json."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in training_text() for line in text.splitlines()),
        model_writer=model,
        vocab_size=VOCABULARY,
        model_type="bpe",
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    template = (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}"
        "{% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
    )
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": True}
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": False, "chat_template": template, **tokens}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def llama2_style(folder):
    from transformers import AutoTokenizer

    sentencepiece_only(folder)
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)


def checkpoint_with(write_tokenizer, folder):
    make_checkpoint(folder, eos_token_id=0)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / name).unlink()
    write_tokenizer(folder)
    return folder


@pytest.mark.parametrize("target", [None, "ovms-2025.4", "ovms-2024.4"])
@pytest.mark.parametrize("write_tokenizer", [llama3_style, llama2_style, sentencepiece_only])
def test_it_converts_with_parity_and_stops_at_the_end_of_a_turn(write_tokenizer, target, tmp_path):
    source = checkpoint_with(write_tokenizer, tmp_path / "source")
    result = api.export(source, tmp_path / "out", api.ExportOptions(target=target))
    assert {check.name: check.status for check in result.report.checks}["tokenizer"] == "passed"
    ends = json.loads((result.folder / "generation_config.json").read_text())["eos_token_id"]
    assert ends == (2 if target == "ovms-2024.4" else [0, 2])
