"""The trace-norm problem, and the result of a solver."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.option_names import format_option
from recsys._utils.validation import require_choice, require_positive
from recsys.batch.low_rank import LowRankMatrix, create_zero_matrix
from recsys.errors import InputError
from recsys.linalg.spectral_norm import FAILURE_PROBABILITY
from recsys.ratings.table import Rounds
from recsys.settings import LossName

# The relative gap of an optimum near 0 is meaningless, so its denominator is at least this
# fraction of the objective at W = 0.
_MIN_GAP_DENOMINATOR = 0.1

MAX_BOXED_CELLS = 25_000_000
"""The box constrains every cell, rated or not, and each cell may need a multiplier."""


def validate_box_size(shape: tuple[int, int]) -> None:
    """Raise `InputError` if a matrix of `shape` is too large for the box constraint."""
    if shape[0] * shape[1] > MAX_BOXED_CELLS:
        side, box = math.isqrt(MAX_BOXED_CELLS), format_option("box", True)
        raise InputError(
            f"{box} supports at most {MAX_BOXED_CELLS:,} cells; got {shape[0]:,} × {shape[1]:,}. "
            f"Omit it, or select a submatrix with {format_option('top', (side, side))}"
        )


def compute_frequency_weights(rounds: Rounds, shape: tuple[int, int]) -> FloatArray:
    """Return ½ + ½ · count / mean count, for each user and then for each item.

    Equal counts give the unweighted trace norm. The constant term regularises rarely rated rows
    and columns (Foygel, Salakhutdinov, Shamir and Srebro, 2011).
    """
    weights = []
    for indices, size in zip((rounds.users, rounds.items), shape, strict=True):
        counts = np.bincount(indices, minlength=size)
        weights.append((1 + counts * np.count_nonzero(counts) / len(indices)) / 2)
    return np.concatenate(weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """Minimise Σ ℓ(W[rows[t], columns[t]] − targets[t]), with a trace-norm penalty or bound.

    Attributes:
        rows: Row indices, int32 of shape (T,). A cell may occur more than once.
        columns: Column indices, int32 of shape (T,).
        targets: Finite values, float64 of shape (T,).
        shape: The shape (m, n) of W.
        loss: `absolute` for ℓ(e) = |e|, or `squared` for ℓ(e) = ½e².
        penalty: Add `penalty` · ‖W‖_* to the objective.
        trace_bound: Require ‖W‖_* ≤ `trace_bound`. Exactly one of these two is given.
        box: Also require |W[i,j]| ≤ `box` in every cell.
        weights: Row weights p and then column weights q, of shape (m + n,). The norm becomes
            ‖diag(√p) · W · diag(√q)‖_*.

    Raises:
        InputError: An attribute is invalid, or the matrix is too large for `box`.
    """

    rows: IndexArray
    columns: IndexArray
    targets: FloatArray
    shape: tuple[int, int]
    loss: LossName = "squared"
    penalty: float | None = None
    trace_bound: float | None = None
    box: float | None = None
    weights: FloatArray | None = None

    def __post_init__(self) -> None:
        require_choice("loss", self.loss, LossName)
        if len(self.targets) == 0:
            raise InputError("there are no ratings to fit")
        for name, size in zip(("rows", "columns"), self.shape, strict=True):
            indices = getattr(self, name)
            if len(indices) != len(self.targets):
                raise InputError(f"got {len(indices):,} {name} for {len(self.targets):,} targets")
            if indices.min() < 0 or indices.max() >= size:
                raise InputError(f"{name} contains an index outside the shape {self.shape}")
        if not np.isfinite(self.targets).all():
            raise InputError("every rating and offset must be a finite number")
        if (self.penalty is None) == (self.trace_bound is None):
            raise InputError("expected exactly one of penalty and trace_bound")
        for name in ("penalty", "trace_bound", "box"):
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name))
        weights, size = self.norm_weights, sum(self.shape)
        if weights.shape != (size,) or not np.all((weights > 0) & np.isfinite(weights)):
            raise InputError(f"weights must be {size:,} positive numbers, one per row and column")
        if self.box:
            validate_box_size(self.shape)

    @cached_property
    def norm_weights(self) -> FloatArray:
        """`weights`, or ones if the norm is unweighted."""
        return np.ones(sum(self.shape)) if self.weights is None else self.weights

    @cached_property
    def objective_at_zero(self) -> float:
        """The objective at W = 0."""
        return self.compute_objective(create_zero_matrix(self.shape))

    def replace_penalty(self, penalty: float) -> "Problem":
        """Return this problem with `penalty` in place of its penalty or bound."""
        return replace(self, penalty=penalty, trace_bound=None)

    def compute_objective(self, fit: LowRankMatrix) -> float:
        """Return the loss of `fit`, plus the penalty term if there is one."""
        loss = self.compute_loss(fit.get_entries(self.rows, self.columns))
        return loss + (self.penalty or 0.0) * fit.trace_norm

    def compute_loss(self, entries: FloatArray) -> float:
        """Return Σ ℓ(entries − targets), for `entries` of shape (T,)."""
        errors = entries - self.targets
        is_absolute = self.loss == "absolute"
        return float(np.abs(errors, out=errors).sum() if is_absolute else errors @ errors / 2)

    def compute_gap(self, objective: float, lower_bound: float) -> float:
        """Return the relative duality gap."""
        return max(objective - lower_bound, 0.0) / (self.get_gap_denominator(objective) or 1.0)

    def get_gap_denominator(self, objective: float) -> float:
        """Return `objective`, or a tenth of the objective at W = 0 if that is larger."""
        return max(objective, _MIN_GAP_DENOMINATOR * self.objective_at_zero)


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """A feasible matrix. The optimum is in [lower_bound, objective], converged or not.

    Attributes:
        fit: The matrix W.
        objective: The objective at W.
        lower_bound: A lower bound on the optimum.
        gap: objective − lower_bound, divided by `Problem.get_gap_denominator`.
        converged: Whether the solver reached the tolerance.
        proved: False if the lower bound is probabilistic.
        solver: The name of the algorithm.
    """

    fit: LowRankMatrix
    objective: float
    lower_bound: float
    gap: float
    converged: bool
    proved: bool
    solver: str

    @property
    def method(self) -> str:
        """The algorithm and the kind of lower bound."""
        probabilistic = f"probabilistic (fails with probability under {FAILURE_PROBABILITY:.0e})"
        return f"{self.solver}; lower bound {'proved' if self.proved else probabilistic}"
