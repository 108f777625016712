"""Rows without ratings: `implicit=True` and pairs."""

import numpy as np
import pandas as pd
import pytest

from recsys.errors import InputError
from recsys.ratings.read import read_pairs, read_ratings

EVENTS = [("a", "x", None), ("b", "y", None), ("a", "z", None)]
UNRATED_CONTENTS = [
    "user,item\na,x\nb,y\na,z\n",
    "a,x\nb,y\na,z\n",
    "a\tx\n\nb\ty\na\tz\n",
    "a,x,2020-01-01\nb,y,2020-01-02\na,z,2020-01-03\n",
    "user,item,plays\na,x,1\nb,y,3000\na,z,2\n",
    "user,item,rating\na,x,1\nb,y,3000\na,z,2\n",
    "user,item,rating\na,x,1\nb,y,\na,z,1\n",
    "user,item,rating\na,x,\nb,y,\na,z,\n",
    "user,item,label\na,x,click\nb,y,buy\na,z,click\n",
    "a,x,5,1600000001\nb,y,3,1600000002\na,z,4,1600000003\n",
]


@pytest.mark.parametrize("content", UNRATED_CONTENTS)
def test_implicit_reads_every_row_as_event(read_content, list_rows, content):
    ratings = read_content(content, implicit=True)
    assert list_rows(ratings) == EVENTS
    assert (ratings.count_events(), len(ratings.select_rated())) == (3, 0)
    assert "all 3 rows as events" in ratings.notices[0]


@pytest.mark.parametrize("blank", ["", "NA", "0"])
def test_implicit_keeps_varied_ratings_beside_blanks(read_content, list_rows, blank):
    content = f"user,item,rating\na,x,2\nb,y,{blank}\n,,\na,z,5\n"
    ratings = read_content(content, implicit=True, missing=0)
    assert list_rows(ratings) == [("a", "x", 2), ("b", "y", None), ("a", "z", 5)]
    assert list_rows(ratings.select_rated()) == [("a", "x", 2), ("a", "z", 5)]
    assert (ratings.scale.low, ratings.scale.high) == (2, 5)
    assert "2 ratings and 1 events" in ratings.notices[0]


@pytest.mark.parametrize(
    ("columns", "has_times"),
    [("p,q", False), ("p,q,n", False), ("p,q,s", True), ("p,q,n,s", True), ("p,q,,n", True)],
)
def test_implicit_columns_may_omit_rating(read_content, list_rows, columns, has_times):
    content = "p,q,n,s\na,x,1,1600000001\nb,y,2,1600000002\na,z,3,1600000003\n"
    ratings = read_content(content, implicit=True, columns=columns)
    assert (list_rows(ratings), ratings.times is not None) == (EVENTS, has_times)


def test_implicit_matrix_has_no_event_at_zero(list_rows):
    counts = np.array([[0, 3, 0, 0, 0], [1, 0, 0, 0, 0]])
    assert list_rows(read_ratings(counts, implicit=True)) == [("0", "1", None), ("1", "0", None)]


def test_equal_ratings_suggest_implicit(read_content):
    assert "implicit=True" in read_content("user,item,rating\na,x,1\nb,y,1\n").notices[0]


def list_pairs(pairs):
    rows = zip(pairs.user_indices, pairs.item_indices, strict=True)
    return [(pairs.user_ids[user], pairs.item_ids[item], None) for user, item in rows]


@pytest.mark.parametrize("content", UNRATED_CONTENTS)
def test_pairs_from_file(read_content, content):
    assert list_pairs(read_content(content, read_pairs)) == EVENTS


def test_pairs_from_frame_keep_row_order():
    frame = pd.DataFrame(
        {"user": list("aba"), "item": list("xyz"), "rating": "?", "time": [3, 2, 1]}
    )
    for source in (
        frame,
        frame.drop(columns="rating"),
        read_ratings(frame, implicit=True, order="file"),
    ):
        pairs = read_pairs(source)
        assert (list_pairs(pairs), pairs.times.tolist()) == (EVENTS, [3, 2, 1])
    swapped = read_pairs(frame, columns=["item", "user"])
    assert (list_pairs(swapped)[0], swapped.times) == (("x", "a", None), None)
    assert list_pairs(read_pairs(np.array([[7, 8]]))) == [("7", "8", None)]
    with pytest.raises(InputError, match="row 2: the user is blank"):
        read_pairs(pd.DataFrame({"user": ["a", None], "item": ["x", None]}))


def test_empty_table_has_no_pairs(read_content):
    assert len(read_pairs(pd.DataFrame())) == len(read_content("user,item\n", read_pairs)) == 0
