from dataclasses import replace

import pytest

from recsys import read_ratings
from recsys.evaluation.ranking_metrics import evaluate_ranking, score_lists
from recsys.ratings.slices import shuffle_ratings
from recsys.ratings.splits import split_ratings


@pytest.mark.parametrize(("is_shuffled", "min_ratio_to_ease"), [(False, 1.05), (True, 0.98)])
def test_ndcg_on_ml_100k_against_tuned_ease(real_data, is_shuffled, min_ratio_to_ease):
    pytest.importorskip("implicit")
    from benchmarks.ranking_peers import iter_ease_models

    ratings = read_ratings(real_data("ml-100k/u.data"))
    if is_shuffled:
        ratings = replace(shuffle_ratings(ratings, 0), times=None)
    train, test = split_ratings(ratings, "user-time")
    ease = max(score_lists(model, train, test).ndcg for _, model in iter_ease_models(train))
    assert evaluate_ranking(train, test)["recommender"].ndcg >= min_ratio_to_ease * ease
