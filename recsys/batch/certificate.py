"""Lower bounds on the optimum, by weak duality."""

import math
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recsys.batch.entry_loss import replace_values
from recsys.batch.low_rank import RealArray
from recsys.batch.problem import Problem
from recsys.linalg.spectral_norm import CertifiedBound, bound_norm, estimate_norm

# From this many ratings, the estimate of the norm takes fewer Lanczos steps.
_LARGE_RATING_COUNT = 5_000_000


class DualPoint:
    """Any slopes z on the ratings, as a matrix Z, and any matrix M of box multipliers.

    With N the (weighted) spectral norm of Z + M, for every t ≥ 0 the optimum is at least

        t · (−⟨z,y⟩ − box · ‖M‖₁ − trace_bound · N) − ½t²‖z‖².

    Under absolute loss the constraint |t·z| ≤ 1 replaces the last term. With a penalty the
    constraint t·N ≤ penalty replaces the term in `trace_bound`.

    Args:
        problem: A problem in canonical form.
        slopes: Z, with one stored value for each rating, in the problem's order.
        box_multipliers: M, or `None` for zero.

    Attributes:
        slopes: Z.
        matrix: The matrix whose spectral norm is N.
        box_cost: box · ‖M‖₁.
    """

    def __init__(
        self, problem: Problem, slopes: csr_array, box_multipliers: csr_array | None = None
    ) -> None:
        self._problem = problem
        self.slopes = self.matrix = slopes
        self.box_cost = 0.0
        if problem.box and box_multipliers is not None:
            self.box_cost = problem.box * float(np.abs(box_multipliers.data).sum())
            self.matrix = slopes + box_multipliers
        if problem.weights is not None:
            self.matrix = _scale_rows_and_columns(self.matrix, problem.weights**-0.5)
        z = slopes.data
        self._linear_term = -float(np.einsum("t,t", z, problem.targets, dtype=np.float64))
        self._squared_norm = float(np.einsum("t,t", z, z, dtype=np.float64))
        self._max_slope = float(max(z.max(), -z.min()))

    @cached_property
    def estimated_norm(self) -> float:
        """An estimate of N from below."""
        return estimate_norm(self.matrix, 30 if self.matrix.nnz < _LARGE_RATING_COUNT else 20)

    @property
    def estimated_lower_bound(self) -> float:
        """The dual objective at `estimated_norm`. It may exceed the optimum."""
        return self._compute_dual_objective(self.estimated_norm)

    def certify(self, max_loss: float) -> CertifiedBound:
        """Return a valid lower bound, aiming to be within `max_loss` of the estimated one."""
        estimate = self.estimated_lower_bound
        if estimate == 0:
            return CertifiedBound(0.0, proved=True)
        sensitivity = 1e3 * (estimate - self._compute_dual_objective(1.001 * self.estimated_norm))
        slack = max_loss / sensitivity if sensitivity > max_loss else 1.0
        norm = bound_norm(self.matrix, max(slack, 1e-12))
        return CertifiedBound(self._compute_dual_objective(norm.value), norm.proved)

    def clip_norms(self, max_norm: float) -> "DualPoint":
        """Return the point with each column of Z, then each row, scaled to at most `max_norm`.

        If the rank of a fit is too low, a few long rows and columns determine N.
        """
        slopes, (row_count, column_count) = self.slopes, self._problem.shape
        limits = max_norm * np.sqrt(self._problem.norm_weights)
        for axis, side in ((0, slice(row_count, None)), (1, slice(row_count))):
            norms = np.sqrt(replace_values(slopes, np.square(slopes.data)).sum(axis=axis))
            factors = np.ones(row_count + column_count, slopes.dtype)
            factors[side] = limits[side] / np.maximum(norms, limits[side])
            slopes = _scale_rows_and_columns(slopes, factors)
        return DualPoint(self._problem, slopes)

    def _compute_dual_objective(self, norm: float) -> float:
        """Return the dual objective at the best t, given N = `norm`."""
        problem = self._problem
        coefficient = self._linear_term - self.box_cost - (problem.trace_bound or 0.0) * norm
        if not coefficient > 0:
            return 0.0
        max_t = problem.penalty / norm if problem.penalty and norm else math.inf
        if problem.loss == "absolute":
            return coefficient * min(max_t, 1 / self._max_slope)
        t = min(max_t, coefficient / self._squared_norm)
        return t * coefficient - t**2 * self._squared_norm / 2


def _scale_rows_and_columns(matrix: csr_array, factors: RealArray) -> csr_array:
    """Return diag(p) · matrix · diag(q), where `factors` is p followed by q."""
    row_factors, column_factors = np.split(factors, [matrix.shape[0]])
    values = np.repeat(row_factors, np.diff(matrix.indptr))
    values *= column_factors[matrix.indices]
    values *= matrix.data
    return replace_values(matrix, values)
