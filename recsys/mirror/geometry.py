"""The interface of a decision set for mirror descent."""

from abc import ABC, abstractmethod

import numpy as np

from recsys._utils.arrays import FloatArray

FEASIBILITY_TOLERANCE = 1e-7
"""The constraint violation that `contains` allows for rounding, relative to the size of the set."""


class Geometry(ABC):
    """A convex decision set K, a Legendre regulariser R with R(0) = 0, and a norm.

    Steps are taken on dual points θ = ∇R(w), where a weight such as e⁻¹⁰⁰⁰ does not underflow.
    All points and dual points have the shape of `centre`.

    Attributes:
        centre: The first prediction, and the point that fixed share mixes in.
    """

    centre: FloatArray

    @abstractmethod
    def potential(self, point: FloatArray) -> float:
        """Return R(point)."""

    @abstractmethod
    def to_dual(self, point: FloatArray) -> FloatArray:
        """Return the mirror map ∇R(point)."""

    @abstractmethod
    def from_dual(self, dual: FloatArray) -> FloatArray:
        """Return the inverse mirror map of `dual`."""

    @abstractmethod
    def project(self, dual: FloatArray) -> FloatArray:
        """Return ∇R(v), where v minimises R(v) − ⟨dual, v⟩ over K: the Bregman projection."""

    @abstractmethod
    def contains(self, point: FloatArray) -> bool:
        """Return whether `point` is in K, up to rounding."""

    @abstractmethod
    def norm(self, point: FloatArray) -> float:
        """Return the norm of `point`."""

    @abstractmethod
    def dual_norm(self, dual: FloatArray) -> float:
        """Return the dual norm of `dual`."""

    def largest_gain(self, dual: FloatArray) -> float:
        """Return an upper bound on ⟨dual, u⟩/‖u‖ over u in K."""
        return self.dual_norm(dual)

    def variation(self, points: FloatArray) -> float:
        """Return the path length Σ ‖uₜ₊₁ − uₜ‖ of `points`, which has one row for each round."""
        return sum(self.norm(move) for move in np.diff(points, axis=0) if move.any())

    def shifting_bound(
        self, step: float, share: float, gradients: FloatArray, comparators: FloatArray
    ) -> float | None:
        """Return the paper's closed-form bound under fixed share, or `None` if none applies."""
        return None
