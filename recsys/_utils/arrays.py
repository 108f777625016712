"""Array type aliases and allocation helpers."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IndexArray = NDArray[np.int32]

CACHE_LINE_BYTES = 64

_Array = TypeVar("_Array", bound=NDArray[Any])


def ensure_rows(array: _Array, row_count: int) -> _Array:
    """Return `array` if it has at least `row_count` rows, else a copy padded with zero rows.

    The capacity at least doubles, so appending one row takes amortised constant time.
    """
    if row_count <= len(array):
        return array
    grown: Any = np.zeros((max(row_count, 2 * len(array)), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def allocate_aligned_zeros(row_count: int, row_dtype: DTypeLike) -> NDArray[Any]:
    """Return a zeroed array that starts on a cache line, so each SIMD vector is one read."""
    byte_count = row_count * np.dtype(row_dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return np.ndarray(row_count, row_dtype, buffer[start : start + byte_count])
