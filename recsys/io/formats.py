"""Selects the reader for a file or an in-memory table."""

import re
import sys
from collections.abc import Iterable
from itertools import chain

import numpy as np

from recsys.errors import InputError
from recsys.io import frames, limits, matrices
from recsys.io.decoding import TextStream
from recsys.io.delimited import read_delimited
from recsys.io.excel import read_workbook
from recsys.io.json_lines import read_json_lines
from recsys.io.raw_table import EmptyTableError, RawTable, ReadRequest
from recsys.io.sources import SourceFile

_JSON_OBJECT = re.compile(rb"\s*(//.*\s+)?\{\s*[\"'}]")
_OTHER_MARKUP = re.compile(rb"\s*(\[\s*[\[{]|<[?!a-zA-Z][^,;\t\n]*>)")
_MATRIX_MARKET = re.compile(rb"\s*\"?%%?MatrixMarket", re.IGNORECASE)
_ROW_ESTIMATE_MARGIN = 1.25


def read_object(source: object, request: ReadRequest) -> RawTable:
    """Read an in-memory table or matrix."""
    # An instance can exist only if its library has been imported.
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas and isinstance(source, pandas.DataFrame):
        return frames.read_pandas("DataFrame", source, request)
    if isinstance(source, np.ndarray):
        return matrices.read_array("array", source, request)
    if sparse and sparse.issparse(source):
        return matrices.read_sparse("sparse matrix", source, request)
    is_table = hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype")
    if is_table or hasattr(source, "collect_schema"):
        return frames.read_arrow(type(source).__name__, source, request)
    raise InputError(
        "expected Ratings, a path, an open binary file, a pandas, Polars or Arrow table, a SciPy "
        f"sparse matrix or a NumPy array; got {type(source).__name__}"
    )


def read_parts(
    label: str, files: Iterable[SourceFile], request: ReadRequest
) -> tuple[RawTable, SourceFile]:
    """Read and concatenate the parts of one table. Also returns the last file."""
    table, empty_error, row_count = None, EmptyTableError(f"{label} has no ratings"), 0
    for file in files:
        try:
            part = _read_file(file, request)
        except EmptyTableError as error:
            empty_error = error
            continue
        row_count += len(part)
        limits.require_row_count(label, row_count)
        if table is None:
            table = part
            continue
        if table.matrix_ids or part.matrix_ids:
            raise InputError(f"{label} holds several matrices: name one, such as {file.label}")
        first, other = table.schema, part.schema
        if first.positions != other.positions and first.headings != other.headings:
            raise InputError(f"{file.label} has other columns than {table.segments[0][0]}")
        for role, chunks in part.columns.items():
            table.columns.setdefault(role, []).extend(chunks)
        table.segments += part.segments
        table.label = label
        first.notices += other.notices
    if table is None:
        raise empty_error
    return table, file


def _read_file(file: SourceFile, request: ReadRequest) -> RawTable:
    if file.kind in ("xlsx", "xls"):
        limits.require_byte_count(file.label, file.size, limits.MAX_WORKBOOK_BYTES)
        return read_workbook(file.label, file.stream, file.kind, request)
    if file.kind == "text":
        return _read_text(file, request)
    readers = {"parquet": frames.read_parquet, "npy": matrices.read_npy, "npz": matrices.read_npz}
    return readers[file.kind](file.label, file.stream, request)


def _read_text(file: SourceFile, request: ReadRequest) -> RawTable:
    def check_size(row_count: int) -> None:
        # Extrapolating from the bytes read so far refuses a very long file at once.
        fraction_read = min(max(file.stream.tell(), 1) / max(file.size, 1), 1)
        estimate = row_count / fraction_read / _ROW_ESTIMATE_MARGIN
        limits.require_row_count(file.label, max(row_count, estimate))

    text = TextStream(file.label, file.stream, request.options.encoding)
    remaining_blocks = text.read_blocks()
    first_block = next(remaining_blocks)
    blocks = chain([first_block], remaining_blocks)
    if _JSON_OBJECT.match(first_block):
        table = read_json_lines(file.label, blocks, request, check_size)
    elif _MATRIX_MARKET.match(first_block):
        table = matrices.read_matrix_market(file.label, blocks, request)
    elif _OTHER_MARKUP.match(first_block) or first_block[:200].partition(b"\n")[0].count(0) > 8:
        raise InputError(
            f"{file.label} is not a table of ratings: save it as CSV, JSON Lines, xlsx or Parquet"
        )
    else:
        table = read_delimited(file.label, blocks, request, check_size)
    table.format = f"{text.encoding} {table.format}"
    table.schema.notices += text.notices
    return table
