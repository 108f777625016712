"""Euclidean projection of a dense matrix onto the trace-norm ball."""

import numpy as np

from recsys._utils.arrays import FloatArray


def project_onto_trace_ball(matrix: FloatArray, radius: float) -> FloatArray:
    """Return the matrix W with ‖W‖_* ≤ `radius` that minimises ‖W − matrix‖_F.

    The singular values are soft-thresholded. They are computed from the smaller Gram matrix, so
    a value below 1e-8 of the largest is not resolved.

    Args:
        matrix: A matrix of shape (m, n).
        radius: The bound on the trace norm.

    Returns:
        The projection, of shape (m, n).
    """
    if matrix.shape[0] > matrix.shape[1]:
        return project_onto_trace_ball(matrix.T, radius).T
    return project_with_basis(matrix, radius)[0]


def project_with_basis(
    wide: FloatArray, radius: float, extra_count: int = 0
) -> tuple[FloatArray, FloatArray]:
    """Project `wide`, of shape (m, n) with m ≤ n, and also return its leading singular vectors.

    Returns:
        The projection, and the first rank + `extra_count` left singular vectors of `wide` as the
        rows of a matrix, where rank is that of the projection.
    """
    eigenvalues, vectors = np.linalg.eigh(wide @ wide.T)
    values = np.sqrt(np.maximum(eigenvalues, 0))
    threshold = max(0.0, compute_simplex_threshold(values, radius))
    is_kept = values > threshold
    basis = vectors.T[::-1][: np.count_nonzero(is_kept) + extra_count].copy()
    if threshold == 0:
        return wide.copy(), basis
    vectors = vectors[:, is_kept]
    return (vectors * (1 - threshold / values[is_kept])) @ (vectors.T @ wide), basis


def compute_simplex_threshold(ascending_values: FloatArray, total: float) -> float:
    """Return the θ with Σ max(s − θ, 0) = `total`, where the sum is over the values s."""
    excess = np.cumsum(ascending_values[::-1]) - total
    return float(np.max(excess / np.arange(1, len(excess) + 1)))
