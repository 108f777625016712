"""The rules that convert one time value to seconds since 1970. `time_column` vectorises them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.io.text_values import is_missing, parse_number, quote_text
from recsys.ratings.options import DateOrder

SECONDS_PER_DAY = 86_400
MAX_DATE_LENGTH = 100
CLOCK_PATTERN = "\\d{1,2}:\\d\\d(?::\\d\\d(?:[.,]\\d+)?)?(?:[\\s\u202f]?[AaPp]\\.?[Mm]\\.?)?"
NUMERIC_DATE = re.compile(r"(\d{1,2})([./ -]) ?(\d{1,2})[./ -] ?(\d{4}|\d\d)(?![\d:])")

# 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
_MAX_SECONDS = 1e11
_MAX_COMPACT_DATE = 2100e4
_MIN_COMPACT_DATE = 1900e4
# Spreadsheets count days from 1899-12-30. This range is 1982 to 2064.
_MIN_SERIAL_DAY, _MAX_SERIAL_DAY = 30_000, 60_000
_SERIAL_DAY_OF_1970 = 25_569
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))


def parse_timestamp(value: Any, dates: DateOrder | None = None) -> float | None:
    """Convert one time to seconds since 1970, as the reader converts a column of that value.

    Args:
        value: None; a number (seconds to nanoseconds since 1970, 20200922, or a counter); a
            `date`, `datetime` or `numpy.datetime64`; or text. A time without a zone is UTC.
        dates: The field order of a date such as 03/04/2020.

    Returns:
        Seconds, or None if `value` is None.

    Raises:
        InputError: `value` is not a time, or is an ambiguous date.
    """
    if value is None:
        return None
    if isinstance(value, float | int) and _MAX_COMPACT_DATE <= value < _MAX_SECONDS:
        return float(value)
    seconds = math.nan
    with suppress(OverflowError):
        seconds = _convert_value(value, dates)
    if not math.isfinite(seconds):
        raise InputError(f"time must be a finite number, a date or date text; got {value!r}")
    return seconds


def _convert_value(value: Any, dates: DateOrder | None) -> float:
    if isinstance(value, str):
        number = parse_number(value)
        return _parse_date_text(value, dates) if number is None else _convert_number(number)
    if isinstance(value, float | int | Real | Decimal):
        return _convert_number(float(value))
    if isinstance(value, np.datetime64):
        return float((value - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if not isinstance(value, date) or value != value:  # pandas.NaT is a datetime.
        return math.nan
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


def _convert_number(number: float) -> float:
    is_counter = abs(number) < _MIN_COMPACT_DATE and not (number % 1 and number >= _MIN_SERIAL_DAY)
    if is_counter or not math.isfinite(number):
        return number
    return float(convert_numeric_times(np.array([number]), number)[0])


def convert_numeric_times(
    numbers: FloatArray, median: float, is_date_column: bool = False
) -> FloatArray:
    """Convert numeric times to seconds, inferring one unit for all from their magnitude.

    Args:
        numbers: Shape (T,), with NaN for blanks but not only NaN. May be overwritten.
        median: Their approximate median.
        is_date_column: Whether whole numbers may be spreadsheet serial days.
    """
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    is_serial_range = low >= _MIN_SERIAL_DAY and high <= _MAX_SERIAL_DAY
    if is_serial_range and (is_date_column or np.any(numbers % 1 > 0)):
        return np.round((numbers - _SERIAL_DAY_OF_1970) * SECONDS_PER_DAY, 3)
    for clock_factor in (1, 10**6):
        if low / clock_factor > _MIN_COMPACT_DATE and high / clock_factor < _MAX_COMPACT_DATE:
            seconds = convert_compact_dates(numbers, clock_factor)
            if not np.isinf(seconds).any():
                return seconds
    for units_per_second in (1e9, 1e6, 1e3):
        if abs(median) >= _MAX_SECONDS * units_per_second / 1e3:
            numbers /= units_per_second
            break
    return numbers


def convert_compact_dates(numbers: FloatArray, clock_factor: int = 1) -> FloatArray:
    """Convert 20200922, or 20200922122640 with `clock_factor` 10⁶. An invalid date gives inf."""
    dates, clock = np.divmod(numbers, clock_factor)
    month, day = dates // 100 % 100, dates % 100
    months = np.nan_to_num((dates // 10_000 - 1970) * 12 + month - 1).astype("datetime64[M]")
    first_day, next_first_day = (
        (months + offset).astype("datetime64[D]").astype(np.int64) for offset in (0, 1)
    )
    seconds = (first_day + day - 1) * SECONDS_PER_DAY
    seconds += clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
    is_invalid = (month < 1) | (month > 12) | (day < 1) | (day > next_first_day - first_day)
    return np.where(is_invalid | (clock >= 240_000), np.inf, seconds)


def _parse_date_text(text: str, dates: DateOrder | None) -> float:
    text = text.strip()
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            return _convert_value(datetime.fromisoformat(text), dates)
    clock = re.search(CLOCK_PATTERN, text)
    day_text = re.sub(CLOCK_PATTERN, "00:00", text, count=1)
    candidates = {order: parse_day(day_text, order) for order in list_date_orders(day_text, dates)}
    valid = {order: seconds for order, seconds in candidates.items() if math.isfinite(seconds)}
    if len(set(valid.values())) > 1:
        raise InputError(f"the date {quote_text(text)} is ambiguous: write it as 2020-09-22")
    return next(iter(valid.values()), math.nan) + parse_clock(clock[0] if clock else None)


def list_date_orders(example: str, stated: DateOrder | None) -> list[DateOrder]:
    """Return the field orders to try on dates that are written like `example`."""
    if stated:
        return [stated]
    match = NUMERIC_DATE.match(example.strip())
    # A year-first date has two digits in each field.
    if match and len(match[1]) == len(match[3]) == len(match[4]) == 2:
        return ["day-first", "month-first", "year-first"]
    return ["day-first", "month-first"]


def format_date_orders(orders: Iterable[DateOrder]) -> str:
    """Format the options that select each of `orders`."""
    return " or ".join(format_option("dates", order) for order in orders)


def parse_clock(clock: str | None) -> float:
    """Return a time of day in seconds: 0 if it is absent, inf if it is invalid."""
    from dateutil import parser

    if not clock:
        return 0.0
    midnight = _DEFAULT_DATES[0]
    try:
        return (parser.parse(clock.replace(",", "."), default=midnight) - midnight).total_seconds()
    except (ValueError, ArithmeticError):
        return math.inf


def parse_day(text: str, order: DateOrder) -> float:
    """Return a date in seconds since 1970: NaN if it is blank, inf if it is invalid."""
    from dateutil import parser

    if is_missing(text):
        return math.nan
    if len(text := text.strip()) > MAX_DATE_LENGTH:
        return math.inf
    # dateutil reads GMT+2 in the POSIX sense, two hours behind UTC, which no exporter means.
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)
    numeric = NUMERIC_DATE.match(text)
    flags = {
        "dayfirst": bool(numeric) and order == "day-first",
        "yearfirst": order == "year-first",
    }
    try:
        parsed, reparsed = (
            parser.parse(text, default=default, tzinfos=_resolve_zone, **flags)
            for default in _DEFAULT_DATES
        )
        # dateutil fills absent fields from the default, and swaps fields that are out of range.
        day_group = {"day-first": 1, "month-first": 3, "year-first": 4}[order]
        month_group = 1 if order == "month-first" else 3
        is_swapped = numeric and (
            (parsed.day, parsed.month) != (int(numeric[day_group]), int(numeric[month_group]))
        )
        return math.inf if parsed != reparsed or is_swapped else parsed.timestamp()
    except (ValueError, ArithmeticError):
        return math.inf


def _resolve_zone(name: str | None, offset: int | None) -> object:
    from dateutil import tz

    if name and offset is None:
        raise ValueError(f"the zone abbreviation {name} is ambiguous")
    return tz.tzoffset(name, offset) if offset else UTC
