"""The River adapter, as a regressor and as a ranker."""

import pytest
from river import checks, evaluate, metrics

from recsys import Recommender
from recsys.losses import compute_rmse
from recsys.ratings import synthetic
from recsys.recommender.river import RiverRecommender


def test_adapter_passes_river_estimator_checks():
    checks.check_estimator(RiverRecommender())


@pytest.mark.parametrize("as_keywords", [False, True])
def test_progressive_validation_matches_learn_many(as_keywords):
    ratings = synthetic.low_rank(20, 30, 400)
    rows = zip(ratings.users, ratings.items, ratings.values, strict=True)
    times = [None] * len(ratings) if ratings.times is None else ratings.times
    stream = []
    for (user, item, rating), time in zip(rows, times, strict=True):
        ids, context = {"user": user, "item": item}, {"timestamp": time}
        stream.append((context, rating, ids) if as_keywords else (ids | context, rating))
    score = evaluate.progressive_val_score(stream, RiverRecommender(scale=(1, 5)), metrics.RMSE())
    expected = compute_rmse(Recommender(scale=(1, 5)).learn_many(ratings), ratings.values)
    assert score.get() == pytest.approx(expected)


def test_rank_orders_items_by_user_group():
    model = RiverRecommender(scale=(1, 5))
    for user in range(200):
        for index in range(4):
            model.learn_one(user, 10 * (user % 2) + (user // 2 + index) % 8, 5)
    model.learn_one("new", 10, True)
    model.learn_one(user="new", item=11, y=True)
    ranked = model.rank("new", {2, 3, 12, 17, "unknown"})
    assert (set(ranked[:2]), set(ranked[2:4]), ranked[4]) == ({12, 17}, {2, 3}, "unknown")
    assert model.recommender.get_user_ratings("new") == {"10": 5, "11": 5}
