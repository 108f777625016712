"""The mean plus a bias for each user and each item."""

from typing import ClassVar

import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys._utils.state import require_shape, require_state
from recsys.forecasters.base import Capabilities, Forecaster
from recsys.game import Game
from recsys.ratings.table import Rounds
from recsys.settings import Options

# Columns of the user and item tables.
_BIAS, _COUNT = 0, 1
# Entries of the statistics array. The excess is the squared error minus that of the mean alone.
_MEAN, _MIN_RATING, _MAX_RATING, _EXCESS_SUM, _EXCESS_SQUARES = range(5)

_PRIOR_COUNT = 4.0
# A floor on the step lets a user's bias follow drift.
_MIN_USER_STEP = 0.06
_RESET_ROUND = 16
_MAX_RESET_RANGE = 0.25  # On the unit scale: an eighth of its width.
_MIN_FALLBACK_ROUND = 1000
_FALLBACK_STANDARD_ERRORS = 3.0


class Biases(Forecaster):
    """Predicts μ + u[i] + v[j], where μ is the running mean.

    With e the error and n the count of ratings, this one included:

        u[i] += e · max(1/(n[i] + 4), 0.06),    v[j] += e/(n[j] + 4)

    Two guards keep it from losing to the mean. If the first 16 ratings span at most an eighth of
    the scale, the biases are reset, because they have absorbed the distance to the scale's middle.
    After 1,000 ratings, μ alone is predicted whenever its total squared error is lower by three
    standard errors.
    """

    stored: ClassVar = {"statistics": "statistics", "users": "user_table", "items": "item_table"}
    capabilities = Capabilities(uses_radius=False, uses_seed=False)

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self.statistics = np.array([0.0, 1.0, -1.0, 0.0, 0.0])
        self.user_table = np.zeros((game.shape[0], 2))
        self.item_table = np.zeros((game.shape[1], 2))

    @property
    def method(self) -> str:
        if _should_use_mean(self.statistics, self.rounds):
            return "running mean, since user and item biases increased the error"
        return "mean + user and item biases"

    def _observe(self, chunk: Rounds) -> FloatArray:
        user_count, item_count = chunk.extent
        self.user_table = ensure_rows(self.user_table, user_count)
        self.item_table = ensure_rows(self.item_table, item_count)
        predictions = _learn_biases(
            self.statistics,
            self.user_table,
            self.item_table,
            chunk.users,
            chunk.items,
            self.game.scale.to_unit(chunk.values),
            self.rounds,
        )
        return self.game.scale.from_unit(predictions)

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        biases = _get_biases(self.user_table, users) + _get_biases(self.item_table, items)
        weight = not _should_use_mean(self.statistics, self.rounds)
        return self.game.scale.from_unit(self.statistics[_MEAN] + weight * biases)

    def _validate_state(self) -> None:
        super()._validate_state()
        require_shape("statistics", self.statistics, 5)
        for key, table in (("users", self.user_table), ("items", self.item_table)):
            require_shape(key, table, None, 2)
            require_state(len(table) and table[:, _COUNT].min() >= 0, f"{key!r} has invalid counts")


def _get_biases(table: FloatArray, rows: IndexArray) -> FloatArray:
    return np.where(rows < len(table), table[np.minimum(rows, len(table) - 1), _BIAS], 0.0)


@kernel_helper
def _should_use_mean(statistics: FloatArray, round_count: int) -> bool:
    excess = statistics[_EXCESS_SUM]
    threshold = _FALLBACK_STANDARD_ERRORS**2 * statistics[_EXCESS_SQUARES]
    return round_count >= _MIN_FALLBACK_ROUND and excess > 0 and excess**2 > threshold


@kernel
def _learn_biases(
    statistics: FloatArray,
    user_table: FloatArray,
    item_table: FloatArray,
    users: IndexArray,
    items: IndexArray,
    values: FloatArray,
    first_round: int,
) -> FloatArray:
    predictions = np.empty(len(values))
    for t in range(len(values)):
        i, j, value, mean = users[t], items[t], values[t], statistics[_MEAN]
        estimate = mean + (user_table[i, _BIAS] + item_table[j, _BIAS])
        predictions[t] = mean if _should_use_mean(statistics, first_round + t) else estimate
        error, round_count = value - estimate, first_round + t + 1
        user_table[i, _COUNT] += 1
        item_table[j, _COUNT] += 1
        user_step = max(1 / (user_table[i, _COUNT] + _PRIOR_COUNT), _MIN_USER_STEP)
        user_table[i, _BIAS] += error * user_step
        item_table[j, _BIAS] += error / (item_table[j, _COUNT] + _PRIOR_COUNT)
        # The mean includes one rating at the middle of the scale, which is 0.
        statistics[_MEAN] += (value - mean) / (round_count + 1)

        if round_count > _RESET_ROUND:
            excess = (value - min(max(estimate, -1.0), 1.0)) ** 2 - (value - mean) ** 2
            statistics[_EXCESS_SUM] += excess
            statistics[_EXCESS_SQUARES] += excess**2
            continue
        statistics[_MIN_RATING] = min(statistics[_MIN_RATING], value)
        statistics[_MAX_RATING] = max(statistics[_MAX_RATING], value)
        rating_range = statistics[_MAX_RATING] - statistics[_MIN_RATING]
        if round_count == _RESET_ROUND and rating_range <= _MAX_RESET_RANGE:
            user_table[:] = 0.0
            item_table[:] = 0.0
            statistics[_MEAN] *= (round_count + 1) / round_count
    return predictions
