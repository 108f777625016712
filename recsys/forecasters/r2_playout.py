"""R² as published: sampled playouts and randomized rounding, on an ERM oracle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.option_names import format_option
from recsys._utils.state import require_state
from recsys.forecasters.base import Capabilities, Guarantee
from recsys.forecasters.offset import OffsetForecaster
from recsys.forecasters.r2.playout_cost import estimate_playout_seconds, validate_playout_cost
from recsys.game import Game
from recsys.losses import LOSSES
from recsys.oracles.base import Oracle
from recsys.oracles.matrices import create_matrix_oracle
from recsys.playout.bounds import noise_cost, theorem_3_bound
from recsys.playout.complexity import ComplexityEstimate, rademacher
from recsys.playout.r2 import R2, Playout
from recsys.playout.rounding import Rounding
from recsys.playout.schedule import Counts
from recsys.ratings.table import Rounds
from recsys.settings import Options

_COMPLEXITY_SECONDS = 0.2
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 8, 400
# The failure probabilities of the complexity's upper bound and of the theorem. They sum to 5%.
_COMPLEXITY_DELTA, _THEOREM_DELTA = 0.001, 0.049


@dataclass(frozen=True, eq=False)
class OpenRound:
    """The intermediate values of one round. All but `prediction` are on the unit scale [−1, 1].

    Attributes:
        labels: The sum of the earlier rounds' labels in each cell, of shape (users, items).
        playouts: The playouts.
        average: The mean of their half-differences, W[i,j].
        offset: The offset of the cell.
        prediction: clip(offset + average), in rating units.
        rounding: The draw of the label, or `None` if no rating was given.
    """

    labels: FloatArray
    playouts: list[Playout]
    average: float
    offset: float
    prediction: float
    rounding: Rounding | None


def is_minimax_game(game: Game) -> bool:
    """Return whether each label equals its rating, so that sampling adds no expected regret."""
    return game.binary and game.box and game.offset == "none" and game.loss == "absolute"


class PlayoutR2(OffsetForecaster):
    """`recsys.playout.r2.R2` on the game's class of matrices (Section 5 of its paper).

    The horizon is every cell of the matrix, or in a transductive game the cells known in advance.

    Args:
        game: The rules, shape and scale.
        options: The oracle, the number of playouts and the seed.

    Raises:
        InputError: One round would exceed the time limit.
    """

    stored: ClassVar = {"player": "player", "solver_error_sum": "_solver_error_sum"}
    capabilities = Capabilities(uses_playouts=True)
    _algorithm_name = "R²"
    _theorem_name = "Theorem 3"
    _compute_theorem_bound = staticmethod(theorem_3_bound)

    @classmethod
    def validate_game(cls, game: Game, options: Options, round_count: int) -> None:
        validate_playout_cost(game, options, round_count)

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self.validate_game(game, self.options, round_count=1)
        self.player = self._create_player_for_shape(game.shape)
        self._solver_error_sum = 0.0

    @property
    def method(self) -> str:
        count = self.options.playouts
        oracle = "cvxpy + SCS" if self.options.oracle == "cvxpy" else "native"
        return f"{self._algorithm_name}, {count} playout{'s' if count > 1 else ''}, {oracle} oracle"

    def open_round(self, user: int, item: int, rating: float | None = None) -> OpenRound:
        """Return the values that `observe` would compute if this cell came next. Learns nothing.

        Raises:
            InputError: The cell is outside the matrix, or `rating` is outside the scale.
        """
        scale = self.game.scale
        if rating is not None:
            scale.validate_ratings(np.array([rating]))
        playouts = self.player.run_playouts((user, item))
        average = self.player.compute_mean([playout.half_difference for playout in playouts])
        offset = float(scale.to_unit(self.offset.predict(user, item))[0])
        rounding = None
        if rating is not None:
            outcome = float(scale.to_unit(np.array(rating)))
            rounding = self.player.draw_rounding(offset + average, outcome)
        prediction = float(scale.from_unit(np.array(offset + average)))
        return OpenRound(self.player.labels.copy(), playouts, average, offset, prediction, rounding)

    @cached_property
    def complexity(self) -> ComplexityEstimate:
        """The Rademacher complexity of the game's class over its horizon, on the unit scale."""
        game = self.game
        sample_seconds = estimate_playout_seconds(game.shape, game, "native") / 2
        sample_count = int(_COMPLEXITY_SECONDS / sample_seconds)
        return rademacher(
            create_matrix_oracle(game.shape, game),
            min(max(sample_count, _MIN_SAMPLE_COUNT), _MAX_SAMPLE_COUNT),
            asked=self._count_scheduled_rounds(game.shape),
        )

    def guarantee(self) -> Guarantee:
        """Return bounds that include the sampling noise and the oracle's certified errors."""
        if reason := self._find_violated_assumption():
            return Guarantee(f"No bound is proved for this run, because {reason}.")
        complexity = self.complexity.compute_upper_bound(_COMPLEXITY_DELTA)
        sampling_cost = 0.0 if is_minimax_game(self.game) else noise_cost(self.player)
        theorem_bound = self._compute_theorem_bound(self.player, complexity, _THEOREM_DELTA)
        assert sampling_cost is not None and theorem_bound is not None
        lipschitz, unit = self.player.loss.lipschitz, self.game.loss_unit
        solver_cost = lipschitz * self._solver_error_sum
        noise_term = ", plus the playouts' noise" if sampling_cost else ""
        return Guarantee(
            f"The expected-regret bound is the Rademacher term{noise_term}. The bound is "
            f"{self._theorem_name}'s, and holds with probability 95%. Both include solver error.",
            expected_bound=unit * (lipschitz * complexity + sampling_cost + solver_cost),
            bound=unit * (theorem_bound + solver_cost),
        )

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        shape = np.shape(state.get("player.labels", ()))
        require_state(
            len(shape) == 2 and np.greater_equal(shape, self.game.shape).all(),
            f"expected 'player.labels' to have at least the shape {self.game.shape}; got {shape}",
        )
        if shape != self._shape:
            self._validate_shape((shape[0], shape[1]))
            self.player = self._create_player_for_shape((shape[0], shape[1]))
        super().restore(state)

    @property
    def _shape(self) -> tuple[int, int]:
        user_count, item_count = self.player.labels.shape
        return user_count, item_count

    def _find_violated_assumption(self) -> str | None:
        if self.game.growing or self._shape != self.game.shape:
            return "the matrix grows during the game"
        if self.player.played_counts.max() > 1:
            return "a cell was rated more than once"
        if not self.player.is_within_schedule:
            return "a cell was not among those known in advance"
        if not self.game.box:
            return f"the playouts' noise is bounded only with {format_option('box', True)}"
        return None

    def _create_player(self, oracle: Oracle, asked: Counts | None) -> R2:
        loss, options = LOSSES[self.game.loss], self.options
        return R2(oracle, loss, playouts=options.playouts, asked=asked, seed=options.seed)

    def _create_player_for_shape(self, shape: tuple[int, int]) -> R2:
        oracle = create_matrix_oracle(shape, self.game, self.options.oracle)
        return self._create_player(oracle, self._count_scheduled_rounds(shape))

    def _count_scheduled_rounds(self, shape: tuple[int, int]) -> Counts | None:
        if self.game.cells is None:
            return None
        counts = np.zeros(shape, np.int64)
        np.add.at(counts, self.game.cells, 1)
        return counts

    def _extend_shape(self, user_count: int, item_count: int) -> tuple[int, int]:
        return max(self._shape[0], user_count), max(self._shape[1], item_count)

    def _validate_shape(self, shape: tuple[int, int]) -> None:
        validate_playout_cost(replace(self.game, shape=shape), self.options, round_count=1)

    def _observe(self, chunk: Rounds) -> FloatArray:
        # Validate before the offset learns, so that an error leaves the model unchanged.
        self._validate_shape(self._extend_shape(*chunk.extent))
        return super()._observe(chunk)

    def _learn_entries(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        entries = np.empty(len(chunk))
        cells = zip(chunk.users.tolist(), chunk.items.tolist(), strict=True)
        for t, (user, item) in enumerate(cells):
            entries[t], solver_error = self._estimate_entry(user, item)
            rounding = self.player.draw_rounding(offsets[t] + entries[t], chunk.values[t])
            self._grow_player(user, item)
            self.player.add_label((user, item), rounding.label)
            self._solver_error_sum += solver_error
        return entries

    def _entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        estimates = map(self._estimate_entry, users.tolist(), items.tolist())
        return np.array([entry for entry, _ in estimates])

    def _estimate_entry(self, user: int, item: int) -> tuple[float, float]:
        # The class is symmetric under negating a new row or column, so its exact mean is 0.
        is_known = user < self._shape[0] and item < self._shape[1]
        return self.player.estimate_entry((user, item)) if is_known else (0.0, 0.0)

    def _grow_player(self, user: int, item: int) -> None:
        shape = self._extend_shape(user + 1, item + 1)
        if shape == self._shape:
            return
        old_player, old_cells = self.player, np.s_[: self._shape[0], : self._shape[1]]
        self.player = self._create_player_for_shape(shape)
        self.player.labels[old_cells] = old_player.labels
        self.player.played_counts[old_cells] = old_player.played_counts
        self.player.rounds = old_player.rounds

    def _validate_state(self) -> None:
        super()._validate_state()
        require_state(self._solver_error_sum >= 0, "'solver_error_sum' is negative")
