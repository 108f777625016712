"""Number formatting shared by the terminal, the reports and the app."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

_SIGNIFICANT_DIGITS = 4
# Decimal exponents outside this range use scientific notation.
_FIXED_POINT_EXPONENTS = range(-5, 15)
_CONTEXT = Context(prec=40)


def format_number(value: float, reference: float = 0.0, min_decimals: int = 0) -> str:
    """Format `value` with four significant digits of max(|value|, |reference|).

    All integer digits are kept, and in fixed-point notation at least `min_decimals` decimals.
    """
    return _format_rounded(value, max(abs(value), abs(reference)), ROUND_HALF_EVEN, min_decimals)


def format_error(value: float, reference: float = 0.0) -> str:
    """Format an RMSE or MAE, or a difference from the error `reference`."""
    return format_number(value, reference, min_decimals=4)


def format_deviation(deviation: float | None, reference: float, min_decimals: int = 4) -> str:
    """Return " ± deviation" at the precision of the mean `reference`, or "" for `None`.

    A positive deviation that would round to zero keeps one significant digit.
    """
    if deviation is None:
        return ""
    text = format_number(deviation, reference, min_decimals)
    return f" ± {text}" if text.strip("0.") else f" ± {deviation:.1g}"


def format_interval(low: float, high: float) -> str:
    """Format an interval, rounded outward so that it still contains the true value."""
    magnitude = max(abs(low), abs(high))
    low_text = _format_rounded(low, magnitude, ROUND_FLOOR)
    return f"{low_text} to {_format_rounded(high, magnitude, ROUND_CEILING)}"


def _format_rounded(value: float, magnitude: float, rounding: str, min_decimals: int = 0) -> str:
    if not (math.isfinite(value) and math.isfinite(magnitude)):
        return str(value)
    exponent = math.floor(math.log10(magnitude)) if magnitude else _SIGNIFICANT_DIGITS - 1
    decimals, is_fixed_point = (
        _SIGNIFICANT_DIGITS - 1 - exponent,
        exponent in _FIXED_POINT_EXPONENTS,
    )
    if is_fixed_point:
        decimals = max(decimals, min_decimals)
    rounded = Decimal(repr(float(value))).quantize(Decimal(f"1e{-decimals}"), rounding, _CONTEXT)
    if is_fixed_point:
        return f"{rounded:z,f}"
    return f"{rounded:e}" if rounded else "0"
