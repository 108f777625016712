"""The reference oracle for matrices of bounded trace norm, on cvxpy and SCS."""

import threading

import cvxpy as cp
import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.validation import require_positive
from recsys.linalg.scs import solve_with_scs
from recsys.oracles.base import Oracle, Pair, Solution
from recsys.oracles.certificate import compute_value_bounds

# A solve writes to the cvxpy problem. One lock serves all oracles, which keeps them picklable.
_problem_lock = threading.RLock()


class CvxpyBall(Oracle):
    """Solves max ⟨Z, W⟩ over ‖W‖_* ≤ r, at cvxpy's default tolerance.

    The problem has Z as a parameter, so it is compiled once. `Solution.error` is certified after
    each solve, but is not controlled.

    Args:
        shape: The shape of W.
        trace_bound: r.
        box: Also require |W[i,j]| ≤ 1.

    Raises:
        InputError: `shape` is empty or `trace_bound` is not positive.
    """

    def __init__(self, shape: tuple[int, int], trace_bound: float, *, box: bool) -> None:
        super().__init__(*shape)
        require_positive("trace_bound", trace_bound)
        self.trace_bound, self.bounded = trace_bound, box
        self._labels = cp.Parameter(shape)
        self._matrix = cp.Variable(shape)
        self._box_constraints = [self._matrix <= 1, self._matrix >= -1] if box else []
        objective = cp.Maximize(cp.sum(cp.multiply(self._labels, self._matrix)))
        constraints = [cp.normNuc(self._matrix) <= trace_bound, *self._box_constraints]
        self._problem = cp.Problem(objective, constraints)

    def best_expert(self, labels: FloatArray) -> FloatArray:
        return self.solve(labels).expert

    def solve(self, labels: FloatArray, *, warm_start: bool = False) -> Solution:
        with _problem_lock:
            self._labels.value = labels
            value = solve_with_scs(self._problem, warm_start=warm_start)
            matrix = np.array(self._matrix.value)
            duals = [np.array(constraint.dual_value) for constraint in self._box_constraints]
        if self.bounded:
            multipliers = duals[0] - duals[1]
            _, lower, upper = compute_value_bounds(labels, matrix, multipliers, self.trace_bound)
        else:
            lower = upper = self.trace_bound * float(np.linalg.norm(labels, 2))
        return Solution(matrix, value, max(upper - value, value - lower))

    def solve_pair(self, plus: FloatArray, minus: FloatArray) -> Pair:
        # Only the second solve is warm-started, so that no pair depends on earlier calls.
        with _problem_lock:
            return Pair(self.solve(plus), self.solve(minus, warm_start=True))
