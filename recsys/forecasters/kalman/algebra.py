"""SIMD products and inverses of float32 matrices with 16 columns."""

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import VECTOR_WIDTH, Vector, broadcast_scalar, load_vector, store_vector
from recsys._utils.arrays import Float32Array

_IDENTITY = np.eye(VECTOR_WIDTH, dtype=np.float32)
_SWEEP_MASKS = 1 - _IDENTITY.reshape(4, 4, VECTOR_WIDTH).sum(axis=1)
# Keeps a nearly singular Gram matrix positive definite. Summing 4,096 blocks of ratings can cause
# a relative error of 1.2e-4 in each entry, and 16 times that in an eigenvalue.
_DIAGONAL_INFLATION = 0.003


@kernel_helper
def add_to_row(matrix: Float32Array, row: int, vector: Vector) -> None:
    store_vector(matrix, row, load_vector(matrix, row) + vector)


@kernel_helper
def clear_rows(matrix: Float32Array, row_count: int) -> None:
    for row in range(row_count):
        store_vector(matrix, row, broadcast_scalar(0))


@kernel_helper
def combine_rows(
    matrix: Float32Array, weights: Float32Array, row_count: int = VECTOR_WIDTH
) -> Vector:
    """Return Σ weights[k] · matrix[k] over an even number of rows."""
    even_sum = odd_sum = broadcast_scalar(0)
    for k in range(0, row_count, 2):
        even_sum = even_sum + load_vector(matrix, k) * weights[k]
        odd_sum = odd_sum + load_vector(matrix, k + 1) * weights[k + 1]
    return even_sum + odd_sum


@kernel_helper
def add_outer_product(matrix: Float32Array, left: Float32Array, right: Vector) -> None:
    for k in range(len(matrix)):
        add_to_row(matrix, k, right * left[k])


@kernel_helper
def add_matrix_product(
    matrix: Float32Array,
    size: int,
    left: Float32Array,
    right: Float32Array,
    column: int,
    row_count: int,
) -> None:
    """Add left[:row_count, :size]ᵀ · (vector `column` of each row of `right`) to `matrix`.

    `size` must be a multiple of 4.
    """
    stride = right.shape[1] // VECTOR_WIDTH
    for k in range(0, size, 4):
        # Four independent accumulators hide the latency of a fused multiply-add.
        a = b = c = d = broadcast_scalar(0)
        for row in range(row_count):
            vector = load_vector(right, row * stride + column)
            a, b = a + vector * left[row, k], b + vector * left[row, k + 1]
            c, d = c + vector * left[row, k + 2], d + vector * left[row, k + 3]
        add_to_row(matrix, k, a)
        add_to_row(matrix, k + 1, b)
        add_to_row(matrix, k + 2, c)
        add_to_row(matrix, k + 3, d)


@kernel_helper
def compute_inverse_root(value: float) -> np.float32:
    """Return 1 / √value. The root and the reciprocal are independent, so they overlap in time."""
    return np.sqrt(np.float32(value)) * (np.float32(1) / np.float32(value))


@kernel_helper
def _sweep_four_pivots(matrix: Float32Array, k: int, scratch: Float32Array) -> None:
    """Apply the symmetric sweep operator to pivots k to k + 3.

    Let L Lᵀ be their diagonal block, and W their rows with that block replaced by −I. The sweep
    clears their rows and columns, and subtracts RᵀR, where R = L⁻¹ W.
    """
    s0 = compute_inverse_root(matrix[k, k])
    l10, l20, l30 = matrix[k, k + 1] * s0, matrix[k, k + 2] * s0, matrix[k, k + 3] * s0
    s1 = compute_inverse_root(matrix[k + 1, k + 1] - l10 * l10)
    l21, l31 = (matrix[k + 1, k + 2] - l20 * l10) * s1, (matrix[k + 1, k + 3] - l30 * l10) * s1
    s2 = compute_inverse_root(matrix[k + 2, k + 2] - l20 * l20 - l21 * l21)
    l32 = (matrix[k + 2, k + 3] - l30 * l20 - l31 * l21) * s2
    s3 = compute_inverse_root(matrix[k + 3, k + 3] - l30 * l30 - l31 * l31 - l32 * l32)
    mask = load_vector(_SWEEP_MASKS, k // 4)
    for row in range(4):
        pivot_row = load_vector(matrix, k + row) * mask - load_vector(_IDENTITY, k + row)
        store_vector(scratch, row, pivot_row)
        store_vector(matrix, k + row, broadcast_scalar(0))
    r0 = load_vector(scratch, 0) * s0
    r1 = (load_vector(scratch, 1) - r0 * l10) * s1
    r2 = (load_vector(scratch, 2) - r0 * l20 - r1 * l21) * s2
    r3 = (load_vector(scratch, 3) - r0 * l30 - r1 * l31 - r2 * l32) * s3
    for row, vector in enumerate((r0, r1, r2, r3)):
        store_vector(scratch, row, vector)
    # The rows that the next sweep needs are updated first.
    for step in range(VECTOR_WIDTH):
        row = (k + 4 + step) % VECTOR_WIDTH
        vector = r0 * scratch[0, row] + r1 * scratch[1, row]
        vector = vector + r2 * scratch[2, row] + r3 * scratch[3, row]
        store_vector(matrix, row, load_vector(matrix, row) * mask - vector)


@kernel_helper
def invert_matrix(matrix: Float32Array, ridge: Vector, scale: float, scratch: Float32Array) -> None:
    """Overwrite a 16 × 16 Gram matrix G with scale · (G + diag ridge)⁻¹, exactly symmetric."""
    # Whole rows are written, because a vector load stalls after a scalar store.
    for k in range(VECTOR_WIDTH):
        row = load_vector(matrix, k)
        diagonal = row * _DIAGONAL_INFLATION + ridge * (1 + _DIAGONAL_INFLATION)
        store_vector(matrix, k, row + diagonal * load_vector(_IDENTITY, k))
    for k in range(0, VECTOR_WIDTH, 4):
        _sweep_four_pivots(matrix, k, scratch)
    # Sweeping every pivot gives the negated inverse.
    for k in range(VECTOR_WIDTH):
        store_vector(matrix, k, load_vector(matrix, k) * -scale)


@kernel_helper
def factorize_cholesky(matrix: Float32Array, size: int, min_pivot: float) -> bool:
    """Overwrite the upper triangle of matrix[:size, :size] with U, where UᵀU is that matrix.

    The row length must be a multiple of 16. Entries outside that triangle may be overwritten.
    Returns false, with no usable result, if rounding errors take a pivot below `min_pivot`.
    """
    block_count = (size + VECTOR_WIDTH - 1) // VECTOR_WIDTH
    for k in range(size):
        pivot_row = matrix[k]
        if not pivot_row[k] >= min_pivot:
            return False
        scale = np.float32(1) / np.sqrt(pivot_row[k])
        for block in range(k // VECTOR_WIDTH, block_count):
            store_vector(pivot_row, block, load_vector(pivot_row, block) * scale)
        for row in range(k + 1, size):
            multiplier = -pivot_row[row]
            for block in range(row // VECTOR_WIDTH, block_count):
                add_to_row(matrix[row], block, load_vector(pivot_row, block) * multiplier)
    return True


@kernel_helper
def solve_lower(factor: Float32Array, size: int, values: Float32Array) -> None:
    """Overwrite the first `size` rows of `values` with U⁻ᵀ · values, where U is `factor`."""
    for k in range(size):
        solved = load_vector(values, k) * (np.float32(1) / factor[k, k])
        store_vector(values, k, solved)
        for row in range(k + 1, size):
            add_to_row(values, row, solved * -factor[k, row])


@kernel_helper
def solve_upper(factor: Float32Array, size: int, values: Float32Array) -> None:
    """Overwrite the first `size` rows of `values` with U⁻¹ · values, where U is `factor`."""
    for k in range(size - 1, -1, -1):
        solved = load_vector(values, k) * (np.float32(1) / factor[k, k])
        store_vector(values, k, solved)
        for row in range(k):
            add_to_row(values, row, solved * -factor[row, k])
