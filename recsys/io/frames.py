"""Tables with named and typed columns: pandas, Polars, Arrow and Parquet."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recsys.errors import InputError
from recsys.io import limits
from recsys.io.headings import count_named_roles
from recsys.io.raw_table import (
    SAMPLE_ROWS,
    Chunk,
    EmptyTableError,
    LongSchema,
    RawTable,
    ReadRequest,
    Sample,
    encode_chunk,
    encode_texts,
)
from recsys.io.schema import detect_schema
from recsys.io.text_values import format_cell, quote_text
from recsys.io.wide import WideSchema, fill_wide_table

if TYPE_CHECKING:
    import pandas as pd

_ColumnReader = Callable[[int, int | None], Chunk]
"""Returns the column with an index as an Arrow array, limited to a number of rows or whole."""

_PARQUET_BATCH_ROWS = 1024


def read_pandas(label: str, frame: "pd.DataFrame", request: ReadRequest) -> RawTable:
    """Read a DataFrame. Named index levels count as columns."""
    is_pivot = frame.columns.names[-1] is not None and frame.index.names != [None]
    if frame.columns.nlevels > 1 and is_pivot:
        frame = frame.set_axis(frame.columns.get_level_values(-1), axis=1)
    index_names: list[Any] = list(frame.index.names)
    levels = [name for name in index_names if name is not None and name not in frame.columns]
    header = [format_cell(name) for name in (*levels, *frame.columns)]

    def read_column(index: int, row_limit: int | None) -> Chunk:
        is_level = index < len(levels)
        column: Any = (
            frame.index.get_level_values(levels[index])
            if is_level
            else frame.iloc[:, index - len(levels)]
        )
        values = column.array[:row_limit]
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):  # Cells of mixed types.
            objects = np.where(values.isna(), "", np.asarray(values, object))
            return encode_texts(list(map(format_cell, objects)))

    options = request.options
    is_pivot &= len(levels) == 1 and count_named_roles(header[1:]) <= len(header) // 10
    if is_pivot and not (options.layout or options.columns or options.user):
        request = replace(request, options=replace(options, layout="wide"))
    table = RawTable(label, "pandas DataFrame", LongSchema((), {}))
    return _read_columns(table, header, len(frame), read_column, request, frame.index, len(levels))


def read_arrow(label: str, source: Any, request: ReadRequest) -> RawTable:
    """Read a Polars frame, an Arrow table, or any object with the Arrow stream interface."""
    format_name = f"{type(source).__module__.partition('.')[0]} {type(source).__name__}"
    if hasattr(source, "collect"):
        source = source.collect()
    columns = pa.table(source.to_arrow() if hasattr(source, "to_arrow") else source)
    return _read_with_index_first(
        RawTable(label, format_name, LongSchema((), {})),
        columns.schema,
        columns.num_rows,
        lambda index, row_limit: columns.column(index)[:row_limit],
        request,
    )


def read_parquet(label: str, stream: IO[bytes], request: ReadRequest) -> RawTable:
    """Read a Parquet file, keeping text dictionary-encoded so that repetition costs no memory."""
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(stream)
        metadata, schema = file.metadata, file.schema_arrow
        limits.require_row_count(label, metadata.num_rows)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        limits.require_byte_count(label, sum(group.total_byte_size for group in groups))
        # `RowGroupMetaData.column` must not be used: it aborts the process on a damaged file.
        leaves = list(map(file.schema.column, range(metadata.num_columns)))
        fixed_names = {leaf.path for leaf in leaves if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY"}
        dictionary_file = parquet.ParquetFile(
            stream, read_dictionary=[leaf.path for leaf in leaves]
        )

        def read_column(index: int, row_limit: int | None) -> Chunk:
            field = schema.field(index)
            if pa.types.is_nested(field.type):
                return pa.nulls(0, field.type)
            # Arrow cannot read fixed-length or delta-encoded text as a dictionary.
            if field.name not in fixed_names:
                with suppress(OSError):
                    if row_limit:
                        return next(dictionary_file.iter_batches(row_limit, columns=[field.name]))[
                            0
                        ]
                    return dictionary_file.read([field.name])[0]
            batches = file.iter_batches(row_limit or _PARQUET_BATCH_ROWS, columns=[field.name])
            chunks, byte_count = [], 0
            for batch in islice(batches, 1 if row_limit else None):
                byte_count += batch.nbytes
                limits.require_byte_count(label, byte_count)
                chunks += [chunk.dictionary_encode() for chunk in _to_chunks(batch[0])]
            return pa.chunked_array(chunks)

        table = RawTable(label, "Parquet", LongSchema((), {}))
        return _read_with_index_first(table, schema, metadata.num_rows, read_column, request)
    except (pa.ArrowException, StopIteration, KeyError, TypeError) as error:
        raise InputError(f"{label} is not a Parquet file that can be read: {error}") from None


def _read_with_index_first(
    table: RawTable,
    schema: pa.Schema,
    row_count: int,
    read_column: _ColumnReader,
    request: ReadRequest,
) -> RawTable:
    """Read Arrow columns, moving a stored pandas index from the end to the front."""
    names = schema.names
    levels = [
        name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if name in names
    ]
    order = sorted(range(len(names)), key=lambda index: names[index] not in levels)
    header = ["" if names[index].startswith("__index_level_") else names[index] for index in order]
    if header[:1] == [""] and pa.types.is_integer(schema.types[order[0]]) and levels:
        order, header, levels = order[1:], header[1:], levels[1:]  # Left over from a filter.

    def read_in_order(index: int, row_limit: int | None) -> Chunk:
        return read_column(order[index], row_limit)

    row_labels = range(row_count)
    return _read_columns(table, header, row_count, read_in_order, request, row_labels, len(levels))


def _read_columns(
    table: RawTable,
    header: list[str],
    row_count: int,
    read_column: _ColumnReader,
    request: ReadRequest,
    row_labels: Any,
    index_level_count: int,
) -> RawTable:
    if not row_count or not header:
        raise EmptyTableError(f"{table.label} has no ratings")
    limits.require_row_count(table.label, row_count)

    @cache
    def get_sample_column(index: int) -> list[str]:
        column = read_column(index, SAMPLE_ROWS)
        texts = [] if pa.types.is_nested(column.type) else _to_texts(column)
        return [*texts, *[""] * SAMPLE_ROWS][: min(row_count, SAMPLE_ROWS)]

    def read_chunks(index: int) -> list[Chunk]:
        column = read_column(index, None)
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{table.label}: the column {quote_text(header[index])} holds {column.type}"
            )
        return _to_chunks(column)

    sample = Sample(table.label, header, get_sample_column)
    schema = detect_schema(sample, request, has_index=index_level_count == 1)
    if isinstance(schema, WideSchema):
        if schema.id_column is not None:
            row_labels = [v for chunk in read_chunks(schema.id_column) for v in _to_values(chunk)]
        _melt_columns(table, schema, row_labels, read_chunks)
    else:
        table.schema = schema
        chunks = {role: read_chunks(index) for role, index in schema.positions.items()}
        table.append(chunks, range(1, row_count + 1))
    return table


def _melt_columns(
    table: RawTable,
    schema: WideSchema,
    row_labels: Sequence[object],
    read_chunks: Callable[[int], list[Chunk]],
) -> None:
    """Fill `table` with the non-null cells of a wide table, in row-major order."""
    row_arrays, cell_arrays = [np.empty(0, np.int32)], [pa.array([], pa.float64())]
    for index in range(schema.first_value_column, len(schema.header)):
        column = pa.chunked_array(read_chunks(index)).combine_chunks()
        is_present = ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        row_arrays.append(np.flatnonzero(is_present).astype(np.int32))
        cells = column.filter(is_present)
        is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        is_numeric |= pa.types.is_boolean(cells.type)
        cell_arrays.append(cells.cast(pa.float64(), safe=False) if is_numeric else cells)
    if all(cells.type == pa.float64() for cells in cell_arrays):
        values = pa.concat_arrays(cell_arrays)
    else:
        values = encode_texts([text for cells in cell_arrays for text in _to_texts(cells)])
    rows = np.concatenate(row_arrays)
    columns = np.repeat(
        np.arange(-1, len(row_arrays) - 1, dtype=np.int32), list(map(len, row_arrays))
    )
    order = np.argsort(rows, kind="stable")
    rows, columns = rows[order], columns[order]
    fill_wide_table(table, schema, row_labels, rows, columns, values.take(order), rows + 1)


def _to_chunks(column: Chunk) -> list[Chunk]:
    """Return the chunks of a column, in types that the column parsers support."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return [_convert_chunk(chunk) for chunk in chunks if len(chunk)]


def _convert_chunk(chunk: Chunk) -> Chunk:
    data_type = chunk.type
    if pa.types.is_dictionary(data_type):
        dictionary, codes = encode_chunk(chunk)
        dictionary = _convert_chunk(dictionary)
        if pa.types.is_primitive(dictionary.type):
            return dictionary.take(codes)
        return pa.DictionaryArray.from_arrays(codes, dictionary)
    if isinstance(data_type, pa.BaseExtensionType) or pa.types.is_string_view(data_type):
        return pa.array(map(format_cell, chunk.to_pylist()), pa.large_string())
    if pa.types.is_float16(data_type):
        return chunk.cast(pa.float32())
    is_bytes = pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type)
    return chunk.cast(pa.large_string()) if is_bytes or pa.types.is_null(data_type) else chunk


def _to_values(chunk: Chunk) -> list[Any]:
    """Return Python values, converting a repeated value only once."""
    dictionary, codes = encode_chunk(chunk)
    return list(map(dictionary.to_pylist().__getitem__, codes.tolist()))


def _to_texts(column: Chunk) -> list[str]:
    try:
        return [format_cell(value) for chunk in _to_chunks(column) for value in _to_values(chunk)]
    except (ValueError, OverflowError, pa.ArrowException):  # Such as bytes that are not text.
        return ["<binary>"] * len(column)
