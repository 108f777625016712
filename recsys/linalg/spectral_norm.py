"""The largest singular value of a sparse matrix: an estimate from below, and bounds from above."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.linalg.lapack import dpotrf
from scipy.sparse import csr_array

from recsys._jit.compile import kernel
from recsys._utils.arrays import Float32Array, FloatArray, IndexArray
from recsys._utils.parallel import choose_thread_count, map_parallel
from recsys._utils.random import create_keyed_generator

FAILURE_PROBABILITY = 1e-9
"""An upper limit on the probability that one bound that is not `proved` is wrong."""

MAX_GRAM_PRODUCTS = 4e9
"""The largest sum of squared row counts for which a Gram matrix is computed."""

_MAX_GRAM_SIZE = 4096
_ESTIMATE_STEPS = 30
_MAX_STEPS = 400
# The cost of a proof does not depend on the slack, provided the first estimate is within it.
_PROVED_SLACK = 5e-4
_MIN_ENTRIES_PER_THREAD = 500_000
_EPSILON = float(np.finfo(np.float64).eps)


class CertifiedBound(NamedTuple):
    """A bound that is proved, or else holds except with `FAILURE_PROBABILITY`."""

    value: float
    proved: bool


def estimate_norm(matrix: csr_array, steps: int = _ESTIMATE_STEPS) -> float:
    """Return a Lanczos estimate of ‖matrix‖₂ from below. It is not an upper bound."""
    return _run_lanczos(matrix, steps, "norm estimate")


def bound_norm(matrix: csr_array, slack: float) -> CertifiedBound:
    """Return an upper bound on ‖matrix‖₂, aiming for a relative excess of at most `slack`.

    The cost is lowest if `matrix` is tall. Duplicate entries are summed.
    """
    products = np.square(np.diff(matrix.indptr), dtype=np.float64).sum()
    if matrix.shape[1] <= _MAX_GRAM_SIZE and products <= MAX_GRAM_PRODUCTS:
        return CertifiedBound(compute_proved_bound(matrix, min(slack, _PROVED_SLACK)), proved=True)
    return CertifiedBound(compute_probabilistic_bound(matrix, slack), proved=False)


def compute_upper_gram(matrix: csr_array) -> FloatArray:
    """Return the upper triangle of MᵀM as a dense matrix, with zeros below the diagonal."""
    gram = np.zeros((matrix.shape[1], matrix.shape[1]))
    by_row = matrix.copy()
    by_row.data = by_row.data.astype(np.float64)
    by_row.sum_duplicates()
    by_column = by_row.tocsc()
    _add_gram(
        gram, (by_row.indptr, by_row.indices, by_row.data), (by_column.indptr, by_column.indices)
    )
    return gram


def compute_proved_bound(matrix: csr_array, slack: float) -> float:
    """Return an s such that s²I − MᵀM has a Cholesky factor, which proves that ‖M‖₂ ≤ s."""
    size = matrix.shape[1]
    gram = compute_upper_gram(matrix)
    np.negative(gram, out=gram)
    diagonal = -gram.diagonal()
    if not diagonal.any():
        return 0.0
    estimate = estimate_norm(matrix, 2 * _ESTIMATE_STEPS)
    square = max(estimate**2, float(diagonal.max()))
    while math.isfinite(square):
        square *= (1 + slack) ** 2
        np.fill_diagonal(gram, square - diagonal)
        if dpotrf(gram.T, lower=True, clean=False)[1] == 0:
            # Covers the rounding of the Gram matrix and of its factorisation.
            return math.sqrt(square * (1 + _EPSILON * size * (size + matrix.shape[0])))
        slack *= 2
    return math.inf


def compute_probabilistic_bound(matrix: csr_array, slack: float) -> float:
    """Return a Lanczos estimate from a random start, increased by its probabilistic error bound.

    After k steps on an n×n positive semidefinite matrix, the estimate is below (1 − ε) times the
    top eigenvalue with probability at most 1.648·√n·exp(−√ε·(2k − 1)), whatever the spectrum
    (Kuczyński and Woźniakowski, 1992).
    """
    exponent = math.log(1.648 * math.sqrt(matrix.shape[1]) / FAILURE_PROBABILITY)
    required_steps = math.ceil((exponent / math.sqrt(1 - (1 + slack) ** -2) + 1) / 2)
    steps = min(max(required_steps, _ESTIMATE_STEPS), _MAX_STEPS)
    relative_error = (exponent / (2 * steps - 1)) ** 2
    return _run_lanczos(matrix, steps, "norm bound") / math.sqrt(1 - relative_error)


def _run_lanczos(matrix: csr_array, steps: int, purpose: str) -> float:
    """Return the square root of the top Ritz value of MᵀM, with full reorthogonalisation."""
    size = matrix.shape[1]
    basis = np.empty((min(steps, size), size))
    vector = create_keyed_generator(0, purpose).normal(size=size)
    length = float(np.linalg.norm(vector))
    diagonal, off_diagonal = [], []
    for step in range(len(basis)):
        basis[step] = vector / length
        vector = _multiply_by_gram(matrix, basis[step])
        diagonal.append(float(vector @ basis[step]))
        for previous in (basis[max(step - 1, 0) : step + 1], basis[: step + 1]):
            vector -= (previous @ vector) @ previous
        length = float(np.linalg.norm(vector))
        off_diagonal.append(length)
        if length <= 1e-12 * max(diagonal):
            break
    return math.sqrt(max(eigvalsh_tridiagonal(diagonal, off_diagonal[:-1])[-1], 0.0))


def _multiply_by_gram(matrix: csr_array, vector: FloatArray) -> FloatArray:
    """Return Mᵀ(M·vector), in one pass over M."""
    thread_count = choose_thread_count(matrix.nnz, _MIN_ENTRIES_PER_THREAD)
    boundaries = np.searchsorted(
        matrix.indptr,
        (np.arange(thread_count + 1) * matrix.nnz // thread_count).astype(matrix.indptr.dtype),
    )
    parts = [matrix.indptr[first : last + 1] for first, last in pairwise(boundaries)]
    partial_products = map_parallel(
        lambda part: _multiply_rows_by_gram(part, matrix.indices, matrix.data, vector), parts
    )
    return np.sum(partial_products, axis=0)


@kernel
def _multiply_rows_by_gram(
    starts: IndexArray, columns: IndexArray, values: Float32Array, vector: FloatArray
) -> FloatArray:
    product = np.zeros(len(vector))
    for row in range(len(starts) - 1):
        first, last = np.uint64(starts[row]), np.uint64(starts[row + 1])
        total = 0.0
        for t in range(first, last):
            total += values[t] * vector[np.uint32(columns[t])]
        for t in range(first, last):
            product[np.uint32(columns[t])] += total * values[t]
    return product


@kernel
def _add_gram(
    gram: FloatArray,
    by_row: tuple[IndexArray, IndexArray, FloatArray],
    by_column: tuple[IndexArray, IndexArray],
) -> None:
    """Add the upper triangle of MᵀM to `gram`, given M in canonical CSR and its CSC pattern.

    One row of `gram` is completed at a time, so it stays in the cache.
    """
    row_starts, columns, values = by_row
    column_starts, rows = by_column
    cursors = row_starts.copy()
    for column in range(len(gram)):
        for index in range(column_starts[column], column_starts[column + 1]):
            row = rows[index]
            value = values[cursors[row]]
            for t in range(np.uint64(cursors[row]), np.uint64(row_starts[row + 1])):
                gram[np.uint32(column), np.uint32(columns[t])] += value * values[t]
            cursors[row] += 1
