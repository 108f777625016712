"""Finds typos and "not rated" codes, which would distort a scale that is inferred from the data."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray
from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.ratings.scale import Scale

RowLocator = Callable[[int], str]
"""Returns the file and line of a row."""

_Counts = NDArray[np.intp]
_Mask = NDArray[np.bool_]

_COMMON_SCALES = ((1, 5), (0.5, 5), (0, 5), (1, 7), (1, 10), (0, 10), (-10, 10), (1, 100), (0, 100))
# Common scales whose lowest level is legitimately rare, such as MovieTweetings' 0.
_SCALES_WITH_RARE_MINIMUM = ((0, 100), (0, 10), (0.5, 5))
_MAX_USUAL_RATING = 10
_MAX_DISCRETE_LEVELS = 25
_MIN_CODE_ROWS = 5


def require_within_scale(values: FloatArray, scale: Scale, locate_row: RowLocator) -> None:
    """Raise `InputError` for the first rating outside a stated scale. NaN is allowed."""
    is_outside = (values < scale.low) | (values > scale.high)
    if is_outside.any():
        row = int(is_outside.argmax())
        is_one_value = bool(np.all(values[is_outside] == values[row]))
        raise InputError(
            f"{locate_row(row)}: the rating {values[row]:.15g} is outside the scale {scale}"
            + (f"; {_format_missing_remedy(values[row])}" if is_one_value else "")
        )


def check_levels(values: FloatArray, locate_row: RowLocator, is_full_matrix: bool) -> list[str]:
    """Refuse values that are evidently not ratings, and return notices about doubtful ones.

    Args:
        values: Ratings, with NaN for events.
        locate_row: Names a row's source.
        is_full_matrix: Whether the values fill a matrix, so that zeros may mark its gaps.
    """
    levels, counts = np.unique(values, return_counts=True)
    levels, counts = levels[~np.isnan(levels)], counts[~np.isnan(levels)]
    if len(levels) < 2:
        return []
    is_outlier = _find_distant_levels(levels, counts)
    is_distant = bool(is_outlier.any())
    doubtful_levels: list[float] = []
    if not is_distant:
        is_outlier = _find_levels_beyond_common_scale(levels, counts)
        is_outlier[0] |= _is_minimum_a_code(levels, counts, is_full_matrix)
    if not is_outlier.any() and 4 <= len(levels) <= _MAX_DISCRETE_LEVELS:
        steps = np.diff(levels)
        for end, neighbor, other_steps in ((-1, -2, steps[:-1]), (0, 1, steps[1:])):
            # Few people give the lowest ratings, so a gap there is suspicious only below zero.
            has_gap = steps[end] > 1.5 * other_steps.max()
            has_gap &= end == -1 or levels[0] < 0 <= levels[1]
            is_repeated = (
                counts[end] >= _MIN_CODE_ROWS and (levels[0], levels[-2]) in _COMMON_SCALES
            )
            if has_gap and (counts[neighbor] >= 20 * counts[end] or is_repeated):
                is_outlier[end] = True
            elif has_gap or counts[neighbor] >= 200 * counts[end]:
                doubtful_levels.append(levels[end])
    if is_outlier.any():
        row = int(np.isin(values, levels[is_outlier]).argmax())
        problem = _describe_outlier(values[row], levels, counts, is_outlier, is_distant)
        raise InputError(f"{locate_row(row)}: {problem}")
    return [
        f"{locate_row(int(np.argmax(values == level)))}: the unusual rating {level:g} extends the "
        f"scale to {Scale.from_values(levels)}; {_format_missing_remedy(level)}"
        for level in doubtful_levels
    ]


def _format_missing_remedy(value: float) -> str:
    return f"if it means 'not rated', pass {format_option('missing', _simplify_number(value))}"


def _simplify_number(value: float) -> float:
    return int(value) if value % 1 == 0 and abs(value) < 1e15 else float(value)


def _describe_outlier(
    value: float, levels: FloatArray, counts: _Counts, is_outlier: _Mask, is_distant: bool
) -> str:
    others, count = levels[~is_outlier], int(counts[levels == value][0])
    problem = (
        f"the rating {value:.15g} ({count:,} of {counts.sum():,}) does not fit the others, which "
        f"run from {others[0]:g} to {others[-1]:g}"
    )
    scale_remedy = f"if it is a rating, state the scale with {format_option('scale')}"
    if is_outlier.sum() > 3:
        implicit_remedy = f"if the values are counts, pass {format_option('implicit', True)}"
        return f"{problem}: {implicit_remedy}; {scale_remedy}"
    if count < _MIN_CODE_ROWS:
        return f"{problem}: correct it, or {_format_missing_remedy(value)}; {scale_remedy}"
    # A scale that includes a frequent code such as 99 or -1 would be meaningless.
    is_code = is_distant or value < 0
    return f"{problem}: {_format_missing_remedy(value)}" + ("" if is_code else f"; {scale_remedy}")


def _find_distant_levels(levels: FloatArray, counts: _Counts) -> _Mask:
    """Mark the levels above a jump in magnitude: 2× for a few ratings, or 5× for many."""
    order = np.argsort(np.abs(levels), kind="stable")
    magnitudes, counts = np.abs(levels[order]), counts[order]
    below, above = magnitudes[:-1], magnitudes[1:]
    fraction_above = 1 - counts.cumsum()[:-1] / counts.sum()
    is_small_jump = (above > 2 * below) & (fraction_above <= 0.1)
    # A "not rated" code, such as Jester's 99, may outnumber the ratings.
    is_single_code = (above == magnitudes[-1]) & (np.arange(len(below)) >= 2)
    is_large_jump = (above > 5 * below) & ((fraction_above <= 0.5) | is_single_code)
    is_jump = (is_small_jump | is_large_jump) & (above > _MAX_USUAL_RATING) & (below > 0)
    return np.abs(levels) >= (above[is_jump][0] if is_jump.any() else np.inf)


def _find_levels_beyond_common_scale(levels: FloatArray, counts: _Counts) -> _Mask:
    """Mark rare levels outside a common scale that the rest fill, such as one 6 among 1 to 5."""
    for low, high in _COMMON_SCALES:
        low_rarity = 500 if (levels[0], high) in _SCALES_WITH_RARE_MINIMUM else 10
        is_below, is_above = levels < low, levels > high
        below_count, above_count = counts[is_below].sum(), counts[is_above].sum()
        low_count, high_count = counts[levels == low].sum(), counts[levels == high].sum()
        if (
            0 < 50 * (below_count + above_count) <= counts.sum()
            and low_count >= max(low_rarity * below_count, 1)
            and high_count >= max(10 * above_count, 1)
        ):
            return is_below | is_above
    return np.zeros(len(levels), np.bool_)


def _is_minimum_a_code(levels: FloatArray, counts: _Counts, is_full_matrix: bool) -> bool:
    """Return whether the lowest level is -1 below a non-negative scale, or a spike at 0."""
    if len(levels) < 4:
        return False
    if levels[0] == -1:
        return bool(levels[1] >= 0 and levels[-1] >= 5)
    if levels[0] != 0:
        return False
    zero_fraction = counts[0] / counts.sum()
    lowest_fifth_count = counts[1:][levels[1:] <= max(levels[1], levels[-1] / 5)].sum()
    is_spike = counts[0] >= max(3 * lowest_fifth_count, 10) and zero_fraction >= 0.05
    return bool(is_spike or (is_full_matrix and zero_fraction >= 0.25))
