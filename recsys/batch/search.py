"""Stages of L-BFGS on the factors, between which the rank and the multipliers are updated."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from recsys._jit.simd import VECTOR_WIDTH
from recsys.batch.box_constraints import restore_feasibility
from recsys.batch.canonical import CanonicalForm
from recsys.batch.dual_refinement import refine_dual_point
from recsys.batch.lagrangian import MAX_HUBER_CURVATURE, AugmentedLagrangian
from recsys.batch.lbfgs import minimize_lbfgs
from recsys.batch.low_rank import LowRankMatrix, RealArray, create_zero_matrix, decompose_factors
from recsys.batch.problem import Problem
from recsys.batch.rank_adaptation import RankAdapter
from recsys.linalg.spectral_norm import CertifiedBound

# The work that a row or column adds to a gradient, in ratings.
_WORK_PER_FACTOR_ROW = 25
# The rank is limited so that the budget covers this many gradients and the factors fit in memory.
_MIN_GRADIENT_COUNT = 80
_MAX_FACTOR_BYTES = 128_000_000
_STEPS_PER_STAGE = 8


def count_gradient_work(problem: Problem) -> int:
    """Return the cost of one column of a gradient, in ratings."""
    return len(problem.targets) + _WORK_PER_FACTOR_ROW * sum(problem.shape)


class FactorSearch:
    """The state of the native solver, in canonical coordinates.

    Args:
        form: The problem.
        start: The initial matrix.
        budget: The work limit, as in `native.solve`.
        dtype: The floating-point type of the factors.
        max_rank: A limit on the rank, in addition to those of the budget and of memory.
        allow_sparse: Whether to add a sparse term to W once the rank is at its limit.
        huber_curvature: As in `AugmentedLagrangian`.

    Attributes:
        current: The matrix after the last stage. It may be infeasible.
        dual: The dual point after the last stage.
        best: The best feasible matrix so far.
        objective: The objective at `best`.
        bound: The best certified lower bound so far.
        spent_fraction: The fraction of the budget that has been used.
    """

    def __init__(
        self,
        form: CanonicalForm,
        start: LowRankMatrix,
        budget: float,
        dtype: type,
        *,
        max_rank: float = math.inf,
        allow_sparse: bool = False,
        huber_curvature: float = MAX_HUBER_CURVATURE,
    ) -> None:
        self.problem = problem = form.problem
        self.lagrangian = lagrangian = AugmentedLagrangian(
            problem, form.row_starts, dtype, huber_curvature
        )
        size = sum(problem.shape)
        self._column_cost = count_gradient_work(problem) / budget
        max_rank = min(
            max_rank,
            1 / (_MIN_GRADIENT_COUNT * self._column_cost),
            _MAX_FACTOR_BYTES / (size * np.dtype(dtype).itemsize),
        )
        self._adapter = RankAdapter(lagrangian, VECTOR_WIDTH * max(1, int(max_rank / VECTOR_WIDTH)))
        is_rank_limited = self._adapter.max_rank < problem.shape[1]
        is_plain = problem.box is None and problem.weights is None
        self._allow_sparse = allow_sparse and is_rank_limited and is_plain
        if self._allow_sparse:
            # Each row or column of Z that is longer than the multiplier needs about one component.
            expected_rank = int(np.count_nonzero(lagrangian.compute_norm_ratios() > 1))
            lagrangian.has_sparse_term = not start.rank and expected_rank > self._adapter.max_rank
        self.spent_fraction = 0.0
        self._stage_count = 0

        self.current = self.best = create_zero_matrix(problem.shape)
        self.objective = problem.objective_at_zero
        self.bound = CertifiedBound(0.0, proved=True)
        if start.rank:
            # The canonical form omits empty rows and columns, which changes the singular values.
            factors = start.stack_factors(dtype)
            start = decompose_factors(factors, problem.shape[0], problem.norm_weights)
            self.current = restore_feasibility(start, problem)
            point = lagrangian.build_point(self.current.stack_factors(dtype))
            lagrangian.evaluate(point, np.empty_like(point))
            self._update_best(self.current)
        self.dual = lagrangian.build_dual_point()

    def run_stage(
        self, step_count: int | None = None, on_gradient: Callable[[], None] = lambda: None
    ) -> None:
        """Adapt the rank, take L-BFGS steps, and update the multipliers.

        Args:
            step_count: The number of steps. By default it grows with the number of stages, because
                the multipliers converge only as far as each stage is solved.
            on_gradient: Called after each gradient. It may raise to cancel the search.
        """
        lagrangian, adapter = self.lagrangian, self._adapter
        # Near interpolation the multiplier tends to 0, and every direction is a descent direction.
        slowly = lagrangian.is_bound_inactive or self._is_near_interpolation()
        factors = adapter.grow(self.current, self.dual, slowly=slowly)
        step_count = step_count or _STEPS_PER_STAGE + self._stage_count // 2
        required_rank = factors.shape[1] if adapter.is_saturated else self.current.rank
        if self._allow_sparse and required_rank >= adapter.max_rank:
            lagrangian.has_sparse_term = True
        point = lagrangian.build_point(factors)
        del factors
        point = self._minimize(lagrangian, point, step_count, on_gradient)
        self.dual = lagrangian.build_dual_point()
        self.current = adapter.prune(lagrangian.build_matrix(point), self.dual.matrix)
        self._update_best(self.current)
        is_inside_bound = self.current.trace_norm < (self.problem.trace_bound or 0.0)
        if self._is_near_interpolation() and is_inside_bound and not lagrangian.has_sparse_term:
            # The multipliers would need many stages to reach 0. Least squares is much faster.
            problem = replace(self.problem.replace_penalty(1e-9), loss="squared", box=None)
            least_squares = AugmentedLagrangian(problem, lagrangian.loss.row_starts, point.dtype)
            interpolant = self._minimize(least_squares, point, step_count, on_gradient)
            self._update_best(least_squares.build_matrix(interpolant))
        if self._stage_count == 0 and adapter.is_saturated and not lagrangian.has_sparse_term:
            # A norm below the bound then reflects the low rank, not too high a multiplier.
            lagrangian.norm_derivative = max(lagrangian.norm_derivative, lagrangian.multiplier)
        lagrangian.update_multipliers(point, self.dual)
        self._stage_count += 1

    def certify(self, tolerance: float, on_step: Callable[[], None]) -> None:
        """Raise `bound` with the last dual point, refined if it is outside `tolerance`."""
        problem, dual = self.problem, self.dual
        is_converged = problem.compute_gap(self.objective, dual.estimated_lower_bound) <= tolerance
        if not is_converged and self.lagrangian.has_sparse_term:
            dual = refine_dual_point(self.lagrangian, self.current, dual, on_step)
        elif not is_converged:
            for ratio in (2.0, 1.2):
                clipped = self.dual.clip_norms(ratio * self.lagrangian.multiplier)
                dual = max(dual, clipped, key=lambda point: point.estimated_lower_bound)
        gap = problem.compute_gap(self.objective, dual.estimated_lower_bound)
        gap_increase = max((tolerance - gap) / 2, gap / 30)
        bound = dual.certify(gap_increase * problem.get_gap_denominator(self.objective))
        self.bound = max(self.bound, bound)

    def _minimize(
        self,
        function: AugmentedLagrangian,
        start: RealArray,
        step_count: int,
        on_gradient: Callable[[], None],
    ) -> RealArray:
        cost = (len(start) // sum(self.problem.shape) + VECTOR_WIDTH) * self._column_cost

        def evaluate(point: RealArray, gradient: RealArray) -> float:
            self.spent_fraction += cost
            on_gradient()
            return function.evaluate(point, gradient)

        preconditioner = self.lagrangian.compute_preconditioner(start)
        return minimize_lbfgs(evaluate, start, preconditioner, step_count)

    def _is_near_interpolation(self) -> bool:
        """Return whether the loss is small and the dual point does not bound it away from 0."""
        is_small = self.objective < self.problem.objective_at_zero / 10
        return is_small and self.dual.estimated_lower_bound == 0

    def _update_best(self, fit: LowRankMatrix) -> None:
        problem = self.problem
        if problem.loss == "squared" and fit.trace_norm > 0.99 * (problem.trace_bound or math.inf):
            # A smooth loss still decreases along W, so the fit is scaled up to the bound.
            fit = fit.scale(1.01)
        fit = restore_feasibility(fit, problem)
        objective = problem.compute_objective(fit)
        if objective < self.objective:
            self.best, self.objective = fit, objective
