"""Regret of a recorded run against moving comparators, and its bounds."""

from collections.abc import Callable, Iterable
from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray
from recsys.errors import InputError
from recsys.mirror.descent import TwistedMirrorDescent

RoundLoss = Callable[[FloatArray], tuple[float, FloatArray]]
"""A convex loss: its value at a point, and a subgradient there."""


def linear(gradient: ArrayLike) -> RoundLoss:
    """Return the linear loss w ↦ ⟨gradient, w⟩."""
    slope = np.asarray(gradient, np.float64)

    def evaluate_loss(point: FloatArray) -> tuple[float, FloatArray]:
        if point.shape != slope.shape:
            raise InputError(f"expected a gradient of shape {point.shape}; got {slope.shape}")
        return float(np.vdot(slope, point)), slope

    return evaluate_loss


class Run:
    """Plays a sequence of losses on a descent, and records every round.

    In its methods, `comparators` is one point of the decision set or one point for each round, and
    an interval is `start ≤ t < stop`, counted from 0.

    Args:
        descent: The algorithm, which is updated in place.
        losses: Functions from a point to the loss and a subgradient there.

    Attributes:
        points: The predictions, with one row for each round.
        losses: The losses, of shape (rounds,).
        gradients: The subgradients, with one row for each round.

    Raises:
        InputError: `losses` is empty. Methods raise it for an invalid interval or comparator.
    """

    def __init__(self, descent: TwistedMirrorDescent, losses: Iterable[RoundLoss]) -> None:
        self._geometry, self._step = descent.geometry, descent.step
        self._functions = list(losses)
        if not self._functions:
            raise InputError("losses must contain at least one loss; got none")
        self._states = [copy(descent)]
        values, gradients = [], []
        for loss in self._functions:
            value, gradient = loss(descent.point)
            descent.update(gradient)
            values.append(value)
            gradients.append(np.array(gradient, np.float64))
            self._states.append(copy(descent))
        self.points: FloatArray = np.array([state.point for state in self._states[:-1]])
        self.losses: FloatArray = np.array(values, np.float64)
        self.gradients: FloatArray = np.array(gradients)

    def regret(self, comparators: ArrayLike, start: int = 0, stop: int | None = None) -> float:
        """Return Σ ℓₜ(wₜ) − ℓₜ(uₜ) over the interval."""
        path, rounds = (
            self._broadcast_comparators(comparators),
            self._validate_interval(start, stop),
        )
        return float(sum(self.losses[t] - self._functions[t](path[t])[0] for t in rounds))

    def shifting_bound(self, comparators: ArrayLike) -> float | None:
        """Return the geometry's closed-form bound, or `None` if its assumptions do not hold."""
        first, path = self._states[0], self._broadcast_comparators(comparators)
        if first.twist or not np.array_equal(first.point, self._geometry.centre):
            return None
        return self._geometry.shifting_bound(self._step, first.share, self.gradients, path)

    def interval_bound(
        self, comparators: ArrayLike, start: int = 0, stop: int | None = None
    ) -> float:
        """Theorem 3 on [q, s], with Lₜ, Mₜ and Nₜ measured, so that it holds for any twist.

        η·regret ≤ D(u_q, w_q) − D(u_s, w_{s+1}) + R(u_s) − R(u_q)
                   + Σ Lₜ + Mₜ‖uₜ‖ + Nₜ‖uₜ − uₜ₊₁‖ + D(wₜ, ṽₜ₊₁) − D(vₜ₊₁, ṽₜ₊₁)
        """
        path, rounds = (
            self._broadcast_comparators(comparators),
            self._validate_interval(start, stop),
        )
        first, last = self._states[rounds[0]], self._states[rounds[-1] + 1]
        total = self._compute_divergence_from_zero(first.point, first.dual)
        total -= self._compute_divergence_from_zero(last.point, last.dual)
        total += float(np.vdot(last.dual, path[rounds[-1]]) - np.vdot(first.dual, path[rounds[0]]))
        for t in rounds:
            next_comparator = path[min(t + 1, rounds[-1])]
            total += self._compute_stability(t) + self._compute_tracking_cost(
                t, path[t], next_comparator
            )
        return total / self._step

    def _compute_divergence_from_zero(self, point: FloatArray, dual: FloatArray) -> float:
        """D(0, w), which is also D(u, w) − R(u) + ⟨∇R(w), u⟩ for every u."""
        return float(np.vdot(dual, point)) - self._geometry.potential(point)

    def _compute_stability(self, t: int) -> float:
        """D(w, ṽ) − D(v, ṽ), where ṽ is the step before its projection."""
        before, projected = self._states[t], self._states[t + 1].untwisted_point
        unprojected = before.dual - self._step * self.gradients[t]
        potential_decrease = self._geometry.potential(before.point) - self._geometry.potential(
            projected
        )
        return potential_decrease - float(np.vdot(unprojected, before.point - projected))

    def _compute_tracking_cost(
        self, t: int, comparator: FloatArray, next_comparator: FloatArray
    ) -> float:
        """Lₜ + Mₜ‖uₜ‖ + Nₜ‖uₜ − uₜ₊₁‖."""
        geometry, after = self._geometry, self._states[t + 1]
        added_mass = self._compute_divergence_from_zero(after.point, after.dual)
        added_mass -= self._compute_divergence_from_zero(
            after.untwisted_point, after.untwisted_dual
        )
        decay_term = geometry.largest_gain(after.untwisted_dual - after.dual)
        movement = geometry.norm(comparator - next_comparator)
        movement_term = geometry.dual_norm(after.dual) * movement if movement else 0.0
        return added_mass + decay_term * geometry.norm(comparator) + movement_term

    def _validate_interval(self, start: int, stop: int | None) -> range:
        length = len(self.losses)
        stop = length if stop is None else stop
        if not 0 <= start < stop <= length:
            raise InputError(f"expected 0 <= start < stop <= {length}; got {start=}, {stop=}")
        return range(start, stop)

    def _broadcast_comparators(self, comparators: ArrayLike) -> FloatArray:
        path, shape = np.asarray(comparators, np.float64), self.points.shape
        if path.shape not in (shape, shape[1:]):
            raise InputError(
                f"expected comparators of shape {shape} or {shape[1:]}; got {path.shape}"
            )
        path = np.broadcast_to(path, shape)
        for t, point in enumerate(path):
            is_new = t == 0 or not np.array_equal(point, path[t - 1])
            if is_new and not (np.isfinite(point).all() and self._geometry.contains(point)):
                raise InputError(f"the comparator of round {t} is outside the decision set")
        return path
