"""The game's offset, and the base of the forecasters that add a matrix to it."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.forecasters.base import Forecaster
from recsys.forecasters.biases import Biases
from recsys.forecasters.mean import Mean
from recsys.game import Game
from recsys.ratings.table import Rounds
from recsys.settings import OffsetName, Options


class Midpoint(Forecaster):
    """Always predicts the middle of the scale: the papers' setting."""

    @property
    def method(self) -> str:
        return "middle of the scale"

    def _observe(self, chunk: Rounds) -> FloatArray:
        return self._predict(chunk.users, chunk.items, chunk.times)

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        return np.full(len(users), self.game.scale.middle)


_OFFSETS: dict[OffsetName, type[Forecaster]] = {"none": Midpoint, "mean": Mean, "biases": Biases}


def make_offset(game: Game) -> Forecaster:
    """Return a new forecaster of the kind that `game.offset` names."""
    return _OFFSETS[game.offset](game)


class OffsetForecaster(Forecaster):
    """The base of forecasters that predict clip(offset + W[i,j]).

    A subclass implements `method`, `_learn_entries` and `_entries`. These see ratings, offsets and
    W on the unit scale [−1, 1].
    """

    stored: ClassVar[Mapping[str, str] | tuple[str, ...]] = {"offset": "offset"}

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self.offset = make_offset(game)

    def _observe(self, chunk: Rounds) -> FloatArray:
        scale = self.game.scale
        offsets = scale.to_unit(self.offset.observe(chunk))
        unit_chunk = Rounds(chunk.users, chunk.items, scale.to_unit(chunk.values))
        return scale.from_unit(offsets + self._learn_entries(unit_chunk, offsets))

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        scale = self.game.scale
        offsets = scale.to_unit(self.offset.predict(users, items, times))
        return scale.from_unit(offsets + self._entries(users, items))

    @abstractmethod
    def _learn_entries(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        """Learn each rating in order, and return W[i,j] from just before each."""

    @abstractmethod
    def _entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        """Return W[i,j] for each cell, as `_learn_entries` would return it next."""
