import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.errors import InputError
from recsys.ratings.splits import create_fold_masks, create_test_mask, split_ratings
from recsys.ratings.table import Rounds

SPLITS = ["random", "time", "user-time", "last"]


def create_rounds(users, times):
    indices = np.arange(len(users), dtype=np.int32)
    return Rounds(np.array(users, np.int32), indices, indices * 1.0, np.array(times, np.float64))


ROUNDS = create_rounds(np.arange(500) % 20, np.arange(500))


@pytest.mark.parametrize("split", SPLITS)
def test_split_ratings_partitions_rows_in_order(split):
    training, test = split_ratings(ROUNDS, split)
    assert len(test) == (20 if split == "last" else 100)
    assert sorted([*training.items, *test.items]) == ROUNDS.items.tolist()
    assert (np.diff(training.times) > 0).all()
    assert (training.times[-1] < test.times[0]) == (split != "random")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=60))
def test_ordered_splits_match_sorting_by_time_then_row(rows):
    rounds = create_rounds(*zip(*rows, strict=True))
    order = sorted(range(len(rows)), key=lambda row: rows[row][1])
    histories = [[row for row in order if rows[row][0] == user] for user in range(4)]
    expected = {
        "time": order[len(rows) - round(len(rows) / 5) :],
        "user-time": [row for own in histories for row in own[math.ceil(len(own) * 4 / 5) :]],
        "last": [own[-1] for own in histories if len(own) > 1],
    }
    for split, test_rows in expected.items():
        assert np.flatnonzero(create_test_mask(rounds, split)).tolist() == sorted(test_rows)


@pytest.mark.parametrize("split", SPLITS)
def test_folds_are_disjoint_and_ordered_folds_never_train_on_later_rows(split):
    folds = list(create_fold_masks(ROUNDS, split, 4))
    test_counts = sum(is_test.astype(int) for _, is_test in folds)
    assert test_counts.max() == 1
    assert test_counts.sum() == {"random": 500, "last": 80}.get(split, 400)
    for is_training, is_test in folds:
        assert not (is_training & is_test).any()
        is_ordered = ROUNDS.times[is_training].max() < ROUNDS.times[is_test].min()
        assert is_ordered == (split != "random")


def test_random_split_depends_on_seed_and_purpose():
    mask = create_test_mask(ROUNDS, "random")
    assert (mask == create_test_mask(ROUNDS, "random")).all()
    assert (mask != create_test_mask(ROUNDS, "random", seed=1)).any()
    assert (mask != create_test_mask(ROUNDS, "random", purpose="validation")).any()


def test_splits_reject_empty_part_and_invalid_arguments():
    with pytest.raises(InputError, match="test part of 2 ratings empty"):
        split_ratings(ROUNDS[:2], "time")
    with pytest.raises(InputError, match="test_fraction="):
        split_ratings(ROUNDS, "time", 20)
    with pytest.raises(InputError, match="folds="):
        next(create_fold_masks(ROUNDS, "random", 501))
