from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import ndcg_score, recall_score

from recsys.errors import InputError
from recsys.evaluation.ranking_metrics import (
    compute_ranking_metrics,
    create_popularity_model,
    evaluate_prequential_ranking,
    evaluate_ranking,
    find_relevant_events,
)
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings


def create_ratings(rows, shape=(4, 6)):
    users, items, values = np.array(rows, float).T
    return Ratings(
        users.astype(np.int32),
        items.astype(np.int32),
        values.copy(),
        user_ids=[str(user) for user in range(shape[0])],
        item_ids=[str(item) for item in range(shape[1])],
        scale=Scale(1, 5),
    )


@pytest.mark.parametrize("n", [1, 5, 10])
def test_metrics_match_scikit_learn(n):
    generator = np.random.default_rng(n)
    scores = generator.random((40, 30))
    relevance = generator.random((40, 30)) < generator.random((40, 1)) ** 2
    relevance[0] = False
    lists = np.argsort(-scores)[:, :n].astype(np.int32)
    is_listed = scores >= np.sort(scores)[:, [-n]]
    is_scored = relevance.any(axis=1)

    metrics = compute_ranking_metrics(lists, *np.nonzero(relevance), 30)

    relevance, scores, is_listed = relevance[is_scored], scores[is_scored], is_listed[is_scored]
    assert metrics.ndcg == pytest.approx(ndcg_score(relevance, scores, k=n))
    assert metrics.recall == pytest.approx(recall_score(relevance, is_listed, average="samples"))
    assert metrics.coverage == pytest.approx(is_listed.any(axis=0).mean())
    assert metrics.list_count == is_scored.sum()


def test_padding_is_no_hit_and_repeated_pairs_count_once():
    lists = np.array([[3, -1], [-1, -1]], np.int32)
    metrics = compute_ranking_metrics(lists, np.array([0, 0, 1]), np.array([3, 3, 0]), 4)
    assert (metrics.ndcg, metrics.recall, metrics.coverage) == (0.5, 0.5, 0.25)


def test_relevant_events_are_in_top_quarter_or_unrated():
    ratings = create_ratings([(0, 0, 3.9), (0, 1, 4), (0, 2, np.nan), (0, 3, 1)])
    assert find_relevant_events(ratings).tolist() == [False, True, True, False]


def test_popularity_lists_most_liked_training_items_without_own():
    train = create_ratings([(0, 0, 1), (1, 0, 2), (2, 0, 2), (0, 2, 5), (1, 2, 4), (1, 4, 5)])
    lists = create_popularity_model(train)(np.array([3, 0], np.int32), 4)
    assert lists.tolist() == [[2, 4, 0, -1], [4, -1, -1, -1]]


def test_evaluate_ranking_ignores_disliked_and_training_pairs():
    train = create_ratings([(0, 0, 5), (1, 0, 5), (1, 1, 5)])
    test = create_ratings([(0, 1, 5), (0, 0, 5), (0, 5, 5), (2, 0, 1)])
    for metrics in evaluate_ranking(train, test, forecaster="biases").values():
        assert (metrics.list_count, metrics.recall, metrics.coverage) == (1, 0.5, 0.5)
        assert metrics.ndcg == pytest.approx(1 / (1 + 1 / np.log2(3)))


def test_evaluate_ranking_rejects_test_without_relevant_event():
    with pytest.raises(InputError, match="top quarter"):
        evaluate_ranking(create_ratings([(0, 0, 5)]), create_ratings([(1, 0, 2)]))


@pytest.mark.parametrize("value", [5, np.nan])
def test_prequential_ranking_lists_before_learning(value):
    new_items = create_ratings([(item % 4, item, value) for item in range(6)])
    for metrics in evaluate_prequential_ranking(new_items, forecaster="biases").values():
        assert (metrics.list_count, metrics.recall) == (6, 0)

    one_item = replace(new_items[:4], items=np.zeros(4, np.int32))
    for metrics in evaluate_prequential_ranking(one_item, forecaster="biases").values():
        assert metrics.ndcg == metrics.recall == 0.75
