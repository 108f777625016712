"""The running mean."""

from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.forecasters.base import Capabilities, Forecaster
from recsys.game import Game
from recsys.ratings.table import Rounds
from recsys.settings import Options


class Mean(Forecaster):
    """Predicts the mean of the earlier ratings and of one rating at the middle of the scale."""

    stored: ClassVar = {"rating_sum": "total"}
    capabilities = Capabilities(uses_radius=False, uses_seed=False)

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self.total = 0.0

    @property
    def method(self) -> str:
        return "running mean"

    def _observe(self, chunk: Rounds) -> FloatArray:
        totals = np.cumsum(np.append(self.total, self.game.scale.to_unit(chunk.values)))
        self.total = float(totals[-1])
        counts = np.arange(self.rounds + 1, self.rounds + len(totals))
        return self.game.scale.from_unit(totals[:-1] / counts)

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        return self.game.scale.from_unit(np.full(len(users), self.total / (self.rounds + 1)))
