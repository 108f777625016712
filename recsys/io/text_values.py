"""Conversions between one cell's text and its value."""

import math
import re

FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")
"""Matches text that a spreadsheet would evaluate, with or without escaping apostrophes."""

_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
_GROUPED_DIGITS = re.compile(r"\d{1,3}([,.'\s])\d{3}(\1\d{3})+")
_MAX_QUOTED_LENGTH = 80


def is_missing(text: str) -> bool:
    """Return whether `text` is blank or a standard marker of a missing value."""
    return text.strip().casefold() in _MISSING_MARKERS


def parse_number(text: str) -> float | None:
    """Return the finite number that `text` spells with a decimal point or comma, or None."""
    text = text.strip().replace("−", "-")
    if grouped := _GROUPED_DIGITS.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def format_cell(value: object) -> str:
    """Return a typed cell as a text file would hold it. None and NaN are blank."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def quote_text(text: str) -> str:
    """Quote input text for a message, truncated and with control characters escaped."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "…")
