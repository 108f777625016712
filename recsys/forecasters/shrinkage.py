"""Least-squares shrinkage of a forecaster's corrections towards its offset."""

from typing import Any, ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.state import Stateful, require_shape, require_state

# Equivalent to one earlier correction of a quarter of the scale's width that was exactly right.
_PRIOR_WEIGHT = 0.25
_MIN_Z_SCORE = 3.0


class Shrinkage(Stateful):
    """Multiplies each correction q by the least-squares factor of the earlier rounds.

    With the residuals r = rating − offset on the unit scale, λ = min((¼ + Σqr)/(¼ + Σq²), 1) if
    Σqr is more than three standard errors above 0, and λ = 0 otherwise. No regret bound is proved
    for this rule; `TwoExpertHedge` has one.
    """

    stored: ClassVar = {"sums": "_sums"}

    def __init__(self) -> None:
        self._sums = np.zeros(3)  # Σqr, Σ(qr)² and Σq².

    @property
    def factor(self) -> float:
        """λ for the next round."""
        return float(_compute_factor(*self._sums))

    def apply(self, corrections: FloatArray, residuals: FloatArray) -> FloatArray:
        """Shrink each correction and then learn its residual. All arrays have shape (n,)."""
        products = corrections * residuals
        terms = np.column_stack([self._sums, [products, products**2, corrections**2]])
        sums = np.cumsum(terms, axis=1)  # Sequential, so chunk boundaries do not affect rounding.
        self._sums = sums[:, -1].copy()
        return corrections * _compute_factor(*sums[:, :-1])

    def _validate_state(self) -> None:
        require_shape("sums", self._sums, 3)
        require_state(self._sums[1:].min() >= 0, "'sums' contains a negative sum of squares")


def _compute_factor(product_sum: Any, squared_product_sum: Any, squared_sum: Any) -> Any:
    is_significant = product_sum > _MIN_Z_SCORE * np.sqrt(squared_product_sum)
    factor = (_PRIOR_WEIGHT + product_sum) / (_PRIOR_WEIGHT + squared_sum)
    return is_significant * np.minimum(factor, 1.0)
