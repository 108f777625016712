"""An ensemble of `r2`, `tmd` and `kalman` that keeps the regret bound of `r2`."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.parallel import CPU_COUNT
from recsys._utils.state import require_shape, require_state
from recsys.forecasters.base import Capabilities, Forecaster, Guarantee, PredictionsWithIntervals
from recsys.forecasters.hedge import TwoExpertHedge
from recsys.forecasters.registry import make_forecaster, resolve_spec
from recsys.game import Game
from recsys.mirror.simplex import track_experts
from recsys.ratings.table import Rounds
from recsys.settings import Options

MEMBERS = ("r2", "tmd", "kalman")
_R2, _KALMAN = MEMBERS.index("r2"), MEMBERS.index("kalman")
# The step applies to losses divided by their running mean, so the scale's width is irrelevant.
_STEP = 0.3
_SHARE = 5e-5
_MIN_PARALLEL_CHUNK_SIZE = 4096


class Blend(Forecaster):
    """Predicts a weighted mean of its members' predictions, in two stages.

    Fixed share (György and Szepesvári, 2016, Example 6) weights the members by their recent
    losses. Its constant step tracks changes, but its regret bound is linear in the number of
    rounds T. `TwoExpertHedge` therefore interpolates between that mixture and `r2`, with O(√T)
    regret against each. The regret bound is that of `r2` plus that of the interpolation.

    Args:
        game: The rules, shape and scale.
        options: The members' options.
    """

    stored: ClassVar = {name: f"_{name}" for name in MEMBERS} | {
        "weights": "_share_weights",
        "loss_sum": "_loss_sum",
        "hedge": "_hedge",
    }

    @classmethod
    def get_capabilities(cls, options: Options) -> Capabilities:
        uses_playouts = resolve_spec("r2").get_capabilities(options).uses_playouts
        return Capabilities(uses_playouts=uses_playouts, has_intervals=True)

    @classmethod
    def validate_game(cls, game: Game, options: Options, round_count: int) -> None:
        for name in MEMBERS:
            resolve_spec(name).validate_game(game, options, round_count)

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self._members = [make_forecaster(name, game, self.options) for name in MEMBERS]
        self._r2, self._tmd, self._kalman = self._members
        self._share_weights = np.full(len(MEMBERS), 1 / len(MEMBERS))
        self._loss_sum = 0.0
        self._hedge = TwoExpertHedge(game.loss)

    @property
    def method(self) -> str:
        return f"fixed share over {', '.join(MEMBERS)}"

    @property
    def weights(self) -> dict[str, float]:
        """Each member's weight in the next prediction."""
        weights = self._hedge.predict(self._share_weights, np.eye(len(MEMBERS))[_R2])
        return dict(zip(MEMBERS, weights.tolist(), strict=True))

    def guarantee(self) -> Guarantee:
        """Return the bounds of the `r2` member, plus the bound on the regret against it."""
        member = self._r2.guarantee()
        if member.bound is None and member.expected_bound is None:
            return Guarantee(f"It has no bound, because its r2 member has none. {member.note}")
        excess = self.game.loss_unit * self._hedge.regret_bound
        return Guarantee(
            f"It adds a proved O(√T) term to the bound of its r2 member. {member.note}",
            None if member.expected_bound is None else member.expected_bound + excess,
            None if member.bound is None else member.bound + excess,
            member.reference_bound,
        )

    def item_vectors(self) -> FloatArray | None:
        return self._kalman.item_vectors()

    def _observe(self, chunk: Rounds) -> FloatArray:
        return self._learn_weights(np.column_stack(self._observe_members(chunk)), chunk.values)

    def _observe_one(self, user: int, item: int, value: float, time: float | None) -> float:
        forecasts = [member.observe_one(user, item, value, time) for member in self._members]
        prediction = self._learn_weights(np.array([forecasts]), np.array([value], np.float64))[0]
        self.rounds += 1
        return float(prediction)

    def _observe_members(self, chunk: Rounds) -> list[FloatArray]:
        if len(chunk) < _MIN_PARALLEL_CHUNK_SIZE or CPU_COUNT == 1:
            return [member.observe(chunk) for member in self._members]
        # Members may use the shared thread pool, whose calls must not nest. Leaving the block
        # joins the threads, so that no member is still learning when an exception propagates.
        *other_members, slowest_member = self._members
        with ThreadPoolExecutor(CPU_COUNT - 1) as executor:
            futures = [executor.submit(member.observe, chunk) for member in other_members]
            last_forecasts = slowest_member.observe(chunk)
            return [*(future.result() for future in futures), last_forecasts]

    def _learn_weights(self, forecasts: FloatArray, ratings: FloatArray) -> FloatArray:
        """Combine `forecasts`, of shape (rounds, members), and update both stages."""
        scale = self.game.scale
        forecasts, outcomes = scale.to_unit(forecasts), scale.to_unit(ratings)
        losses = self.game.losses(forecasts, outcomes[:, None])
        # One sequential sum, so that the chunk boundaries do not affect rounding.
        loss_sums = np.cumsum(np.append(self._loss_sum, losses.min(axis=1)))[1:]
        self._loss_sum = float(loss_sums[-1])
        mean_losses = loss_sums / (self.rounds + np.arange(1, len(ratings) + 1))
        losses /= np.maximum(mean_losses, 1e-100)[:, None]
        weights = track_experts(self._share_weights, losses, _STEP, _SHARE)
        mixtures = np.einsum("tk,tk->t", forecasts, weights)
        return scale.from_unit(self._hedge.observe(mixtures, forecasts[:, _R2].copy(), outcomes))

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        forecasts = [member.predict(users, items, times) for member in self._members]
        return self._combine_forecasts(np.column_stack(forecasts))

    def _predict_with_intervals(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> PredictionsWithIntervals:
        """Use the intervals of `kalman`, extended to contain the blend's predictions."""
        _, low, high = self._kalman.predict_with_intervals(users, items, times)
        predictions = self._predict(users, items, times)
        if low is None or high is None:
            return predictions, None, None
        return predictions, np.minimum(low, predictions), np.maximum(high, predictions)

    def _predict_one(
        self, user: int, item: int, time: float | None
    ) -> tuple[float, float | None, float | None]:
        results = [member.predict_one(user, item, time) for member in self._members]
        forecasts = np.array([[result[0] for result in results]])
        prediction = float(self._combine_forecasts(forecasts)[0])
        _, low, high = results[_KALMAN]
        if low is None or high is None:
            return prediction, None, None
        return prediction, min(low, prediction), max(high, prediction)

    def _combine_forecasts(self, forecasts: FloatArray) -> FloatArray:
        scale = self.game.scale
        forecasts = scale.to_unit(forecasts)
        mixtures = np.einsum("tk,k->t", forecasts, self._share_weights)
        return scale.from_unit(self._hedge.predict(mixtures, forecasts[:, _R2]))

    def _validate_state(self) -> None:
        super()._validate_state()
        weights = self._share_weights
        require_shape("weights", weights, len(MEMBERS))
        is_distribution = weights.min() > 0 and math.isclose(weights.sum(), 1)
        require_state(is_distribution, f"expected positive weights that sum to 1; got {weights}")
        require_state(self._loss_sum >= 0, f"'loss_sum' is {self._loss_sum}")
