"""Matrices: NumPy arrays with NaN, SciPy sparse matrices, and their file formats."""

import io
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.io import limits
from recsys.io.frames import read_pandas
from recsys.io.raw_table import LongSchema, RawTable, ReadRequest, Role
from recsys.io.wide import require_matrix_options

_MAX_LONG_COLUMNS = 4
_MAX_SMALL_MATRIX_ROWS = 20


def read_array(label: str, array: NDArray[Any], request: ReadRequest) -> RawTable:
    """Read a users × items array with NaN or masked gaps, or an array of rating rows."""
    options = request.options
    if array.ndim != (1 if array.dtype.names else 2):
        raise InputError(f"{label} must have two dimensions; got shape {array.shape}")
    is_numeric = array.dtype.kind in "biuf"
    if is_numeric and np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)
    array = np.asarray(array)
    is_long = options.layout == "long" or bool(options.columns or options.user)
    if is_numeric and not is_long and options.layout is None and _is_possibly_long(array, request):
        if not request.pairs_only:
            raise InputError(
                f"{label} of shape {array.shape} is ambiguous: pass "
                f"{format_option('layout', 'long')} if each row is (user, item, rating), or "
                f"{format_option('layout', 'wide')} if each column is an item"
            )
        is_long = True
    if is_long or not is_numeric:
        import pandas as pd

        return read_pandas(label, pd.DataFrame(array), request)
    return _read_dense(RawTable(label, "NumPy matrix", LongSchema((), {})), array, request, 0)


def _is_possibly_long(array: NDArray[Any], request: ReadRequest) -> bool:
    if not len(request.required_roles) <= array.shape[1] <= _MAX_LONG_COLUMNS:
        return False
    ids = array[:, :2].astype(np.float64)
    has_gaps = bool(np.isnan(array.astype(np.float64)).any())
    return np.array_equal(ids, ids.round()) and (len(ids) > _MAX_SMALL_MATRIX_ROWS or not has_gaps)


def read_sparse(label: str, matrix: Any, request: ReadRequest) -> RawTable:
    """Read a SciPy matrix. Each stored entry is a rating, including an explicit zero."""
    if matrix.ndim != 2:
        raise InputError(f"{label} must have two dimensions; got shape {matrix.shape}")
    limits.require_row_count(label, matrix.nnz)
    entries = matrix.tocoo()
    table = RawTable(label, "SciPy sparse matrix", LongSchema((), {}), "entry")
    return _fill_table(table, request, matrix.shape, (entries.row, entries.col), entries.data, 0)


def read_npy(label: str, stream: IO[bytes], request: ReadRequest) -> RawTable:
    """Read a file written by `numpy.save`."""
    try:
        array = np.load(stream)
    except Exception as error:  # A damaged header raises many types, MemoryError included.
        raise InputError(f"{label} is not a readable NumPy file: {error}") from None
    return read_array(label, array, request)


def read_npz(label: str, stream: IO[bytes], request: ReadRequest) -> RawTable:
    """Read a file written by `scipy.sparse.save_npz`."""
    import scipy.sparse

    try:
        matrix = scipy.sparse.load_npz(stream)
        if hasattr(matrix, "check_format"):  # Conversion trusts the indices.
            matrix.check_format(full_check=True)
    except Exception as error:  # A damaged header raises many types, MemoryError included.
        raise InputError(f"{label} is not a readable SciPy matrix: {error}") from None
    return read_sparse(label, matrix, request)


def read_matrix_market(label: str, blocks: Iterable[bytes], request: ReadRequest) -> RawTable:
    """Read MatrixMarket text. Ids are the file's row and column numbers, which start at 1."""
    import scipy.io

    # SciPy's parser reads past the buffer if the last line has no line end.
    content = b"".join([*blocks, b"\n"]).lstrip().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        if 0 in content:
            raise ValueError("it contains a NUL byte")
        row_count, column_count, entry_count, _, field, symmetry = scipy.io.mminfo(
            io.BytesIO(content)
        )
        if not 0 < entry_count <= len(content) or min(row_count, column_count) < 1:
            raise ValueError(f"its size line declares {entry_count:,} entries")
        if symmetry != "general" and row_count != column_count:
            raise ValueError(f"it is {symmetry} but not square")
        _require_entry_syntax(content)
        matrix = scipy.io.mmread(io.BytesIO(content))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{label} is not a readable MatrixMarket file: {error}") from None
    if field == "pattern" and request.needs_rating:
        raise InputError(
            f"{label} has positions but no ratings: pass {format_option('implicit', True)}"
        )
    table = RawTable(label, "MatrixMarket", LongSchema((), {}), "entry")
    if isinstance(matrix, np.ndarray):
        return _read_dense(table, matrix, request, 1)
    return _fill_table(table, request, matrix.shape, (matrix.row, matrix.col), matrix.data, 1)


def _require_entry_syntax(content: bytes) -> None:
    """Refuse what SciPy would silently truncate: 4,5 anywhere, or 4.5 in an integer matrix."""
    body = content[content.find(b"\n", content.rfind(b"\n%") + 1) :]
    is_integer = b"integer" in content[: content.find(b"\n")].lower()
    allowed = b"0123456789+- \t\n" + (b"" if is_integer else b".eEnNaA")
    if unexpected := body.translate(None, allowed):
        raise ValueError(f"an entry contains {unexpected[:1].decode('latin-1')!r}")


def _read_dense(
    table: RawTable, array: NDArray[Any], request: ReadRequest, first_id: int
) -> RawTable:
    is_present = array == array
    limits.require_row_count(table.label, int(is_present.sum()))
    table.row_unit = "row"
    return _fill_table(
        table, request, array.shape, is_present.nonzero(), array[is_present], first_id
    )


def _fill_table(
    table: RawTable,
    request: ReadRequest,
    shape: tuple[int, ...],
    coordinates: tuple[NDArray[Any], ...],
    values: NDArray[Any],
    first_id: int,
) -> RawTable:
    require_matrix_options(table.label, request)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{table.label} must hold real numbers; got {values.dtype}")
    rows, columns = coordinates
    arrays: dict[Role, NDArray[Any]] = {
        "user": rows + first_id,
        "item": columns + first_id,
        "rating": values.astype(np.float64),
    }
    row_numbers = rows + 1 if table.row_unit == "row" else range(1, len(rows) + 1)
    table.append({role: [pa.array(array)] for role, array in arrays.items()}, row_numbers)
    table.matrix_ids = range(first_id, shape[0] + first_id), range(first_id, shape[1] + first_id)
    return table
