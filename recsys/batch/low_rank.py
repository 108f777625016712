"""Fitted matrices in factored form."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse import csr_array

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.parallel import choose_thread_count, map_parallel
from recsys.linalg.subspace import compute_principal_axes

RealArray = NDArray[np.floating[Any]]
"""float32, or float64 where the tolerance requires it."""

_MIN_WORK_PER_THREAD = 3_000_000


@dataclass(frozen=True, eq=False)
class LowRankMatrix:
    """The m × n matrix W = left · diag(singular_values) · rightᵀ, of rank k.

    Attributes:
        left: Shape (m, k).
        singular_values: Shape (k,), positive and descending. Under a weighted trace norm they are
            the singular values of the weighted matrix.
        right: Shape (n, k).
    """

    left: FloatArray
    singular_values: FloatArray
    right: FloatArray

    @property
    def rank(self) -> int:
        """The number of singular values."""
        return len(self.singular_values)

    @property
    def trace_norm(self) -> float:
        """The sum of the singular values."""
        return float(self.singular_values.sum())

    def get_entries(self, users: ArrayLike, items: ArrayLike) -> FloatArray:
        """Return W[users, items] with broadcasting. An index outside the matrix gives 0."""
        rows, columns = np.broadcast_arrays(users, items)
        cells = [np.require(indices.ravel(), np.int32, ["C", "W"]) for indices in (rows, columns)]
        entries = np.zeros(rows.size)
        thread_count = choose_thread_count(rows.size * self.rank, _MIN_WORK_PER_THREAD)
        parts = [np.array_split(array, thread_count) for array in (entries, *cells)]
        map_parallel(lambda part: self._add_entries(*part), zip(*parts, strict=True))
        return entries.reshape(rows.shape)

    def scale(self, factor: float) -> Self:
        """Return `factor` · W, for a positive `factor`."""
        return replace(self, singular_values=self.singular_values * factor)

    def stack_factors(self, dtype: DTypeLike) -> RealArray:
        """Return [U; V], of shape (m + n, k), with W = UVᵀ and ½(‖U‖² + ‖V‖²) = ‖W‖_*."""
        factors: RealArray = np.concatenate([self.left, self.right], dtype=dtype)
        factors *= np.sqrt(self.singular_values).astype(dtype)
        return factors

    def _add_entries(self, entries: FloatArray, rows: IndexArray, columns: IndexArray) -> None:
        factors = map(np.ascontiguousarray, (self.left, self.singular_values, self.right))
        _add_low_rank_entries(entries, rows, columns, *factors)


@dataclass(frozen=True, eq=False)
class LowRankPlusSparseMatrix(LowRankMatrix):
    """W = left · diag(singular_values) · rightᵀ + sparse.

    `rank` and `singular_values` describe the low-rank term only.

    Attributes:
        sparse: Shape (m, n), with sorted indices and no duplicates.
        sparse_norm_bound: An upper bound on the trace norm of `sparse`.
    """

    sparse: csr_array
    sparse_norm_bound: float

    @property
    def trace_norm(self) -> float:
        """An upper bound on ‖W‖_*, by the triangle inequality."""
        return super().trace_norm + self.sparse_norm_bound

    def scale(self, factor: float) -> Self:
        return replace(
            super().scale(factor),
            sparse=self.sparse * factor,
            sparse_norm_bound=self.sparse_norm_bound * factor,
        )

    def _add_entries(self, entries: FloatArray, rows: IndexArray, columns: IndexArray) -> None:
        super()._add_entries(entries, rows, columns)
        sparse = self.sparse
        _add_sparse_entries(entries, rows, columns, sparse.indptr, sparse.indices, sparse.data)


def create_zero_matrix(shape: tuple[int, int]) -> LowRankMatrix:
    """Return the matrix of rank 0 with `shape`."""
    return LowRankMatrix(np.zeros((shape[0], 0)), np.zeros(0), np.zeros((shape[1], 0)))


def decompose_factors(factors: RealArray, row_count: int, weights: FloatArray) -> LowRankMatrix:
    """Return the weighted singular value decomposition of UVᵀ, from two k × k Gram matrices.

    Args:
        factors: [U; V], of shape (m + n, k).
        row_count: m.
        weights: The weight of each row and then of each column, of shape (m + n,).
    """
    zero = create_zero_matrix((row_count, len(factors) - row_count))
    if not factors[row_count:].any():
        return zero
    root_weights = np.sqrt(weights)[:, None]
    left, right = factors[:row_count].astype(np.float64), factors[row_count:].astype(np.float64)
    norms, axes = compute_principal_axes(right * root_weights[row_count:])
    norms, axes = norms[norms > 0], axes[:, norms > 0]
    if len(norms) == 0:
        return zero
    left = left @ (axes * norms)
    values, rotation = compute_principal_axes(left * root_weights[:row_count])
    values, rotation = values[values > 0], rotation[:, values > 0]
    return LowRankMatrix(left @ (rotation / values), values, right @ ((axes / norms) @ rotation))


@kernel
def _add_low_rank_entries(
    entries: FloatArray,
    rows: IndexArray,
    columns: IndexArray,
    left: FloatArray,
    values: FloatArray,
    right: FloatArray,
) -> None:
    for t in range(len(entries)):
        if 0 <= rows[t] < len(left) and 0 <= columns[t] < len(right):
            row, column, total = np.uint32(rows[t]), np.uint32(columns[t]), 0.0
            for k in range(len(values)):
                total += left[row, k] * values[k] * right[column, k]
            entries[t] += total


@kernel
def _add_sparse_entries(
    entries: FloatArray,
    rows: IndexArray,
    columns: IndexArray,
    row_starts: IndexArray,
    stored_columns: IndexArray,
    values: FloatArray,
) -> None:
    """Add the entries of a CSR matrix, each found by binary search in its row."""
    for t in range(len(entries)):
        if 0 <= rows[t] < len(row_starts) - 1:
            low, high = row_starts[rows[t]], row_starts[rows[t] + 1]
            while high - low > 1:
                middle = (low + high) // 2
                if stored_columns[middle] <= columns[t]:
                    low = middle
                else:
                    high = middle
            if low < high and stored_columns[low] == columns[t]:
                entries[t] += values[low]
