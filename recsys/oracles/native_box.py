"""The native oracle for matrices of bounded trace norm and bounded entries."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray
from recsys._utils.validation import require_positive
from recsys.errors import SolverError
from recsys.linalg.projection import project_onto_trace_ball, project_with_basis
from recsys.oracles.base import Oracle, Pair, Solution
from recsys.oracles.certificate import compute_value_bounds
from recsys.oracles.douglas_rachford import run_douglas_rachford

_INITIAL_STEP = 0.6
_MIN_STEP, _MAX_STEP = 0.1, 2.0
_TARGET_RESIDUAL_RATIO = 2.0
_MAX_SUBSPACE_ERROR = 0.3
_EXTRA_RANK = 3
_ITERATIONS_PER_CHECK = 50
_MAX_CHECK_COUNT = 4000
# The step is constant after this many checks, as the convergence proof requires.
_ADAPTIVE_CHECK_COUNT = 50
_MIN_PARALLEL_CELL_COUNT = 900


@dataclass
class _Iterate:
    """The point X = W + step·Y, where W converges to the primal solution and Y to the dual."""

    point: FloatArray
    step: float


class NativeBox(Oracle):
    """Solves max ⟨Z, W⟩ over ‖W‖_* ≤ r and |W[i,j]| ≤ 1, by Douglas–Rachford splitting.

    Any feasible W and any matrix Λ bound the value:

        ⟨Z, W⟩ ≤ h(Z) ≤ r·‖Z − Λ‖₂ + ‖Λ‖₁

    A solve returns the midpoint of this interval once its half-width is at most `tolerance`, and
    raises `SolverError` if the iteration limit comes first.

    Args:
        shape: The shape of W.
        trace_bound: r.
        tolerance: The maximum absolute error of a value, and therefore of a prediction.

    Raises:
        InputError: `shape` is empty, or `trace_bound` or `tolerance` is not positive.
    """

    def __init__(self, shape: tuple[int, int], trace_bound: float, tolerance: float = 0.01) -> None:
        super().__init__(*shape)
        require_positive("trace_bound", trace_bound)
        require_positive("tolerance", tolerance)
        self.trace_bound, self.tolerance = float(trace_bound), tolerance
        self.parallel = shape[0] * shape[1] >= _MIN_PARALLEL_CELL_COUNT
        self._is_tall = shape[0] > shape[1]

    def best_expert(self, labels: FloatArray) -> FloatArray:
        return self.solve(labels).expert

    def solve(self, labels: FloatArray) -> Solution:
        labels = self._transpose_if_tall(labels)
        return self._iterate_to_tolerance(labels, self._create_iterate(labels))

    def solve_pair(self, plus: FloatArray, minus: FloatArray) -> Pair:
        plus, minus = self._transpose_if_tall(plus), self._transpose_if_tall(minus)
        iterate = self._create_iterate(plus)
        plus_solution = self._iterate_to_tolerance(plus, iterate)
        iterate.point += iterate.step * (minus - plus)
        return Pair(plus_solution, self._iterate_to_tolerance(minus, iterate))

    def _transpose_if_tall(self, matrix: FloatArray) -> FloatArray:
        """Convert to or from the orientation in which Gram matrices are on the shorter side."""
        return np.ascontiguousarray(matrix.T if self._is_tall else matrix, np.float64)

    def _create_iterate(self, labels: FloatArray) -> _Iterate:
        mean_magnitude = float(np.abs(labels).sum()) / max(int(np.count_nonzero(labels)), 1)
        step = _INITIAL_STEP / max(mean_magnitude, 1.0)
        initial_matrix = project_onto_trace_ball(5 * step * labels, self.trace_bound)
        return _Iterate(initial_matrix + step * labels, step)

    def _iterate_to_tolerance(self, labels: FloatArray, iterate: _Iterate) -> Solution:
        min_step = _MIN_STEP / max(float(np.abs(labels).max()), 1.0)
        extra_rank, tracked_basis = _EXTRA_RANK, np.eye(len(labels))
        for check_index in range(_MAX_CHECK_COUNT):
            matrix, basis = project_with_basis(iterate.point, self.trace_bound, extra_rank)
            dual = (iterate.point - matrix) / iterate.step
            reflected = matrix + iterate.step * (labels - dual)
            clipped = np.clip(reflected, -1, 1)
            multipliers = (reflected - clipped) / iterate.step
            expert, lower, upper = compute_value_bounds(
                labels, matrix, multipliers, self.trace_bound
            )
            error = max(upper - lower, 0.0) / 2
            if error <= self.tolerance:
                return Solution(self._transpose_if_tall(expert), lower + error, error)
            residual = clipped - matrix
            if _is_basis_inaccurate(tracked_basis, matrix, residual):
                extra_rank += _EXTRA_RANK
            if 0 < check_index <= _ADAPTIVE_CHECK_COUNT:
                step = iterate.step * _compute_step_factor(residual, clipped != reflected)
                iterate.step = min(max(step, min_step), _MAX_STEP)
                iterate.point = matrix + iterate.step * dual
            # The gap is roughly proportional to the residual, which is much cheaper to monitor.
            target_residual = 0.7 * self.tolerance / error * float(np.linalg.norm(residual))
            tracked_basis = basis
            run_douglas_rachford(
                iterate.point,
                iterate.step * labels,
                tracked_basis,
                self.trace_bound,
                target_residual,
                _ITERATIONS_PER_CHECK,
            )
        raise SolverError(
            f"the native oracle did not converge: its certified error is {error:.3g}, "
            f"and the tolerance is {self.tolerance:g}"
        )


def _compute_step_factor(residual: FloatArray, is_clipped: NDArray[np.bool_]) -> float:
    """Return the factor that balances the primal residual (clipped entries) with the dual one."""
    primal, dual = np.linalg.norm(residual[is_clipped]), np.linalg.norm(residual[~is_clipped])
    return math.sqrt(np.clip(_TARGET_RESIDUAL_RATIO * dual / max(primal, 1e-30), 1 / 9, 9))


def _is_basis_inaccurate(basis: FloatArray, matrix: FloatArray, residual: FloatArray) -> bool:
    """Return whether the part of `matrix` outside the span of `basis` would slow convergence."""
    subspace_error = np.linalg.norm(matrix - basis.T @ (basis @ matrix))
    return bool(subspace_error > _MAX_SUBSPACE_ERROR * np.linalg.norm(residual))
