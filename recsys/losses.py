"""Convex losses of a prediction p and an outcome y, and the error metrics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys.settings import LossName


@dataclass(frozen=True)
class Loss:
    """A loss that is convex in p. Its functions take (p, y), as numbers or arrays.

    Attributes:
        value: The loss ℓ(p, y).
        slope: A subgradient of ℓ in p.
        lipschitz: ρ, the maximum of |slope| for p and y in [−1, 1].
    """

    value: Callable[[Any, Any], Any]
    slope: Callable[[Any, Any], Any]
    lipschitz: float


# Named functions, because a forecaster that holds a lambda cannot be pickled.
def _compute_absolute_loss(prediction: Any, outcome: Any) -> Any:
    return np.abs(prediction - outcome)


def _compute_absolute_slope(prediction: Any, outcome: Any) -> Any:
    return np.sign(prediction - outcome)


def _compute_squared_loss(prediction: Any, outcome: Any) -> Any:
    return np.square(prediction - outcome)


def _compute_squared_slope(prediction: Any, outcome: Any) -> Any:
    return 2 * (prediction - outcome)


ABSOLUTE = Loss(_compute_absolute_loss, _compute_absolute_slope, lipschitz=1.0)
SQUARED = Loss(_compute_squared_loss, _compute_squared_slope, lipschitz=4.0)

LOSSES: dict[LossName, Loss] = {"absolute": ABSOLUTE, "squared": SQUARED}


def compute_rmse(predictions: FloatArray, ratings: FloatArray) -> float:
    """Return the root mean squared error of two non-empty arrays of shape (n,)."""
    errors = predictions - ratings
    return math.sqrt(errors @ errors / len(errors))


def compute_mae(predictions: FloatArray, ratings: FloatArray) -> float:
    """Return the mean absolute error of two non-empty arrays of shape (n,)."""
    return float(np.abs(predictions - ratings).mean())
