"""The native solver: L-BFGS on the factors of W, until the certified gap closes."""

import math
from collections.abc import Sequence

import numpy as np

from recsys._utils.parallel import limit_blas_threads
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.validation import require_positive
from recsys.batch.canonical import CanonicalForm
from recsys.batch.lagrangian import AugmentedLagrangian
from recsys.batch.low_rank import LowRankMatrix, LowRankPlusSparseMatrix
from recsys.batch.problem import Problem, Solution
from recsys.batch.search import FactorSearch
from recsys.linalg.spectral_norm import CertifiedBound

DEFAULT_BUDGET = 3e11
"""The work limit. A gradient costs (ratings + 25 · (users + items)) · (rank + 16).

It counts operations and not seconds, so the result does not depend on the machine's load.
"""
SOLVER_NAME = "L-BFGS on the factors"

_MAX_STALLED_STAGES = 20
# With the sparse term, this fraction of the budget is left for refining the dual point.
_REFINEMENT_FRACTION = 0.15
_MIN_FLOAT32_TOLERANCE = 5e-4
_STEPS_PER_APPROXIMATE_STAGE = 12


def solve(
    problem: Problem,
    tolerance: float,
    *,
    start: LowRankMatrix | None = None,
    budget: float = DEFAULT_BUDGET,
    allow_sparse: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Solution:
    """Solve `problem` until the gap is within `tolerance`, the budget is spent, or it stalls.

    Args:
        problem: The problem.
        tolerance: The relative duality gap to certify.
        start: An initial matrix of the problem's shape. Default: zero.
        budget: The work limit; see `DEFAULT_BUDGET`.
        allow_sparse: If the optimum needs a higher rank than the budget or memory allows, add a
            sparse term on the rated cells. This narrows the gap, but the result is then a
            `LowRankPlusSparseMatrix`. It has no effect with a box or with weights.
        progress: Called at every gradient. It may raise to cancel the solve.

    Returns:
        A feasible matrix with a valid lower bound, whether or not the solver converged.

    Raises:
        InputError: `tolerance` or `budget` is not positive.
    """
    require_positive("tolerance", tolerance)
    require_positive("budget", budget)
    with limit_blas_threads():
        form = CanonicalForm(problem)
        best, bound = form.map_to_canonical(start), CertifiedBound(0.0, proved=True)
        # float32 is twice as fast. If its rounding errors stall the search, float64 continues.
        for dtype in (np.float32, np.float64)[tolerance < _MIN_FLOAT32_TOLERANCE :]:
            search = FactorSearch(form, best, budget, dtype, allow_sparse=allow_sparse)
            needs_precision = _close_gap(search, tolerance, progress)
            best, objective, bound = search.best, search.objective, max(bound, search.bound)
            budget *= 1 - search.spent_fraction
            del search
            if not needs_precision or budget <= 0:
                break
        suffix = " and a sparse term" if isinstance(best, LowRankPlusSparseMatrix) else ""
        return form.build_solution(best, objective, bound, tolerance, SOLVER_NAME + suffix)


def solve_approximately(
    problem: Problem, stage_count: int, max_rank: int, start: LowRankMatrix | None = None
) -> LowRankMatrix:
    """Return the best feasible matrix after `stage_count` stages, without a certificate."""
    with limit_blas_threads():
        form = CanonicalForm(problem)
        start = form.map_to_canonical(start)
        search = FactorSearch(form, start, DEFAULT_BUDGET, np.float32, max_rank=max_rank)
        for _ in range(stage_count if problem.targets.any() else 0):
            search.run_stage(_STEPS_PER_APPROXIMATE_STAGE)
        return form.map_to_original(search.best)


def estimate_max_penalty(problem: Problem) -> float:
    """Estimate the smallest penalty at which W = 0 is optimal."""
    form = CanonicalForm(problem)
    dual = AugmentedLagrangian(form.problem, form.row_starts, np.float32).build_dual_point()
    return dual.estimated_norm * form.penalty_unit


def has_stalled(gaps: Sequence[float], stage_count: int = _MAX_STALLED_STAGES) -> bool:
    """Return whether the last `stage_count` gaps improve on the earlier ones by under a tenth."""
    return len(gaps) > stage_count and min(gaps) > 0.9 * min(gaps[:-stage_count])


def _close_gap(search: FactorSearch, tolerance: float, progress: ProgressCallback) -> bool:
    """Run stages, and certify when the estimated gap is small or the search ends.

    Returns:
        Whether the search stalled in a way that higher precision might resolve.
    """
    problem, gaps = search.problem, list[float]()

    def report_progress() -> None:
        gap_fraction = math.log(max(min(gaps), tolerance)) / math.log(min(tolerance, 0.5))
        progress("Fitting", min(max(gap_fraction, search.spent_fraction), 1.0))

    while True:
        gaps.append(gap := problem.compute_gap(search.objective, search.dual.estimated_lower_bound))
        # With the sparse term, the limit on the rank and not rounding determines the final gap.
        is_rank_limited = search.lagrangian.has_sparse_term
        is_stalled = has_stalled(gaps, 5 if is_rank_limited else _MAX_STALLED_STAGES)
        budget_fraction = 1 - _REFINEMENT_FRACTION if is_rank_limited else 1
        is_last = is_stalled or search.spent_fraction >= budget_fraction
        if is_last or gap <= 0.96 * tolerance:
            search.certify(tolerance, report_progress)
            certified_gap = problem.compute_gap(search.objective, search.bound.value)
            if certified_gap <= tolerance:
                return False
            # A probabilistic bound has a margin that no better fit removes.
            if is_last or (not search.bound.proved and gap <= tolerance / 10):
                return is_stalled and not is_rank_limited
            gaps[-1] = certified_gap
        search.run_stage(on_gradient=report_progress)
