"""Splits blocks of delimited text into columns.

Arrow splits a regular block, in which each line is one full row. Any other block goes through
Python's CSV parser, which is slower but tolerant and reports the line on which each row starts.
"""

import importlib.util
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from csv import QUOTE_MINIMAL, QUOTE_NONE
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from recsys.errors import InputError
from recsys.io import limits
from recsys.io.raw_table import RawTable, Row, encode_texts
from recsys.io.schema import get_filled_width
from recsys.io.text_values import quote_text

_UNIT_SEPARATOR = "\x1f"
_ARROW_BLOCK_BYTES = 2**22
_CACHE_BYTES = 2**17
# Arrow allocates buffers for every column, including unused ones.
_MAX_ARROW_COLUMNS = 1000
_TEXT, _NUMBER = pa.string(), pa.float64()
_CATEGORY = pa.dictionary(pa.int32(), _TEXT)

# The types of ids, ratings and times, from the fastest to the most general.
_COLUMN_TYPES = (
    (pa.int32(), _NUMBER, _NUMBER),
    (_CATEGORY, _NUMBER, _NUMBER),
    (_CATEGORY, _NUMBER, _TEXT),
    (_CATEGORY, _TEXT, _TEXT),
)


def _load_csv_parser() -> Any:
    """Load a private instance of `_csv`: the field size limit of the shared one is global."""
    spec: Any = importlib.util.find_spec("_csv")
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(limits.MAX_ROW_BYTES)
    return parser


_csv_parser = _load_csv_parser()
CsvError: type[Exception] = _csv_parser.Error


def split_lines(block: bytes) -> list[str]:
    """Split at CR, LF and CRLF only, keeping the line ends."""
    return io.StringIO(block.decode(), newline="").readlines()


def split_rows(
    lines: Iterable[str], separator: str, strict: bool = False
) -> Iterator[tuple[Row, int]]:
    """Yield each row with the number of lines that have been consumed at its end."""
    quoting: int = QUOTE_MINIMAL
    if separator == "::":  # This format has no quoting.
        lines = (line.replace("::", _UNIT_SEPARATOR) for line in lines)
        separator, quoting = _UNIT_SEPARATOR, QUOTE_NONE
    elif separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = _csv_parser.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict
    )
    return ((row, reader.line_num) for row in reader)


def append_text_rows(
    table: RawTable, min_width: int, numbered_rows: Iterable[tuple[Row, int]]
) -> None:
    """Append rows with their line numbers, skipping empty rows and refusing a wrong width."""
    width, positions = len(table.schema.header), table.schema.positions
    columns: dict[int, list[str]] = {index: [] for index in positions.values()}
    lines = []
    for row, line in numbered_rows:
        if not any(map(str.strip, row)):
            continue
        if len(row) < min_width or (len(row) > width and get_filled_width(row) > width):
            problem = "is cut short" if len(row) < width else "is too long"
            raise InputError(
                f"{table.label}, {table.row_unit} {line}: the row {quote_text(', '.join(row))} "
                f"{problem}, with {len(row)} of {width} cells"
            )
        for index, cells in columns.items():
            cells.append(row[index])
        lines.append(line)
    if lines:
        chunks = {role: [encode_texts(columns[index])] for role, index in positions.items()}
        table.append(chunks, np.array(lines))


class BlockSplitter:
    """Appends consecutive blocks of a file to a table."""

    def __init__(self, table: RawTable, min_width: int, separator: str, first_line: int) -> None:
        self._table, self._min_width, self._separator = table, min_width, separator
        self._line = first_line
        self._pending_lines: list[str] = []
        """The lines of a row whose quoted cell continues in the next block."""
        self._types_index = 0
        # Arrow splits at one character, so `::` is two separators around an empty cell.
        step = len(separator)
        names = [str(index) for index in range((len(table.schema.header) - 1) * step + 1)]
        for role, index in table.schema.positions.items():
            names[index * step] = role
        self._empty_columns = dict.fromkeys(names[1::2] if step == 2 else (), pa.null())
        self._read_options = csv.ReadOptions(column_names=names, block_size=_ARROW_BLOCK_BYTES)
        self._parse_options = csv.ParseOptions(delimiter=separator[0], ignore_empty_lines=False)

    def append_block(self, block: bytes) -> None:
        """Append the rows of the next block of whole lines."""
        columns = self._split_regular(block) if block and not self._pending_lines else None
        if columns is None:
            lines = self._pending_lines + split_lines(block)
            append_text_rows(self._table, self._min_width, self._split_irregular(lines))
        else:
            chunks = {role: columns[role].chunks for role in self._table.schema.positions}
            self._table.append(chunks, range(self._line, self._line + columns.num_rows))
            self._line += columns.num_rows
        if sum(map(len, self._pending_lines)) > limits.MAX_ROW_BYTES:
            self.finish()

    def finish(self) -> None:
        """Raise `InputError` if the last row is incomplete."""
        if self._pending_lines:
            raise InputError(
                f"{self._table.label}, line {self._line}: a quote is not closed within "
                f"{limits.MAX_ROW_BYTES:,} bytes in {quote_text(self._pending_lines[0].rstrip())}"
            )

    def _split_regular(self, block: bytes) -> pa.Table | None:
        if len(self._table.schema.header) > _MAX_ARROW_COLUMNS:
            return None
        separator = self._separator.encode()
        has_quotes = b'"' in block
        if has_quotes and (separator == b"::" or separator + b' "' in block):
            return None
        if separator == b" " and (b"  " in block or b"\t" in block or b"\n " in block):
            return None
        columns = self._parse_with_arrow(block)
        if columns is not None and has_quotes:
            lines = block.splitlines()
            if len(lines) != columns.num_rows or lines[-1].count(b'"') % 2:
                return None
        return columns

    def _parse_with_arrow(self, block: bytes) -> pa.Table | None:
        """Try the column types from those that fitted the previous block. None if none fits."""
        if self._types_index == 0 and not _has_only_canonical_integers(block):
            self._types_index = 1
        roles = list(self._table.schema.positions)
        for types_index in range(self._types_index, len(_COLUMN_TYPES)):
            id_type, rating_type, time_type = _COLUMN_TYPES[types_index]
            types = {"user": id_type, "item": id_type, "rating": rating_type, "time": time_type}
            convert_options = csv.ConvertOptions(
                column_types=dict.fromkeys(roles, _CATEGORY) | types | self._empty_columns,
                include_columns=[*roles, *self._empty_columns],
                null_values=[""],
            )
            with suppress(pa.ArrowInvalid):
                columns = csv.read_csv(
                    pa.BufferReader(block), self._read_options, self._parse_options, convert_options
                )
                self._types_index = types_index
                return columns
        return None

    def _split_irregular(self, lines: list[str]) -> Iterator[tuple[Row, int]]:
        start = 0
        # The extra line reveals an open quote by becoming part of its row.
        with suppress(CsvError):
            for row, end in split_rows([*lines, "\n"], self._separator):
                if end > len(lines):
                    break
                if end > start + 1:
                    row_lines = lines[start:end]
                    if self._has_unmatched_quote(row, row_lines):
                        break
                    location = f"{self._table.label}, line {self._line}"
                    limits.require_row_size(location, sum(map(len, row_lines)))
                yield row, self._line
                self._line += end - start
                start = end
        self._pending_lines = lines[start:]

    def _has_unmatched_quote(self, row: Row, lines: list[str]) -> bool:
        """Return whether `row` spans several lines only because of an unmatched quote."""
        try:
            list(split_rows(lines, self._separator, strict=True))
        except CsvError:
            return True
        cells = (row[index] for index in self._table.schema.positions.values() if index < len(row))
        return any("\n" in cell and cell.count(self._separator) >= len(row) - 1 for cell in cells)


def _has_only_canonical_integers(block: bytes) -> bool:
    """Return whether no cell can be like 007, +7, -0 or 0x7, which as an id must stay text."""
    if (block.startswith(b"0") and block[1:2].isdigit()) or any(mark in block for mark in b"+-xX"):
        return False
    characters = np.frombuffer(block, np.uint8)
    for start in range(0, len(block), _CACHE_BYTES):
        digits = characters[start : start + _CACHE_BYTES + 2] - ord("0")
        is_digit = digits < 10
        if np.any(~is_digit[:-2] & (digits[1:-1] == 0) & is_digit[2:]):
            return False
    return True
