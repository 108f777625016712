"""Twisted mirror descent on any geometry."""

from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.mirror.geometry import Geometry

Twist = Callable[[FloatArray], FloatArray]
"""φ: maps the decision set into itself."""


def require_share(share: float) -> None:
    """Raise `InputError` unless 0 ≤ `share` < 1."""
    if not (isinstance(share, Real) and 0 <= share < 1):
        raise InputError(f"expected 0 <= share < 1; got share={share}")


class TwistedMirrorDescent:
    """Mirror descent followed by a twist φ (György and Szepesvári, 2016, Algorithm 1).

        v = argmin over u in K of η⟨f, u⟩ + D_R(u, w),    w = φ(v)

    Args:
        geometry: The decision set K and the regulariser R.
        step: The step size η.
        share: α of the fixed-share twist φ(v) = (1 − α)v + α·centre. 0 gives plain mirror descent.
        twist: A custom φ, which maps K into K. It excludes `share`.

    Attributes:
        point: The next prediction wₜ, with the shape of `geometry.centre`.

    Raises:
        InputError: `step` or `share` is out of range, or both `share` and `twist` are given.
    """

    def __init__(
        self, geometry: Geometry, step: float, share: float = 0.0, twist: Twist | None = None
    ) -> None:
        require_positive("step", step)
        require_share(share)
        if share and twist:
            raise InputError(f"pass share= or twist=, not both; got share={share} and a twist")
        self.geometry, self.step, self.share, self.twist = geometry, step, share, twist
        self.point = geometry.centre.copy()
        self.dual = geometry.to_dual(self.point)
        self.untwisted_point, self.untwisted_dual = self.point, self.dual

    def update(self, gradient: ArrayLike) -> None:
        """Take one step with a subgradient of this round's loss at `point`.

        Raises:
            InputError: `gradient` is not finite or has the wrong shape, or the twist leaves K.
        """
        gradient = np.asarray(gradient, np.float64)
        if gradient.shape != self.point.shape or not np.isfinite(gradient).all():
            raise InputError(
                f"gradient must be finite, of shape {self.point.shape}; got {gradient}"
            )
        dual = self.geometry.project(self.dual - self.step * gradient)
        point = self.geometry.from_dual(dual)
        self.untwisted_point, self.untwisted_dual = point, dual
        if self.twist or self.share:
            point = self._apply_twist(point)
            dual = self.geometry.to_dual(point)
        self.point, self.dual = point, dual

    def _apply_twist(self, point: FloatArray) -> FloatArray:
        if self.twist is None:
            return (1 - self.share) * point + self.share * self.geometry.centre
        twisted = np.asarray(self.twist(point.copy()), np.float64)
        if twisted.shape != point.shape or not self.geometry.contains(twisted):
            raise InputError(f"twist must return a point of the decision set; got {twisted}")
        return twisted
