"""Randomized rounding of a loss's slope to a label of ±1."""

import math
from dataclasses import dataclass

from recsys.errors import InputError
from recsys.losses import Loss


@dataclass(frozen=True)
class Rounding:
    """The random draw of one round's label.

    Attributes:
        probability: The probability of the label +1.
        coin: A uniform sample from [0, 1).
    """

    probability: float
    coin: float

    @property
    def label(self) -> float:
        """+1 if `coin` < `probability`, else −1."""
        return 1.0 if self.coin < self.probability else -1.0


def compute_plus_probability(loss: Loss, unclipped: float, outcome: float) -> float:
    """Return (1 − ℓ′(p, y)/ρ)/2, where p is the prediction `unclipped`, clipped to [−1, 1].

    At exactly ±1 the slope is the one-sided limit from inside, so that solver error cannot flip
    the label of a tie. This does not apply to a clipped prediction, where it would invalidate the
    regret bound.

    Raises:
        InputError: The slope exceeds `loss.lipschitz`.
    """
    if abs(unclipped) == 1:
        prediction = math.nextafter(unclipped, 0.0)
    else:
        prediction = min(max(unclipped, -1.0), 1.0)
    slope = float(loss.slope(prediction, outcome))
    if not abs(slope) <= loss.lipschitz * (1 + 1e-9):
        raise InputError(
            f"the loss's slope is {slope:g} at prediction={prediction:g}, outcome={outcome:g}, "
            f"which exceeds lipschitz={loss.lipschitz:g}"
        )
    return (1 - slope / loss.lipschitz) / 2
