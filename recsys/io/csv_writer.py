"""Writes CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from recsys._utils.arrays import IndexArray
from recsys._utils.atomic_write import PathOrFile, open_atomic
from recsys._utils.parallel import CPU_COUNT, map_parallel
from recsys.io.text_values import FORMULA_PREFIX

_BATCH_ROWS = 2**17
# Includes other locales' separators, after which a spreadsheet could start a formula.
_SPECIAL_CHARACTERS = re.compile(r'[,;\t"\r\n]')


@dataclass(frozen=True)
class Labels:
    """A dictionary-encoded text column: row t holds `texts[indices[t]]`."""

    texts: Sequence[str]
    indices: IndexArray


Column = Labels | Sequence[str | float | None] | NDArray[Any]


def write_csv(target: PathOrFile, columns: Mapping[str, Column]) -> None:
    """Write named columns as UTF-8 CSV.

    Text that starts with =, +, - or @ is prefixed with an apostrophe, so that a spreadsheet does
    not evaluate it; `read_ratings` removes the prefix. Numbers keep all digits, and NaN is blank.

    Args:
        target: A path, which is replaced atomically, or an open binary file.
        columns: Columns of equal length, by heading.
    """
    quoting_style = "needed" if any(map(_has_special_characters, columns.values())) else "none"
    table = pa.table(list(map(_to_arrow, columns.values())), list(map(_escape_formula, columns)))
    options = csv.WriteOptions(include_header=False, quoting_style=quoting_style)

    def format_batch(start: int) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        csv.write_csv(table.slice(start, _BATCH_ROWS), sink, options)
        return sink.getvalue()

    starts = range(0, table.num_rows, _BATCH_ROWS)
    with open_atomic(target) as file:
        file.write((",".join(map(_quote_heading, table.column_names)) + "\n").encode())
        for first in range(0, len(starts), CPU_COUNT):
            file.writelines(map_parallel(format_batch, starts[first : first + CPU_COUNT]))


def _escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA_PREFIX.match(text) else text


def _quote_heading(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""')) if _SPECIAL_CHARACTERS.search(name) else name


def _is_numeric(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "iuf"


def _has_special_characters(column: Column) -> bool:
    cells = column.texts if isinstance(column, Labels) else () if _is_numeric(column) else column
    return any(isinstance(cell, str) and _SPECIAL_CHARACTERS.search(cell) for cell in cells)


def _to_arrow(column: Column) -> pa.Array:
    if isinstance(column, Labels):
        return pa.DictionaryArray.from_arrays(column.indices, _to_arrow(column.texts))
    if not _is_numeric(column):
        column = [_escape_formula(cell) if isinstance(cell, str) else cell for cell in column]
    return pa.array(column, from_pandas=True)
