"""The R² forecaster for any class of experts."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recsys._utils.arrays import FloatArray
from recsys._utils.random import create_keyed_generator
from recsys._utils.state import Stateful, require_shape, require_state
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.losses import ABSOLUTE, Loss
from recsys.oracles.base import Oracle, Pair, Position, run_oracle_tasks
from recsys.playout.rounding import Rounding, compute_plus_probability
from recsys.playout.schedule import Schedule

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Playout(Pair):
    """One random completion of the game, with its two ERM solutions.

    Attributes:
        signs: The random labels of the later rounds, summed at each position.
    """

    signs: FloatArray


class R2(Stateful):
    """Algorithm 3 of Cesa-Bianchi and Shamir (2011), for outcomes in [−1, 1].

    With h(z) = max ⟨z, f⟩ over the class, the labels z₁ … zₜ₋₁ so far, and random signs Y:

        pₜ = mean over playouts of (h(z₁ … zₜ₋₁, +1, Y) − h(z₁ … zₜ₋₁, −1, Y)) / 2

    The label zₜ is +1 with probability (1 − ℓ′(pₜ, yₜ)/ρ)/2, else −1. The paper omits the division
    by 2 in pₜ. Positions may be queried in any order.

    Args:
        oracle: The class of experts.
        loss: The loss ℓ.
        playouts: The number of playouts in each round. Mutually exclusive with `eta`.
        eta: The paper's precision η, which means ⌈ηT⌉ playouts. Default: 1.
        asked: The number of rounds at each position, of the oracle's shape. Default: 1 each.
        seed: The seed of the playouts and the rounding.

    Attributes:
        labels: The sum of the labels at each position.
        played_counts: The number of rounds played at each position.
        rounds: The number of rounds played.

    Raises:
        InputError: An argument is invalid.
    """

    stored: ClassVar = {
        "labels": "labels",
        "played_counts": "played_counts",
        "round_count": "rounds",
    }

    def __init__(
        self,
        oracle: Oracle,
        loss: Loss = ABSOLUTE,
        *,
        playouts: int | None = None,
        eta: float | None = None,
        asked: ArrayLike | None = None,
        seed: int = 0,
    ) -> None:
        require_positive("lipschitz", loss.lipschitz)
        self.oracle, self.loss, self.seed = oracle, loss, seed
        self.schedule = Schedule(oracle.shape, asked)
        self.playouts = _resolve_playout_count(playouts, eta, self.horizon)
        self.labels = np.zeros(oracle.shape)
        self.played_counts = np.zeros(oracle.shape, np.int64)
        self.rounds = 0

    @property
    def horizon(self) -> int:
        """The number of rounds T in the schedule."""
        return self.schedule.horizon

    @property
    def is_within_schedule(self) -> bool:
        """Whether no position has been played more often than `asked` allows."""
        return bool(np.all(self.played_counts <= self.schedule.asked))

    def predict(self, position: Position) -> float:
        """Return the prediction if `position` is queried next. Learns nothing.

        Raises:
            InputError: `position` is not an index into the oracle's shape.
        """
        return _clip_to_unit(self.estimate_entry(position)[0])

    def observe(self, position: Position, outcome: float) -> float:
        """Return the prediction for `position`, and then learn `outcome`.

        Raises:
            InputError: `position` is invalid, or `outcome` is outside [−1, 1].
        """
        entry, _ = self.estimate_entry(position)
        self.add_label(position, self.draw_rounding(entry, outcome).label)
        return _clip_to_unit(entry)

    def play(self, outcomes: ArrayLike, order: Iterable[Position] | None = None) -> FloatArray:
        """Call `observe` for each position of `order`.

        Args:
            outcomes: The outcome at each position, of the oracle's shape.
            order: The positions to play. Default: all, in row-major order.

        Returns:
            The predictions, of the oracle's shape, with NaN at positions that were not played.

        Raises:
            InputError: `outcomes` has the wrong shape, or `observe` raises it.
        """
        outcomes, shape = np.asarray(outcomes, np.float64), self.oracle.shape
        if outcomes.shape != shape:
            raise InputError(f"expected outcomes of shape {shape}; got {outcomes.shape}")
        predictions = np.full(shape, np.nan)
        for position in np.ndindex(shape) if order is None else order:
            self._validate_position(position)
            predictions[position] = self.observe(position, float(outcomes[position]))
        return predictions

    def estimate_entry(self, position: Position) -> tuple[float, float]:
        """Return the mean half-difference, and a bound on the oracle's error in it.

        The mean can be outside [−1, 1] if the class is not bounded.
        """
        results = self._map_playouts(position, lambda pair: (pair.half_difference, pair.error))
        half_differences, errors = zip(*results, strict=True)
        return self.compute_mean(half_differences), math.fsum(errors) / len(errors)

    def run_playouts(self, position: Position) -> list[Playout]:
        """Return the playouts that `estimate_entry` averages."""
        return self._map_playouts(position, lambda playout: playout)

    def compute_mean(self, half_differences: Sequence[float]) -> float:
        """Return the mean, clipped in a bounded class, where only solver error can exceed 1."""
        mean = math.fsum(half_differences) / len(half_differences)
        return _clip_to_unit(mean) if self.oracle.bounded else mean

    def draw_rounding(self, unclipped: float, outcome: float) -> Rounding:
        """Return the next round's label draw for this prediction and outcome. Learns nothing."""
        if not abs(outcome) <= 1:
            raise InputError(f"outcome must be in [−1, 1]; got {outcome}")
        coin = create_keyed_generator(self.seed, "rounding", self.rounds).random()
        return Rounding(compute_plus_probability(self.loss, unclipped, outcome), coin)

    def add_label(self, position: Position, label: float) -> None:
        """End the round by adding `label` to the labels at `position`."""
        self.labels[position] += label
        self.played_counts[position] += 1
        self.rounds += 1

    def _count_playouts(self, is_remaining: NDArray[np.bool_]) -> int:
        return self.playouts if is_remaining.any() else 1

    def _draw_signs(self, playout_index: int, is_remaining: NDArray[np.bool_]) -> FloatArray:
        """Return one playout's sign for each round. Only the remaining rounds' signs are used."""
        generator = create_keyed_generator(self.seed, "playout", self.rounds, playout_index)
        return self.schedule.draw_signs(generator)

    def _map_playouts(
        self, position: Position, extract: Callable[[Playout], _Result]
    ) -> list[_Result]:
        """Return `extract` of each playout, so that the caller need not hold all solutions."""
        self._validate_position(position)
        indicator = np.zeros(self.oracle.shape, np.int64)
        indicator[position] = 1
        is_remaining = self.schedule.find_remaining_rounds(self.played_counts + indicator)

        def solve_playout(playout_index: int) -> _Result:
            round_signs = self._draw_signs(playout_index, is_remaining) * is_remaining
            signs = self.schedule.sum_by_position(round_signs)
            labels = self.labels + signs
            pair = self.oracle.solve_pair(labels + indicator, labels - indicator)
            return extract(Playout(pair.plus, pair.minus, signs))

        return run_oracle_tasks(self.oracle, solve_playout, self._count_playouts(is_remaining))

    def _validate_position(self, position: Position) -> None:
        index, shape = np.atleast_1d(position), self.oracle.shape
        is_index = index.dtype.kind in "iu" and index.shape == (len(shape),)
        if not (is_index and np.all((index >= 0) & (index < shape))):
            raise InputError(f"expected position to be an index into shape {shape}; got {position}")

    def _validate_state(self) -> None:
        require_shape("labels", self.labels, *self.oracle.shape)
        require_shape("played_counts", self.played_counts, *self.oracle.shape)
        require_state(
            np.all(np.abs(self.labels) <= self.played_counts)
            and self.played_counts.sum() == self.rounds,
            f"'labels' and 'played_counts' are inconsistent with {self.rounds} rounds",
        )


def _resolve_playout_count(playouts: int | None, eta: float | None, horizon: int) -> int:
    if playouts is None:
        eta = 1.0 if eta is None else eta
        require_positive("eta", eta)
        # Without the inner rounding, 0.07 · 100 = 7.000000000000001 would give 8.
        return max(1, math.ceil(round(eta * horizon, 9)))
    if eta is not None:
        raise InputError(f"pass only one of playouts and eta; got playouts={playouts}, eta={eta}")
    if not (playouts >= 1 and playouts % 1 == 0):
        raise InputError(f"playouts must be an integer of 1 or more; got {playouts}")
    return int(playouts)


def _clip_to_unit(value: float) -> float:
    return min(max(value, -1.0), 1.0)
