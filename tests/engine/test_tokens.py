import openvino_genai as genai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovship.engine.encoder import Rows, batches_of
from ovship.engine.tokens import Detokenizer, Vocabulary, encode_all

TEXTS = st.text(st.sampled_from("ab Z.\n\té€語😀\ufffd"), max_size=30)


@pytest.fixture(scope="module")
def tokenizer(smol_repository):
    return genai.Tokenizer(smol_repository / "smol")


def streamed(tokenizer, ids):
    detokenizer = Detokenizer(Vocabulary(tokenizer), opens_text=True)
    return "".join(map(detokenizer.feed, ids)) + detokenizer.flush()


@given(TEXTS)
def test_tokens_stream_back_to_their_text(tokenizer, text):
    assert streamed(tokenizer, encode_all(tokenizer, [text])[0]) == text


@given(st.lists(st.integers(0, 300), min_size=1, max_size=12))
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
