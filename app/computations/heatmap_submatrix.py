"""The densest submatrix of a replay, which is small enough to draw at any round."""

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.evaluation.hindsight import Hindsight
from recsys.forecasters.base import Forecaster
from recsys.forecasters.offset import make_offset
from recsys.game import Game
from recsys.ratings.slices import select_most_frequent
from recsys.ratings.table import Rounds

_DEFAULT_SIZE = 24


class HeatmapSubmatrix:
    """The `size` most rated items, and the `size` users with most ratings of them.

    Attributes:
        users: The user index of each row, in increasing order.
        items: The item index of each column, in increasing order.
    """

    def __init__(self, rounds: Rounds, size: int = _DEFAULT_SIZE) -> None:
        self.items = select_most_frequent(rounds.items, size)
        item_rounds = np.flatnonzero(np.isin(rounds.items, self.items))
        self.users = select_most_frequent(rounds.users[item_rounds], size)
        self._rounds = item_rounds[np.isin(rounds.users[item_rounds], self.users)]
        self._rows = np.searchsorted(self.users, rounds.users[self._rounds])
        self._columns = np.searchsorted(self.items, rounds.items[self._rounds])
        self._cells = np.repeat(self.users, len(self.items)), np.tile(self.items, len(self.users))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def select_latest_values(self, values: FloatArray, round_count: int) -> FloatArray:
        """Return each cell's latest value among `values[:round_count]`, or NaN if it has none."""
        count = np.searchsorted(self._rounds, min(round_count, len(values)))
        latest = np.full(self.shape, -1)
        np.maximum.at(latest, (self._rows[:count], self._columns[:count]), self._rounds[:count])
        return np.where(latest < 0, np.nan, values[latest])

    def predict_cells(self, forecaster: Forecaster) -> FloatArray:
        """Return the forecaster's current prediction for each cell."""
        return forecaster.predict(*self._cells).reshape(self.shape)

    def compute_comparator(self, game: Game, rounds: Rounds, hindsight: Hindsight) -> FloatArray:
        """Return the comparator's entries plus the offset after `rounds`, clipped to the scale."""
        offset = make_offset(game)
        offset.observe(rounds)
        entries = hindsight.fit.get_entries(*self._cells).reshape(self.shape)
        return (self.predict_cells(offset) + entries).clip(game.scale.low, game.scale.high)


def sort_by_singular_vectors(matrix: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Return the row and column orders along the centered matrix's leading singular vectors."""
    left, _, right = np.linalg.svd(matrix - matrix.mean(), full_matrices=False)
    return np.argsort(left[:, 0]).astype(np.int32), np.argsort(right[0]).astype(np.int32)
