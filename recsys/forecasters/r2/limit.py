"""The limit form of R²: infinitely many playouts on a large matrix, without a regret bound."""

import math
from typing import ClassVar

import numpy as np

from recsys._jit.compile import kernel
from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import Float32Array, FloatArray, IndexArray, ensure_rows
from recsys._utils.parallel import limit_blas_threads
from recsys._utils.random import create_keyed_generator
from recsys._utils.state import require_index_range, require_shape, require_state
from recsys.forecasters.base import Guarantee
from recsys.forecasters.offset import OffsetForecaster
from recsys.forecasters.shrinkage import Shrinkage
from recsys.game import Game, compute_trace_bound
from recsys.linalg.noisy_norm import estimate_noisy_norm
from recsys.linalg.sparse_accumulator import SparseAccumulator
from recsys.linalg.subspace import compute_principal_axes, orthonormalize_columns
from recsys.ratings.table import Rounds
from recsys.settings import Options

_RANK = VECTOR_WIDTH
# The refresh interval is constant at first and then grows geometrically, so the cost is linear.
_INITIAL_REFRESH_INTERVAL = 250
_REFRESH_INTERVAL_FRACTION = 0.02
# The gradient is unstable when the playouts' variance is near 0.
_MIN_VARIANCE = 0.5
# A user's later labels are scaled down, so that one user cannot dominate the subspace.
_MAX_FULL_WEIGHT_RATINGS = 300.0
# Noise is added in each iteration, because subspace iteration never recovers a zero component.
_NOISE_SCALE = 0.01


class LimitR2(OffsetForecaster):
    """Predicts r·∇Φ(S)[i,j], where S sums the labels so far and Φ(S) = E‖S + random signs‖₂.

    Without the box, this gradient is the mean over the playouts of R². `estimate_noisy_norm`
    approximates Φ from the top 16 singular values sₖ of S, with all others set to their mean s̄:

        p = r · Σₖ A[i,k] · V[j,k] · (w(sₖ) − w(s̄)),   A = S·V

    V holds the right singular vectors. The labels are z = −ℓ′/ρ, without rounding. This form is
    not in the paper, and no regret bound is proved for it.

    Args:
        game: The rules, shape and scale.
        options: The seed of the initial subspace.
    """

    stored: ClassVar = {
        "labels": "_labels",
        "shrinkage": "_shrinkage",
        "user_factors": "_user_factors",
        "item_factors": "_item_factors",
        "gains": "_gains",
        "user_rating_counts": "_user_rating_counts",
        "user_count": "_user_count",
        "item_count": "_item_count",
        "next_refresh_round": "_next_refresh_round",
    }

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self._labels = SparseAccumulator()
        self._shrinkage = Shrinkage()
        self._noise = np.zeros((0, _RANK), np.float32)
        self._user_factors = np.zeros((game.shape[0], _RANK), np.float32)
        self._item_factors = self._get_noise_rows(game.shape[1]).copy()
        self._gains = np.zeros(_RANK)
        self._user_rating_counts = np.zeros(game.shape[0], np.int32)
        self._user_count = self._item_count = 0
        self._next_refresh_round = self._compute_refresh_interval(0)

    @property
    def method(self) -> str:
        return "R², limit of infinitely many playouts"

    def guarantee(self) -> Guarantee:
        note = "This form is an approximation, and no regret bound is proved for it."
        if self.game.box:
            note += " The box constrains only the comparator."
        if self.game.transductive:
            note += " It does not use the cells known in advance."
        return Guarantee(note)

    def item_vectors(self) -> FloatArray:
        return np.sqrt(self._gains.clip(min=0)) * self._item_factors[: self._item_count]

    @property
    def _shape(self) -> tuple[int, int]:
        return max(self.game.shape[0], self._user_count), max(self.game.shape[1], self._item_count)

    def _learn_entries(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        entries = np.empty(len(chunk))
        start = 0
        while start < len(chunk):
            span = slice(start, min(len(chunk), self._next_refresh_round - self.rounds))
            entries[span] = self._play_until_refresh(chunk[span], offsets[span])
            if self.rounds + span.stop == self._next_refresh_round:
                self._refresh_subspace()
            start = span.stop
        return self._shrinkage.apply(entries, chunk.values - offsets)

    def _entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        is_known = (users < len(self._user_factors)) & (items < len(self._item_factors))
        entries = np.zeros(len(users))
        scaled_users = self._user_factors[users[is_known]] * self._gains
        entries[is_known] = np.einsum("tk,tk->t", scaled_users, self._item_factors[items[is_known]])
        return self._shrinkage.factor * entries

    def _play_until_refresh(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        user_count, item_count = chunk.extent
        self._user_count = max(self._user_count, user_count)
        self._item_count = max(self._item_count, item_count)
        self._user_factors = ensure_rows(self._user_factors, user_count)
        self._user_rating_counts = ensure_rows(self._user_rating_counts, user_count)
        self._item_factors = ensure_rows(self._item_factors, item_count)
        entries, labels = _play_rounds(
            (self._user_factors, self._item_factors, self._gains, self._user_rating_counts),
            (chunk.users, chunk.items, chunk.values, offsets),
            self.game.loss == "squared",
        )
        self._labels.add(chunk.users, chunk.items, labels)
        return entries

    def _compute_refresh_interval(self, round_count: int) -> int:
        min_interval = min(_INITIAL_REFRESH_INTERVAL, sum(self._shape))
        return max(min_interval, int(_REFRESH_INTERVAL_FRACTION * round_count))

    def _refresh_subspace(self) -> None:
        row_count, column_count = shape = self._shape
        rank = min(_RANK, *shape)
        with limit_blas_threads():
            squares = self._iterate_subspace()[:rank] ** 2
        tail_count = min(shape) - rank
        tail_square = (self._labels.squared_norm - squares.sum()) / max(tail_count, 1)
        spectrum = np.append(squares, np.clip(tail_square, 0, squares[-1]))
        multiplicities = np.append(np.ones(rank), tail_count)
        variance = max(1 - self._labels.size / (row_count * column_count), _MIN_VARIANCE)
        _, _, gains = estimate_noisy_norm(spectrum, multiplicities, *shape, variance)
        # The tail's gain multiplies S[i,j] itself, which is 0 in an unrated cell.
        self._gains[:rank] = compute_trace_bound(self.game.radius, shape) * (gains[:-1] - gains[-1])
        self._next_refresh_round += self._compute_refresh_interval(self._next_refresh_round)

    def _iterate_subspace(self) -> FloatArray:
        """Apply one subspace iteration with Rayleigh–Ritz, and return the singular values."""
        user_factors, item_count = self._user_factors[: self._user_count], self._item_count
        right = self._labels.multiply(user_factors, item_count, transposed=True)
        right /= np.sqrt(np.einsum("jk,jk->k", right, right)).clip(min=1e-20)
        right += _NOISE_SCALE / math.sqrt(item_count) * self._get_noise_rows(item_count)
        basis = orthonormalize_columns(right)
        left = self._labels.multiply(basis, self._user_count)
        singular_values, axes = compute_principal_axes(left)
        rotation = axes.astype(np.float32)
        user_factors[:] = left @ rotation
        self._item_factors[:item_count] = basis @ rotation
        self._item_factors[item_count:] = 0
        return singular_values

    def _get_noise_rows(self, row_count: int) -> Float32Array:
        """Return the first rows of one seeded Gaussian matrix."""
        if len(self._noise) < row_count:
            generator = create_keyed_generator(self.options.seed, "subspace")
            self._noise = generator.standard_normal((2 * row_count, _RANK), np.float32)
        return self._noise[:row_count]

    def _validate_state(self) -> None:
        super()._validate_state()
        require_shape("user_factors", self._user_factors, None, _RANK)
        require_shape("item_factors", self._item_factors, None, _RANK)
        require_shape("gains", self._gains, _RANK)
        require_index_range("user_count", self._user_count, len(self._user_factors) + 1)
        require_index_range("item_count", self._item_count, len(self._item_factors) + 1)
        require_index_range("user_rating_counts", self._user_rating_counts, self.rounds + 1)
        self._labels.require_within((self._user_count, self._item_count))
        require_state(
            self._next_refresh_round > self.rounds,
            f"'next_refresh_round' is {self._next_refresh_round} after {self.rounds} rounds",
        )


@kernel
def _play_rounds(
    model: tuple[Float32Array, Float32Array, FloatArray, IndexArray],
    rounds: tuple[IndexArray, IndexArray, FloatArray, FloatArray],
    is_squared_loss: bool,
) -> tuple[FloatArray, Float32Array]:
    """Return each round's entry and label, and add the labels to A = S·V."""
    user_factors, item_factors, gains, user_rating_counts = model
    users, items, ratings, offsets = rounds
    entries = np.empty(len(ratings))
    labels = np.empty(len(ratings), np.float32)
    for t in range(len(ratings)):
        i, j = users[t], items[t]
        entry = 0.0
        for k in range(_RANK):
            entry += gains[k] * user_factors[i, k] * item_factors[j, k]
        entries[t] = entry
        error = ratings[t] - min(max(offsets[t] + entry, -1.0), 1.0)
        if is_squared_loss:
            label = error / 2
        elif abs(ratings[t]) == 1:
            label = ratings[t]  # The sign of the error, with a tie at ±1 labelled ±1.
        else:
            label = np.sign(error)
        user_rating_counts[i] += 1
        labels[t] = label * min(1.0, _MAX_FULL_WEIGHT_RATINGS / user_rating_counts[i])
        for k in range(_RANK):
            user_factors[i, k] += labels[t] * item_factors[j, k]
    return entries, labels
