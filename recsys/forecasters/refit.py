"""The usual practice: a batch model that is retrained as the data grows."""

import math
from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys._utils.state import require_index_range, require_shape, require_state
from recsys.batch.low_rank import LowRankMatrix, create_zero_matrix
from recsys.batch.native import solve_approximately
from recsys.batch.problem import Problem, compute_frequency_weights
from recsys.forecasters.base import Capabilities
from recsys.forecasters.offset import OffsetForecaster
from recsys.forecasters.shrinkage import Shrinkage
from recsys.game import Game
from recsys.ratings.table import Rounds
from recsys.settings import Options

_MIN_REFIT_INTERVAL = 50
# With a fixed ratio between refits, their total cost is a constant multiple of the last one's.
_REFIT_RATIO = 1.1
_MAX_RANK = 32
_PENALTY_TO_NOISE_RATIO = 0.75
# The noise estimate is at least this fraction of the root mean square of the residuals.
_MIN_RELATIVE_NOISE = 3e-3


class Refit(OffsetForecaster):
    """Weighted Soft-Impute on all earlier ratings, warm-started whenever they have grown by 10%.

    The penalty is 0.75·σ·(√(N/m) + √(N/n)), just below the spectral norm of N ratings of pure noise
    among the m users and n items seen, where σ is the RMSE since the last refit. The game's loss,
    radius and box have no effect. See Mazumder, Hastie and Tibshirani (2010).

    Args:
        game: The rules, shape and scale.
        options: Unused.
    """

    capabilities = Capabilities(uses_radius=False, uses_seed=False)
    stored: ClassVar = {
        "users": "_users",
        "items": "_items",
        "residuals": "_residuals",
        "extent": "_extent",
        "left": "_left",
        "singular_values": "_singular_values",
        "right": "_right",
        "last_refit_round": "_last_refit_round",
        "shrinkage": "_shrinkage",
    }

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self._users, self._items = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self._residuals = np.zeros(0)
        self._extent = np.zeros(2, np.int64)
        self._set_fit(create_zero_matrix((0, 0)))
        self._last_refit_round = 0
        self._shrinkage = Shrinkage()

    @property
    def method(self) -> str:
        return f"weighted Soft-Impute of rank up to {_MAX_RANK}, refitted at each 10% more ratings"

    def item_vectors(self) -> FloatArray | None:
        return self._right * np.sqrt(self._singular_values) if self._fit.rank else None

    @property
    def _fit(self) -> LowRankMatrix:
        return LowRankMatrix(self._left, self._singular_values, self._right)

    @property
    def _next_refit_round(self) -> int:
        last_round = self._last_refit_round
        return max(last_round + _MIN_REFIT_INTERVAL, int(last_round * _REFIT_RATIO))

    def _learn_entries(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        start, end = self.rounds, self.rounds + len(chunk)
        self._users, self._items = ensure_rows(self._users, end), ensure_rows(self._items, end)
        self._residuals = ensure_rows(self._residuals, end)
        self._users[start:end], self._items[start:end] = chunk.users, chunk.items
        self._residuals[start:end] = chunk.values - offsets
        self._extent = np.maximum(self._extent, chunk.extent)
        parts = []
        while start < end:
            stop = min(end, self._next_refit_round)
            entries = self._fit.get_entries(self._users[start:stop], self._items[start:stop])
            parts.append(self._shrinkage.apply(entries, self._residuals[start:stop]))
            if stop == self._next_refit_round:
                self._refit(stop)
            start = stop
        return np.concatenate(parts)

    def _entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        return self._fit.get_entries(users, items) * self._shrinkage.factor

    def _refit(self, count: int) -> None:
        history = Rounds(self._users[:count], self._items[:count], self._residuals[:count])
        recent, shape = history[self._last_refit_round :], history.extent
        errors = self._fit.get_entries(recent.users, recent.items) - recent.values
        min_noise = _MIN_RELATIVE_NOISE * math.sqrt(np.square(history.values).mean())
        noise = max(math.sqrt(np.square(errors).mean()), min_noise) or 1.0
        sizes = (np.count_nonzero(np.bincount(side)) for side in (history.users, history.items))
        problem = Problem(
            rows=history.users,
            columns=history.items,
            targets=history.values,
            shape=shape,
            penalty=_PENALTY_TO_NOISE_RATIO * noise * sum(math.sqrt(count / n) for n in sizes),
            weights=compute_frequency_weights(history, shape),
        )
        left, right = ensure_rows(self._left, shape[0]), ensure_rows(self._right, shape[1])
        start = LowRankMatrix(left, self._singular_values, right)
        self._set_fit(solve_approximately(problem, 1, _MAX_RANK, start))
        self._last_refit_round = count

    def _set_fit(self, fit: LowRankMatrix) -> None:
        self._left, self._singular_values, self._right = fit.left, fit.singular_values, fit.right

    def _validate_state(self) -> None:
        super()._validate_state()
        capacity, rank = len(self._residuals), len(self._singular_values)
        require_state(self.rounds <= capacity, "'residuals' is shorter than the round count")
        require_state(
            0 <= self._last_refit_round <= self.rounds < self._next_refit_round,
            f"'last_refit_round' is {self._last_refit_round} after {self.rounds} rounds",
        )
        require_shape("extent", self._extent, 2)
        for key, indices, size in zip(
            ("users", "items"), (self._users, self._items), self._extent, strict=True
        ):
            require_shape(key, indices, capacity)
            require_index_range(key, indices[: self.rounds], size)
        require_shape("left", self._left, None, rank)
        require_shape("right", self._right, None, rank)
        require_state(
            rank <= _MAX_RANK and (self._singular_values > 0).all(),
            f"expected at most {_MAX_RANK} positive 'singular_values'",
        )
