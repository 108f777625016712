"""The smooth function that the native solver minimises in each stage, and its multipliers.

‖W‖_* is the minimum of s = ½(‖U‖² + ‖V‖²) over W = UVᵀ (Srebro, Rennie and Jaakkola, 2004). The
method of multipliers handles every non-smooth part: the absolute loss, the bound on s and the box.
"""

import math

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import IndexArray, allocate_aligned_zeros
from recsys.batch.box_constraints import build_box_terms
from recsys.batch.certificate import DualPoint
from recsys.batch.entry_loss import EntryLoss, replace_values
from recsys.batch.low_rank import (
    LowRankMatrix,
    LowRankPlusSparseMatrix,
    RealArray,
    decompose_factors,
)
from recsys.batch.problem import Problem

# Under a bound, the derivative in s is multiplier · (s / trace_bound) to this power.
_PENALTY_EXPONENT = 2
_MAX_MULTIPLIER_RATIO = 4.0
# For targets of mean size 1. A higher curvature slows each stage by more than it saves in stages.
MAX_HUBER_CURVATURE = 2.5
_CURVATURE_GROWTH = 1.1
_BOX_CURVATURE_RATIO = 2.0
# Below this fraction of `trace_bound`, the bound counts as inactive.
_INACTIVE_NORM_FRACTION = 0.85
# A smaller weight μ of the sparse term is rounded to 0.
_MIN_SPARSE_WEIGHT = 1e-3
_INITIAL_MULTIPLIER_RATIO = 1.2


class AugmentedLagrangian:
    """The objective of one stage, as a function of a flat vector that `build_point` returns.

    The vector holds the factors [U; V]. With the sparse term, W = UVᵀ + E, and it also holds a
    variable d for each row and column, whose weight in `EntryLoss` is μ = d² / multiplier. At a
    minimum Σd² bounds ‖E‖_*, so it is added to s.

    Args:
        problem: A problem in canonical form.
        row_starts: The CSR index pointer of its ratings.
        dtype: The floating-point type of all arrays.
        huber_curvature: The initial curvature of the smoothed absolute loss. It grows with each
            stage, up to `MAX_HUBER_CURVATURE`.

    Attributes:
        loss: The smoothed loss on the ratings.
        weights: The weights of the norm, of shape (m + n, 1).
        multiplier: The penalty, or the current multiplier of the bound on the norm.
        norm_derivative: The derivative with respect to s at the last evaluation.
        is_bound_inactive: Whether the last stage ended well inside the bound on the norm.
        has_sparse_term: Whether W includes E. Set it between stages only.
    """

    def __init__(
        self,
        problem: Problem,
        row_starts: IndexArray,
        dtype: DTypeLike,
        huber_curvature: float = MAX_HUBER_CURVATURE,
    ) -> None:
        self.problem = problem
        is_absolute = problem.loss == "absolute"
        curvature, max_slope = (huber_curvature, 1.0) if is_absolute else (1.0, np.inf)
        centres: RealArray = problem.targets.astype(dtype)
        self.loss = EntryLoss(
            problem.shape, row_starts, problem.columns, centres, curvature, -max_slope, max_slope
        )
        np.negative(np.sign(centres) if is_absolute else centres, out=self.loss.slopes)
        self._box_terms: tuple[EntryLoss, ...] = ()
        self.weights: RealArray = problem.norm_weights.astype(dtype)[:, None]
        column_counts = np.bincount(problem.columns)
        self._counts: RealArray = np.append(np.diff(row_starts), column_counts).astype(dtype)
        # A bound's multiplier starts near the norm of the slopes in a random rating's column.
        column_fraction = float(np.linalg.norm(column_counts)) / len(centres)
        column_norm = float(np.linalg.norm(self.loss.slopes)) * column_fraction
        self.multiplier = self.norm_derivative = (
            problem.penalty or _INITIAL_MULTIPLIER_RATIO * column_norm
        )
        self.is_bound_inactive = self.has_sparse_term = False
        self._sparse_variables: RealArray = np.zeros(sum(problem.shape), dtype)

    @property
    def sparse_weights(self) -> RealArray:
        """The weights μ of the sparse term after the last stage, of shape (m + n,)."""
        return np.square(self._sparse_variables) / self.multiplier

    def build_point(self, factors: RealArray) -> RealArray:
        """Return the start of a stage from [U; V], padded with zero columns to whole vectors."""
        size, rank = factors.shape
        width = VECTOR_WIDTH * math.ceil(rank / VECTOR_WIDTH)
        point = allocate_aligned_zeros(size * (width + self.has_sparse_term), factors.dtype)
        padded_factors, variables = self._split_point(point)
        padded_factors[:, :rank] = factors
        if self.has_sparse_term:
            # A row or column of Z that is longer than the multiplier needs a positive weight.
            # No variable starts at 0, which is a stationary point.
            ratios = self.compute_norm_ratios()
            min_weights = np.maximum(
                (ratios - 1) / 2, _MIN_SPARSE_WEIGHT * np.minimum(ratios, 1) ** 4
            )
            min_variables = np.sqrt(self.multiplier * min_weights)
            variables[:] = np.maximum(np.abs(self._sparse_variables), min_variables)
        return point

    def compute_norm_ratios(self) -> RealArray:
        """Return the norm of the slopes in each row and then each column, over the multiplier."""
        squares = replace_values(self.loss.slope_matrix, np.square(self.loss.slopes))
        norms: RealArray = np.sqrt(np.append(squares.sum(axis=1), squares.sum(axis=0)))
        return norms / self.multiplier

    def evaluate(self, point: RealArray, gradient: RealArray) -> float:
        """Return the value at `point`, and write its gradient to `gradient`."""
        factors, variables = self._split_point(point)
        factor_gradient, variable_gradient = self._split_point(gradient)
        weighted = factors
        if self.problem.weights is not None:
            weighted = np.multiply(factors, self.weights, out=factor_gradient)
        sparse_norm = float(np.square(variables).sum(dtype=np.float64))
        norm = float(np.vecdot(weighted, factors).sum(dtype=np.float64)) / 2 + sparse_norm
        multiplier = derivative = self.multiplier
        value = multiplier * norm
        if self.problem.trace_bound:
            derivative *= min(norm / self.problem.trace_bound, 1e3) ** _PENALTY_EXPONENT
            value = derivative * norm / (_PENALTY_EXPONENT + 1)
        self.norm_derivative = derivative
        np.multiply(weighted, derivative, out=factor_gradient)

        sparse_weights = np.square(variables) / multiplier if self.has_sparse_term else None
        value += self.loss.add_gradient(factors, factor_gradient, sparse_weights)
        for term in self._box_terms:
            value += term.add_gradient(factors, factor_gradient)
        if self.has_sparse_term:
            # The quadratic term of `EntryLoss` already pays for half of the norm of E.
            value -= multiplier * sparse_norm / 2
            rates = 2 * derivative - multiplier - self.loss.squared_norms / multiplier
            np.multiply(variables, rates, out=variable_gradient)
        return value

    def compute_preconditioner(self, point: RealArray) -> RealArray:
        """Approximate the inverse of the Hessian's diagonal, for independent rows and columns."""
        factors, variables = self._split_point(point)
        diagonal = np.empty_like(point)
        factor_diagonal, variable_diagonal = self._split_point(diagonal)
        counts, curvature = self._counts, self.loss.curvature
        if self.has_sparse_term:
            counts = counts / (1 + curvature * np.square(variables) / self.multiplier)
        rows, columns = slice(self.problem.shape[0]), slice(self.problem.shape[0], None)
        for side, other in ((rows, columns), (columns, rows)):
            mean_squares = counts[other] @ np.square(factors[other]) / len(self.problem.targets)
            np.outer(
                counts[side],
                curvature * mean_squares,
                out=factor_diagonal[side],
            )
        factor_diagonal += self.multiplier * self.weights
        variable_diagonal[:] = 3 * self.multiplier
        return np.reciprocal(diagonal, out=diagonal)

    def build_matrix(self, point: RealArray) -> LowRankMatrix:
        """Return W at `point`, which must be the point of the last evaluation."""
        factors, variables = self._split_point(point)
        row_count = self.problem.shape[0]
        fit = decompose_factors(factors, row_count, self.problem.norm_weights)
        if not self.has_sparse_term:
            return fit
        weights = np.square(variables, dtype=np.float64) / self.multiplier
        weights[weights < _MIN_SPARSE_WEIGHT] = 0
        slopes, has_weight = self.loss.slope_matrix, weights > 0
        rows, columns = self.problem.rows, self.problem.columns
        selected = np.flatnonzero(has_weight[rows] | has_weight[row_count:][columns])
        cells = rows[selected], columns[selected]
        sparse = csr_array((slopes.data[selected].astype(np.float64), cells), shape=slopes.shape)
        sparse.sum_duplicates()
        # E is a sum of single rows and single columns, whose trace norms are their lengths.
        squares = sparse.power(2)
        norm_bound = weights @ np.sqrt(np.append(squares.sum(axis=1), squares.sum(axis=0)))
        row_weights = np.repeat(weights[:row_count], np.diff(sparse.indptr))
        sparse.data *= -(row_weights + weights[row_count:][sparse.indices])
        return LowRankPlusSparseMatrix(
            fit.left, fit.singular_values, fit.right, sparse, float(norm_bound)
        )

    def build_dual_point(self) -> DualPoint:
        """Return the slopes of the last evaluation. The next evaluation invalidates the result."""
        box_multipliers = self._sum_box_slopes() if self._box_terms else None
        return DualPoint(self.problem, self.loss.slope_matrix, box_multipliers)

    def update_multipliers(self, point: RealArray, dual: DualPoint) -> None:
        """Set the multipliers to the slopes at `point`, the point of the last evaluation."""
        factors, variables = self._split_point(point)
        if self.has_sparse_term:
            self._sparse_variables = variables.copy()
        ratio = self.norm_derivative / self.multiplier
        self.is_bound_inactive = ratio < _INACTIVE_NORM_FRACTION**_PENALTY_EXPONENT
        ratio = min(max(ratio, 1 / _MAX_MULTIPLIER_RATIO), _MAX_MULTIPLIER_RATIO)
        self.multiplier = max(self.multiplier * ratio, 1e-12)
        if self.problem.loss == "absolute":
            self.loss.curvature = min(self.loss.curvature * _CURVATURE_GROWTH, MAX_HUBER_CURVATURE)
            # If W can interpolate the targets, the optimal multipliers are 0.
            can_interpolate = self.is_bound_inactive and dual.estimated_lower_bound == 0
            shift = 0.0 if can_interpolate else self.loss.slopes / self.loss.curvature
            np.subtract(self.problem.targets, shift, out=self.loss.centres)
        if self.problem.box:
            curvature = _BOX_CURVATURE_RATIO * self.loss.curvature
            multipliers = self._sum_box_slopes()
            self._box_terms = build_box_terms(factors, multipliers, self.problem.box, curvature)

    def _split_point(self, point: RealArray) -> tuple[RealArray, RealArray]:
        """Return views of [U; V] and of the variables d, which are empty without a sparse term."""
        size = sum(self.problem.shape)
        factors, variables = np.split(point, [len(point) - size * self.has_sparse_term])
        return factors.reshape(size, len(factors) // size), variables

    def _sum_box_slopes(self) -> csr_array:
        return sum((term.slope_matrix for term in self._box_terms), csr_array(self.problem.shape))
