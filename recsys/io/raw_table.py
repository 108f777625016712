"""The intermediate form that every format is read into: unparsed Arrow columns, by role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.errors import InputError
from recsys.ratings.options import ReadOptions

SAMPLE_ROWS = 200
"""The number of leading rows from which a schema is detected."""

Role = Literal[
    "user",
    "item",
    "rating",
    "time",
    "clock",
    "year",
    "month",
    "day",
    "hour",
    "minute",
    "second",
    "title",
    "release",
]
"""`clock` is a time of day in its own column, and `release` an item's release year."""

ID_ROLES: tuple[Role, ...] = ("user", "item")
DATE_PART_ROLES: tuple[Role, ...] = ("year", "month", "day", "hour", "minute", "second")

Row = Sequence[str]
Chunk = Any
"""An Arrow array that holds consecutive cells of one column."""


class EmptyTableError(InputError):
    """The table has no rows. This is not an error in one of several parts, or for pairs."""


@dataclass(frozen=True)
class ReadRequest:
    """The caller's options, and whether it needs only (user, item) pairs."""

    options: ReadOptions
    pairs_only: bool = False

    @property
    def needs_rating(self) -> bool:
        return not (self.pairs_only or self.options.implicit)

    @property
    def id_roles(self) -> tuple[Role, ...]:
        return ID_ROLES if self.options.user is None else ("item",)

    @property
    def required_roles(self) -> tuple[Role, ...]:
        return (*self.id_roles, "rating") if self.needs_rating else self.id_roles


@dataclass(frozen=True)
class Sample:
    """The header and leading cells of a table, as text. Cells are converted only on demand."""

    label: str
    header: Row
    """Blank cells if the table has no header."""
    get_column: Callable[[int], list[str]]

    @classmethod
    def from_rows(cls, label: str, header: Row, rows: Sequence[Row]) -> "Sample":
        return cls(label, header, lambda i: [row[i] if i < len(row) else "" for row in rows])

    def get_filled_cells(self, index: int) -> list[str]:
        """Return the non-blank cells of a column, and none for an index past the last column."""
        return list(filter(None, self.get_column(index))) if index < len(self.header) else []


@dataclass
class LongSchema:
    """The column index of each role in a table with one rating per row."""

    header: Row
    positions: dict[Role, int]
    assumed_roles: str | None = None
    notices: list[str] = field(default_factory=list)
    missing_codes: tuple[str, ...] = ()
    """Values that this format is known to use for "not rated"."""

    @property
    def headings(self) -> dict[Role, str]:
        return {role: self.header[i] or f"column {i + 1}" for role, i in self.positions.items()}


@dataclass
class RawTable:
    """Columns in chunks. Parsing a column removes it from `columns`, which frees its memory."""

    label: str
    format: str
    schema: LongSchema
    row_unit: Literal["line", "row", "entry"] = "row"
    columns: dict[Role, list[Chunk]] = field(default_factory=dict)
    segments: list[tuple[str, Any]] = field(default_factory=list)
    """For each run of rows, its file's label and the source line or row number of each row."""
    matrix_ids: tuple[Sequence[object], Sequence[object]] | None = None

    def __len__(self) -> int:
        return sum(len(numbers) for _, numbers in self.segments)

    def append(self, columns: dict[Role, list[Chunk]], row_numbers: Any) -> None:
        """Append rows, given the chunks of each role and the source number of each row."""
        for role, chunks in columns.items():
            self.columns.setdefault(role, []).extend(chunks)
        self.segments.append((self.label, row_numbers))

    def locate_row(self, row: int) -> str:
        """Return the file and line of a row, for a message."""
        for label, numbers in self.segments:
            if row < len(numbers):
                return f"{label}, {self.row_unit} {numbers[row]}"
            row -= len(numbers)
        raise IndexError(row)

    def create_error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.locate_row(row)}: {problem}")


def to_numpy(chunk: Chunk) -> NDArray[Any]:
    """Convert numbers, with NaN for nulls. `Array.to_numpy` is avoided: it imports pandas."""
    return chunk.to_numpy(zero_copy_only=False) if chunk.null_count else np.from_dlpack(chunk)


def encode_chunk(chunk: Chunk) -> tuple[Chunk, NDArray[np.integer]]:
    """Return a chunk's dictionary, which may contain null, and each row's index into it."""
    if not pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_encode(null_encoding="encode")
    elif chunk.indices.null_count or len(chunk.dictionary) > len(chunk):
        # Also drops unused categories, so that a small slice of a large frame is cheap.
        used = chunk.indices.dictionary_encode(null_encoding="encode")
        return chunk.dictionary.take(used.dictionary), to_numpy(used.indices)
    return chunk.dictionary, to_numpy(chunk.indices)


def encode_texts(texts: Sequence[str]) -> Chunk:
    """Build a dictionary array, in which repeated text is stored once."""
    indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    codes = np.fromiter(map(indices.__getitem__, texts), np.int32, len(texts))
    return pa.DictionaryArray.from_arrays(codes, pa.array(indices, pa.large_string()))
