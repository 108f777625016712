"""Limited-memory BFGS with a diagonal preconditioner, in the precision of its start.

SciPy's implementation has neither float32 nor a preconditioner, and its overhead exceeds the cost
of the objective here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray, allocate_aligned_zeros
from recsys._utils.parallel import choose_thread_count, map_parallel
from recsys.batch.low_rank import RealArray

_SUFFICIENT_DECREASE = 1e-4
_MIN_STEP_LENGTH = 1e-4
_MIN_ENTRIES_PER_THREAD = 500_000

Objective = Callable[[RealArray, RealArray], float]
"""Returns the value at its first argument, and writes the gradient to its second."""


def minimize_lbfgs(
    objective: Objective, start: RealArray, preconditioner: RealArray, step_count: int
) -> RealArray:
    """Return the point after `step_count` steps, or fewer if rounding prevents further descent.

    The memory holds two pairs of a step s and a gradient change y; more pairs cost more time than
    they save. The last call of `objective` is at the returned point.

    Args:
        objective: The function to minimise.
        start: The initial point, of shape (n,). It is not modified.
        preconditioner: The approximate inverse of the Hessian's diagonal, of shape (n,).
        step_count: The maximum number of steps.
    """
    point, trial, gradient, old_step, old_change, step, change = (
        allocate_aligned_zeros(len(start), start.dtype) for _ in range(7)
    )
    point[:] = start
    value = objective(point, gradient)
    products, scale = np.zeros(10), 0.5
    for _ in range(step_count):
        coefficients = _compute_coefficients(products, scale).astype(start.dtype)
        memory = old_step, old_change, step, change
        derivative = _sum_over_slices(
            _compute_step, (point, trial, gradient, preconditioner, *memory), coefficients
        )
        # The arrays of the oldest pair are reused for the new step and the trial gradient.
        old_step, old_change, step, trial_gradient = step, change, old_step, old_change

        length = 1.0
        while True:
            with np.errstate(over="ignore", invalid="ignore"):  # Backtracking handles overflow.
                trial_value = objective(trial, trial_gradient)
            if trial_value < value + _SUFFICIENT_DECREASE * min(derivative, 0.0):
                break
            if length < _MIN_STEP_LENGTH or not value + derivative < value:
                objective(point, gradient)
                return point
            shrink = max(0.1, min(0.5, derivative / (2 * (value - trial_value + derivative))))
            step *= shrink
            np.add(point, step, out=trial)
            derivative, length = derivative * shrink, length * shrink

        point, trial, value = trial, point, trial_value
        gradient, change = trial_gradient, gradient
        products = _sum_over_slices(
            _compute_inner_products, (gradient, preconditioner, old_step, old_change, step, change)
        )
        if products[0] > 0:
            scale = products[0] / products[1]
    return point


def _sum_over_slices(
    function: Callable[..., Any], arrays: tuple[RealArray, ...], *shared: RealArray
) -> Any:
    """Apply `function` to equal slices of `arrays` in parallel, and sum the results."""
    size = arrays[0].size
    length = -(-size // choose_thread_count(size, _MIN_ENTRIES_PER_THREAD)) or 1

    def process_slice(start: int) -> Any:
        return function(*(array[start : start + length] for array in arrays), *shared)

    return sum(map_parallel(process_slice, range(0, size or 1, length)))


def _compute_coefficients(products: FloatArray, scale: float) -> FloatArray:
    """Return the coefficients of Dg, Dy₁, Dy₂, s₁ and s₂ in the next step. Pair 2 is newer.

    This is Nocedal and Wright's Algorithm 7.4 on inner products alone, so that large arrays are
    read only twice a step. A pair without positive curvature is skipped.
    """
    s2_y2, y2_y2, s2_g, y2_g, s1_y1, y1_y1, s1_g, y1_g, s1_y2, y1_y2 = products.tolist()
    inverse_1, inverse_2 = (1 / curvature if curvature > 0 else 0.0 for curvature in (s1_y1, s2_y2))
    alpha_2 = inverse_2 * s2_g
    alpha_1 = inverse_1 * (s1_g - alpha_2 * s1_y2)
    along_1 = alpha_1 - inverse_1 * scale * (y1_g - alpha_2 * y1_y2 - alpha_1 * y1_y1)
    beta_2 = inverse_2 * (scale * (y2_g - alpha_2 * y2_y2 - alpha_1 * y1_y2) + along_1 * s1_y2)
    return np.array([-scale, scale * alpha_1, scale * alpha_2, -along_1, beta_2 - alpha_2])


@kernel
def _compute_step(
    point: RealArray,
    trial: RealArray,
    g: RealArray,
    d: RealArray,
    s1: RealArray,
    y1: RealArray,
    s2: RealArray,
    y2: RealArray,
    coefficients: RealArray,
) -> float:
    """Write the next step over s₁, and point + step to `trial`. Return ⟨step, g⟩."""
    c_g, c_y1, c_y2, c_s1, c_s2 = coefficients
    derivative = 0.0
    for k in range(len(g)):
        step = d[k] * (c_g * g[k] + c_y1 * y1[k] + c_y2 * y2[k]) + c_s1 * s1[k] + c_s2 * s2[k]
        s1[k], trial[k] = step, point[k] + step
        derivative += step * g[k]
    return derivative


@kernel
def _compute_inner_products(
    g: RealArray, d: RealArray, s1: RealArray, y1: RealArray, s2: RealArray, y2: RealArray
) -> FloatArray:
    """Replace the previous gradient in y₂ by g − y₂, and return the inner products.

    A product that involves no s is weighted by the preconditioner D.
    """
    s2_y2 = y2_y2 = s2_g = y2_g = s1_y1 = y1_y1 = s1_g = y1_g = s1_y2 = y1_y2 = 0.0
    for k in range(len(g)):
        y2[k] = change = g[k] - y2[k]
        s2_y2 += s2[k] * change
        y2_y2 += d[k] * change * change
        s2_g += s2[k] * g[k]
        y2_g += d[k] * change * g[k]
        s1_y1 += s1[k] * y1[k]
        y1_y1 += d[k] * y1[k] * y1[k]
        s1_g += s1[k] * g[k]
        y1_g += d[k] * y1[k] * g[k]
        s1_y2 += s1[k] * change
        y1_y2 += d[k] * y1[k] * change
    return np.array([s2_y2, y2_y2, s2_g, y2_g, s1_y1, y1_y1, s1_g, y1_g, s1_y2, y1_y2])
