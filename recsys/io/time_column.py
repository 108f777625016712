"""Parses a raw column of times to seconds since 1970."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys._utils.arrays import FloatArray
from recsys.io import timestamps
from recsys.io.columns import parse_numbers
from recsys.io.raw_table import (
    DATE_PART_ROLES,
    SAMPLE_ROWS,
    Chunk,
    RawTable,
    Role,
    encode_chunk,
    to_numpy,
)
from recsys.io.text_values import format_cell, is_missing, parse_number, quote_text
from recsys.ratings.options import DateOrder

_MEDIAN_SAMPLE_SIZE = 1000
_UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# 1980 to 2128. Smaller numbers may be counters, which can have any spread.
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 3.15e8, 5e9
_TEXT = pa.large_string()


def parse_times(table: RawTable, dates: DateOrder | None) -> FloatArray:
    """Return seconds since 1970, with NaN for blanks. A time without a zone is UTC."""
    if "day" in table.columns:
        return _parse_date_texts(table, _join_date_parts(table), "year-first")
    if "clock" in table.columns:
        texts = _join_texts(" ", _pop_texts(table, "time"), _pop_texts(table, "clock"))
        return _parse_date_texts(table, texts, dates)
    chunks = table.columns["time"]
    if all(pa.types.is_timestamp(chunk.type) or pa.types.is_date(chunk.type) for chunk in chunks):
        return np.concatenate([_convert_timestamps(chunk) for chunk in table.columns.pop("time")])
    if _is_numeric(chunks):
        del chunks
        return _convert_numbers(table, parse_numbers(table, "time"))
    for iso_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow, since it formats an error for every cell, so a few go first.
            _parse_iso(chunks[0][:SAMPLE_ROWS], iso_type)
            seconds = np.concatenate([_parse_iso(chunk, iso_type) for chunk in chunks])
            del table.columns["time"]
            return seconds
    return _parse_date_texts(table, _pop_texts(table, "time"), dates)


def _parse_iso(chunk: Chunk, iso_type: pa.DataType) -> FloatArray:
    texts = _to_text(chunk)
    return _convert_timestamps(pc.if_else(pc.equal(texts, ""), None, texts).cast(iso_type))


def _convert_timestamps(chunk: Chunk) -> FloatArray:
    if pa.types.is_date(chunk.type):
        chunk = chunk.cast(pa.timestamp("ms"))
    return to_numpy(chunk.cast(pa.int64())) / _UNITS_PER_SECOND[chunk.type.unit]


def _is_numeric(chunks: list[Chunk]) -> bool:
    first = next((chunk for chunk in chunks if chunk.null_count < len(chunk)), chunks[0])
    if pa.types.is_integer(first.type) or pa.types.is_floating(first.type):
        return True
    texts = map(format_cell, encode_chunk(first[:SAMPLE_ROWS])[0].to_pylist())
    filled = [text for text in texts if not is_missing(text)]
    if not filled and len(first) > SAMPLE_ROWS:
        return _is_numeric([encode_chunk(first)[0][:SAMPLE_ROWS]])
    return 2 * sum(parse_number(text) is not None for text in filled) >= len(filled)


def _convert_numbers(table: RawTable, numbers: FloatArray) -> FloatArray:
    sample = numbers[:: len(numbers) // _MEDIAN_SAMPLE_SIZE + 1]
    sample = np.sort(sample[~np.isnan(sample)])
    if not len(sample):
        return numbers
    median = sample[len(sample) // 2]
    if any(
        _MIN_EPOCH_SECONDS <= median / n <= _MAX_EPOCH_SECONDS for n in _UNITS_PER_SECOND.values()
    ):
        _require_one_unit(table, numbers, median)
    is_date_column = "dat" in table.schema.headings["time"].lower()
    return timestamps.convert_numeric_times(numbers, median, is_date_column)


def _require_one_unit(table: RawTable, numbers: FloatArray, median: float) -> None:
    """Refuse a truncated time, or one in another unit: a gap separates it from the rest."""
    if np.fmin.reduce(numbers) >= median / 8 and np.fmax.reduce(numbers) <= median * 8:
        return
    ratios = numbers / median
    if np.any(((ratios >= 1 / 8) & (ratios < 1 / 4)) | ((ratios > 4) & (ratios <= 8))):
        return
    row = int(np.argmax((ratios < 1 / 8) | (ratios > 8)))
    problem = f"the time {numbers[row]:.15g} is unlike the others, such as {median:.15g}"
    raise table.create_error(row, f"{problem}: it may be truncated or in another unit")


def _pop_texts(table: RawTable, role: Role) -> Chunk:
    """Remove a column from `table` and return it as one array of text, with "" for nulls."""
    return pa.concat_arrays(list(map(_to_text, table.columns.pop(role)))).fill_null("")


def _to_text(chunk: Chunk) -> Chunk:
    if not pa.types.is_dictionary(chunk.type):
        return chunk.cast(_TEXT)
    # Truncated first, because decoding a long repeated value could exhaust the memory.
    dictionary, codes = encode_chunk(chunk)
    values = pc.utf8_trim_whitespace(dictionary.cast(_TEXT))
    return pc.utf8_slice_codeunits(values, 0, timestamps.MAX_DATE_LENGTH + 1).take(codes)


def _join_texts(separator: str, *arrays: Chunk) -> Chunk:
    return pc.binary_join_element_wise(*arrays, pa.scalar(separator, _TEXT))


def _join_date_parts(table: RawTable) -> Chunk:
    """Combine year, month, day and optional time-of-day columns into ISO-like text."""
    parts = {
        role: pc.replace_substring_regex(_pop_texts(table, role), r"^\s+|(\.0)?\s*$", "")
        for role in DATE_PART_ROLES
        if role in table.columns
    }
    texts = _join_texts("-", parts["year"], parts["month"], parts["day"])
    if "clock" in table.columns:
        texts = _join_texts(" ", texts, _pop_texts(table, "clock"))
    elif "hour" in parts:
        zero = pa.scalar("0", _TEXT)
        fields = (pc.utf8_lpad(parts.get(role, zero), 2, "0") for role in DATE_PART_ROLES[3:])
        texts = _join_texts(" ", texts, _join_texts(":", *fields))
    return pc.replace_substring_regex(texts, "^--( 00:00:00| )?$", "")


def _parse_date_texts(table: RawTable, texts: Chunk, stated_order: DateOrder | None) -> FloatArray:
    """Parse days and times of day separately: a large file has few distinct values of each."""
    # Midnight replaces the time of day, so that a zone after it is still parsed.
    day_array, day_codes = encode_chunk(
        pc.replace_substring_regex(texts, timestamps.CLOCK_PATTERN, "00:00", max_replacements=1)
    )
    clocks, clock_codes = encode_chunk(
        pc.extract_regex(texts, f"(?P<clock>{timestamps.CLOCK_PATTERN})").flatten()[0]
    )
    days = day_array.to_pylist()
    example = next(filter(None, map(str.strip, days)), "")
    candidates = {
        order: np.array([timestamps.parse_day(day, order) for day in days])
        for order in timestamps.list_date_orders(example, stated_order)
    }
    valid = {order: seconds for order, seconds in candidates.items() if not np.isinf(seconds).any()}
    if _is_year_evidently_last(example, valid):
        del valid["year-first"]

    def create_error(row: int, problem: str) -> Exception:
        return table.create_error(
            row, f"the date {quote_text(texts[row].as_py().strip())} {problem}"
        )

    if len(valid) > 1 and (differs := np.ptp(list(valid.values()), axis=0) > 0).any():
        problem = f"is ambiguous: pass {timestamps.format_date_orders(valid)}"
        raise create_error(int(np.argmax(differs[day_codes])), problem)
    order = min(valid or candidates, key=lambda name: np.isinf(candidates[name])[day_codes].sum())
    clock_seconds = np.array([timestamps.parse_clock(clock) for clock in clocks.to_pylist()])
    seconds = candidates[order][day_codes] + clock_seconds[clock_codes]
    if np.isinf(seconds).any():
        row = int(np.argmax(np.isinf(seconds)))
        if timestamps.NUMERIC_DATE.match(texts[row].as_py().strip()):
            raise create_error(row, f"is not a {order} date")
        raise create_error(row, "cannot be parsed: write it as 2020-09-22 12:26:40")
    match = timestamps.NUMERIC_DATE.match(example)
    if match and len(match[4]) == 2 and not stated_order:
        table.schema.notices.append(f"{table.label}: read dates like {match[0]} as {order}")
    return seconds


def _is_year_evidently_last(example: str, valid: dict[DateOrder, FloatArray]) -> bool:
    """Return whether dates like 22/09/20 span far more years if the first field is the year."""
    match = timestamps.NUMERIC_DATE.match(example)
    if match is None or len(valid) < 2 or "year-first" not in valid or match[4] == "01":
        return False
    spans = {order: np.nanmax(seconds) - np.nanmin(seconds) for order, seconds in valid.items()}
    year_first_span = spans.pop("year-first")
    return match[2] != "-" and bool(year_first_span > 2 * max(spans.values()))
