"""The probability simplex, and a compiled form of fixed share."""

import math

import numpy as np

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray
from recsys._utils.validation import require_positive
from recsys.mirror.geometry import FEASIBILITY_TOLERANCE, Geometry


class Simplex(Geometry):
    """Probability vectors over `size` experts, with R(w) = Σ w ln w − w and the 1-norm.

    Twisted mirror descent on it is fixed share (György and Szepesvári, 2016, Example 6).
    """

    def __init__(self, size: int) -> None:
        require_positive("size", size)
        self.centre = np.full(size, 1 / size)

    def potential(self, point: FloatArray) -> float:
        return compute_negative_entropy(point)

    def to_dual(self, point: FloatArray) -> FloatArray:
        return compute_finite_log(point)

    def from_dual(self, dual: FloatArray) -> FloatArray:
        return np.exp(dual)

    def project(self, dual: FloatArray) -> FloatArray:
        return dual - _normalize_weights(dual, np.empty_like(dual))

    def contains(self, point: FloatArray) -> bool:
        return bool(
            point.min() >= -FEASIBILITY_TOLERANCE and abs(point.sum() - 1) <= FEASIBILITY_TOLERANCE
        )

    def norm(self, point: FloatArray) -> float:
        return float(np.abs(point).sum())

    def dual_norm(self, dual: FloatArray) -> float:
        return float(np.abs(dual).max())

    def largest_gain(self, dual: FloatArray) -> float:
        return float(dual.max())

    def shifting_bound(
        self, step: float, share: float, gradients: FloatArray, comparators: FloatArray
    ) -> float | None:
        """[ln d + (T − m)·ln 1/(1 − α) + m·ln d/α]/η + (η/8)·Σ (max fₜ − min fₜ)².

        m = ½ Σ‖uₜ₊₁ − uₜ‖₁ counts the switches. Without a share, only m = 0 has a bound.
        """
        size, switches = len(self.centre), self.variation(comparators) / 2
        if switches and not share:
            return None
        distance = math.log(size) - (len(gradients) - switches) * math.log1p(-share)
        distance += switches * math.log(size / share) if switches else 0.0
        return distance / step + step * float(np.square(np.ptp(gradients, axis=1)).sum()) / 8


def compute_finite_log(weights: FloatArray) -> FloatArray:
    """Return ln(weights), clamped so that a weight of 0 gives a finite value."""
    return np.log(np.maximum(weights, np.finfo(np.float64).tiny))


def compute_negative_entropy(weights: FloatArray) -> float:
    return float(weights @ (compute_finite_log(weights) - 1))


@kernel
def _normalize_weights(dual: FloatArray, weights: FloatArray) -> float:
    """Fill `weights` with exp θ / Σ exp θ, and return ln Σ exp θ."""
    largest, total = dual[0], 0.0
    for k in range(len(dual)):
        largest = max(largest, dual[k])
    for k in range(len(dual)):
        weights[k] = math.exp(dual[k] - largest)
        total += weights[k]
    for k in range(len(dual)):
        weights[k] /= total
    return largest + math.log(total)


@kernel
def track_experts(weights: FloatArray, losses: FloatArray, step: float, share: float) -> FloatArray:
    """Run fixed share on `losses`, of shape (rounds, experts), for a `share` above 0.

    Updates `weights` in place, and returns their values before each round.
    """
    rounds, size = losses.shape
    history, dual = np.empty((rounds, size)), np.empty(size)
    for t in range(rounds):
        for k in range(size):
            history[t, k] = weights[k]
            dual[k] = math.log(weights[k]) - step * losses[t, k]
        _normalize_weights(dual, weights)
        for k in range(size):
            weights[k] += share * (1 / size - weights[k])
    return history
