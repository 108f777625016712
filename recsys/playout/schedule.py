"""The mapping between the rounds of a game and the positions that they query."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recsys._utils.arrays import FloatArray
from recsys.errors import InputError

Counts = NDArray[np.int64]

_MAX_ENUMERATED_HORIZON = 20


class Schedule:
    """The unordered rounds of a game.

    Args:
        shape: The shape of an expert.
        asked: The number of rounds at each position, of shape `shape`. Default: 1 everywhere.

    Attributes:
        horizon: The number of rounds T.

    Raises:
        InputError: `asked` has the wrong shape, is not non-negative integers, or is all 0.
    """

    def __init__(self, shape: tuple[int, ...], asked: ArrayLike | None = None) -> None:
        counts = np.ones(shape, np.int64) if asked is None else np.asarray(asked)
        if counts.shape != shape:
            raise InputError(f"expected asked to have shape {shape}; got {counts.shape}")
        if counts.dtype.kind not in "biu" or counts.min() < 0 or not counts.any():
            raise InputError(f"asked must be non-negative integers, not all 0; got {counts}")
        self.asked: Counts = counts.astype(np.int64)
        flat_counts = self.asked.ravel()
        self._positions = np.repeat(np.arange(flat_counts.size), flat_counts)
        self.horizon = len(self._positions)
        first_rounds = np.cumsum(flat_counts) - flat_counts
        self._repeat_indices = np.arange(self.horizon) - first_rounds[self._positions]

    def find_remaining_rounds(self, played_counts: Counts) -> NDArray[np.bool_]:
        """Return the mask of unplayed rounds, given the rounds played at each position."""
        return self._repeat_indices >= played_counts.ravel()[self._positions]

    def draw_signs(self, generator: np.random.Generator) -> FloatArray:
        """Return an independent uniform sign for each round."""
        return 2.0 * generator.integers(2, size=self.horizon, dtype=np.bool_) - 1.0

    def sum_by_position(self, round_values: FloatArray) -> FloatArray:
        """Sum an array of shape (horizon,) into the shape of an expert."""
        sums = np.bincount(self._positions, round_values, self.asked.size)
        return np.asarray(sums, np.float64).reshape(self.asked.shape)

    def require_enumerable(self, alternative: str) -> None:
        """Raise `InputError`, naming `alternative`, if 2ᵀ sequences are too many to enumerate."""
        if self.horizon > _MAX_ENUMERATED_HORIZON:
            raise InputError(
                f"enumeration supports at most {_MAX_ENUMERATED_HORIZON} rounds; "
                f"got {self.horizon}. Use {alternative}, which samples"
            )


def convert_bits_to_signs(bits: int, count: int) -> FloatArray:
    """Return the `count` lowest bits of `bits` as −1 (clear) and +1 (set)."""
    return 2.0 * (bits >> np.arange(count) & 1) - 1.0
