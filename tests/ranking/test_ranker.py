import copy
import doctest
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.errors import InputError
from recsys.ranking import Ranker
from recsys.ranking import ranker as ranker_module
from recsys.ratings.scale import Scale

SCALE = Scale(1, 5)
NEW_USER = 300


def learn_events(ranker, events):
    ranker.learn(events.users, events.items, events.values, events.times)
    return ranker


def create_list(ranker, user, n=10, item_count=100, predict=np.zeros_like, **filters):
    shortlists = ranker.retrieve(np.array([user], np.int32), n, item_count, **filters)
    rows, scores, _ = ranker.rerank(shortlists, predict(shortlists.items).astype(float), n)
    assert (np.diff(scores) <= 0).all()
    return shortlists.items[rows].tolist()


def assert_same_state(left, right):
    assert left.keys() == right.keys()
    for key in left:
        np.testing.assert_array_equal(left[key], right[key], err_msg=key)


def split_lists(state, name):
    return np.split(state[f"{name}.entries"], np.cumsum(state[f"{name}.lengths"])[:-1])


@pytest.fixture(scope="module")
def trained_ranker(clustered_events):
    return learn_events(Ranker(SCALE), clustered_events)


@pytest.fixture
def ranker(trained_ranker):
    return copy.deepcopy(trained_ranker)


def test_docstring_example():
    assert doctest.testmod(ranker_module) == (0, 5)


@pytest.mark.parametrize("rating", [5, np.nan])
def test_new_user_gets_items_of_liked_cluster(ranker, rating):
    for item in range(50, 55):
        ranker.learn_one(NEW_USER, item, rating)
    assert set(create_list(ranker, NEW_USER)) <= set(range(55, 75))


@pytest.mark.parametrize("cluster", range(4))
def test_disliked_items_do_not_attract_their_cluster(ranker, cluster):
    for item in range(25 * cluster, 25 * cluster + 5):
        ranker.learn_one(NEW_USER, item, 1)
    assert sum(item // 25 == cluster for item in create_list(ranker, NEW_USER)) <= 3


def test_order_of_events_is_learned():
    ranker = Ranker(SCALE)
    for user, start in enumerate(np.random.default_rng(0).integers(60, size=400)):
        for step in range(8):
            ranker.learn_one(user, (start + step) * 7 % 60, np.nan)
    ranker.learn_one(400, 21, np.nan)
    assert create_list(ranker, 400, 1, 60) == [28]


def test_recent_popularity_outranks_old_popularity():
    ranker, generator = Ranker(SCALE), np.random.default_rng(0)
    for user in range(12_000):
        newest = user // 400
        ranker.learn_one(user, generator.integers(newest, newest + 8), np.nan)
    assert min(create_list(ranker, 12_000, 5, 37)) >= 26


def test_ratings_below_top_of_stated_scale_count_as_liked(clustered_events):
    ranker = learn_events(Ranker(Scale(1, 100)), clustered_events.select_rated())
    for item in range(5):
        ranker.learn_one(NEW_USER, item, 5)
    assert set(create_list(ranker, NEW_USER)) <= set(range(5, 25))


def test_predicted_rating_reorders_list(ranker):
    items = create_list(ranker, 0)
    assert create_list(ranker, 0, predict=lambda x: np.where(x == items[4], 5, 1))[0] == items[4]


def test_shorter_list_is_prefix_of_longer():
    generator, ranker = np.random.default_rng(0), Ranker(SCALE)
    users, items = generator.integers(400, size=(2, 6000), dtype=np.int32)
    ranker.learn(users, items, generator.integers(1, 6, 6000).astype(float))
    lists = [create_list(ranker, 0, n, 400, lambda x: 1 + x % 5) for n in (0, 3, 40, 200, 10**12)]
    assert sorted(lists[-1]) == sorted(set(range(400)) - set(items[users == 0]))
    assert [len(items) for items in lists[:-1]] == [0, 3, 40, 200]
    assert all(items == lists[-1][: len(items)] for items in lists)


def test_filtered_list_is_full_and_ends_with_items_without_events(ranker):
    ranker.learn_one(NEW_USER, 0, 5)
    allowed = np.isin(np.arange(500), [0, 30, 60, 90, 100, 499])
    items = create_list(ranker, NEW_USER, 5, 500, allowed=allowed)
    assert (set(items[:3]), set(items[3:])) == ({30, 60, 90}, {100, 499})


def test_group_of_duplicates_is_listed_at_most_once(ranker):
    ranker.learn_one(NEW_USER, 0, 5)
    duplicates = np.array([[0, 0], [0, 1], [7, 2], [7, 3], [7, 4]], np.int32)
    items = create_list(ranker, NEW_USER, 100, duplicates=duplicates)
    assert len(items) == 96
    assert [item for item in items if item < 5] in ([2], [3], [4])


def test_lists_in_one_call_equal_single_lists(ranker):
    users = np.array([5, 10**6, 0, 5], np.int32)
    shortlists = ranker.retrieve(users, 10, 100)
    rows, _, offsets = ranker.rerank(shortlists, np.zeros(len(shortlists.items)), 10)
    lists = np.split(shortlists.items[rows], offsets[1:-1])
    assert [items.tolist() for items in lists] == [create_list(ranker, user) for user in users]
    assert shortlists.users[rows].tolist() == np.repeat(users, 10).tolist()


def test_score_items_equals_list_scores(ranker):
    shortlists = ranker.retrieve(np.array([3], np.int32), 10, 100)
    predictions = np.full(len(shortlists.items), 4.0)
    rows, scores, _ = ranker.rerank(shortlists, predictions, 10)
    repeated = np.tile(shortlists.items[rows], 30)
    actual = ranker.score_items(3, repeated, np.full(300, 4.0))
    np.testing.assert_allclose(actual, np.tile(scores, 30), atol=1e-4)


def test_similar_items_are_in_same_cluster(ranker):
    items, similarities = ranker.find_similar_items(30, 10)
    assert set(items) <= set(range(25, 50)) - {30}
    assert similarities.tolist() == sorted(similarities, reverse=True)
    assert 0 < similarities[-1] <= similarities[0] <= 1
    allowed = np.arange(100) % 2 == 1
    assert ranker.find_similar_items(30, 1, allowed)[0][0] == items[items % 2 == 1][0]
    assert len(ranker.find_similar_items(1000, 10)[0]) == 0


def test_explanation_names_liked_items_of_same_cluster(ranker):
    for item, rating in [(0, 5), (25, 5), (1, 5), (2, 1), (50, 5)]:
        ranker.learn_one(NEW_USER, item, rating)
    items, contributions = ranker.explain(NEW_USER, 10, 5)
    assert set(items[:2]) == {0, 1}
    assert 2 not in items
    assert contributions.tolist() == sorted(contributions, reverse=True)
    assert len(ranker.explain(NEW_USER + 1, 10, 5)[0]) == 0


def test_empty_model_answers_every_query():
    ranker = Ranker(SCALE)
    assert create_list(ranker, 0, 2, 0) == []
    assert create_list(ranker, 0, 2, 3) == [0, 1]
    assert len(ranker.find_similar_items(0, 3)[0]) == len(ranker.explain(0, 0, 3)[0]) == 0
    ranker.remove_user(7)
    assert pickle.loads(pickle.dumps(ranker)).event_count == 0


def test_queries_leave_memory_unchanged(ranker):
    before = [table.tobytes() for table in ranker._tables]
    create_list(ranker, 0)
    ranker.score_items(0, np.arange(200, dtype=np.int32), np.zeros(200))
    ranker.find_similar_items(0, 5)
    ranker.explain(0, 1, 5)
    assert [table.tobytes() for table in ranker._tables] == before


def test_chunking_and_pickling_do_not_change_state(clustered_events, trained_ranker):
    events, ranker = clustered_events, Ranker(SCALE)
    for row in zip(events.users[:700], events.items, events.values, events.times, strict=False):
        ranker.learn_one(*row)
    for start in range(700, len(events), 611):
        ranker = learn_events(pickle.loads(pickle.dumps(ranker)), events[start : start + 611])
    assert_same_state(ranker.state(), trained_ranker.state())
    assert create_list(ranker, 1) == create_list(trained_ranker, 1)


def test_removed_user_leaves_no_events_neighbours_or_embeddings(clustered_events):
    ranker = learn_events(Ranker(SCALE), clustered_events[:1000])
    for item in (3, 100, 101, 60):
        ranker.learn_one(NEW_USER, item, 5, 123456789.0)
    learn_events(ranker, clustered_events[1000:])
    assert 100 in split_lists(ranker.state(), "neighbours")[101][:, 0]

    ranker.remove_user(NEW_USER)

    state = ranker.state()
    assert ranker.event_count == len(clustered_events)
    assert state["events.lengths"][NEW_USER] == state["users.last_time"][NEW_USER] == 0
    assert NEW_USER not in state["occurrences.entries"][:, 0]
    assert state["neighbours.entries"][:, 0].max() < 100
    assert not any(state[key][100:].any() for key in state if key.startswith("items."))
    expected = learn_events(Ranker(SCALE), clustered_events).state()["items.statistics"]
    np.testing.assert_allclose(state["items.statistics"][:100], expected, rtol=0.02, atol=1e-4)


def test_repeated_corrections_leave_only_last_rating(ranker):
    for item in range(50, 55):
        ranker.learn_one(NEW_USER, item, 5)
    for item in [50, 51, 52, 53, 54] * 10:
        ranker.remove_event(NEW_USER, item)
        ranker.learn_one(NEW_USER, item, 1)
    assert ranker.state()["events.lengths"][NEW_USER] == 5
    assert sum(item // 25 == 2 for item in create_list(ranker, NEW_USER)) <= 4


@pytest.mark.parametrize("rating", [1, 5, np.nan])
@pytest.mark.parametrize(("user_count", "item_count"), [(1, 1), (1, 600), (600, 1), (3, 4)])
def test_degenerate_stream_with_repeats_survives_pickling(user_count, item_count, rating):
    generator, ranker = np.random.default_rng(0), Ranker(SCALE)
    users = generator.integers(user_count, size=1500, dtype=np.int32)
    items = generator.integers(item_count, size=1500, dtype=np.int32)
    ranker.learn(users, items, np.full(1500, float(rating)), generator.normal(0, 1e9, 1500))
    ranker = pickle.loads(pickle.dumps(ranker))
    assert len(create_list(ranker, user_count, 3, item_count)) == min(3, item_count)
    assert np.isfinite(ranker.score_items(0, items[:5], np.ones(5))).all()
    for user in range(min(user_count, 3)):
        ranker.remove_user(user)
    assert pickle.loads(pickle.dumps(ranker)).event_count == (users >= 3).sum()


OPERATIONS = st.tuples(
    st.sampled_from(["rate"] * 4 + ["click"] * 2 + ["unrate", "remove", "remove_user", "pickle"]),
    st.integers(0, 3),
    st.integers(0, 5),
)


@given(st.lists(OPERATIONS, min_size=20, max_size=60))
def test_operations_match_list_of_events(operations):
    ranker, events = Ranker(SCALE), []
    for operation, user, item in operations:
        if operation in ("rate", "click"):
            ranker.learn_one(user, item, 4 if operation == "rate" else np.nan)
            events.append((user, item, operation))
        elif operation == "unrate":
            ranker.remove_event(user, item, rated_only=True)
            events = [event for event in events if event != (user, item, "rate")]
        elif operation == "remove":
            ranker.remove_event(user, item)
            events = [event for event in events if event[:2] != (user, item)]
        elif operation == "remove_user":
            ranker.remove_user(user)
            events = [event for event in events if event[0] != user]
        else:
            ranker = pickle.loads(pickle.dumps(ranker))
    state = ranker.state()
    assert ranker.event_count == len(events)
    counts = {item: count for item, count in enumerate(state["items.statistics"][:, 0]) if count}
    assert counts == Counter(item for _, item, _ in events)
    for user, history in enumerate(split_lists(state, "events")):
        own_items = [item for owner, item, _ in events if owner == user]
        assert history[:, 0].tolist() == own_items
        assert set(create_list(ranker, user, 6, 6)) == set(range(6)) - set(own_items)


def test_corrupt_state_is_refused_or_harmless(clustered_events):
    state = learn_events(Ranker(SCALE), clustered_events[:800]).state()
    refused_count = 0
    for key, array in state.items():
        variants = [np.full_like(array, value) for value in (0, -1, 7, 2**30)]
        variants += [array[:-1] if array.ndim else array[None], array.astype(np.complex64), None]
        for variant in variants:
            corrupt = {
                name: value for name, value in (state | {key: variant}).items() if value is not None
            }
            ranker = Ranker(SCALE)
            try:
                ranker.restore(corrupt)
            except InputError:
                refused_count += 1
                continue
            learn_events(ranker, clustered_events[800:1200])
            ranker.remove_user(1)
            assert len(create_list(ranker, 0)) == 10, key
    assert refused_count >= 3 * len(state)


def test_invalid_arguments_are_refused_without_learning(ranker):
    indices, before = np.array([0, -1], np.int32), ranker.state()
    for call in (
        lambda: ranker.learn(indices, indices, np.ones(2)),
        lambda: ranker.learn(indices[:1], indices[:1], np.ones(2)),
        lambda: ranker.learn_one(0, -1, 5),
        lambda: ranker.remove_event(0, -1),
        lambda: ranker.retrieve(indices, -1, 100),
        lambda: ranker.retrieve(indices, 5, 100, np.ones(101, bool)),
        lambda: ranker.retrieve(indices, 5, 100, None, np.array([[0, 100]], np.int32)),
        lambda: ranker.rerank(ranker.retrieve(indices, 5, 100), np.ones(1), 5),
    ):
        with pytest.raises(InputError):
            call()
    assert_same_state(ranker.state(), before)
