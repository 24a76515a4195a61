import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ovship.checkpoint.tensors import read_tensors
from ovship.errors import InputError

VALUES = st.recursive(
    st.none() | st.integers(-2, 40) | st.floats() | st.sampled_from(["F16", "F32", "x"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
ENTRIES = st.fixed_dictionaries({}, optional={"dtype": VALUES, "shape": VALUES, "data_offsets": VALUES}) | VALUES


def write(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.text(max_size=2), ENTRIES, max_size=2) | VALUES)
def test_any_header_is_refused_or_lies_inside_the_file(tmp_path, header):
    path = write(tmp_path / "model.safetensors", header, bytes(16))
    try:
        tensors = read_tensors([path])
    except InputError:
        return
    assert all(tensor.offset + tensor.size <= path.stat().st_size for tensor in tensors.values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "does not start with a safetensors header"),
        ((200_000).to_bytes(8, "little") + b"[" * 200_000, "bad safetensors header"),
    ],
    ids=["empty", "pointer", "web page", "nested"],
)
def test_a_file_that_is_something_else_is_named_as_such(content, message, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_tensors([tmp_path / "model.safetensors"])


def test_a_tensor_in_two_shards_is_refused(tmp_path):
    header = {"w": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}
    with pytest.raises(InputError, match="is in both"):
        read_tensors([write(tmp_path / name, header, bytes(4)) for name in "ab"])
