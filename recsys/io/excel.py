"""Excel workbooks: xlsx, and the older xls in which Jester is published."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice
from typing import IO, Any

from recsys.errors import InputError
from recsys.io.block_splitter import append_text_rows
from recsys.io.raw_table import SAMPLE_ROWS, EmptyTableError, LongSchema, RawTable, ReadRequest, Row
from recsys.io.schema import TextLayout, detect_text_layout, pad_row
from recsys.io.text_values import format_cell, quote_text
from recsys.io.wide import WideSchema, melt_text_rows

# Both readers generate the rows and cells that a file omits, so a tiny file can imply billions.
_MAX_EMPTY_ROWS = 2**20
_MAX_CELLS = 10**8


@dataclass(frozen=True)
class _Sheet:
    title: str
    is_visible: bool
    read_rows: Callable[[int | None], Iterator[Sequence[object]]]
    """Yields every row from the first, limited to a number of columns or whole."""


def read_workbook(label: str, stream: IO[bytes], kind: str, request: ReadRequest) -> RawTable:
    """Read the first sheet that holds ratings, preferring a visible one with a header."""
    try:
        # The warnings concern styles and drawings, which do not affect the values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sheets = _open_xlsx(stream) if kind == "xlsx" else _open_xls(stream)
            return _read_best_sheet(label, kind, sheets, request)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Neither library has a common type for a malformed file.
        raise InputError(f"{label} is not a workbook that can be read: {error}") from None


def _open_xlsx(stream: IO[bytes]) -> list[_Sheet]:
    import openpyxl

    def read_rows(sheet: Any, width: int | None) -> Iterator[Sequence[object]]:
        sheet.reset_dimensions()  # Some programs store wrong dimensions.
        return sheet.iter_rows(max_col=width, values_only=True)

    return [
        _Sheet(sheet.title, sheet.sheet_state == "visible", partial(read_rows, sheet))
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
    ]


def _open_xls(stream: IO[bytes]) -> list[_Sheet]:
    import xlrd

    book = xlrd.open_workbook(file_contents=stream.read(), logfile=io.StringIO(), ragged_rows=True)

    def convert_cell(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        is_error = cell.ctype == xlrd.XL_CELL_ERROR
        return xlrd.error_text_from_code[cell.value] if is_error else cell.value

    def read_rows(sheet: Any, width: int | None) -> Iterator[Sequence[object]]:
        return (list(map(convert_cell, row[:width])) for row in sheet.get_rows())

    return [
        _Sheet(sheet.name, sheet.visibility == 0, partial(read_rows, sheet))
        for sheet in book.sheets()
    ]


def _read_best_sheet(label: str, kind: str, sheets: list[_Sheet], request: ReadRequest) -> RawTable:
    candidates: list[tuple[_Sheet, TextLayout, int]] = []
    errors: list[tuple[int, InputError]] = [(-1, EmptyTableError(f"{label} has no sheets"))]
    for sheet in sheets:
        all_rows = dropwhile(lambda pair: not pair[0], _read_text_rows(label, sheet, None))
        numbered_rows = list(islice(all_rows, SAMPLE_ROWS))
        width = max((len(row) for row, _ in numbered_rows), default=0)
        try:
            rows = [pad_row(row, width) for row, _ in numbered_rows]
            layout = detect_text_layout(label, rows, request)
            candidates.append((sheet, layout, numbered_rows[layout.first_row][1]))
        except InputError as error:
            errors.append((len(numbered_rows), error))
    if not candidates:
        raise max(errors, key=lambda error: error[0])[1]
    sheet, layout, first_number = max(
        candidates, key=lambda candidate: (any(candidate[1].schema.header), candidate[0].is_visible)
    )
    schema = layout.schema
    table = RawTable(label, f"{kind}, sheet {quote_text(sheet.title)}", LongSchema((), {}))
    # A remark beside the table is ignored. Trailing blanks are not stored, so rows are padded.
    if isinstance(schema, WideSchema):
        width = len(schema.header)
    else:
        width, table.schema = max(schema.positions.values()) + 1, schema
    # Without a header, a sparse table may be wider than its leading rows.
    is_unbounded = isinstance(schema, WideSchema) and not any(schema.header)
    body = (
        (pad_row(row, max(width, len(row))), number)
        for row, number in _read_text_rows(label, sheet, None if is_unbounded else width)
        if row and number >= first_number
    )
    if isinstance(schema, WideSchema):
        melt_text_rows(table, schema, body)
    else:
        append_text_rows(table, width, body)
    if len(candidates) > 1:
        table.schema.notices.append(f"{label}: read only the sheet {quote_text(sheet.title)}")
    return table


def _read_text_rows(label: str, sheet: _Sheet, width: int | None) -> Iterator[tuple[Row, int]]:
    """Yield each row, without trailing blanks, and its number."""
    empty_count = cell_count = 0
    for number, row in enumerate(sheet.read_rows(width), 1):
        filled_count = len(row) - row.count(None)
        empty_count += not filled_count
        cell_count += len(row)
        if empty_count > _MAX_EMPTY_ROWS or cell_count > _MAX_CELLS:
            raise InputError(
                f"{label}: the sheet {quote_text(sheet.title)} exceeds the limit of "
                f"{_MAX_EMPTY_ROWS:,} empty rows or {_MAX_CELLS:,} cells"
            )
        cells = []
        for value in row:
            if not filled_count:
                break
            filled_count -= value is not None
            cells.append(format_cell(value))
        yield cells, number
