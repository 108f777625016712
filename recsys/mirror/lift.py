"""Collaborative filtering as matrix prediction (Hazan, Kale and Shalev-Shwartz, 2012).

An m × n matrix M becomes a positive semidefinite C of size N = 2(m + n), with tr C = 2‖M‖_* and
M[i,j] = ½⟨E, C⟩. If |M| ≤ 1, the diagonal of C is at most ½√max(m, n).
"""

import numpy as np

from recsys._utils.arrays import FloatArray


def lift(matrix: FloatArray) -> FloatArray:
    """Return C = diag(S₊, S₋), from the positive and negative parts of S = [[0, M], [Mᵀ, 0]].

    `matrix` has shape (m, n), and the result (2(m + n), 2(m + n)).
    """
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    positive, negative = np.vstack([left, right.T]), np.vstack([left, -right.T])
    zeros = np.zeros_like(positive)
    vectors = np.block([[positive, zeros], [zeros, negative]])
    return (vectors * np.tile(values / 2, 2)) @ vectors.T


def reader(shape: tuple[int, int], user: int, item: int) -> FloatArray:
    """Return ½E, whose inner product with a lifted matrix of `shape` is the entry (user, item)."""
    half = np.zeros((sum(shape), sum(shape)))
    half[user, shape[0] + item] = half[shape[0] + item, user] = 0.5
    zeros = np.zeros_like(half)
    return np.block([[half, zeros], [zeros, -half]])
