"""Smooth losses on single entries of W = UVᵀ, with value and gradient from one compiled pass."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    load_vector,
    prefetch_vector,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import IndexArray, allocate_aligned_zeros
from recsys._utils.parallel import choose_thread_count, map_parallel
from recsys.batch.low_rank import RealArray

_MIN_WORK_PER_THREAD = 3_000_000
# Each thread allocates its own gradient of V.
_MAX_THREADS = 8
# The rows of V and of its gradient for this many terms stay in the L1 cache.
_BLOCK_SIZE = 8
_MAX_NEWTON_STEPS = 30

# The curvature, the minimum slope and the maximum slope.
_LossParameters = tuple[float, float, float]


def replace_values(matrix: csr_array, values: RealArray) -> csr_array:
    """Return the pattern of `matrix` with `values`. SciPy's operators would merge duplicates."""
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


@dataclass(eq=False)
class EntryLoss:
    """Σ f(W[i,j] − centre), where f′(e) = clip(curvature · e, min_slope, max_slope) and f(0) = 0.

    This covers the squared loss, the Huber loss, and the penalty of one side of the box.

    Attributes:
        shape: The shape (m, n) of W.
        row_starts: The CSR index pointer of the terms.
        columns: The column of each term.
        centres: The centre of each term.
        curvature: The second derivative of f where it is quadratic.
        min_slope: The lower limit of f′.
        max_slope: The upper limit of f′.
        slopes: f′ of each term at the last evaluation.
        squared_norms: The squared norm of each row and then of each column of `slope_matrix`, at
            the last evaluation with `sparse_weights`.
    """

    shape: tuple[int, int]
    row_starts: IndexArray
    columns: IndexArray
    centres: RealArray
    curvature: float
    min_slope: float
    max_slope: float
    slopes: RealArray = field(init=False)
    squared_norms: RealArray = field(init=False)

    def __post_init__(self) -> None:
        self.slopes = np.zeros_like(self.centres)
        self.squared_norms = np.zeros(sum(self.shape), self.centres.dtype)

    @property
    def slope_matrix(self) -> csr_array:
        """A view of `slopes` as the matrix Z. The next evaluation overwrites it."""
        return csr_array((self.slopes, self.columns, self.row_starts), shape=self.shape)

    def add_gradient(
        self, factors: RealArray, gradient: RealArray, sparse_weights: RealArray | None = None
    ) -> float:
        """Add the gradient with respect to `factors` to `gradient`, and return the value.

        Args:
            factors: [U; V], of shape (m + n, k). In float32, k is a multiple of `VECTOR_WIDTH`.
            gradient: An array like `factors`.
            sparse_weights: Weights μ ≥ 0, of shape (m + n,). If given, W is UVᵀ + E, and the value
                is the minimum over E of the loss plus Σ E[i,j]² / 2(μᵢ + μⱼ). The minimiser is
                E[i,j] = −(μᵢ + μⱼ) · Z[i,j]. The terms of one cell must be adjacent.
        """
        row_count, dtype = self.shape[0], factors.dtype
        work = len(self.centres) * factors.shape[1]
        thread_count = min(choose_thread_count(work, _MIN_WORK_PER_THREAD), _MAX_THREADS)
        cumulative_work = self.row_starts + 4 * np.arange(row_count + 1)
        limits = np.linspace(0, cumulative_work[-1], thread_count + 1)
        row_ranges = pairwise(np.searchsorted(cumulative_work, limits))
        right_gradients = [gradient[row_count:]] + [
            allocate_aligned_zeros(self.shape[1], (dtype, factors.shape[1:]))
            for _ in range(thread_count - 1)
        ]
        weights = np.zeros(0, dtype) if sparse_weights is None else sparse_weights
        column_norms = np.zeros((thread_count, len(weights[row_count:])), dtype)
        self.squared_norms[:] = 0
        parameters = tuple(np.array([self.curvature, self.min_slope, self.max_slope], dtype))

        def process_rows(task: tuple[tuple[int, int], RealArray, RealArray]) -> float:
            (start, stop), right_gradient, norms = task
            return _add_gradient(
                (self.row_starts[start : stop + 1], self.columns, self.centres, self.slopes),
                parameters,
                (factors[start:stop], factors[row_count:], gradient[start:stop], right_gradient),
                (weights[start:stop], weights[row_count:], self.squared_norms[start:stop], norms),
            )

        tasks = zip(row_ranges, right_gradients, column_norms, strict=True)
        value = sum(map_parallel(process_rows, tasks))
        for right_gradient in right_gradients[1:]:
            gradient[row_count:] += right_gradient
        if sparse_weights is not None:
            self.squared_norms[row_count:] = column_norms.sum(axis=0)
        return value


@kernel
def _add_gradient(
    terms: tuple[IndexArray, IndexArray, RealArray, RealArray],
    parameters: _LossParameters,
    matrices: tuple[RealArray, RealArray, RealArray, RealArray],
    sparse_term: tuple[RealArray, RealArray, RealArray, RealArray],
) -> float:
    """Process each row in blocks: compute the entries, then the slopes, then the gradients."""
    row_starts, columns, centres, slopes = terms
    left, right, left_gradient, right_gradient = matrices
    row_weights, column_weights, row_norms, column_norms = sparse_term
    curvature, min_slope, max_slope = parameters
    is_vectorised, has_sparse_term = left.itemsize == 4, len(column_weights) > 0
    half_inverse_curvature, value = 0.5 / curvature, 0.0
    for i in range(len(left)):
        start, row_stop = int(row_starts[i]), int(row_starts[i + 1])
        while start < row_stop:
            stop = min(start + _BLOCK_SIZE, row_stop)
            while has_sparse_term and stop < row_stop and columns[stop] == columns[stop - 1]:
                stop += 1
            block = range(np.uint64(start), np.uint64(stop))

            # Until the slopes are computed, `slopes` holds the entries of W.
            if is_vectorised:
                _compute_entries(slopes, start, stop, i, columns, matrices)
            else:
                for t in block:
                    j, entry = np.uint32(columns[t]), 0.0
                    for k in range(left.shape[1]):
                        entry += left[i, k] * right[j, k]
                    slopes[t] = entry

            cell_start = start
            while has_sparse_term and cell_start < stop:
                j, cell_stop = np.uint32(columns[cell_start]), cell_start + 1
                while cell_stop < stop and columns[cell_stop] == j:
                    cell_stop += 1
                weight, entry = row_weights[i] + column_weights[j], slopes[cell_start]
                cell_slope = _solve_cell(entry, weight, centres, cell_start, cell_stop, parameters)
                for index in range(cell_start, cell_stop):
                    slopes[index] = entry - weight * cell_slope
                value += 0.5 * weight * cell_slope**2
                row_norms[i] += cell_slope**2
                column_norms[j] += cell_slope**2
                cell_start = cell_stop

            for t in block:
                error = slopes[t] - centres[t]
                slopes[t] = slope = min(max(curvature * error, min_slope), max_slope)
                value += slope * (error - slope * half_inverse_curvature)

            if is_vectorised:
                _accumulate_gradients(slopes, start, stop, i, columns, matrices)
            else:
                for t in block:
                    j = np.uint32(columns[t])
                    for k in range(left.shape[1]):
                        left_gradient[i, k] += slopes[t] * right[j, k]
                        right_gradient[j, k] += slopes[t] * left[i, k]
            start = stop
    return value


@kernel_helper
def _get_vector_offsets(
    columns: IndexArray, start: int, stop: int, vector_count: int
) -> tuple[int, int, int, int]:
    """Return the offsets in V of four terms from `start`. The term before `stop` is repeated."""
    return (
        columns[np.uint64(min(start, stop - 1))] * vector_count,
        columns[np.uint64(min(start + 1, stop - 1))] * vector_count,
        columns[np.uint64(min(start + 2, stop - 1))] * vector_count,
        columns[np.uint64(min(start + 3, stop - 1))] * vector_count,
    )


@kernel_helper
def _compute_entries(
    entries: RealArray,
    start: int,
    stop: int,
    row: int,
    columns: IndexArray,
    matrices: tuple[RealArray, RealArray, RealArray, RealArray],
) -> None:
    """Compute UVᵀ at four terms at a time, which share their loads of U."""
    left, right, _, right_gradient = matrices
    vector_count = left.shape[1] // VECTOR_WIDTH
    for t in range(start, stop, 4):
        a, b, c, d = _get_vector_offsets(columns, t, stop, vector_count)
        sum_a = sum_b = sum_c = sum_d = broadcast_scalar(0.0)
        for k in range(vector_count):
            u = load_vector(left, row * vector_count + k)
            sum_a = sum_a + u * load_vector(right, a + k)
            sum_b = sum_b + u * load_vector(right, b + k)
            sum_c = sum_c + u * load_vector(right, c + k)
            sum_d = sum_d + u * load_vector(right, d + k)
            prefetch_vector(right_gradient, a + k)
            prefetch_vector(right_gradient, b + k)
            prefetch_vector(right_gradient, c + k)
            prefetch_vector(right_gradient, d + k)
        entries[np.uint64(t)] = sum_vector(sum_a)
        entries[np.uint64(min(t + 1, stop - 1))] = sum_vector(sum_b)
        entries[np.uint64(min(t + 2, stop - 1))] = sum_vector(sum_c)
        entries[np.uint64(min(t + 3, stop - 1))] = sum_vector(sum_d)


@kernel_helper
def _accumulate_gradients(
    slopes: RealArray,
    start: int,
    stop: int,
    row: int,
    columns: IndexArray,
    matrices: tuple[RealArray, RealArray, RealArray, RealArray],
) -> None:
    """Add to both gradients for four terms at a time, and prefetch V for the next block."""
    left, right, left_gradient, right_gradient = matrices
    vector_count = left.shape[1] // VECTOR_WIDTH
    for t in range(start, stop, 4):
        a, b, c, d = _get_vector_offsets(columns, t, stop, vector_count)
        ahead = _get_vector_offsets(columns, t + _BLOCK_SIZE, len(columns), vector_count)
        slope_a = slopes[t]
        slope_b = slopes[t + 1] if t + 1 < stop else np.float32(0)
        slope_c = slopes[t + 2] if t + 2 < stop else np.float32(0)
        slope_d = slopes[t + 3] if t + 3 < stop else np.float32(0)
        for k in range(vector_count):
            index = row * vector_count + k
            u, total = load_vector(left, index), load_vector(left_gradient, index)
            total = total + load_vector(right, a + k) * slope_a
            total = total + load_vector(right, b + k) * slope_b
            total = total + load_vector(right, c + k) * slope_c
            store_vector(left_gradient, index, total + load_vector(right, d + k) * slope_d)
            store_vector(right_gradient, a + k, load_vector(right_gradient, a + k) + u * slope_a)
            store_vector(right_gradient, b + k, load_vector(right_gradient, b + k) + u * slope_b)
            store_vector(right_gradient, c + k, load_vector(right_gradient, c + k) + u * slope_c)
            store_vector(right_gradient, d + k, load_vector(right_gradient, d + k) + u * slope_d)
            prefetch_vector(right, ahead[0] + k)
            prefetch_vector(right, ahead[1] + k)
            prefetch_vector(right, ahead[2] + k)
            prefetch_vector(right, ahead[3] + k)


@kernel_helper
def _solve_cell(
    entry: float,
    weight: float,
    centres: RealArray,
    start: int,
    stop: int,
    parameters: _LossParameters,
) -> float:
    """Return the z with z = Σ f′(entry − weight · z − centre), over `centres[start:stop]`."""
    curvature, min_slope, max_slope = parameters
    if stop == start + 1:
        slope = curvature * (entry - centres[start]) / (np.float32(1) + curvature * weight)
        return min(max(slope, min_slope), max_slope)
    # Newton's method on an increasing, piecewise linear residual, safeguarded by bisection.
    total, low, high = 0.0, -np.inf, np.inf
    for _ in range(_MAX_NEWTON_STEPS):
        residual, derivative = total, 1.0
        for t in range(start, stop):
            slope = curvature * (entry - weight * total - centres[t])
            residual -= min(max(slope, min_slope), max_slope)
            derivative += curvature * weight * (min_slope < slope < max_slope)
        if abs(residual) < 1e-6:
            break
        low, high = (low, total) if residual > 0 else (total, high)
        total -= residual / derivative
        if not low < total < high:
            total = (low + high) / 2
    return total
