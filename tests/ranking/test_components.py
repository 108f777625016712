"""Each part of the ranker against a direct NumPy computation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.ranking import Ranker, layout
from recsys.ranking.embeddings import recompute_embeddings
from recsys.ranking.hyperparameters import Hyperparameters
from recsys.ranking.queries import select_largest, select_within_window
from recsys.ranking.removal import refresh_items
from recsys.ratings.scale import Scale

DEFAULTS = Hyperparameters()


@pytest.fixture(scope="module")
def events(clustered_events):
    return clustered_events.select_rated()


@pytest.fixture(scope="module")
def converged_ranker(events):
    ranker = Ranker(events.scale)
    ranker.learn(events.users, events.items, events.values)
    for _ in range(15):
        recompute_embeddings(ranker._tables, 0)
    return ranker


def create_weight_matrix(events):
    matrix = np.zeros(events.shape)
    weights = np.take(DEFAULTS.profile_weights, events.values.astype(int) - 1)
    matrix[events.users, events.items] = weights
    return matrix


def test_neighbours_match_definition(events, converged_ranker):
    item, sums = 7, np.zeros((100, 4))
    for user in events.users[events.items == item]:
        history = events[events.users == user]
        distances = np.arange(len(history)) - np.flatnonzero(history.items == item)[0]
        for other, rating, distance in zip(history.items, history.values, distances, strict=True):
            if distance:
                channels = np.array([distance > 0, distance > 0, distance < 0, True])
                decays = np.power(DEFAULTS.channel_decays, abs(distance) - 1)
                sums[other] += DEFAULTS.target_weights[int(rating) - 1] * channels * decays
    counts = np.bincount(events.items) + DEFAULTS.count_offset
    expected = 255 * np.sqrt(sums / np.sqrt(counts * counts[item])[:, None])

    converged_ranker._grow(0, item)
    refresh_items(*converged_ranker._tables, np.array([item], np.int32))

    state, actual = converged_ranker.state(), np.zeros((100, 4))
    start = state["neighbours.lengths"][:item].sum()
    others, words = state["neighbours.entries"][start:][: state["neighbours.lengths"][item]].T
    actual[others] = words[:, None] >> np.array([0, 8, 16, 24]) & 255
    np.testing.assert_allclose(actual, expected, atol=0.51)


def test_embeddings_converge_to_leading_eigenvectors(events, converged_ranker):
    matrix = create_weight_matrix(events)
    user_weights = (matrix.sum(axis=1) + 1) ** -DEFAULTS.user_exponent
    item_weights = (np.bincount(events.items) + 1.0) ** -DEFAULTS.item_exponent
    matrix *= item_weights
    expected = np.linalg.eigh(matrix.T * user_weights @ matrix)[1][:, :-5:-1]
    actual = converged_ranker.state()["items.embedding"][:, :4] / item_weights[:, None]
    np.testing.assert_allclose(abs(expected.T @ actual), np.eye(4), atol=1e-3)


def test_head_weights_solve_ridge_regression(events, converged_ranker):
    state = converged_ranker.state()
    matrix = create_weight_matrix(events)[:, state["head.head_items"]]
    gram = matrix.T / np.sqrt(1 + matrix.sum(axis=1)) @ matrix
    system = gram + DEFAULTS.head_penalty * gram.diagonal().mean() * np.eye(100)
    expected = np.linalg.solve(system[1:, 1:], gram[1:, 0])
    np.testing.assert_allclose(state["head.head_weights"][:, 0], [0, *expected], atol=1e-5)


def test_memory_is_linear_in_events_on_large_catalogue():
    ranker, count = Ranker(Scale(1, 5)), 20_000
    items = np.arange(count, dtype=np.int32)
    ranker.learn(items // 10, items, np.full(count, 5.0))
    assert sum(table.nbytes for table in ranker._tables) < 2000 * count
    assert ranker.state()["neighbours.lengths"].max() <= layout.MAX_NEIGHBOURS


@given(st.integers(0, 2**32 - 1), st.integers(0, 600), st.sampled_from([3, 10**6]))
def test_select_largest_matches_stable_sort(seed, count, value_count):
    values = np.random.default_rng(seed).integers(-1, value_count, 512).astype(np.float32)
    expected = np.argsort(-values, kind="stable")[: min(count, (values > 0).sum())]
    assert select_largest(values, count).tolist() == expected.tolist()


@given(st.permutations(range(12)), st.integers(1, 14))
def test_select_within_window_takes_best_unselected_score(scores, window):
    order, expected = np.empty(12, np.int64), []
    select_within_window(np.array(scores, float), window, order)
    for rank in range(12):
        open_indices = set(range(min(12, rank + window))) - set(expected)
        expected.append(max(open_indices, key=scores.__getitem__))
    assert order.tolist() == expected
