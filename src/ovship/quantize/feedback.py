"""Error feedback: each column is rounded to make up for the rounding of those before it, as in GPTQ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ovship.checkpoint.values import Floats
from ovship.quantize.kernels import level_range

# Few tokens overstate how inputs move together, and the more so the more inputs there are. Feedback that trusts
# them fits the samples and harms other text, so each input's own energy is raised by this much of their ratio.
_DAMPING = 0.75
_BLOCK = 64


@dataclass(frozen=True)
class Feedback:
    order: NDArray[np.intp]
    """Columns with the most energy go first, while many others can still make up for them."""
    shares: Floats
    """Lower triangular: row j says how much of each earlier column's error column j takes on."""

    @classmethod
    def of(cls, inputs: Floats) -> "Feedback":
        """From (tokens, columns)."""
        energy = np.einsum("tc,tc->c", inputs, inputs)
        order = np.argsort(-energy, kind="stable")
        # Factored from the last column back, which gives the shares with no inverse.
        backwards = np.take(inputs, order[::-1], axis=1)
        products, damping = backwards.T @ backwards, _DAMPING * inputs.shape[1] / len(inputs)
        products[np.diag_indices_from(products)] += damping * (energy[order[::-1]] + np.median(energy) * 0.1) + 1e-12
        lower = _cholesky(products)
        lower /= np.diagonal(lower).copy()
        return cls(order, np.ascontiguousarray(lower[::-1, ::-1].T))

    def round(self, weights: Floats, scale: NDArray[Any], zero: NDArray[Any], element_type: str) -> Floats:
        """The levels for (rows, columns), on the grids that `scale` and `zero` give for (rows, groups)."""
        width = weights.shape[1]
        groups = self.order // (width // scale.shape[1])
        exact = np.ascontiguousarray(weights.T)[self.order]
        steps, zeros = (np.ascontiguousarray(each.T, np.float32) for each in (scale, zero))
        bottom, top = level_range(element_type)
        inverses, lows, highs = 1 / steps, bottom - zeros, top - zeros
        errors, found = np.zeros_like(exact), np.empty_like(exact)
        for first in range(0, width, _BLOCK):
            block = slice(first, first + _BLOCK)
            wanted = exact[block] + self.shares[block, :first] @ errors[:first]
            for column, level in enumerate(wanted, first):
                group = groups[column]
                # Not a matrix product, whose threads take longer to wake than this takes.
                level += np.einsum("k,kr->r", self.shares[column, first:column], errors[first:column])
                np.rint(np.multiply(level, inverses[group], out=level), out=level)
                np.minimum(np.maximum(level, lows[group], out=level), highs[group], out=level)
                np.subtract(exact[column], level * steps[group], out=errors[column])
            found[self.order[block]] = wanted + zeros[groups[block]]
        return found.T


def _cholesky(matrix: Floats) -> Floats:
    """In place and in f32, by blocks. numpy's own works on an f64 copy, which takes four times the memory."""
    for first in range(0, len(matrix), 4 * _BLOCK):
        block, rest = slice(first, first + 4 * _BLOCK), slice(first + 4 * _BLOCK, None)
        matrix[first:, block] -= matrix[first:, :first] @ matrix[block, :first].T
        corner = np.linalg.cholesky(matrix[block, block])
        matrix[rest, block] = matrix[rest, block] @ np.linalg.inv(corner).T
        matrix[block, block], matrix[block, rest] = corner, 0
    return matrix
