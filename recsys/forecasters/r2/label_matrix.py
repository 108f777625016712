"""A sparse integer matrix S that answers (S Sᵀ S)[i,j] within each block of its columns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel, kernel_helper
from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys._utils.state import (
    State,
    require_index_range,
    require_same_type,
    require_shape,
    require_state,
)
from recsys.linalg.sparse_accumulator import (
    AccumulatorBuffers,
    SparseAccumulator,
    add_to_cell,
    get_cell,
)

MAX_BLOCK_WIDTH = 1 << 15
_MIN_TAPERED_WIDTH = 16
# A segment's descriptor is start·2¹⁶ + length, which float64 represents exactly.
_LENGTH_BITS = 16
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
_MIN_SEGMENT_CAPACITY = 4
# No entry of SᵀS overflows int32 while every column's norm is below this limit.
_MAX_INT32_NORM = math.isqrt(np.iinfo(np.int32).max)
_RESTORE_BATCH_SIZE = 1 << 16
_STATE_DTYPES = {"columns": np.int32, "rows": np.int32, "ranks": np.int32, "labels": np.float64}

LabelBuffers = tuple[
    AccumulatorBuffers,
    NDArray[np.uint16],
    NDArray[Any],
    NDArray[Any],
    NDArray[np.int64],
    int,
    float,
]
"""Descriptors, positions, labels, Gram matrices, pool size, block width and column norm limit."""


class LabelMatrix:
    """The matrix S of summed labels, with the Gram matrix SₖᵀSₖ of each column block Sₖ.

    A column's rank is its order of first appearance, and blocks are ranges of ranks
    (`locate_column`). A segment is one row's entries in one block, sorted by position in the
    block. Segments lie in a shared pool, and move to its end when their length reaches a power
    of 2. A Gram matrix is stored as its packed lower triangle.

    Labels are integers, so all updates are exact. The arrays are int32 until an entry could
    overflow, and float64 afterwards. The state holds S only: `restore` recomputes the rest.

    A kernel passes `buffers` to `read_cell`, `has_capacity` and `add_label`.

    Args:
        block_width: The width of the first two blocks: a power of 2, up to `MAX_BLOCK_WIDTH`.
        expected_column_count: The number of columns to allocate in advance.
    """

    _positions: NDArray[np.uint16]
    _labels: NDArray[Any]
    _pool_size: NDArray[np.int64]
    _gram: NDArray[Any]

    def __init__(self, block_width: int, expected_column_count: int) -> None:
        self._block_width = block_width
        self._expected_column_count = expected_column_count
        self._clear()

    @property
    def buffers(self) -> LabelBuffers:
        """The arrays for a kernel. They are valid until the next call of a mutating method."""
        max_norm = float(_MAX_INT32_NORM) if self._gram.dtype == np.int32 else math.inf
        return (
            self._descriptors.buffers,
            self._positions,
            self._labels,
            self._gram,
            self._pool_size,
            self._block_width,
            max_norm,
        )

    @property
    def block_count(self) -> int:
        """The number of blocks that contain a column."""
        if self._column_count == 0:
            return 0
        return locate_column(self._column_count - 1, self._block_width)[0] + 1

    def get_ranks(self, columns: IndexArray) -> IndexArray:
        """Return each column's rank, or −1 if `prepare_cells` has not been given the column."""
        ranks = self._ranks_plus_one
        return np.where(columns < len(ranks), ranks.take(columns, mode="clip"), np.int32(0)) - 1

    def prepare_cells(self, columns: IndexArray) -> IndexArray:
        """Prepare for one `add_label` in each of `columns`, and return the columns' ranks."""
        self._descriptors.reserve(len(columns))
        return self._register_columns(columns)

    def grow(self, rank: int, max_label: float) -> None:
        """Make `has_capacity(buffers, rank, max_label)` true."""
        required_size = int(self._pool_size[0]) + _get_max_segment_capacity(self._block_width)
        self._positions = ensure_rows(self._positions, required_size)
        self._labels = ensure_rows(self._labels, required_size)
        if not has_capacity(self.buffers, rank, max_label):
            self._labels, self._gram = self._labels.astype(float), self._gram.astype(float)

    def export_state(self) -> State:
        """Return the columns in rank order, and the row, rank and label of each stored cell."""
        rows, first_ranks, descriptors = self._descriptors.entries
        starts, lengths = np.divmod(descriptors.astype(np.int64), 1 << _LENGTH_BITS)
        indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        indices += np.arange(len(indices))
        columns = np.flatnonzero(self._ranks_plus_one)
        return {
            "columns": columns[np.argsort(self._ranks_plus_one[columns])].astype(np.int32),
            "rows": np.repeat(rows, lengths),
            "ranks": np.repeat(first_ranks, lengths) + self._positions[indices],
            "labels": self._labels[indices].astype(np.float64),
        }

    def restore(
        self, state: Mapping[str, NDArray[Any]], shape: tuple[int, int], max_label_sum: float
    ) -> None:
        """Load the result of `export_state`.

        Raises:
            InputError: The arrays are inconsistent, a cell is outside `shape`, or the labels'
                magnitudes sum to more than `max_label_sum`.
        """
        for key, dtype in _STATE_DTYPES.items():
            require_state(key in state, f"the key {key!r} is missing")
            require_same_type(key, state[key], np.zeros(0, dtype))
        columns, rows, ranks, labels = (np.array(state[key]) for key in _STATE_DTYPES)
        require_shape("rows", rows, len(labels))
        require_shape("ranks", ranks, len(labels))
        require_index_range("columns", columns, shape[1])
        require_index_range("rows", rows, shape[0])
        require_index_range("ranks", ranks, len(columns))
        require_state((labels == np.rint(labels)).all(), "'labels' contains a non-integer")
        label_sum = np.abs(labels).clip(max=2 * max_label_sum + 1).sum()  # Prevents overflow.
        require_state(label_sum <= max_label_sum, f"'labels' sum to more than {max_label_sum:g}")
        self._clear()
        self._register_columns(columns)
        require_state(self._column_count == len(columns), "'columns' contains a duplicate")
        start = 0
        while start < len(labels):
            batch = slice(start, start + _RESTORE_BATCH_SIZE)
            self._descriptors.reserve(len(labels[batch]))
            self.grow(int(ranks[start]), abs(labels[start]))
            start += _add_labels(self.buffers, rows[batch], ranks[batch], labels[batch])

    def _clear(self) -> None:
        self._ranks_plus_one = np.zeros(max(self._expected_column_count, 1), np.int32)
        self._column_count = 0
        # Maps (row, first rank of the block) to the segment's descriptor.
        self._descriptors = SparseAccumulator(np.float64)
        self._positions = np.zeros(0, np.uint16)
        self._labels = np.zeros(0, np.int32)
        self._pool_size = np.zeros(1, np.int64)
        self._gram = np.zeros(0, np.int32)

    def _register_columns(self, columns: IndexArray) -> IndexArray:
        self._ranks_plus_one = ensure_rows(self._ranks_plus_one, int(columns.max(initial=0)) + 1)
        ranks = np.empty(len(columns), np.int32)
        self._column_count = _assign_ranks(self._ranks_plus_one, self._column_count, columns, ranks)
        allocated_count = max(self._column_count, self._expected_column_count, 1)
        _, position, gram_start = locate_column(allocated_count - 1, self._block_width)
        self._gram = ensure_rows(self._gram, gram_start + _count_triangle(position + 1))
        return ranks


@kernel_helper
def locate_column(rank: int, block_width: int) -> tuple[int, int, int]:
    """Return a column's block, its position in the block, and the start of the block's triangle.

    After the first two blocks, the width falls by a factor of 4 whenever the rank grows by that
    factor, down to 16. This keeps the Gram matrices of a million columns within 240 MB.
    """
    width, tier_start, tier_stop = block_width, 0, 2 * block_width
    block, gram_start = 0, 0
    while rank >= tier_stop and width > _MIN_TAPERED_WIDTH:
        block_count = (tier_stop - tier_start) // width
        block += block_count
        gram_start += block_count * _count_triangle(width)
        width, tier_start, tier_stop = width // 4, tier_stop, 4 * tier_stop
    block_count = (rank - tier_start) // width
    position = rank - tier_start - block_count * width
    return block + block_count, position, gram_start + block_count * _count_triangle(width)


@kernel_helper
def read_cell(buffers: LabelBuffers, row: int, rank: int) -> tuple[int, float, float, float]:
    """Return the cell's block k, (Sₖ Sₖᵀ Sₖ)[i,j], S[i,j], and ‖Sₖ[i,:]‖² + ‖S[:,j]‖²."""
    descriptors, positions, labels, gram, _, block_width, _ = buffers
    block, position, gram_start = locate_column(rank, block_width)
    descriptor = int(get_cell(descriptors, row, rank - position))
    start = descriptor >> _LENGTH_BITS
    stop = start + (descriptor & _LENGTH_MASK)
    split = _find_position(positions, start, stop, position)
    cubic_entry = 0.0
    squared_norms = float(gram[_get_gram_index(gram_start, position, position)])
    # The entries before `position` lie in one row of the triangle, and the others in one column.
    for index in range(np.uint64(split), np.uint64(stop)):
        label = float(labels[index])
        cubic_entry += label * gram[_get_gram_index(gram_start, int(positions[index]), position)]
        squared_norms += label * label
    for index in range(np.uint64(start), np.uint64(split)):
        label = float(labels[index])
        cubic_entry += label * gram[_get_gram_index(gram_start, position, int(positions[index]))]
        squared_norms += label * label
    cell_label = float(labels[split]) if split < stop and positions[split] == position else 0.0
    return block, cubic_entry, cell_label, squared_norms


@kernel_helper
def has_capacity(buffers: LabelBuffers, rank: int, max_label: float) -> bool:
    """Return whether a label up to `max_label` in magnitude can be added in this column."""
    _, positions, _, gram, pool_size, block_width, max_norm = buffers
    _, position, gram_start = locate_column(rank, block_width)
    column_norm = math.sqrt(abs(gram[_get_gram_index(gram_start, position, position)]))
    free_size = len(positions) - pool_size[0]
    return (
        free_size >= _get_max_segment_capacity(block_width) and column_norm + max_label < max_norm
    )


@kernel_helper
def add_label(buffers: LabelBuffers, row: int, rank: int, label: float) -> None:
    """Add the integer `label` to a cell. Requires `prepare_cells` and `has_capacity`."""
    descriptors, positions, labels, gram, pool_size, block_width, _ = buffers
    _, position, gram_start = locate_column(rank, block_width)
    descriptor = int(get_cell(descriptors, row, rank - position))
    start, length = descriptor >> _LENGTH_BITS, descriptor & _LENGTH_MASK
    increment = gram.dtype.type(label)
    split = _find_position(positions, start, start + length, position)
    for index in range(np.uint64(start), np.uint64(split)):
        gram[_get_gram_index(gram_start, position, int(positions[index]))] += (
            increment * labels[index]
        )
    for index in range(np.uint64(split), np.uint64(start + length)):
        gram[_get_gram_index(gram_start, int(positions[index]), position)] += (
            increment * labels[index]
        )
    insertion_offset = split - start
    if insertion_offset == length or positions[start + insertion_offset] != position:
        new_start = start
        if length == 0 or (length >= _MIN_SEGMENT_CAPACITY and length & (length - 1) == 0):
            new_start = pool_size[0]
            pool_size[0] += max(2 * length, _MIN_SEGMENT_CAPACITY)
            _copy_entries(positions, labels, start, new_start, insertion_offset)
        source, target = start + insertion_offset, new_start + insertion_offset
        _copy_entries(positions, labels, source, target + 1, length - insertion_offset)
        positions[target], labels[target] = position, 0
        add_to_cell(descriptors, row, rank - position, ((new_start - start) << _LENGTH_BITS) + 1.0)
        start = new_start
    # The diagonal grows by (s + z)² − s² = z·s + z·(s + z), and the loop has added z·s.
    labels[start + insertion_offset] += increment
    diagonal_index = _get_gram_index(gram_start, position, position)
    gram[diagonal_index] += increment * labels[start + insertion_offset]


@kernel_helper
def _copy_entries(
    positions: NDArray[np.uint16], labels: NDArray[Any], source: int, target: int, count: int
) -> None:
    """Copy pool entries to a higher index. The two ranges may overlap."""
    for offset in range(count - 1, -1, -1):
        positions[np.uint64(target + offset)] = positions[np.uint64(source + offset)]
        labels[np.uint64(target + offset)] = labels[np.uint64(source + offset)]


@kernel_helper
def _count_triangle(width: int) -> int:
    return width * (width + 1) >> 1


@kernel_helper
def _get_gram_index(gram_start: int, high_position: int, low_position: int) -> np.uint64:
    # An unsigned index omits Numba's test for negative indices.
    return np.uint64(gram_start + _count_triangle(high_position) + low_position)


@kernel_helper
def _find_position(positions: NDArray[np.uint16], start: int, stop: int, position: int) -> int:
    """Return the first index in the sorted range whose position is at least `position`."""
    while start < stop:
        middle = (start + stop) >> 1
        if positions[middle] < position:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel_helper
def _get_max_segment_capacity(block_width: int) -> int:
    return max(block_width, _MIN_SEGMENT_CAPACITY)


@kernel
def _assign_ranks(
    ranks_plus_one: IndexArray, column_count: int, columns: IndexArray, ranks: IndexArray
) -> int:
    """Rank each new column next, fill `ranks`, and return the new number of columns."""
    for t in range(len(columns)):
        if ranks_plus_one[columns[t]] == 0:
            column_count += 1
            ranks_plus_one[columns[t]] = column_count
        ranks[t] = ranks_plus_one[columns[t]] - 1
    return column_count


@kernel
def _add_labels(
    buffers: LabelBuffers, rows: IndexArray, ranks: IndexArray, labels: FloatArray
) -> int:
    """Add labels until the capacity is exhausted, and return how many were added."""
    for t in range(len(labels)):
        if not has_capacity(buffers, ranks[t], abs(labels[t])):
            return t
        add_label(buffers, rows[t], ranks[t], labels[t])
    return len(labels)
