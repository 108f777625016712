"""Trace-bounded positive definite matrices (György and Szepesvári, 2016, Section 4)."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.validation import require_positive
from recsys.errors import InputError, SolverError
from recsys.mirror.geometry import FEASIBILITY_TOLERANCE, Geometry
from recsys.mirror.simplex import compute_finite_log, compute_negative_entropy

_PROJECTION_TOLERANCE = 1e-5


class TraceBoundedMatrices(Geometry):
    """The decision set K = {W ⪰ 0, tr W ≤ τ} with R(W) = tr(W ln W − W) and the trace norm.

    Args:
        size: N, for matrices of shape (N, N).
        trace_bound: τ. Alone, it gives the paper's (τ, γ) problem.
        diagonal_bound: β. It adds W[a,a] ≤ β, for the (β, τ, γ) problem.
        constraints: Pairs (A, c), each of which adds ⟨A, W⟩ ≤ c. A has shape (N, N).

    Raises:
        InputError: An argument is out of range, or K does not contain the centre (τ/N)·I.
    """

    def __init__(
        self,
        size: int,
        trace_bound: float,
        diagonal_bound: float | None = None,
        constraints: Sequence[tuple[FloatArray, float]] = (),
    ) -> None:
        require_positive("size", size)
        require_positive("trace_bound", trace_bound)
        self.size, self.trace_bound, self.diagonal_bound = size, trace_bound, diagonal_bound
        self.centre = np.eye(size) * (trace_bound / size)
        if any(np.shape(normal) != (size, size) for normal, _ in constraints):
            raise InputError(f"each matrix in constraints= must have shape ({size}, {size})")
        self._normals = np.array([_symmetrize(a) for a, _ in constraints]).reshape(-1, size, size)
        self._bounded_diagonal = np.arange(0 if diagonal_bound is None else size)
        self._limits = np.array(
            [diagonal_bound] * len(self._bounded_diagonal) + [limit for _, limit in constraints],
            np.float64,
        )
        if not self.contains(self.centre):
            raise InputError(
                f"diagonal_bound= and constraints= exclude the centre, {trace_bound / size:g} * I"
            )

    def potential(self, point: FloatArray) -> float:
        return compute_negative_entropy(_compute_eigenvalues(point))

    def to_dual(self, point: FloatArray) -> FloatArray:
        return _map_eigenvalues(compute_finite_log, point)

    def from_dual(self, dual: FloatArray) -> FloatArray:
        return _map_eigenvalues(np.exp, dual)

    def project(self, dual: FloatArray) -> FloatArray:
        dual = _symmetrize(dual)
        if len(self._limits):
            dual = dual - self._combine_constraints(self._solve_multipliers(dual))
        excess = compute_log_trace(_compute_eigenvalues(dual)) - math.log(self.trace_bound)
        return dual - max(excess, 0.0) * np.eye(self.size)

    def contains(self, point: FloatArray) -> bool:
        slack = FEASIBILITY_TOLERANCE * self.trace_bound
        return bool(
            np.abs(point - point.T).max() <= slack
            and _compute_eigenvalues(point)[0] >= -slack
            and np.trace(point) <= self.trace_bound + slack
            and np.all(self._compute_slacks(point) >= -_PROJECTION_TOLERANCE * self.trace_bound)
        )

    def norm(self, point: FloatArray) -> float:
        return float(np.abs(_compute_eigenvalues(point)).sum())

    def dual_norm(self, dual: FloatArray) -> float:
        return float(np.abs(_compute_eigenvalues(dual)).max())

    def largest_gain(self, dual: FloatArray) -> float:
        return float(_compute_eigenvalues(dual)[-1])

    def theory_step(self, rounds: int, gamma: float) -> float:
        """Return Corollary 8's η for α = 1/T. `gamma` bounds ‖F²‖, or tr F² if β is set."""
        require_positive("rounds", rounds)
        require_positive("gamma", gamma)
        variance = (self.diagonal_bound or self.trace_bound) * gamma
        return math.sqrt(self.trace_bound * (1 + math.log(self.size)) / (variance * rounds))

    def shifting_bound(
        self, step: float, share: float, gradients: FloatArray, comparators: FloatArray
    ) -> float | None:
        """Return the corrected Theorem 7, tracking cost/η + ηT·sup⟨W, F²⟩, if every η‖Fₜ‖ ≤ 1."""
        gradients = _symmetrize(gradients)
        largest = float(np.abs(_compute_eigenvalues(gradients)).max())
        variation = self.variation(np.concatenate([comparators, comparators[:1]]))
        if step * largest > 1 or (variation and not share):
            return None
        variance = self.trace_bound * largest**2
        squares = gradients @ gradients
        if self.diagonal_bound and not np.any(squares * (1 - np.eye(self.size))):
            variance = min(variance, self.diagonal_bound * np.einsum("taa->t", squares).max())
        norms, rounds = np.einsum("taa->t", comparators), len(gradients)
        cost = compute_tracking_cost(
            self.size, self.trace_bound, share, rounds, norms[0], norms.sum(), variation
        )
        return float(cost / step + step * rounds * variance)

    def _compute_slacks(self, point: FloatArray) -> FloatArray:
        """c − ⟨A, W⟩ for each constraint but the trace."""
        others = np.tensordot(self._normals, point)
        return self._limits - np.concatenate([np.diag(point)[self._bounded_diagonal], others])

    def _combine_constraints(self, multipliers: FloatArray) -> FloatArray:
        """Σ aₖAₖ."""
        combination = np.tensordot(multipliers[len(self._bounded_diagonal) :], self._normals, 1)
        combination[self._bounded_diagonal, self._bounded_diagonal] += multipliers[
            self._bounded_diagonal
        ]
        return combination

    def _solve_multipliers(self, dual: FloatArray) -> FloatArray:
        """Return the a ≥ 0 that minimise tr exp(θ − Σ aₖAₖ) + Σ aₖcₖ, under the trace bound."""
        from scipy.optimize import minimize

        def compute_objective(multipliers: FloatArray) -> tuple[float, FloatArray]:
            logs, vectors = np.linalg.eigh(dual - self._combine_constraints(multipliers))
            excess = max(compute_log_trace(logs) - math.log(self.trace_bound), 0.0)
            values = np.exp(logs - excess)
            total = values.sum() + excess * self.trace_bound + multipliers @ self._limits
            slacks = self._compute_slacks((vectors * values) @ vectors.T)
            return total / self.trace_bound, slacks / self.trace_bound

        start = np.zeros(len(self._limits))
        options = {"ftol": 0.0, "gtol": FEASIBILITY_TOLERANCE / 10}
        bounds = [(0, None)] * len(start)
        solution = minimize(
            compute_objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        if (
            np.abs(np.minimum(solution.x, compute_objective(solution.x)[1])).max()
            > _PROJECTION_TOLERANCE
        ):
            raise SolverError("the projection did not converge; use a smaller step=")
        return solution.x


def compute_tracking_cost(
    size: int,
    trace_bound: float,
    share: float,
    rounds: int,
    first_norm: float,
    total_norm: float,
    variation: float,
) -> float:
    """Theorem 7's bracket: τ + ‖U₁‖(ln N − 1) + ατT + ln(1/(1 − α))·Σ‖Uₜ‖ + N*·Σ‖Uₜ − Uₜ₊₁‖.

    N* = max(|ln((1 − α + α/N)τ)|, |ln(ατ/N)|) bounds ‖ln W‖; the paper takes only one of the two.
    The proof sets U_{T+1} = U₁, so `variation` includes the jump back to the first comparator.
    """
    cost = trace_bound + first_norm * (math.log(size) - 1) + share * trace_bound * rounds
    cost -= math.log1p(-share) * total_norm
    if variation:
        min_eigenvalue = share * trace_bound / size
        max_eigenvalue = (1 - share) * trace_bound + min_eigenvalue
        cost += variation * max(abs(math.log(max_eigenvalue)), abs(math.log(min_eigenvalue)))
    return cost


def compute_log_trace(logs: FloatArray) -> float:
    """Return ln Σ exp(logs), given the eigenvalues of a matrix logarithm."""
    largest = logs.max()
    return float(largest + math.log(np.exp(logs - largest).sum()))


def _symmetrize(matrices: FloatArray) -> FloatArray:
    """Return the symmetric part, which alone affects inner products with symmetric matrices."""
    return (matrices + np.swapaxes(matrices, -1, -2)) / 2


def _compute_eigenvalues(matrices: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.eigvalsh(matrices), np.float64)


def _map_eigenvalues(
    function: Callable[[FloatArray], FloatArray], matrix: FloatArray
) -> FloatArray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T
