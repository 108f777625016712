import statistics
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys import InputError, Options, Rules, fit_batch, replay
from recsys.evaluation import evaluate
from recsys.evaluation.ranking_metrics import evaluate_ranking
from recsys.forecasters.mean import Mean
from recsys.ratings import synthetic
from recsys.ratings.splits import create_fold_masks, split_ratings

RATINGS = synthetic.movielens_like(600, 30, 60)
ONLINE_ONLY = {"batch": False, "ranking": False}


def test_only_learning_scores_depend_on_earlier_test_ratings():
    ratings = replace(RATINGS, values=np.where(np.arange(600) < 300, RATINGS.values, 5.0))
    score = evaluate(ratings, Mean, split="time", test_fraction=0.5, **ONLINE_ONLY).rating["Mean"]
    assert score.rmse == pytest.approx(5 - ratings.values[:300].mean(), abs=0.01)
    errors = replay(ratings, "mean", regret=False).predictions["mean"] - ratings.values
    assert score.learning_rmse == pytest.approx(np.sqrt(np.mean(errors[300:] ** 2)))
    assert score.training_rmse == pytest.approx(np.sqrt(np.mean(errors[:300] ** 2)))


def test_batch_row_matches_fit_batch_and_gains_are_over_own_offset():
    rules = Rules(radius=0.1, loss="squared")
    rating = evaluate(RATINGS, "r2", rules, split="time", ranking=False).rating
    training, test = split_ratings(RATINGS, "time")
    assert rating["batch"].rmse == fit_batch(training, radius=0.1, loss="squared").score(test).rmse
    assert list(rating) == ["r2", "online offset", "batch", "batch offset"]
    assert rating["online offset"].rmse != rating["batch offset"].rmse
    for model, offset in (("r2", "online offset"), ("batch", "batch offset")):
        assert rating[model].gain == pytest.approx(rating[offset].rmse - rating[model].rmse)


def test_shared_offset_gives_both_sides_one_offset():
    settings = {"split": "time", "penalty": 5, "shared_offset": True, "ranking": False}
    rating = evaluate(RATINGS, [], **settings).rating
    assert rating["batch offset"].rmse == pytest.approx(rating["online offset"].rmse)


def test_given_test_set_is_matched_by_id():
    training = pd.DataFrame({"user": [*"aabb"], "item": [*"xyxz"], "rating": [5, 4, 2, 1]})
    test = pd.DataFrame({"user": [*"cba"], "item": [*"wyz"], "rating": [3, 1, 5]})
    results = [evaluate(training, "biases", test=part, penalty=1) for part in (test, test[::-1])]
    for model in ("biases", "batch"):
        assert results[0].rating[model].rmse == pytest.approx(results[1].rating[model].rmse)
    assert results[0].rating["biases"].rmse < np.std(test.rating)
    assert (results[0].folds[0].unknown_user_count, results[0].test_count) == (1, 3)
    assert results[0].ranking["popularity"].recall == 1


def test_folds_are_averaged_with_standard_deviation():
    evaluation = evaluate(RATINGS, "mean", folds=3, options=Options(seed=2), **ONLINE_ONLY)
    expected = [
        np.sqrt(np.mean((RATINGS.values[is_test] - RATINGS.values[is_training].mean()) ** 2))
        for is_training, is_test in create_fold_masks(RATINGS, "random", 3, seed=2)
    ]
    assert evaluation.test_count == 600
    assert evaluation.rating["mean"].rmse == pytest.approx(statistics.mean(expected), abs=1e-3)
    deviation = evaluation.compute_standard_deviation("mean", "rmse")
    assert deviation == pytest.approx(statistics.stdev(expected), abs=1e-3)
    assert r"$\pm$" in evaluation.to_latex()


def test_ranking_matches_protocol_and_results_do_not_depend_on_threads():
    serial, threaded = (
        evaluate(RATINGS, "tmd", split="user-time", penalty=3, n=5, jobs=jobs) for jobs in (1, 4)
    )
    assert serial.ranking == evaluate_ranking(*split_ratings(RATINGS, "user-time"), n=5)
    assert serial.prequential_ranking == threaded.prequential_ranking != {}
    frames = (result.to_frame().drop(columns="seconds") for result in (serial, threaded))
    pd.testing.assert_frame_equal(*frames, check_exact=True)
    assert "recommender" in serial._repr_html_()


def create_sequential_ratings():
    """Each user rates 30 consecutive items of a cycle of 200, in order."""
    users, steps = np.divmod(np.arange(300 * 30), 30)
    items = (np.random.default_rng(0).integers(200, size=300)[users] + steps) % 200
    values, times = np.full(len(users), 5.0), 60.0 * np.arange(len(users))
    return synthetic.build_ratings("test", users, items, values, synthetic.STARS, times)


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("split", ["random", "user-time"])
def test_lists_target_the_part_of_the_history_that_is_held_out(split, is_given):
    ratings = create_sequential_ratings()
    training, test = split_ratings(ratings, split)
    arguments = (
        {"ratings": training, "test": test} if is_given else {"ratings": ratings, "split": split}
    )
    evaluation = evaluate(**arguments, forecasters=[], batch=False)
    is_interleaved = split == "random"
    assert evaluation.split["interleaved"] is is_interleaved
    assert ("shuffled and without times" in evaluation._repr_html_()) is is_interleaved
    assert evaluation.ranking["recommender"].ndcg > 0.8


def test_last_split_ignores_values_and_unrated_events_get_only_lists():
    ratings = synthetic.low_rank(30, 60, 600)
    evaluation = evaluate(ratings, [], split="last", batch=False)
    assert evaluation.ranking["popularity"].list_count == 30
    events = replace(ratings, values=np.full(600, np.nan))
    implicit = evaluate(events, split="last")
    assert (implicit.rating, implicit.ranking["recommender"].list_count) == ({}, 30)
    with pytest.raises(InputError, match="nothing to score"):
        evaluate(events, ranking=False)


def test_rating_scores_survive_test_part_without_relevant_event():
    ratings = replace(RATINGS, values=np.minimum(RATINGS.values, 3))
    evaluation = evaluate(ratings, "mean", batch=False)
    assert (evaluation.ranking, evaluation.rating["mean"].rmse > 0) == ({}, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "time", "test": RATINGS}, "test= or split="),
        ({"folds": 3, "test_fraction": 0.1}, "folds= or test_fraction="),
        ({"folds": 0}, "folds="),
        ({"split": "latest"}, "user-time"),
        ({"forecasters": {"batch": "mean"}}, "reserved"),
        ({"rules": Rules(transductive=True)}, "transductive"),
    ],
)
def test_evaluate_rejects_conflicting_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(RATINGS, **arguments)
