"""The inner iteration of `NativeBox`, which certifies the resulting point separately."""

import math

import numpy as np

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray

_HISTORY_SIZE = 6
_RELAXATION = 1.5
# An extrapolation is reverted if it increases the residual by more than this factor.
_MAX_RESIDUAL_GROWTH = 1.5
# Far from the solution the residual is nearly constant, so an unregularised extrapolation diverges.
_RIDGE_FACTOR = 1e-6


@kernel
def run_douglas_rachford(
    point: FloatArray,
    scaled_labels: FloatArray,
    basis: FloatArray,
    trace_bound: float,
    target_residual: float,
    max_iterations: int,
) -> int:
    """Update the point X in place by Douglas–Rachford steps with Anderson acceleration.

        W = projection of X on the ball,   X += λ·(clip(2W − X + scaled_labels, −1, 1) − W)

    W has low rank, so it is computed in the span of `basis`, whose rows track the top left singular
    vectors of X. Stops at the residual norm `target_residual`, and returns the iteration count.
    """
    size = point.size
    x, flat_labels = point.reshape(size), scaled_labels.reshape(size)
    residual, image = np.zeros(size), np.zeros(size)
    residual_changes = np.zeros((_HISTORY_SIZE, size))
    image_changes = np.zeros((_HISTORY_SIZE, size))
    gram = np.zeros((_HISTORY_SIZE, _HISTORY_SIZE))
    history_count, previous_norm = -1, math.inf
    for iteration in range(max_iterations):
        w = _project_in_span(point, basis, trace_bound).reshape(size)
        squared_norm = 0.0
        for c in range(size):
            squared_norm += (min(max(2 * w[c] - x[c] + flat_labels[c], -1.0), 1.0) - w[c]) ** 2
        norm = math.sqrt(squared_norm)
        if norm <= target_residual:
            return iteration + 1
        if history_count > 0 and not norm <= _MAX_RESIDUAL_GROWTH * previous_norm:
            for c in range(size):
                x[c] = image[c]
            history_count = -1
            continue
        previous_norm = norm
        slot = max(history_count, 0) % _HISTORY_SIZE
        for c in range(size):
            change = min(max(2 * w[c] - x[c] + flat_labels[c], -1.0), 1.0) - w[c]
            x[c] += _RELAXATION * change
            residual_changes[slot, c], residual[c] = change - residual[c], change
            image_changes[slot, c], image[c] = x[c] - image[c], x[c]
        history_count += 1
        history_size = min(history_count, _HISTORY_SIZE)
        if history_size > 0:
            ridge = _RIDGE_FACTOR * (
                np.dot(image_changes[slot], image_changes[slot]) + squared_norm
            )
            weights = _compute_anderson_weights(
                residual_changes[:history_size], residual, gram, slot, ridge
            )
            for k in range(history_size):
                for c in range(size):
                    x[c] -= weights[k] * image_changes[k, c]
    for c in range(size):
        x[c] = image[c]
    return max_iterations


@kernel
def _compute_anderson_weights(
    changes: FloatArray, residual: FloatArray, gram: FloatArray, newest_index: int, ridge: float
) -> FloatArray:
    """Return the ridge regression of `residual` on `changes`, and update their Gram matrix."""
    history_size = len(changes)
    system = np.empty((history_size, history_size + 1))
    for k in range(history_size):
        newest_product = residual_product = 0.0
        for c in range(len(residual)):
            newest_product += changes[k, c] * changes[newest_index, c]
            residual_product += changes[k, c] * residual[c]
        gram[k, newest_index] = gram[newest_index, k] = newest_product
        system[k, history_size] = residual_product
    gram[newest_index, newest_index] += ridge
    for k in range(history_size):
        for other in range(history_size):
            system[k, other] = gram[k, other]
    for k in range(history_size):
        for other in range(history_size):
            if other != k:
                factor = system[other, k] / system[k, k]
                for c in range(k, history_size + 1):
                    system[other, c] -= factor * system[k, c]
    weights = np.empty(history_size)
    for k in range(history_size):
        weights[k] = system[k, history_size] / system[k, k]
    return weights


@kernel
def _project_in_span(point: FloatArray, basis: FloatArray, trace_bound: float) -> FloatArray:
    """Apply one subspace iteration to `basis`, and project `point` on the ball within its span."""
    if len(basis) < len(point):
        _orthonormalize_rows(np.dot(np.dot(basis, point), point.T), basis)
    reduced = np.dot(basis, point)
    eigenvalues, eigenvectors = np.linalg.eigh(np.dot(reduced, reduced.T))
    rank = len(eigenvalues)
    threshold, excess = 0.0, -trace_bound
    for k in range(rank):
        excess += math.sqrt(max(eigenvalues[rank - 1 - k], 0.0))
        threshold = max(threshold, excess / (k + 1))
    shrinkage = np.zeros((rank, rank))
    for k in range(rank):
        if eigenvalues[k] > threshold**2:
            factor = 1 - threshold / math.sqrt(eigenvalues[k])
            for i in range(rank):
                for j in range(rank):
                    shrinkage[i, j] += factor * eigenvectors[i, k] * eigenvectors[j, k]
    return np.dot(np.dot(shrinkage, basis).T, reduced)


@kernel
def _orthonormalize_rows(rows: FloatArray, basis: FloatArray) -> None:
    """Write the Gram–Schmidt basis of `rows` to `basis`. A linearly dependent row becomes 0."""
    for k in range(len(rows)):
        initial_square = np.dot(rows[k], rows[k])
        for earlier in range(k):
            coefficient = 0.0
            for c in range(rows.shape[1]):
                coefficient += rows[k, c] * basis[earlier, c]
            for c in range(rows.shape[1]):
                rows[k, c] -= coefficient * basis[earlier, c]
        final_square = np.dot(rows[k], rows[k])
        scale = 1 / math.sqrt(final_square) if final_square > 1e-16 * initial_square else 0.0
        for c in range(rows.shape[1]):
            basis[k, c] = scale * rows[k, c]
