"""The spectral norm of a fixed matrix plus noise, in the limit of large matrices."""

import math

import numpy as np

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray

_BISECTION_STEPS = 60


@kernel
def estimate_noisy_norm(
    squares: FloatArray, counts: FloatArray, row_count: int, column_count: int, variance: float
) -> tuple[float, float, FloatArray]:
    """Estimate Φ = E‖S + N‖₂, where the m × n matrix N has independent entries of variance v.

    S has the squared singular value `squares[k]` `counts[k]` times, K = min(m, n) in all. With
    g = Σ 1/(μ − s²), gₘ = g + (m − K)/μ and gₙ = g + (n − K)/μ:

        Φ = min over μ > s₁² of √(μ (1 + v·gₘ)(1 + v·gₙ))

    Returns:
        Φ, the minimiser μ, and for each s the gain w with ∇Φ = U diag(w·s) Vᵀ.
    """
    max_square = squares.max()
    min_side = min(row_count, column_count)
    # Bisect on log(μ − s₁²) for the zero of the derivative of log Φ².
    high = math.log(4 * (max_square + variance * (row_count + column_count)))
    low = high - 32.0
    mu = row_factor = column_factor = 0.0
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        mu = max_square + math.exp(middle)
        g = g_decay = 0.0
        for k in range(len(squares)):
            g += counts[k] / (mu - squares[k])
            g_decay += counts[k] / (mu - squares[k]) ** 2
        row_factor = 1 + variance * (g + (row_count - min_side) / mu)
        column_factor = 1 + variance * (g + (column_count - min_side) / mu)
        row_decay = (g_decay + (row_count - min_side) / mu**2) / row_factor
        column_decay = (g_decay + (column_count - min_side) / mu**2) / column_factor
        if variance * (row_decay + column_decay) > 1 / mu:
            low = middle
        else:
            high = middle
    norm = math.sqrt(mu * row_factor * column_factor)
    gains = np.empty(len(squares))
    for k in range(len(squares)):
        gains[k] = norm * variance * (1 / row_factor + 1 / column_factor) / (mu - squares[k]) ** 2
    return norm, mu, gains
