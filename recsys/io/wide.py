"""User × item tables: detection, and conversion to one rating per row."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import eq
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.io import limits
from recsys.io.columns import normalize_ids
from recsys.io.headings import get_heading_role, normalize_heading
from recsys.io.raw_table import (
    ID_ROLES,
    Chunk,
    LongSchema,
    RawTable,
    ReadRequest,
    Row,
    Sample,
    encode_texts,
)
from recsys.io.roles import is_rating_like, is_row_counter
from recsys.io.text_values import is_missing, parse_number

_MAX_SAMPLED_COLUMNS = 200
_MAX_LONG_COLUMNS = 4


@dataclass(frozen=True)
class WideSchema:
    """A table whose columns from `first_value_column` on hold ratings."""

    header: Row
    """Blank cells if the table has no header."""
    id_column: int | None
    first_value_column: int
    has_count_column: bool = False

    @property
    def row_role(self) -> str | None:
        """The role that the heading of the id column names."""
        role = None if self.id_column is None else get_heading_role(self.header[self.id_column])
        return role if role in ID_ROLES else None


def require_matrix_options(label: str, request: ReadRequest) -> None:
    """Raise `InputError` for an option that applies only to long tables."""
    for name in ("columns", "user"):
        if getattr(request.options, name) is not None:
            raise InputError(f"{format_option(name)} does not apply to the matrix in {label}")


def detect_wide_schema(sample: Sample, request: ReadRequest, has_index: bool = False) -> WideSchema:
    """Decide whether the first column holds ids, rating counts (as in Jester) or ratings."""
    with_ids = WideSchema(sample.header, 0, 1)
    first_heading, cells = sample.header[0], sample.get_column(0)
    if has_index or (any(sample.header) and _is_id_heading(first_heading)):
        return with_ids
    numbers = [parse_number(cell) for cell in cells if not is_missing(cell)]
    if numbers.count(None) > len(cells) / 2:
        return with_ids
    if len(numbers) == len(cells) and parse_number(first_heading) is None:
        columns = [sample.get_column(index) for index in range(1, len(sample.header))]
        if _is_rating_count(numbers, columns):
            return WideSchema(sample.header, None, 1, has_count_column=True)
        values = {parse_number(cell) for column in columns for cell in set(column)}
        values -= set(map(parse_number, request.options.missing))
        max_value = max((value for value in values if value is not None), default=0)
        ids = [number for number in numbers if number is not None and number % 1 == 0]
        is_sequence = is_row_counter(cells) or (len(ids) > 5 and ids == sorted(ids))
        if len(set(ids)) == len(cells) and (max(ids) > max_value or is_sequence):
            return with_ids
    has_numeric_labels = None not in map(parse_number, sample.header[1:])
    if first_heading and parse_number(first_heading) is None and has_numeric_labels:
        return with_ids
    return WideSchema(sample.header, None, 0)


def _is_id_heading(heading: str) -> bool:
    is_generic = normalize_heading(heading) in ("", "id", "index", "name", "unnamed0")
    return is_generic or get_heading_role(heading) in ID_ROLES


def _is_rating_count(numbers: list[float | None], columns: list[list[str]]) -> bool:
    """Return whether `numbers` count each row's ratings, if the commonest cell means unrated."""
    frequencies = Counter(cell for column in columns for cell in column)
    code = max(frequencies, key=frequencies.__getitem__, default="")
    rows = zip(*columns, strict=True)
    counts = [sum(cell != code and not is_missing(cell) for cell in row) for row in rows]
    return len(numbers) > 2 and sum(map(eq, numbers, counts)) > 0.9 * len(numbers)


def is_possibly_wide(sample: Sample) -> bool:
    """Return whether all columns after the first hold rating-sized numbers and name no role."""
    labels = sample.header[1:]
    # Among many titles, a few may be words such as "Time" or "Star".
    if len(labels) < 2 or sum(map(bool, map(get_heading_role, labels))) > len(labels) // 10:
        return False
    columns = [
        [cell for cell in sample.get_column(index) if any(map(str.isalnum, cell))]
        for index in range(1, min(len(sample.header), _MAX_SAMPLED_COLUMNS))
    ]
    if not all(is_rating_like(cells) or all(map(is_missing, cells)) for cells in columns):
        return False
    first_cells = sample.get_filled_cells(0)
    return len(set(first_cells)) == len(first_cells) or (
        len(labels) >= _MAX_LONG_COLUMNS and is_rating_like(first_cells)
    )


def is_evidently_wide(sample: Sample) -> bool:
    """Return whether a possibly wide table cannot be a long table."""
    first_heading, *labels = sample.header
    if not all(labels):
        return False
    sampled_width = min(len(sample.header), _MAX_SAMPLED_COLUMNS)
    rows = zip(*map(sample.get_column, range(sampled_width)), strict=True)
    gap_columns = {i for row in rows if any(row) for i, cell in enumerate(row) if is_missing(cell)}
    if len(gap_columns) >= 2:
        return True
    is_numbered = labels == [str(index) for index in range(len(labels))]
    if None in map(parse_number, labels) or (is_numbered and len(labels) <= _MAX_LONG_COLUMNS):
        return False
    return len(first_heading) != 1 and _is_id_heading(first_heading)


def is_wide_header(row: Row, body: Sequence[Row]) -> bool:
    """Return whether `row` holds item ids, and not one user's ratings."""
    first_heading, *labels = row
    if get_heading_role(first_heading):
        return True
    if not labels or any(map(is_missing, labels)) or len(set(labels)) < len(labels):
        return any(parse_number(cell) is None and not is_missing(cell) for cell in labels[:2])
    numbers = [number for number in map(parse_number, labels) if number is not None]
    if len(numbers) < len(labels) or is_row_counter(row):
        return True
    first_cells = [cells[0] for cells in body]
    if not first_heading and all(first_cells) and len(set(first_cells)) == len(first_cells):
        return True
    if (
        first_heading
        and parse_number(first_heading) is None
        and None not in map(parse_number, first_cells)
    ):
        return True
    values = {parse_number(cell) for cells in body for cell in cells[1:_MAX_SAMPLED_COLUMNS]}
    max_value = max((value for value in values if value is not None), default=np.inf)
    return all(number % 1 == 0 for number in numbers) and max(numbers) > 2 * max_value > 0


def melt_text_rows(
    table: RawTable, schema: WideSchema, numbered_rows: Iterable[tuple[Row, int]]
) -> None:
    """Fill `table` with the non-blank cells of rows of text, given with their line numbers."""
    width = len(schema.header)
    row_labels: list[str] = []
    line_numbers: list[int] = []
    counts: list[int] = []
    column_indices: list[int] = []
    cells: list[str] = []
    for row, line in numbered_rows:
        if not any(map(str.strip, row)):
            continue
        if len(row) < width or any(map(str.strip, row[width:])):
            raise InputError(
                f"{table.label}, {table.row_unit} {line}: the row has {len(row)} cells; "
                f"expected {width}"
            )
        values = row[schema.first_value_column : width]
        filled = [index for index, cell in enumerate(values) if cell]
        column_indices += filled
        cells += [values[index] for index in filled]
        counts.append(len(filled))
        line_numbers.append(line)
        has_ids = schema.id_column is not None
        row_labels.append(
            row[schema.id_column or 0] if has_ids else str(line - line_numbers[0] + 1)
        )
        limits.require_row_count(table.label, len(cells))
    rows = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    columns = np.array(column_indices, np.int32)
    row_numbers = np.array(line_numbers, np.int32)[rows]
    fill_wide_table(table, schema, row_labels, rows, columns, encode_texts(cells), row_numbers)


def fill_wide_table(
    table: RawTable,
    schema: WideSchema,
    row_labels: Sequence[object],
    rows: NDArray[np.int32],
    columns: NDArray[np.int32],
    values: Chunk,
    row_numbers: Any,
) -> None:
    """Fill `table` with the cells `values` at (`rows`, `columns`) of the table's value block."""
    labels = schema.header[schema.first_value_column :]
    column_labels = labels if any(labels) else range(1, len(labels) + 1)
    is_text = table.row_unit == "line"
    ids = [normalize_ids(axis, is_text) for axis in (row_labels, column_labels)]
    chunks = [
        pa.DictionaryArray.from_arrays(indices, pa.array(axis, pa.large_string()))
        for indices, axis in zip((rows, columns), ids, strict=True)
    ]
    axes = ["rows", "columns"]
    if schema.row_role == "item":
        ids, chunks, axes = ids[::-1], chunks[::-1], axes[::-1]
    table.append({"user": [chunks[0]], "item": [chunks[1]], "rating": [values]}, row_numbers)
    table.matrix_ids = ids[0], ids[1]
    table.format += ", wide"
    table.schema = LongSchema((), {}, notices=table.schema.notices)
    if schema.row_role is None:
        first_column = "ignored counts" if schema.has_count_column else "ratings"
        table.schema.assumed_roles = (
            f"user = {axes[0]}, item = {axes[1]}, "
            f"first column = {first_column if schema.id_column is None else 'ids'}"
        )
