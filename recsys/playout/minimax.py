"""The Minimax Forecaster and its sampled form MF*, for outcomes ±1 under absolute loss."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recsys._utils.arrays import FloatArray
from recsys._utils.random import create_keyed_generator
from recsys.errors import InputError
from recsys.oracles.base import Oracle
from recsys.playout.r2 import R2
from recsys.playout.rounding import Rounding
from recsys.playout.schedule import convert_bits_to_signs


class MFStar(R2):
    """Algorithm 2 of Cesa-Bianchi and Shamir (2011): `R2` with each label equal to the outcome.

    Args:
        oracle: A bounded class of experts.
        playouts: The number of playouts in each round.
        reuse: Use the first round's signs in all rounds. Theorem 2 then bounds only the expected
            regret against a sequence that is fixed in advance.
        asked: The number of rounds at each position, of the oracle's shape. Default: 1 each.
        seed: The seed of the playouts.

    Raises:
        InputError: The oracle is not bounded, or an argument is invalid.
    """

    def __init__(
        self,
        oracle: Oracle,
        *,
        playouts: int = 1,
        reuse: bool = False,
        asked: ArrayLike | None = None,
        seed: int = 0,
    ) -> None:
        if not oracle.bounded:
            raise InputError("the Minimax Forecaster requires an oracle with bounded=True")
        super().__init__(oracle, playouts=playouts, asked=asked, seed=seed)
        self.reuse = reuse

    def draw_rounding(self, unclipped: float, outcome: float) -> Rounding:
        if abs(outcome) != 1:
            raise InputError(f"the Minimax Forecaster requires outcome −1 or +1; got {outcome}")
        return super().draw_rounding(unclipped, outcome)

    def _draw_signs(self, playout_index: int, is_remaining: NDArray[np.bool_]) -> FloatArray:
        if not self.reuse:
            return super()._draw_signs(playout_index, is_remaining)
        generator = create_keyed_generator(self.seed, "reused playout", playout_index)
        return self.schedule.draw_signs(generator)


class Minimax(MFStar):
    """Algorithm 1 of Cesa-Bianchi and Shamir (2011): the exact mean over all playouts.

    Its regret equals the Rademacher complexity on every sequence (Theorem 1). A game of T rounds
    takes about 2ᵀ⁺¹ oracle calls.

    Args:
        oracle: A bounded class of experts.
        asked: The number of rounds at each position, of the oracle's shape. Default: 1 each.

    Raises:
        InputError: The oracle is not bounded, or T exceeds 20.
    """

    def __init__(self, oracle: Oracle, *, asked: ArrayLike | None = None) -> None:
        super().__init__(oracle, asked=asked)
        self.schedule.require_enumerable(alternative="MFStar")

    def _count_playouts(self, is_remaining: NDArray[np.bool_]) -> int:
        return 1 << int(is_remaining.sum())

    def _draw_signs(self, playout_index: int, is_remaining: NDArray[np.bool_]) -> FloatArray:
        signs = np.zeros(self.horizon)
        signs[is_remaining] = convert_bits_to_signs(playout_index, int(is_remaining.sum()))
        return signs
