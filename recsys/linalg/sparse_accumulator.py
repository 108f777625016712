"""A sparse matrix in coordinate format with constant-time updates, and sparse × dense products."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import VECTOR_WIDTH, load_vector, prefetch_vector, store_vector
from recsys._utils.arrays import FloatArray, IndexArray, allocate_aligned_zeros, ensure_rows
from recsys._utils.state import State, Stateful, require_index_range, require_shape

_Dense = NDArray[np.floating[Any]]

AccumulatorBuffers = tuple[
    IndexArray, IndexArray, IndexArray, _Dense, NDArray[np.int64], FloatArray
]
"""The hash table, rows, columns, values, entry count and squared norm, for use in a kernel."""

# 2⁶⁴ divided by the golden ratio (Fibonacci hashing).
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PREFETCH_DISTANCE = 32


class SparseAccumulator(Stateful):
    """A sparse matrix S that stores each updated cell once, in order of first update.

    A kernel reads and updates it by passing `buffers` to `get_cell` and `add_to_cell`.

    Args:
        dtype: The floating-point type of the values.
    """

    stored: ClassVar = {
        "rows": "_rows",
        "columns": "_columns",
        "values": "_values",
        "squared_norm": "_squared_norm",
    }

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self._rows = np.zeros(0, np.int32)
        self._columns = np.zeros(0, np.int32)
        self._values: _Dense = np.zeros(0, dtype)
        self._size = np.zeros(1, np.int64)
        self._squared_norm = np.zeros(1)
        # Open addressing: each slot holds an entry's index plus 1, or 0 if it is empty.
        self._table = np.zeros(1, np.int32)

    @property
    def size(self) -> int:
        """The number of stored cells."""
        return int(self._size[0])

    @property
    def squared_norm(self) -> float:
        """The squared Frobenius norm of S."""
        return float(self._squared_norm[0])

    @property
    def entries(self) -> tuple[IndexArray, IndexArray, _Dense]:
        """Views of the rows, columns and values of the stored cells, each of shape (size,)."""
        return self._rows[: self.size], self._columns[: self.size], self._values[: self.size]

    @property
    def buffers(self) -> AccumulatorBuffers:
        """The arrays that a kernel needs. `reserve` and `restore` replace them."""
        return self._table, self._rows, self._columns, self._values, self._size, self._squared_norm

    def reserve(self, new_cell_count: int) -> None:
        """Allocate room for `new_cell_count` more cells."""
        capacity = self.size + new_cell_count
        self._rows = ensure_rows(self._rows, capacity)
        self._columns = ensure_rows(self._columns, capacity)
        self._values = ensure_rows(self._values, capacity)
        if len(self._table) < 2 * capacity:
            self._rebuild_table(capacity)

    def add(self, rows: IndexArray, columns: IndexArray, values: _Dense) -> None:
        """Add `values[t]` to S[rows[t], columns[t]] for each t."""
        self.reserve(len(values))
        _add_to_cells(self.buffers, rows, columns, values)

    def multiply(self, dense: _Dense, row_count: int, *, transposed: bool = False) -> _Dense:
        """Return S · dense, or Sᵀ · dense if `transposed`, in the dtype of S.

        Args:
            dense: A matrix of shape (n, k), with a row for every index that it is multiplied by.
            row_count: The number of rows of the product, above every stored index on that side.
            transposed: Whether to multiply by Sᵀ.
        """
        rows, columns, values = self.entries
        row_type = np.dtype((values.dtype, (dense.shape[1],)))
        product, factor = (allocate_aligned_zeros(n, row_type) for n in (row_count, len(dense)))
        factor[:] = dense
        add_product(product, *((columns, rows) if transposed else (rows, columns)), values, factor)
        return product

    def state(self) -> State:
        state = super().state()
        return state | {key: state[key][: self.size] for key in ("rows", "columns", "values")}

    def require_within(self, shape: tuple[int, int]) -> None:
        """Raise `InputError` unless every stored cell is inside a matrix of `shape`."""
        rows, columns, _ = self.entries
        require_index_range("rows", rows, shape[0])
        require_index_range("columns", columns, shape[1])

    def _validate_state(self) -> None:
        """Check the restored arrays, and rebuild the size and the hash table from them."""
        self._size[0] = size = len(self._values)
        require_shape("rows", self._rows, size)
        require_shape("columns", self._columns, size)
        require_shape("squared_norm", self._squared_norm, 1)
        self._rebuild_table(size)

    def _rebuild_table(self, capacity: int) -> None:
        self._table = np.zeros(1 << (2 * capacity).bit_length(), np.int32)
        _fill_table(self._table, *self.entries[:2])


@kernel_helper
def get_cell(buffers: AccumulatorBuffers, row: int, column: int) -> float:
    """Return S[row, column], which is 0 for a cell that is not stored."""
    table, rows, columns, values, _, _ = buffers
    position = table[_find_slot(table, rows, columns, row, column)]
    return float(values[position - 1]) if position else 0.0


@kernel_helper
def add_to_cell(buffers: AccumulatorBuffers, row: int, column: int, value: float) -> None:
    """Add `value` to S[row, column]. The caller must have reserved room for a new cell."""
    table, rows, columns, values, size, squared_norm = buffers
    slot = _find_slot(table, rows, columns, row, column)
    if table[slot] == 0:
        rows[size[0]], columns[size[0]] = row, column
        size[0] += 1
        table[slot] = size[0]
    index = table[slot] - 1
    previous = np.float64(values[index])
    values[index] += value
    squared_norm[0] += np.float64(values[index]) ** 2 - previous**2


@kernel
def add_product(
    target: _Dense, rows: IndexArray, columns: IndexArray, values: _Dense, dense: _Dense
) -> None:
    """Compute target += S · dense, where S[rows[t], columns[t]] is the sum of its `values[t]`.

    Swap `rows` and `columns` for Sᵀ. `target` and `dense` are C-contiguous, of one dtype and width.
    """
    # One row is one SIMD vector. Large operands exceed the cache, so the rows are prefetched.
    is_vector = dense.itemsize == 4 and dense.shape[1] == VECTOR_WIDTH
    for t in range(len(values)):
        row, column, value = np.uint64(rows[t]), np.uint64(columns[t]), values[t]
        if is_vector:
            ahead = min(t + _PREFETCH_DISTANCE, len(values) - 1)
            prefetch_vector(target, rows[ahead])
            prefetch_vector(dense, columns[ahead])
            product = load_vector(dense, columns[t]) * value
            store_vector(target, rows[t], load_vector(target, rows[t]) + product)
        else:
            for k in range(dense.shape[1]):
                target[row, k] += value * dense[column, k]


@kernel_helper
def _find_slot(
    table: IndexArray, rows: IndexArray, columns: IndexArray, row: int, column: int
) -> int:
    """Return the slot of the cell, or the empty slot at which linear probing ends."""
    mask = len(table) - 1
    key = np.uint64(row) << np.uint64(32) | np.uint64(column)
    slot = int(np.int64((key * _HASH_MULTIPLIER) >> np.uint64(32))) & mask
    while table[slot] and (rows[table[slot] - 1] != row or columns[table[slot] - 1] != column):
        slot = (slot + 1) & mask
    return slot


@kernel
def _fill_table(table: IndexArray, rows: IndexArray, columns: IndexArray) -> None:
    for index in range(len(rows)):
        table[_find_slot(table, rows, columns, rows[index], columns[index])] = index + 1


@kernel
def _add_to_cells(
    buffers: AccumulatorBuffers, rows: IndexArray, columns: IndexArray, values: _Dense
) -> None:
    for t in range(len(values)):
        add_to_cell(buffers, rows[t], columns[t], values[t])
