"""Removal and correction of ratings in the Kalman forecaster."""

from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.forecasters.kalman import Kalman
from recsys.game import Game
from recsys.ratings.synthetic import STARS, movielens_like

RATINGS = movielens_like(30_000, 1500, 200)
ITEM_COUNTS = np.bincount(RATINGS.items)
NEW_USER, NEW_ITEM = RATINGS.shape
# Popular items are downdated, and the others refitted.
ITEMS = {"popular": ITEM_COUNTS.argmax(), "rare": ITEM_COUNTS.argmin(), "new": NEW_ITEM}


@pytest.fixture(scope="module")
def trained_model():
    forecaster = Kalman(Game.of(RATINGS))
    forecaster.observe(RATINGS)
    return forecaster


def submit_ratings(trained_model, user, item, values):
    """Let each value replace the last, then predict the user's row and the item's column."""
    forecaster = deepcopy(trained_model)
    for value in values:
        forecaster.remove_rating(user, item)
        forecaster.observe_one(user, item, value)
    others = np.arange(50)
    return forecaster.predict([user] * 51 + [*others], [item, *others] + [item] * 50)


def list_cells(state, side):
    """Return the multiset of (user, item) pairs in one side's history."""
    counts, partners = state[f"{side}s.rating_counts"], state[f"{side}_history.partners"]
    rows = np.repeat(np.arange(len(counts)), counts) - 1, partners[partners > 0] - 1
    return Counter(zip(*(rows if side == "user" else rows[::-1]), strict=True))


@pytest.mark.parametrize("values", [[5.0, 1.0], [1.0] * 50], ids=["corrected", "resubmitted"])
@pytest.mark.parametrize("item_kind", ITEMS)
@pytest.mark.parametrize("is_new_user", [True, False])
def test_replaced_rating_predicts_like_plain_rating(trained_model, is_new_user, item_kind, values):
    item = ITEMS[item_kind]
    candidates = np.setdiff1d(RATINGS.users, RATINGS.users[RATINGS.items == item])
    user = NEW_USER if is_new_user else candidates[0]
    expected = submit_ratings(trained_model, user, item, [1.0])
    np.testing.assert_allclose(
        submit_ratings(trained_model, user, item, values), expected, atol=0.1
    )


def test_remove_user_erases_ratings_and_influence(trained_model):
    forecaster, value, time = deepcopy(trained_model), 0.5123, 1_234_567_890.0
    items = np.arange(0, NEW_ITEM + 1, 5)
    others = np.zeros_like(items)
    for item in items:
        forecaster.observe_one(NEW_USER, item, value, time)
    stored_value = np.float32((value - RATINGS.scale.low) / RATINGS.scale.half_width)

    def count_traces():
        arrays = forecaster.state().values()
        return sum(np.isin(array, [stored_value, time]).sum() for array in arrays)

    assert count_traces() >= 2 * len(items)
    forecaster.remove_user(NEW_USER)
    state = forecaster.state()
    assert count_traces() == 0
    assert forecaster.rounds == len(RATINGS)
    assert not any(state[key][NEW_USER + 1].any() for key in state if key.startswith("users."))
    assert not state["correction.batch_inputs"].any()
    assert list_cells(state, "item") == list_cells(trained_model.state(), "item")
    assert state["factors.mean"] == pytest.approx(trained_model.state()["factors.mean"])
    assert forecaster.predict_one(NEW_USER, 3) == forecaster.predict_one(NEW_USER + 1, 3)
    change = forecaster.predict(others, items) - trained_model.predict(others, items)
    assert abs(change.mean()) < 0.03


def test_removing_absent_rating_changes_nothing(trained_model):
    forecaster = deepcopy(trained_model)
    unrated_item = np.setdiff1d(RATINGS.items, RATINGS.items[RATINGS.users == 0])[0]
    for user, item in [(0, unrated_item), (0, -2), (0, 10**9), (-1, 0), (10**9, 0)]:
        forecaster.remove_rating(user, item)
    forecaster.remove_user(NEW_USER)
    np.testing.assert_equal(forecaster.state(), trained_model.state())


OPERATIONS = st.tuples(
    st.sampled_from(["learn", "learn", "remove_rating", "remove_user"]),
    st.integers(0, 2),
    st.integers(0, 2),
    st.integers(1, 20),
)


@given(st.lists(OPERATIONS, max_size=15))
def test_history_matches_counter_after_any_operations(operations):
    game = Game(shape=(1, 1), scale=STARS, growing=True)
    forecaster, expected = Kalman(game), Counter()
    for operation, user, item, count in operations:
        if operation == "learn":
            for index in range(count):
                assert 0.5 <= forecaster.observe_one(user, item, 1.0 + index % 5) <= 5
            expected[user, item] += count
        elif operation == "remove_rating":
            forecaster.remove_rating(user, item)
            del expected[user, item]
        else:
            forecaster.remove_user(user)
            expected = Counter({cell: n for cell, n in expected.items() if cell[0] != user})
    state, restored = forecaster.state(), Kalman(game)
    assert list_cells(state, "user") == list_cells(state, "item") == expected
    assert forecaster.rounds == expected.total()
    restored.restore(state)
    np.testing.assert_array_equal(restored.observe(RATINGS[:40]), forecaster.observe(RATINGS[:40]))
