"""Twisted mirror descent with a capped rank, for matrices of any size."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.parallel import limit_blas_threads
from recsys._utils.random import create_keyed_generator
from recsys._utils.state import Stateful, require_index_range, require_shape, require_state
from recsys.forecasters.tmd.factors import FactorBlock, run_rounds
from recsys.game import Game
from recsys.linalg.sparse_accumulator import SparseAccumulator, add_product
from recsys.linalg.subspace import compute_principal_axes, orthonormalize_columns
from recsys.ratings.table import Rounds

_PROBE_COUNT = 4
_NO_VALUES = np.empty(0)
# Below this σ, sinh σ − σ is rounding error.
_LINEAR_SIGMA = 1e-4


@dataclass(frozen=True)
class CappedParameters:
    """The limits in which the capped form differs from exact descent with the balanced share."""

    rank: int = 20
    max_correction: float = 0.3
    """The largest fraction of the error that one step corrects, to prevent overshoot."""
    max_level: float = 0.25
    """The largest initial level b₀. Above it sinh stays linear, and the descent fits noise."""
    refresh_each_round: bool = False


def compute_default_share(shape: tuple[int, int]) -> float:
    """Return α = 1/T, for a horizon T of 32 ratings a cell."""
    return 1 / (32 * shape[0] * shape[1])


class CappedDescent(Stateful):
    """Represents W = b·diag(exp S, exp −S), with S = [[0, Θ], [Θᵀ, 0]] and Θ = U·diag(σ)·Vᵀ + D.

    Steps accumulate in the sparse D. A refresh merges them into the leading singular vectors, then
    projects and shares. The paper's share loses this form, so a balanced share is used:
    b′ = (1 − α)b + αb₀ and b′·sinh σ′ = (1 − α)b·sinh σ, which shrinks every entry alike.
    """

    stored: ClassVar = {
        "users": "users",
        "items": "items",
        "pending": "pending",
        "singular_values": "sigma",
        "slope": "slope",
        "curvature": "curvature",
        "log_level": "log_level",
        "extent": "extent",
        "round_count": "rounds",
        "last_refresh": "last_refresh",
        "next_refresh": "next_refresh",
    }

    def __init__(
        self, game: Game, step: float, share: float | None, seed: int, limits: CappedParameters
    ) -> None:
        self.game, self.share, self.seed, self.limits = game, share, seed, limits
        self._step_rule = (float(step), game.loss == "squared", limits.max_correction)
        self.users, self.items = (FactorBlock(rows, limits.rank) for rows in game.shape)
        self.extent = np.ones(2, np.int64)
        """One past the highest user and item so far: all later rows are zero."""
        self.rounds = self.last_refresh = self.next_refresh = 0
        self.log_level = 0.0
        """ln(b/b₀)."""
        self._set_spectrum(np.zeros(limits.rank))

    def initialize_from_matrix(self, matrix: FloatArray) -> None:
        """Initialise from another descent's entries, before any rating is learned."""
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        rank = min(len(values), self.limits.rank)
        self.extent[:] = m, n = matrix.shape
        self.users.singular_vectors[:m, :rank], self.items.singular_vectors[:n, :rank] = (
            left[:, :rank],
            right[:rank].T,
        )
        values = np.pad(values[:rank], (0, self.limits.rank - rank))
        # With s = 2b·sinh σ, take the largest b for which (m + n)·b + Σ(√(4b² + s²) − 2b) ≤ r.
        levels = np.geomspace(1, 1e-12, 500) * self._initial_level
        traces = (m + n) * levels
        traces += (np.hypot(2 * levels, values[:, None]) - 2 * levels).sum(axis=0)
        level = levels[traces <= self.game.unit_trace_bound].max(initial=levels[-1])
        self.log_level = math.log(level / self._initial_level)
        self._set_spectrum(np.arcsinh(values / (2 * level)))

    def get_entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        entries = np.empty(len(users))
        self._run_rounds((users, items, _NO_VALUES, _NO_VALUES), entries)
        return entries

    def get_item_vectors(self) -> FloatArray:
        return self.items.factors[: self.extent[1]] * np.sqrt(self.curvature)

    def learn(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        for side, rows in zip((self.users, self.items), chunk.extent, strict=True):
            side.ensure_capacity(rows)
        entries, start = np.empty(len(chunk)), 0
        while start < len(chunk):
            span = slice(start, min(len(chunk), start + self.next_refresh - self.rounds))
            rounds = (chunk.users[span], chunk.items[span], chunk.values[span], offsets[span])
            self._run_rounds(rounds, entries[span])
            self.rounds += span.stop - start
            start = span.stop
            if self.rounds == self.next_refresh:
                with limit_blas_threads():
                    self._set_spectrum(self._fold_pending())
        return entries

    def _validate_state(self) -> None:
        rank = self.limits.rank
        require_shape("singular_values", self.sigma, rank)
        require_shape("curvature", self.curvature, rank)
        require_shape("extent", self.extent, 2)
        for block, row_count in zip((self.users, self.items), self.extent, strict=True):
            require_shape("singular_vectors", block.singular_vectors, None, rank)
            require_index_range("extent", row_count, len(block.singular_vectors) + 1, start=1)
        require_state(min(self.sigma.min(), self.curvature.min()) >= 0, "a negative spectrum")
        headroom = math.log(self._max_level / self._initial_level)
        require_state(self.log_level <= headroom + 1e-9, f"log_level is {self.log_level}")
        require_state(
            0 <= self.last_refresh <= self.rounds < self.next_refresh
            and self.next_refresh - self.last_refresh <= self._compute_refresh_interval(),
            "the refresh schedule does not match the round count",
        )
        self.pending.require_within((self.extent[0], self.extent[1]))
        self.pending.reserve(self.next_refresh - self.rounds)

    @property
    def _shape(self) -> tuple[int, int]:
        m, n = self.extent.tolist()
        return max(m, self.game.shape[0]), max(n, self.game.shape[1])

    @property
    def _max_level(self) -> float:
        """τ/N, the level at which b·I uses the whole trace."""
        m, n = self._shape
        return self.game.radius * math.sqrt(m * n) / (m + n)

    @property
    def _initial_level(self) -> float:
        """b₀."""
        return min(self._max_level, self.limits.max_level)

    def _run_rounds(
        self, rounds: tuple[IndexArray, IndexArray, FloatArray, FloatArray], entries: FloatArray
    ) -> None:
        run_rounds(
            (
                self.users.singular_vectors,
                self.users.factors,
                self.items.singular_vectors,
                self.items.factors,
            ),
            (self.sigma, self.slope, self.curvature),
            self.pending.buffers,
            self._step_rule,
            rounds,
            self.extent,
            entries,
        )

    def _fold_pending(self) -> FloatArray:
        """Truncate Θ within the span of ΘV and a few random mixtures of D's columns; return σ."""
        m, n = self.extent.tolist()
        rows, columns, steps = self.pending.entries
        user_basis, item_basis = self.users.singular_vectors[:m], self.items.singular_vectors[:n]
        probes = (
            create_keyed_generator(self.seed, "tmd probes", self.rounds).random((n, _PROBE_COUNT))
            - 0.5
        )
        probed = np.zeros((m, _PROBE_COUNT))
        add_product(probed, rows, columns, steps, probes)
        basis = orthonormalize_columns(np.hstack([self.users.factors[:m], probed]))
        image = item_basis @ (self.sigma[:, None] * (user_basis.T @ basis))
        add_product(image, columns, rows, steps, basis)
        sigma, rotation = (span[..., : self.limits.rank] for span in compute_principal_axes(image))
        np.matmul(basis, rotation * (sigma > 0), out=user_basis)
        np.matmul(image, rotation / np.where(sigma > 0, sigma, np.inf), out=item_basis)
        return sigma.copy()

    def _set_spectrum(self, sigma: FloatArray) -> None:
        """Project and share the new spectrum, and schedule the next refresh."""
        m, n = self.extent.tolist()
        self._project(sigma)
        self.sigma, sinh = self._apply_share(sigma)

        level = math.exp(self.log_level)
        squares = np.where(self.sigma > _LINEAR_SIGMA, self.sigma**2, np.inf)
        self.slope = 2 * self._initial_level * level
        self.curvature = (
            2 * self._initial_level * np.maximum(sinh - level * self.sigma, 0) / squares
        )
        self.users.reset_factors(m, self.sigma)
        self.items.reset_factors(n, self.sigma)

        refresh_interval = self._compute_refresh_interval()
        self.last_refresh, self.next_refresh = self.rounds, self.rounds + refresh_interval
        self.pending = SparseAccumulator(np.float64)
        self.pending.reserve(refresh_interval)

    def _compute_refresh_interval(self) -> int:
        # A refresh costs O(m + n) plus a fixed overhead, which long streams amortise further.
        interval = max(int(self.extent.sum()) // 2, min(self.rounds // 50, 256))
        return 1 if self.limits.refresh_each_round else interval

    def _project(self, sigma: FloatArray) -> None:
        """Lower b until tr W = 2b·(m + n + 2Σ(cosh σ − 1)) ≤ τ. Without a share σ is unbounded."""
        largest = float(sigma[0])
        excess_trace = np.exp(sigma - largest) @ np.expm1(-sigma) ** 2
        log_growth = largest + math.log(math.exp(-largest) + excess_trace / sum(self._shape))
        headroom = self._max_level / self._initial_level
        self.log_level = min(self.log_level, math.log(headroom) - log_growth)

    def _apply_share(self, sigma: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return σ and (b/b₀)·sinh σ, after sharing for all rounds since the last refresh."""
        sinh = np.exp(self.log_level + sigma) * -np.expm1(-2 * sigma) / 2
        share = compute_default_share(self._shape) if self.share is None else self.share
        shared_fraction = -math.expm1((self.rounds - self.last_refresh) * math.log1p(-share))
        if not shared_fraction:
            return sigma, sinh
        level = (1 - shared_fraction) * math.exp(self.log_level) + shared_fraction
        self.log_level = math.log(level)
        return np.arcsinh((1 - shared_fraction) * sinh / level), (1 - shared_fraction) * sinh
