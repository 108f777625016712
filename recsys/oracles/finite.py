"""An oracle for a finite class of experts, by exhaustive search."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray
from recsys.errors import InputError
from recsys.losses import ABSOLUTE, Loss
from recsys.oracles.base import Oracle

_Instance = TypeVar("_Instance")


class FiniteClass(Oracle):
    """A class given as a table of predictions.

    Args:
        experts: Predictions in [−1, 1], of shape (experts, rounds).

    Raises:
        InputError: `experts` is empty, is not two-dimensional, or has a value outside [−1, 1].
    """

    def __init__(self, experts: ArrayLike) -> None:
        self.experts = np.array(experts, np.float64)
        if self.experts.ndim != 2 or self.experts.size == 0:
            raise InputError(
                f"expected experts of non-empty shape (experts, rounds); got {self.experts.shape}"
            )
        if not (magnitude := np.abs(self.experts).max()) <= 1:
            raise InputError(f"expected experts in [−1, 1]; got magnitude {magnitude:g}")
        super().__init__(self.experts.shape[1])

    @classmethod
    def of(
        cls, predictors: Iterable[Callable[[_Instance], float]], instances: Iterable[_Instance]
    ) -> "FiniteClass":
        """Evaluate each predictor on instances known in advance: the reduction t ↦ f(xₜ)."""
        instances = list(instances)
        return cls([[predictor(instance) for instance in instances] for predictor in predictors])

    def best_expert(self, labels: FloatArray) -> FloatArray:
        return self.experts[np.argmax(self.experts @ labels)]

    def least_loss(self, outcomes: ArrayLike, loss: Loss = ABSOLUTE) -> float:
        """Return the best expert's total loss on `outcomes`, of shape (rounds,)."""
        return float(loss.value(self.experts, np.asarray(outcomes)).sum(axis=1).min())
