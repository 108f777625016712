from collections import Counter

import pandas as pd
import pytest

from recsys.errors import InputError
from recsys.ratings.read import read_ratings
from recsys.ratings.scale import Scale
from recsys.ratings.slices import top
from recsys.ratings.synthetic import movielens_like

COLUMNS = ["user", "item", "rating"]


def list_rows(ratings):
    rows = zip(ratings.users, ratings.items, ratings.values.tolist(), strict=True)
    return [(ratings.user_ids[user], ratings.item_ids[item], value) for user, item, value in rows]


@pytest.mark.parametrize(("users", "items"), [(1, 1), (5, 7), (30, 3), (10**9, 10**9)])
def test_top_matches_counter(users, items):
    ratings = movielens_like(600, 40, 50)
    rows = list_rows(ratings)
    top_items = dict(Counter(item for _, item, _ in rows).most_common(items))
    user_counts = Counter(dict.fromkeys(ratings.user_ids, 0))
    user_counts.update(user for user, item, _ in rows if item in top_items)
    top_users = dict(user_counts.most_common(users))
    expected = [row for row in rows if row[0] in top_users and row[1] in top_items]

    subset = top(ratings, users, items)
    assert list_rows(subset) == expected
    assert subset.user_ids == list(dict.fromkeys(user for user, _, _ in expected))
    assert subset.item_ids == list(dict.fromkeys(item for _, item, _ in expected))


def test_slice_has_own_scale_unless_stated():
    frame = pd.DataFrame([("a", "x", 2), ("b", "x", 4), ("a", "y", 5)], columns=COLUMNS)
    ratings = read_ratings(frame)
    assert top(ratings, 2, 1).scale == Scale(2, 4)
    assert top(ratings, 1, 1).scale == Scale(1, 3)
    assert top(ratings, 2, 1, scale=Scale(0, 10)).scale == Scale(0, 10)
    with pytest.raises(InputError, match="0x3"):
        top(ratings, 0, 3)


def test_shuffle_reorders_same_slice_for_every_seed():
    # All counts tie, so the slice depends entirely on the order in which it is taken.
    rows = [(user, item, 1 + (user + item) % 5) for user in range(10) for item in range(10)]
    frame = pd.DataFrame(rows, columns=COLUMNS)
    expected = list_rows(read_ratings(frame, top=(4, 4)))
    first, second = (
        list_rows(read_ratings(frame, top=(4, 4), order="shuffle", seed=seed)) for seed in (1, 2)
    )
    assert sorted(first) == sorted(second) == sorted(expected)
    assert expected != first != second
