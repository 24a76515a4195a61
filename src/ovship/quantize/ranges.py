"""Guards against values that the stored format would silently turn into something else."""

import math

import numpy as np
from numpy.typing import NDArray

from ovship.checkpoint.values import Values, to_float32
from ovship.errors import InputError
from ovship.graph.storage import StoredWeight

F16_MAX = 65504.0
F16_SMALLEST_NORMAL = 2.0**-14
# Weights are expanded in f16, and rounding a 4-bit zero point moves the extremes by up to 1/15.
QUANTIZED_MAX = F16_MAX * 15 / 16


def peak(raw: NDArray[np.unsignedinteger], dtype: str) -> float:
    """The largest magnitude, or NaN. Without the sign, floats sort like their bits, and NaN sorts last."""
    magnitude = np.iinfo(raw.dtype).max >> 1
    # The unsigned maximum finds the negative extreme, and the signed one the positive extreme.
    bits = max(int(raw.max()) & magnitude, int(raw.view(f"i{raw.itemsize}").max()) & magnitude)
    return float(to_float32(np.array([bits], dtype=raw.dtype), dtype)[0])


def require_storable(largest: float, tensor: Values, stored: StoredWeight) -> None:
    if not math.isfinite(largest):
        raise InputError(
            f"tensor {tensor.label} holds {'NaN' if math.isnan(largest) else 'infinity'}",
            hint="The checkpoint is damaged, or its training diverged.",
        )
    if largest > (limit := QUANTIZED_MAX if stored.is_quantized else F16_MAX):
        raise InputError(
            f"tensor {tensor.label} holds {largest:g}, which overflows f16 (limit {limit:g})",
            hint="Every weight format is expanded to f16. Rescale the tensor, or check the checkpoint.",
        )


def require_not_vanishing(largest: float, tensor: Values) -> None:
    """Single tiny values round to zero harmlessly; a whole matrix of them is lost."""
    if 0 < largest < F16_SMALLEST_NORMAL:
        raise InputError(
            f"tensor {tensor.label} has no value above {largest:g}, which underflows f16",
            hint="Rescale the tensor, or check the checkpoint.",
        )
