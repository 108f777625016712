"""The rank-capped dual matrix Θ = U·diag(σ)·Vᵀ + D, and the per-rating loop over it."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys._utils.state import Stateful, require_shape
from recsys.linalg.sparse_accumulator import AccumulatorBuffers, add_to_cell, get_cell


class FactorBlock(Stateful):
    """The users' singular vectors U with the factors ΘV, or the items' V with ΘᵀU."""

    stored: ClassVar = {"singular_vectors": "singular_vectors", "factors": "factors"}

    def __init__(self, rows: int, rank: int) -> None:
        self.singular_vectors = np.zeros((rows, rank))
        self.factors = np.zeros((rows, rank))

    def ensure_capacity(self, rows: int) -> None:
        self.singular_vectors, self.factors = (
            ensure_rows(self.singular_vectors, rows),
            ensure_rows(self.factors, rows),
        )

    def _validate_state(self) -> None:
        require_shape("factors", self.factors, *self.singular_vectors.shape)

    def reset_factors(self, rows: int, sigma: FloatArray) -> None:
        np.multiply(self.singular_vectors[:rows], sigma, out=self.factors[:rows])


@kernel
def run_rounds(
    sides: tuple[FloatArray, FloatArray, FloatArray, FloatArray],
    spectrum: tuple[FloatArray, float, FloatArray],
    pending: AccumulatorBuffers,
    step_rule: tuple[float, bool, float],
    rounds: tuple[IndexArray, IndexArray, FloatArray, FloatArray],
    extent: NDArray[np.int64],
    entries: FloatArray,
) -> None:
    """Fill `entries`, learning each value if values are given.

    The entry 2b·(U·sinh σ·Vᵀ)[i,j] is split into its linear part, 2b·Θ[i,j], and the rest, for
    which the factors ΘV and ΘᵀU replace Uσ and Vσ, so that a step takes effect immediately.
    """
    user_basis, user_factors, item_basis, item_factors = sides
    sigma, slope, curvature = spectrum
    step, squared, max_correction = step_rule
    users, items, values, offsets = rounds
    for t in range(len(users)):
        i, j = users[t], items[t]
        if i >= len(user_basis) or j >= len(item_basis):
            entries[t] = 0.0
            continue
        entry = slope * get_cell(pending, i, j)
        sensitivity = slope
        for k in range(len(sigma)):
            u, v = user_basis[i, k], item_basis[j, k]
            entry += slope * u * sigma[k] * v
            entry += curvature[k] * user_factors[i, k] * item_factors[j, k]
            sensitivity += curvature[k] * sigma[k] * (u * u + v * v)
        entries[t] = entry
        if len(values) == 0:
            continue

        error = values[t] - min(max(offsets[t] + entry, -1.0), 1.0)
        delta = step * (2 * error if squared else np.sign(error))
        if abs(delta) * sensitivity > max_correction * abs(error):
            delta = max_correction * error / sensitivity
        add_to_cell(pending, i, j, delta)
        for k in range(len(sigma)):
            user_factors[i, k] += delta * item_basis[j, k]
            item_factors[j, k] += delta * user_basis[i, k]
        extent[0], extent[1] = max(extent[0], i + 1), max(extent[1], j + 1)
