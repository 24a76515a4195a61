import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from ovship.checkpoint.tensors import read_tensors
from ovship.errors import InputError
from ovship.graph.spec import Weight
from ovship.graph.storage import StoredWeight, part_places
from ovship.quantize.kernels import pack_nibbles
from ovship.quantize.recipe import fit_group_size
from ovship.quantize.stream import stream_weights


def unpack(data, element_type, count):
    if element_type.endswith("4"):
        values = np.stack([data & 15, data >> 4], -1).reshape(-1)[:count].astype(np.int8)
        return values if element_type == "u4" else (values << 4) >> 4
    return data.view({"u8": np.uint8, "i8": np.int8, "f16": np.float16}[element_type])


def quantized(matrix, element_type, group_size, folder):
    """The parts, as they are read back from the bytes of a weights file."""
    save_file({"w": matrix}, folder / "w.safetensors")
    stored = StoredWeight(Weight("w", matrix.shape, "projection"), element_type, group_size)
    data = np.frombuffer(b"".join(map(bytes, stream_weights([stored], read_tensors([folder / "w.safetensors"])))), "u1")
    assert len(data) == stored.size
    return [
        unpack(data[offset : offset + part.size], part.element_type, np.prod(part.shape)).reshape(part.shape)
        for offset, part in part_places([stored]).values()
    ]


def awkward_matrix(rows):
    matrix = np.random.default_rng(0).standard_t(3, (rows, 384)).astype(np.float32) * 0.05
    matrix[1], matrix[2], matrix[3], matrix[4] = 0, np.abs(matrix[2]), -np.abs(matrix[3]), 0.25
    return matrix


@pytest.mark.parametrize(
    ("element_type", "mode", "group_size"),
    [
        ("u8", "int8_asym", None),
        ("i8", "int8_sym", None),
        ("u4", "int4_asym", 128),
        ("u4", "int4_asym", None),
        ("i4", "int4_sym", 32),
    ],
)
def test_rounding_equals_nncf(element_type, mode, group_size, tmp_path):
    from nncf import CompressWeightsMode
    from nncf.quantization.algorithms.weight_compression.config import WeightCompressionConfig
    from nncf.quantization.algorithms.weight_compression.weight_lowering import do_integer_quantization
    from nncf.tensor import Tensor

    matrix = awkward_matrix(3001)  # more than one block, and an odd number of zero points
    config = WeightCompressionConfig(CompressWeightsMode(mode), group_size or -1)
    theirs = do_integer_quantization(Tensor(matrix), config, reduction_axes=1)
    values, scale, *zero_point = quantized(matrix, element_type, group_size, tmp_path)
    np.testing.assert_array_equal(values, theirs.tensor.as_numpy_tensor().data)
    np.testing.assert_array_equal(scale, theirs.scale.as_numpy_tensor().data.astype(np.float16))
    if zero_point:
        np.testing.assert_array_equal(zero_point[0], theirs.zero_point.as_numpy_tensor().data)


@pytest.mark.parametrize("element_type", ["u8", "i8", "u4", "f16"])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity"), (-7e4, "overflows f16")]
)
def test_a_value_that_f16_cannot_hold_is_refused(element_type, value, message, tmp_path):
    matrix = awkward_matrix(3001)
    matrix[-1, -1] = value
    with pytest.raises(InputError, match=f"tensor w .* {message}"):
        quantized(matrix, element_type, None, tmp_path)


def test_a_matrix_that_f16_would_flush_to_zero_is_refused(tmp_path):
    with pytest.raises(InputError, match="underflows f16"):
        quantized(awkward_matrix(8) * np.float32(1e-9), "f16", None, tmp_path)


@given(st.lists(st.integers(-8, 7), min_size=1), st.booleans())
def test_nibbles_unpack_to_what_was_packed(numbers, signed):
    values = np.array(numbers, np.int8) if signed else (np.array(numbers) + 8).astype(np.uint8)
    assert unpack(pack_nibbles(values), "i4" if signed else "u4", len(values)).tolist() == values.tolist()


@pytest.mark.parametrize(("widths", "size"), [((2048, 8192), 128), ((576, 1536), 64), ((96, 256), 32), ((10, 64), -1)])
def test_the_group_size_fits_every_width(widths, size):
    assert fit_group_size([Weight("w", (8, width), "projection") for width in widths], None, "model") == size
