"""Typos and "not rated" codes are refused, and ordinary scales are accepted."""

import numpy as np
import pytest

from recsys.errors import InputError
from recsys.ratings.scale import Scale

STARS = [1, 2, 3, 4, 5, 4, 3, 4]
RANDOM = np.random.default_rng(0)


def format_ratings_csv(values):
    return "user,item,rating\n" + "".join(
        f"{index},1,{value}\n" for index, value in enumerate(values)
    )


@pytest.mark.parametrize(
    ("usual", "outliers"),
    [
        (STARS, [99]),
        (STARS, [45]),
        (STARS, [-99, 99]),
        (STARS * 9, [45, 99, 35]),
        ([4, 5], [44]),
        (STARS * 100, [10]),
        (STARS * 100, [-1]),
        (STARS * 100, [7]),
        (STARS * 20, [6]),
        (STARS * 20, [0]),
        (STARS * 100, [0, 6, 0]),
        (STARS, [-1] * 4),
        (STARS * 3, [9] * 6),
        (list(range(0, 11)) * 5, [-1] * 12),
        (list(range(1, 11)) * 20, [0] * 500),
        (list(range(1, 11)) * 20, [11]),
        (list(range(1, 11)) * 3, [77]),
        (list(range(0, 101, 5)), [999]),
        (RANDOM.uniform(-10, 10, 50).round(2).tolist(), [99] * 200),
    ],
)
def test_rejects_outlier_without_scale(read_content, usual, outliers):
    content = format_ratings_csv(usual + outliers)
    with pytest.raises(
        InputError, match=f"line {len(usual) + 2}: the rating {outliers[0]} .*missing="
    ):
        read_content(content)
    assert read_content(content, scale=(-1000, 1000)).scale == Scale(-1000, 1000)


@pytest.mark.parametrize(
    "values", [[*STARS, 10], [1, 2, 3, 4] * 300 + [5], list(range(1, 11)) * 300 + [0]]
)
def test_doubtful_rating_gives_notice(read_content, values):
    (notice,) = read_content(format_ratings_csv(values)).notices
    assert f"unusual rating {values[-1]} extends" in notice


@pytest.mark.parametrize(
    "values",
    [
        [5, 5, 5, 1],
        [1, 1, 1, 1, 5],
        [9, 10, 8, 9] * 50 + [1],
        [0] * 50 + [1],
        [0] * 50 + [100],
        [-1, 1, 1],
        [20, 40, 60, 80, 100],
        [90, 85, 95, 70, 10],
        [0] + list(range(1, 11)) * 120,
        [0.5] + [half / 2 for half in range(2, 11)] * 100,
        list(range(0, 6)) * 50,
        list(range(1, 7)) * 50,
        list(range(-2, 3)) * 50,
        [1] + [2, 3, 3, 3, 4] * 100 + [5],
        RANDOM.uniform(-10, 10, 500),
        RANDOM.normal(0, 30, 500),
        RANDOM.integers(0, 101, 30),
    ],
)
def test_accepts_ordinary_scale(read_content, values):
    ratings = read_content(format_ratings_csv(values))
    assert (ratings.scale, ratings.notices) == (Scale(min(values), max(values)), ())


def test_rejects_rating_outside_stated_scale(read_content):
    with pytest.raises(InputError, match="line 6: the rating 5 is outside the scale 1 to 4"):
        read_content(format_ratings_csv(STARS), scale=(1, 4))


@pytest.mark.parametrize("code", [0, -1, 99, "?"])
def test_missing_option_skips_code(read_content, code):
    ratings = read_content(format_ratings_csv(STARS + [code] * 30), missing=code)
    assert (ratings.values.tolist(), ratings.source.skipped_count) == (STARS, 30)


def test_missing_option_takes_several_codes_and_compares_numbers_by_value(read_content):
    content = format_ratings_csv([*STARS, "99.0", "-", "0"])
    assert read_content(content, missing=["99", "-", 0]).values.tolist() == STARS


@pytest.mark.parametrize("code", [99, -1])
def test_frequent_code_does_not_suggest_scale(read_content, code):
    with pytest.raises(InputError, match=f"missing={code}$"):
        read_content(format_ratings_csv(STARS + [code] * 30))


def test_equal_huge_ratings_have_a_valid_scale(read_content):
    scale = read_content(format_ratings_csv([1e50, 1e50])).scale
    assert scale.low < 1e50 < scale.high
    with pytest.raises(InputError, match="must lie within"):
        Scale(0, 1e300)
