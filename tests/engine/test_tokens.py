import json

import openvino_genai as genai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import LlamaTokenizer

from ovship import api
from ovship.engine.encoder import Rows, batches_of
from ovship.engine.tokens import Detokenizer, Vocabulary, encode_all
from support.checkpoints import VOCABULARY, make_checkpoint, training_text

TEXTS = st.text(st.sampled_from("ab Z.\n\té€語😀\ufffd"), max_size=30)


def sentencepiece_style():
    """As Llama 2 and Mistral have: a mark for each space, one more at the start, and a token for each byte."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY - 259, limit_alphabet=80, show_progress=False)
    tokenizer.train_from_iterator(training_text(), trainer)
    learned = json.loads(tokenizer.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return LlamaTokenizer(vocab=vocabulary, merges=list(map(tuple, learned["merges"])))


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def tokenizer(request, tmp_path_factory):
    if request.param == "byte-level":
        return genai.Tokenizer(request.getfixturevalue("smol_repository") / "smol")
    source = make_checkpoint(tmp_path_factory.mktemp("source"), tokenizer=sentencepiece_style())
    return genai.Tokenizer(api.export(source, tmp_path_factory.mktemp("out"), api.ExportOptions(verify=False)).folder)


def streamed(tokenizer, ids):
    detokenizer = Detokenizer(Vocabulary(tokenizer), opens_text=True)
    return "".join(map(detokenizer.feed, ids)) + detokenizer.flush()


@given(TEXTS)
def test_tokens_stream_back_to_their_text(tokenizer, text):
    text = f"A{text}"
    assert streamed(tokenizer, encode_all(tokenizer, [text])[0]) == text


def test_a_continuation_keeps_its_first_space(tokenizer):
    [ids] = encode_all(tokenizer, ["a the end"], add_special_tokens=False)
    assert "".join(map(Detokenizer(Vocabulary(tokenizer), opens_text=False).feed, ids[1:])) == " the end"


@given(st.lists(st.integers(3, 500), min_size=1, max_size=12))
def test_any_tokens_stream_as_they_decode_together(tokenizer, ids):
    assert streamed(tokenizer, ids) == tokenizer.decode(ids)


@given(st.lists(st.integers(1, 600), max_size=40))
def test_batches_hold_each_row_once_and_little_padding(lengths):
    rows = Rows([[0] * length for length in lengths])
    batches = list(batches_of([(rows, index) for index in range(len(lengths))], 1024))
    assert sorted(index for batch in batches for _, index in batch) == list(range(len(lengths)))
    for batch in batches:
        sizes = [lengths[index] for _, index in batch]
        padded = len(sizes) * sizes[0]
        assert sizes[0] == max(sizes)
        assert padded <= 1024
        assert padded - sum(sizes) <= 0.15 * max(padded, 256)
