"""The p-norm ball (György and Szepesvári, 2016, Example 4)."""

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.mirror.geometry import FEASIBILITY_TOLERANCE, Geometry


class NormBall(Geometry):
    """The decision set K = {‖w‖ₚ ≤ radius} with R(w) = ½‖w‖ₚ². At p = 2 it gives gradient descent.

    Args:
        dimension: The length of a point.
        radius: The bound on the p-norm.
        p: The order of the norm, with 1 < p ≤ 2.

    Raises:
        InputError: An argument is out of range.
    """

    def __init__(self, dimension: int, radius: float = 1.0, p: float = 2.0) -> None:
        require_positive("dimension", dimension)
        require_positive("radius", radius)
        if not 1 < p <= 2:
            raise InputError(f"expected 1 < p <= 2; got p={p}")
        self.radius, self.p, self.q = radius, p, p / (p - 1)
        self.centre = np.zeros(dimension)

    def potential(self, point: FloatArray) -> float:
        return self.norm(point) ** 2 / 2

    def to_dual(self, point: FloatArray) -> FloatArray:
        return _compute_norm_gradient(point, self.p)

    def from_dual(self, dual: FloatArray) -> FloatArray:
        return _compute_norm_gradient(dual, self.q)

    def project(self, dual: FloatArray) -> FloatArray:
        # The mirror map preserves norms and commutes with scaling, so the projection is radial.
        return dual * (self.radius / max(self.dual_norm(dual), self.radius))

    def contains(self, point: FloatArray) -> bool:
        return self.norm(point) <= self.radius * (1 + FEASIBILITY_TOLERANCE)

    def norm(self, point: FloatArray) -> float:
        return _compute_norm(point, self.p)

    def dual_norm(self, dual: FloatArray) -> float:
        return _compute_norm(dual, self.q)

    def shifting_bound(
        self, step: float, share: float, gradients: FloatArray, comparators: FloatArray
    ) -> float | None:
        """(D² + 2D·Σ‖uₜ₊₁ − uₜ‖ₚ)/(4η) + η·Σ‖fₜ‖²/(2(p − 1)), for diameter D and no share."""
        if share:
            return None
        diameter = 2 * self.radius
        distance = (diameter**2 + 2 * diameter * self.variation(comparators)) / 4
        stability = sum(self.dual_norm(gradient) ** 2 for gradient in gradients) / (2 * self.p - 2)
        return distance / step + step * stability


def _compute_norm(vector: FloatArray, order: float) -> float:
    # Scale first: for p near 1 the dual order is large, and the powers would overflow.
    largest = float(np.abs(vector).max())
    return largest * float(np.linalg.norm(vector / largest, order)) if largest else 0.0


def _compute_norm_gradient(vector: FloatArray, order: float) -> FloatArray:
    """Return the gradient of ½‖vector‖² in the norm of the given `order`."""
    size = _compute_norm(vector, order)
    return size * np.sign(vector) * np.abs(vector / size) ** (order - 1) if size else vector.copy()
