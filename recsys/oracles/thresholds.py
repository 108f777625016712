"""An oracle for threshold classifiers on the real line."""

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray
from recsys.errors import InputError
from recsys.oracles.base import Oracle


class Thresholds(Oracle):
    """The class of all f(x) = +1 if x ≥ θ, else −1. Its VC dimension is 1.

    Args:
        instances: The values of x, known in advance, of shape (rounds,).

    Raises:
        InputError: `instances` is empty, is not one-dimensional, or contains NaN.
    """

    def __init__(self, instances: ArrayLike) -> None:
        points = np.asarray(instances, np.float64)
        if points.ndim != 1:
            raise InputError(f"expected instances of shape (rounds,); got {points.shape}")
        if np.isnan(points).any():
            raise InputError("instances must not contain NaN")
        super().__init__(len(points))
        # Equal instances share a rank, because no threshold separates them.
        self._ranks = np.unique(points, return_inverse=True)[1]

    def best_expert(self, labels: FloatArray) -> FloatArray:
        sums_below_rank = np.cumsum(np.bincount(self._ranks + 1, labels))
        return np.where(self._ranks >= np.argmin(sums_below_rank), 1.0, -1.0)
