"""Adaptation of the rank between stages."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import FloatArray
from recsys._utils.random import create_keyed_generator
from recsys.batch.certificate import DualPoint
from recsys.batch.entry_loss import replace_values
from recsys.batch.lagrangian import AugmentedLagrangian
from recsys.batch.low_rank import LowRankMatrix, RealArray
from recsys.linalg.subspace import compute_principal_axes, orthonormalize_columns

_POWER_ITERATIONS = 2
_BLOCK_SIZE = 48
_EXTRA_COLUMNS = 2
# A new component is sized as if its correlation exceeded the multiplier by at least this fraction.
_MIN_RELATIVE_EXCESS = 0.02
_NOISE_SCALE = 0.1


class RankAdapter:
    """Adds and prunes components uvᵀ by comparing their correlation −uᵀZv with the multiplier.

    Z is the gradient of the loss. A component lowers the objective if its correlation exceeds the
    multiplier of the trace norm.

    Attributes:
        max_rank: The limit on the rank.
        is_saturated: Whether most directions that the last `grow` examined lower the objective.
    """

    def __init__(self, lagrangian: AugmentedLagrangian, max_rank: int) -> None:
        self._lagrangian = lagrangian
        self._row_count, column_count = lagrangian.problem.shape
        self.max_rank = min(max_rank, column_count)
        self.is_saturated = True
        self._dtype = lagrangian.weights.dtype
        self._root_weights = np.sqrt(lagrangian.weights)
        loss = lagrangian.loss
        self._pattern = replace_values(loss.slope_matrix, np.ones_like(loss.slopes))
        self._generator = create_keyed_generator(0, "new directions")
        self._subspace = np.zeros((column_count, 0), self._dtype)

    def prune(self, fit: LowRankMatrix, slopes: csr_array) -> LowRankMatrix:
        """Remove each small component whose singular value a Newton step would make negative."""
        start = max(fit.rank - _BLOCK_SIZE, 0)
        directions = self._stack_directions(fit, start)
        left, right = np.split(directions * self._root_weights, [self._row_count])
        correlations = -np.einsum("ik,ik->k", left, self._cast(slopes) @ right)
        excess = correlations - self._lagrangian.norm_derivative
        steps = excess / self._compute_curvatures(directions)
        is_kept = np.append(np.ones(start, bool), fit.singular_values[start:] + steps > 0)
        if is_kept.all():
            return fit
        return replace(
            fit,
            left=fit.left.compress(is_kept, axis=1),
            singular_values=fit.singular_values[is_kept],
            right=fit.right.compress(is_kept, axis=1),
        )

    def grow(self, fit: LowRankMatrix, dual: DualPoint, *, slowly: bool) -> RealArray:
        """Return the factors of `fit`, with new columns for descent directions and a few extra."""
        factors, multiplier = fit.stack_factors(self._dtype), self._lagrangian.multiplier
        count = max(_BLOCK_SIZE, fit.rank) if self.is_saturated else _BLOCK_SIZE
        count = min(VECTOR_WIDTH if slowly else count, self.max_rank - fit.rank)
        if count <= 0:
            return factors
        basis = self._stack_directions(fit, 0) * self._root_weights
        directions, correlations = self._find_directions(self._cast(dual.matrix), basis, count)
        descent_count = int(np.count_nonzero(correlations > multiplier))
        # The subspace iteration underestimates the last correlations.
        self.is_saturated = descent_count > count // 2
        width = VECTOR_WIDTH * math.ceil((fit.rank + descent_count + _EXTRA_COLUMNS) / VECTOR_WIDTH)
        count = width - fit.rank
        directions, correlations = directions[:, :count], correlations[:count]
        directions += self._draw_noise(directions.shape)
        directions /= self._root_weights
        # Near the optimum, an extra column must not cost more than the remaining gap.
        min_excess = min(_MIN_RELATIVE_EXCESS, 4 * abs(dual.estimated_norm / multiplier - 1) + 1e-9)
        excess = np.maximum(correlations - multiplier, min_excess * correlations)
        directions *= np.sqrt(excess / self._compute_curvatures(directions))
        return np.concatenate([factors, directions], axis=1)

    def _find_directions(
        self, slopes: csr_array, basis: RealArray, count: int
    ) -> tuple[RealArray, FloatArray]:
        """Approximate the top singular pairs [u; v] and values of −slopes, orthogonal to `basis`.

        The subspace iteration continues from the previous stage, so it finds weak directions too.
        """
        left_basis, right_basis = np.split(basis, [self._row_count])
        right = self._draw_noise((len(right_basis), count))
        right[:, : self._subspace.shape[1]] += self._subspace[:, :count]
        for _ in range(_POWER_ITERATIONS):
            left = _project_out(slopes @ _project_out(right, right_basis), left_basis)
            right = orthonormalize_columns(_project_out(slopes.T @ left, right_basis))
        left = _project_out(slopes @ right, left_basis)
        values, axes = compute_principal_axes(left)
        values, axes = values[values > 0], axes[:, values > 0]
        self._subspace = right @ axes.astype(self._dtype)
        return np.concatenate([left @ (axes / -values).astype(self._dtype), self._subspace]), values

    def _draw_noise(self, shape: tuple[int, ...]) -> RealArray:
        """Return short random columns. A block of W that starts at exactly 0 has no gradient."""
        noise = self._generator.random(shape, np.float32) - 0.5
        return np.multiply(noise, _NOISE_SCALE * math.sqrt(12 / shape[0]), dtype=self._dtype)

    def _stack_directions(self, fit: LowRankMatrix, start: int) -> RealArray:
        return np.concatenate([fit.left[:, start:], fit.right[:, start:]], dtype=self._dtype)

    def _compute_curvatures(self, directions: RealArray) -> RealArray:
        """Return the second derivative of the loss along each uvᵀ."""
        left, right = np.split(np.square(directions), [self._row_count])
        overlaps = np.einsum("ik,ik->k", left, self._pattern @ right)
        return self._lagrangian.loss.curvature * np.maximum(overlaps, 1e-12)

    def _cast(self, slopes: csr_array) -> csr_array:
        return replace_values(slopes, slopes.data.astype(self._dtype, copy=False))


def _project_out(block: RealArray, basis: RealArray) -> RealArray:
    return block - basis @ (basis.T @ block)
