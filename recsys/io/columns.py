"""Parses raw columns of ids and of numbers. Python code runs once for each distinct value."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.errors import InputError
from recsys.io import limits
from recsys.io.raw_table import Chunk, RawTable, Role, encode_chunk, to_numpy
from recsys.io.text_values import FORMULA_PREFIX, format_cell, is_missing, parse_number, quote_text
from recsys.ratings.ids import normalize_id, normalize_text
from recsys.ratings.scale import MAX_RATING_MAGNITUDE

BLANK = -1
"""The code of a blank id."""

# What spreadsheets and data frames turn an id into: 11.0, 9.78E+12, #N/A, #REF!
_CORRUPTED_ID = re.compile(r"\d+\.0|\d[.,]\d+E\+\d\d|#N/A|#[A-Z/0]+[!?]")
_WHOLE_FLOAT = re.compile(r"(0|[1-9]\d*)[.,]0{1,2}")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def parse_ids(table: RawTable, role: Role) -> tuple[IndexArray, list[str]]:
    """Return each row's index into a list of distinct ids, or `BLANK`, and that list."""
    chunks = table.columns.pop(role)
    if all(pa.types.is_integer(chunk.type) and not chunk.null_count for chunk in chunks):
        numbers = np.concatenate([to_numpy(chunk) for chunk in chunks])
        if numbers.dtype.kind in "iu" and numbers.min() >= 0 and numbers.max() < len(numbers):
            del chunks
            return _encode_small_integers(numbers)
    if len(chunks) > 1 and all(chunk.type == pa.string() for chunk in chunks):
        # One hash table for the column is faster than one for each chunk and another to merge them.
        chunks = [pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in chunks])]
    dictionaries, chunk_codes = zip(*map(encode_chunk, chunks), strict=True)
    del chunks
    if len({dictionary.type for dictionary in dictionaries}) > 1:
        dictionaries = tuple(dictionary.cast(pa.large_string()) for dictionary in dictionaries)
    values = dictionaries[0]
    value_codes: NDArray[np.integer] = np.arange(len(values), dtype=np.int32)
    if len(dictionaries) > 1:
        values, value_codes = encode_chunk(pa.concat_arrays(dictionaries))
    try:
        texts = normalize_ids(values.to_pylist(), table.row_unit == "line")
    except InputError as error:
        raise InputError(f"{table.label}, {role} column: {error}") from None
    limits.require_row_size(table.label, max(map(len, texts), default=0))
    ids = list(dict.fromkeys(filter(None, texts)))
    if len(ids) < len(texts):
        indices = {text: index for index, text in enumerate(ids)}
        value_codes = np.array([indices.get(text, BLANK) for text in texts], np.int32)[value_codes]

    codes = np.empty(len(table), np.int32)
    row = offset = 0
    for dictionary, local_codes in zip(dictionaries, chunk_codes, strict=True):
        codes[row : row + len(local_codes)] = value_codes[offset:].take(local_codes)
        row, offset = row + len(local_codes), offset + len(dictionary)
    return codes, ids


def _encode_small_integers(numbers: NDArray[np.integer]) -> tuple[IndexArray, list[str]]:
    """Encode through a lookup table indexed by the id, several times faster than hashing."""
    is_used = np.zeros(int(numbers.max()) + 1, np.bool_)
    is_used[numbers] = True
    indices = np.cumsum(is_used, dtype=np.int32) - 1
    return indices[numbers], list(map(str, np.flatnonzero(is_used).tolist()))


def normalize_ids(values: Iterable[Any], is_text_file: bool) -> list[str]:
    """Return the canonical text of the values of one column, with "" for a blank."""
    values = list(values)
    value_types = set(map(type, values))
    if value_types == {int} or (value_types == {str} and "".join(values).isdecimal()):
        return list(map(str, values))
    texts = [
        normalize_text(value) if isinstance(value, str) else _format_id(value) for value in values
    ]
    if is_text_file:
        # Undo the escaping of our own exports. A file with a bare `=x` is not such an export.
        formulas = set(filter(FORMULA_PREFIX.match, texts))
        if formulas and all(text.startswith("'") for text in formulas):
            texts = [text[1:] if text in formulas else text for text in texts]
    # pandas writes an integer column that once held a NaN as 1.0, 2.0, ...
    others = list(filterfalse(str.isdecimal, filter(None, texts)))
    if others and all(_WHOLE_FLOAT.fullmatch(text) or is_missing(text) for text in others):
        texts = [match[1] if (match := _WHOLE_FLOAT.fullmatch(text)) else text for text in texts]
    return texts


def _format_id(value: object) -> str:
    return normalize_id(value) if format_cell(value) else ""


def find_corrupted_id(ids: list[str]) -> int | None:
    """Return the index of an id that another program seems to have rewritten or left missing."""
    words = list(filterfalse(str.isdecimal, ids))
    is_lone_marker = len(words) == 1 < len(ids) and is_missing(words[0])
    found = words[0] if is_lone_marker else next(filter(_CORRUPTED_ID.fullmatch, words), None)
    return None if found is None else ids.index(found)


def parse_numbers(table: RawTable, role: Role, missing_codes: Collection[str] = ()) -> FloatArray:
    """Return a column as numbers, with NaN for blanks, NA markers and `missing_codes`."""
    numbers = np.empty(len(table))
    start = 0
    for chunk in table.columns.pop(role):
        converted = _cast_numbers(chunk)
        if converted is None:
            converted = _parse_number_texts(table, role, chunk, start, missing_codes)
        numbers[start : start + len(chunk)] = converted
        start += len(chunk)
    for code in map(parse_number, missing_codes):
        if code is not None:
            numbers[numbers == code] = np.nan
    if max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers)) > MAX_RATING_MAGNITUDE:
        row = int(np.argmax(np.abs(numbers) > MAX_RATING_MAGNITUDE))
        problem = f"exceeds the limit of ±{MAX_RATING_MAGNITUDE:g}: rescale the column"
        raise table.create_error(row, f"the {role} {numbers[row]:g} {problem}")
    return numbers


def _cast_numbers(chunk: Chunk) -> FloatArray | None:
    """Convert with Arrow. Returns None if a cell is not a plain finite number or null."""
    if pa.types.is_dictionary(chunk.type):
        dictionary, codes = encode_chunk(chunk)
        distinct_numbers = _cast_numbers(dictionary)
        return None if distinct_numbers is None else distinct_numbers[codes]
    try:
        is_float = chunk.type == pa.float64()
        numbers = to_numpy(chunk if is_float else chunk.cast(pa.float64(), safe=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return None if np.isinf(numbers).any() else numbers


def _parse_number_texts(
    table: RawTable, role: Role, chunk: Chunk, start: int, missing_codes: Collection[str]
) -> FloatArray:
    dictionary, codes = encode_chunk(chunk)
    texts = [format_cell(value).strip() for value in dictionary.to_pylist()]
    is_used = np.bincount(codes.astype(np.intp), minlength=len(texts)) > 0
    numbers = [
        parse_number(text) if used and not (is_missing(text) or text in missing_codes) else math.nan
        for text, used in zip(texts, is_used.tolist(), strict=True)
    ]
    if None in numbers:
        invalid_code, problem = numbers.index(None), "is not a finite number"
    elif (ambiguous_code := _find_ambiguous_comma(texts)) is not None:
        invalid_code = ambiguous_code
        problem = "has a comma that may mark decimals or thousands: use a point or no separator"
    else:
        return np.array(numbers, np.float64)[codes]
    row = start + int(np.argmax(codes == invalid_code))
    raise table.create_error(row, f"the {role} {quote_text(texts[invalid_code])} {problem}")


def _find_ambiguous_comma(texts: Sequence[str]) -> int | None:
    """Return the first text like 1,234, unless other texts show that commas mark decimals."""
    indices = [index for index, text in enumerate(texts) if text.count(",") == 1]
    if not indices or all("," in text or is_missing(text) for text in texts):
        return None
    is_ambiguous = all(_THOUSANDS_OR_DECIMALS.fullmatch(texts[index]) for index in indices)
    return indices[0] if is_ambiguous else None
