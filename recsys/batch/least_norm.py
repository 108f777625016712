"""The solution of least trace norm, for a problem whose bound on the norm does not bind.

Without the bound, the loss separates by cell. Its minimisers are the matrices whose rated cells lie
in an interval: the mean of the cell's targets under squared loss, or their medians under absolute
loss. The one of least norm solves

    min Σ abs(W[i,j] − end) + λ‖W‖_*,

summed over the ends of those intervals, for any small enough λ: the absolute loss is an exact
penalty function.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.parallel import limit_blas_threads
from recsys._utils.progress import ProgressCallback
from recsys.batch import native
from recsys.batch.box_constraints import restore_feasibility
from recsys.batch.canonical import CanonicalForm
from recsys.batch.certificate import DualPoint
from recsys.batch.low_rank import LowRankMatrix, create_zero_matrix
from recsys.batch.problem import Problem, Solution
from recsys.batch.search import FactorSearch
from recsys.linalg.spectral_norm import bound_norm

# The relative tolerance on the norm is this multiple of the tolerance on the loss, at most 1%.
_NORM_TOLERANCE_RATIO, _MAX_NORM_TOLERANCE = 5, 0.01
# No entry of Z exceeds ‖Z‖₂ ≤ λ, so without a box the penalty is exact for λ ≤ 1.
_EXACT_PENALTY, _EXACT_PENALTY_WITH_BOX = 0.9, 0.2
# With so small a penalty, the stages converge only at a proportionally low curvature.
_CURVATURE_TO_PENALTY_RATIO = 0.17


@dataclass(frozen=True)
class LeastNormResult:
    """An approximate minimiser of the unconstrained loss, with a certificate for its norm.

    Attributes:
        fit: A matrix that satisfies the box.
        norm_lower_bound: A lower bound on the trace norm of every exact minimiser.
        solver: The name of the algorithm.
    """

    fit: LowRankMatrix
    norm_lower_bound: float
    solver: str


class UnconstrainedProblem:
    """`problem` without its bound on the trace norm.

    Attributes:
        min_loss: The least loss of any matrix in the box.
        exact_penalty_problem: The problem whose solution is the minimiser of least trace norm.
    """

    def __init__(self, problem: Problem, tolerance: float) -> None:
        self._problem, self._tolerance = problem, tolerance
        self._norm_tolerance = min(_NORM_TOLERANCE_RATIO * tolerance, _MAX_NORM_TOLERANCE)
        keys = problem.rows.astype(np.int64) << 32 | problem.columns
        order = np.lexsort((problem.targets, keys))
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        targets, counts = problem.targets[order], np.diff(starts, append=len(order))
        if problem.loss == "squared":
            low = high = np.add.reduceat(targets, starts) / counts
        else:
            low, high = targets[starts + (counts - 1) // 2], targets[starts + counts // 2]
        if problem.box:
            low, high = (np.clip(ends, -problem.box, problem.box) for ends in (low, high))
        entries = np.empty(len(order))
        entries[order] = np.repeat(low, counts)
        self.min_loss = problem.compute_loss(entries)

        cells = np.append(order[starts], order[starts[high > low]])
        row_weights, column_weights = np.split(problem.norm_weights, [problem.shape[0]])
        max_weight = float(np.sqrt(row_weights.max() * column_weights.max()))
        self.exact_penalty_problem = replace(
            problem.replace_penalty(
                (_EXACT_PENALTY_WITH_BOX if problem.box else _EXACT_PENALTY) / max_weight
            ),
            rows=problem.rows[cells],
            columns=problem.columns[cells],
            targets=np.append(low, high[high > low]),
            loss="absolute",
        )

    def solve_natively(self, progress: ProgressCallback) -> LeastNormResult:
        """Find the minimiser of least norm, or stop once that norm is shown to exceed the bound."""
        problem = self._problem
        if not self.exact_penalty_problem.targets.any():
            return LeastNormResult(create_zero_matrix(problem.shape), 0.0, native.SOLVER_NAME)
        with limit_blas_threads():
            form = CanonicalForm(self.exact_penalty_problem)
            zero = create_zero_matrix(form.problem.shape)
            curvature = _CURVATURE_TO_PENALTY_RATIO * (form.problem.penalty or 1.0)
            search = FactorSearch(
                form, zero, native.DEFAULT_BUDGET, np.float32, huber_curvature=curvature
            )
            errors: list[float] = []
            while True:
                search.run_stage(
                    on_gradient=lambda: progress("Least trace norm", min(search.spent_fraction, 1))
                )
                fit = form.map_to_original(restore_feasibility(search.current, form.problem))
                numerator = _compute_dual_numerator(form, search.dual)
                estimate = numerator / (search.dual.estimated_norm or 1.0)
                errors.append(self._compute_error(fit, estimate))
                is_last = search.spent_fraction >= 1 or native.has_stalled(errors)
                if is_last or errors[-1] <= 1 or estimate > 1.01 * (problem.trace_bound or 0):
                    norm = bound_norm(search.dual.matrix, self._norm_tolerance / 5).value
                    bound = numerator / (norm or 1.0)
                    is_binding = bound > (problem.trace_bound or 0)
                    if is_last or is_binding or self._compute_error(fit, bound) <= 1:
                        return LeastNormResult(fit, bound, native.SOLVER_NAME)

    def solve_with(self, solve: Callable[[Problem, float], Solution]) -> LeastNormResult:
        """Find the minimiser of least norm with a solver that is accurate on small problems."""
        problem = self.exact_penalty_problem
        solution = solve(problem, self._tolerance / 100)
        constant = UnconstrainedProblem(problem, self._tolerance).min_loss
        bound = (solution.lower_bound - constant) / (problem.penalty or 1.0)
        return LeastNormResult(solution.fit, bound, solution.solver)

    def build_solution(self, result: LeastNormResult) -> Solution:
        """Return `result` as a solution. It is converged if both its loss and its norm are."""
        objective = self._problem.compute_objective(result.fit)
        return Solution(
            fit=result.fit,
            objective=objective,
            lower_bound=min(self.min_loss, objective),
            gap=self._problem.compute_gap(objective, self.min_loss),
            converged=self._compute_error(result.fit, result.norm_lower_bound) <= 1,
            proved=True,
            solver=f"{result.solver}, least trace norm",
        )

    def _compute_error(self, fit: LowRankMatrix, norm_lower_bound: float) -> float:
        """Return the larger of the gaps of the loss and of the norm, each over its tolerance."""
        loss_gap = self._problem.compute_gap(self._problem.compute_objective(fit), self.min_loss)
        norm_gap = 1 - norm_lower_bound / fit.trace_norm if fit.rank else 0.0
        return max(loss_gap / self._tolerance, norm_gap / self._norm_tolerance)


def _compute_dual_numerator(form: CanonicalForm, dual: DualPoint) -> float:
    """Return a c such that ‖W‖_* ≥ c / N for every W within the intervals and the box.

    N is the norm of `dual.matrix`, and c is in the original units. The bound follows from
    −⟨Z + M, W⟩ ≤ N‖W‖_*.
    """
    problem = form.problem
    is_first = np.diff(problem.rows, prepend=-1) | np.diff(problem.columns, prepend=-1)
    starts = np.flatnonzero(is_first)
    slopes: FloatArray = np.add.reduceat(dual.slopes.data, starts, dtype=np.float64)
    low, high = (end.reduceat(problem.targets, starts) for end in (np.minimum, np.maximum))
    return form.target_unit * (-float(slopes @ np.where(slopes > 0, high, low)) - dual.box_cost)
