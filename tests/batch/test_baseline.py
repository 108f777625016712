import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array

from recsys.batch.baseline import fit_batch
from recsys.batch.model_selection import ValidationTrial, _is_past_minimum
from recsys.batch.offsets import fit_offset, infer_split
from recsys.batch.problem import compute_frequency_weights
from recsys.errors import InputError
from recsys.forecasters.offset import make_offset
from recsys.ratings.read import read_ratings
from recsys.ratings.scale import Scale
from recsys.ratings.slices import renumber_ids
from recsys.ratings.splits import split_ratings
from recsys.ratings.synthetic import STARS, build_ratings, low_rank


def build_star_ratings(rows, columns, values, scale=STARS):
    return build_ratings("test", np.array(rows), np.array(columns), np.array(values, float), scale)


@pytest.fixture(scope="module")
def split():
    """Each part has its own indices, as two files would."""
    ratings = low_rank(80, 90, 5000)
    return renumber_ids(ratings[:4000]), renumber_ids(ratings[4000:])


@pytest.fixture(scope="module")
def validated(split):
    return fit_batch(split[0])


def test_validation_matches_penalty_chosen_on_test_set(split, validated):
    train, test = split
    errors = [fit_batch(train, penalty=penalty).score(test).rmse for penalty in (1, 2, 4, 8, 100)]
    assert validated.converged and validated.score(test).rmse < min(errors) + 0.01
    assert min(errors) < 0.7 * errors[-1]


def test_selected_settings_reproduce_fit(split, validated):
    chosen = {name: getattr(validated, name) for name in ("penalty", "weighted", "gain")}
    repeated = fit_batch(split[0], **chosen)
    assert repeated.objective == validated.objective and not repeated.trials
    assert repeated.score(split[1]) == validated.score(split[1])


def test_validation_keeps_given_settings(split):
    fit = fit_batch(split[0], weighted=False, gain=1.0, loss="absolute")
    assert {(trial.weighted, trial.gain) for trial in fit.trials} == {(False, 1.0)}
    assert fit.converged and fit.game.loss == "absolute"


def test_validation_fits_no_structure_to_noise(split):
    generator = np.random.default_rng(0)
    train, test = (replace(part, values=generator.uniform(1, 5, len(part))) for part in split)
    assert fit_batch(train, offset="mean").score(test).rmse < 1.01 * test.values.std()


def test_ratings_are_matched_by_id(split, validated):
    test = split[1]
    users, items = np.array(test.user_ids)[test.users], np.array(test.item_ids)[test.items]
    errors = validated.predict(users, items.astype(int)) - test.values
    assert validated.score(test).rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert validated.predict(users[0], items[:3])[0] == pytest.approx(errors[0] + test.values[0])
    with pytest.raises(InputError, match="cannot pair 2 users with 3 items"):
        validated.predict(users[:2], items[:3])


def test_unknown_ids_get_offset_and_are_counted():
    train = build_star_ratings([0, 0, 1, 1], [0, 1, 0, 1], [5, 1, 1, 4])
    fit = fit_batch(train, penalty=0.1, offset="mean")
    assert fit.predict(["new", "1", "new"], ["1", "new", "new"]) == pytest.approx(2.75)
    score = fit.score(build_star_ratings([7, 7, 0], [0, 8, 0], [3, 3, 5]))
    assert (score.ratings, score.unknown_users, score.unknown_items) == (3, 2, 1)
    assert fit_batch(train[:2], penalty=0.1).score(train).unknown_users == 2


def test_binary_score_uses_training_scale():
    fit = fit_batch(
        build_star_ratings([0, 1], [0, 1], [5, 4]), radius=2.0, binary=True, offset="mean"
    )
    assert fit.score(build_star_ratings([0, 1], [0, 1], [4, 5], Scale(4, 5))).rmse == 0


def test_radius_gives_same_bound_as_replay(split):
    fit = fit_batch(split[0], radius=0.1, loss="squared")
    assert fit.trace_norm == pytest.approx(0.1 * 2 * np.sqrt(80 * 90), rel=1e-3)
    warm = fit_batch(split[0], radius=0.2, loss="squared", start=fit)
    assert warm.converged and warm.objective < fit.lower_bound


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
@pytest.mark.parametrize("form", [{}, {"penalty": 1.0}, {"radius": 1.0, "box": True}], ids=str)
@pytest.mark.parametrize("count", [1, 2, 30])
def test_equal_ratings_give_zero_matrix(solver, form, count):
    indices = np.arange(count)
    fit = fit_batch(
        build_star_ratings(indices % 4, indices % 7, [3.3] * count), solver=solver, **form
    )
    assert (fit.rank, fit.objective, fit.converged) == (0, 0, True)
    assert fit.predict(1, 1) == pytest.approx(3.3)
    json.dumps(fit.to_dict(), allow_nan=False)


def test_offset_recovers_planted_biases():
    generator = np.random.default_rng(0)
    biases = generator.normal(0, 0.3, (2, 40))
    rows, columns = generator.integers(40, size=(2, 8000))
    ratings = build_star_ratings(rows, columns, 3 + biases[0, rows] + biases[1, columns])
    offset = fit_offset(ratings, "biases")
    np.testing.assert_allclose(
        offset.predict(ratings.users, ratings.items), ratings.values, atol=0.04
    )


def test_frequency_weights_follow_counts():
    ratings = build_star_ratings([0, 0, 0, 1], [0, 1, 2, 3], [1, 2, 3, 4])
    np.testing.assert_allclose(compute_frequency_weights(ratings, (2, 4)), [1.25, 0.75, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty": 1, "radius": 1}, "not both"),
        ({"penalty": 0}, "penalty= must be a positive"),
        ({"radius": float("nan")}, "radius= must be a positive"),
        ({"tolerance": -1}, "tolerance= must be a positive"),
        ({"gain": 0}, "gain= must be a positive"),
        ({"solver": "other"}, "solver= must be one of"),
        ({"solver": "cvxpy"}, r"top=\(100, 100\)"),
    ],
)
def test_fit_batch_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        fit_batch(low_rank(150, 150, 2000), **settings)


def test_objective_matches_soft_impute_on_movielens(real_data):
    fit = fit_batch(read_ratings(real_data("ml-100k/u.data")), penalty=15, offset="mean")
    assert fit.converged and fit.proved and fit.gap <= 0.01
    assert fit.lower_bound <= 46302.9 and 46301.6 <= fit.objective <= 46303.1


def test_u1_error_is_below_tuned_svd(real_data):
    train, test = (read_ratings(real_data(f"ml-100k/u1.{part}")) for part in ("base", "test"))
    assert fit_batch(train).score(test).rmse < 0.9215


@pytest.mark.parametrize(
    "name", ["ml-100k/u.data", "ml-latest-small/ratings.csv", "movietweetings-100k/ratings.dat"]
)
def test_time_split_error_is_below_damped_item_mean(real_data, name):
    training, test = split_ratings(read_ratings(real_data(name)), "time")
    mean, item_count = training.values.mean(), training.shape[1]
    sums = np.bincount(training.items, training.values - mean, item_count)
    item_means = mean + sums / (np.bincount(training.items, minlength=item_count) + 5)
    baseline_rmse = np.sqrt(np.mean((item_means[test.items] - test.values) ** 2))
    # The offset decides this error, so a fixed penalty saves the time of the validation.
    score = fit_batch(training, penalty=20).score(test)
    assert max(score.rmse, score.offset_rmse) < baseline_rmse


def build_ratings_with_late_typical_users():
    """Users arrive in order. Early users with one rating rate 1.5 stars above all others."""
    generator = np.random.default_rng(0)
    counts = np.append(np.ones(300, int), np.full(100, 40))
    rows = np.repeat(np.arange(len(counts)), counts)
    values = 3 + 1.5 * (counts[rows] == 1) + generator.normal(0, 0.2, len(rows))
    return build_star_ratings(rows, generator.integers(50, size=len(rows)), values)


@pytest.mark.parametrize(("split_name", "expected"), [("time", 3.1), ("random", 4.3)])
def test_cold_start_rule_follows_split(split_name, expected):
    ratings = build_ratings_with_late_typical_users()
    fit = fit_batch(ratings, penalty=100, cold_start_split=split_name)
    assert fit.predict("new", "1") == pytest.approx(expected, abs=0.3)
    assert infer_split(*split_ratings(ratings, split_name)) == split_name


def test_score_reports_offset_alone(split, validated):
    test = split[1]
    score, offset_score = validated.score(test), fit_batch(split[0], penalty=1e6).score(test)
    assert (score.offset_rmse, score.offset_mae) == (offset_score.rmse, offset_score.mae)
    assert score.matrix_gain == offset_score.rmse - score.rmse > 0.1
    errors = validated.predict_ratings(test, offset_only=True) - test.values
    assert np.abs(errors).mean() == pytest.approx(score.offset_mae)


@pytest.mark.parametrize("offset", ["biases", "mean", "none"])
def test_shared_offset_equals_frozen_online_offset(offset):
    ratings = low_rank(40, 40, 600)
    training = ratings[ratings.users != 3]
    fit = fit_batch(training, offset=offset, offset_forecaster=make_offset)
    forecaster = make_offset(fit.game)
    forecaster.observe(training)
    expected = forecaster.predict(ratings.users, ratings.items)
    np.testing.assert_array_equal(fit.predict_ratings(ratings, offset_only=True), expected)
    assert fit.shared_offset and fit.score(training).matrix_gain > 0


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_non_binding_radius_gives_one_fit_for_any_start(loss):
    ratings = low_rank(30, 40, 400)
    binding = fit_batch(ratings, radius=0.3, loss=loss)
    fits = [
        fit_batch(ratings, radius=radius, loss=loss, start=start)
        for radius, start in ((4, None), (4, binding), (50, None))
    ]
    assert binding.radius_binds is True
    for fit in fits:
        assert fit.radius_binds is False and fit.converged
        np.testing.assert_array_equal(fit.complete(), fits[0].complete())
    critical_radius = 4 * fits[0].trace_norm / fits[0].game.trace_bound
    for factor, expected in ((0.98, True), (1.02, False)):
        fit = fit_batch(ratings, radius=factor * critical_radius, loss=loss, start=binding)
        assert fit.radius_binds is expected and fit.trace_norm <= fit.game.trace_bound * (1 + 1e-9)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_complete_keeps_shape_and_order_of_matrix(kind):
    generator = np.random.default_rng(0)
    truth = 3 + np.outer(generator.uniform(-1, 1, 30), generator.uniform(-2, 2, 20))
    is_observed = generator.random(truth.shape) < 0.6
    is_observed[4] = is_observed[:, -1] = False
    source = (
        np.where(is_observed, truth, np.nan) if kind == "dense" else coo_array(truth * is_observed)
    )
    fit = fit_batch(source, penalty=0.01, offset="mean")
    completed = fit.complete()
    np.testing.assert_array_equal(completed[is_observed], truth[is_observed])
    expected = truth.copy()
    expected[4] = expected[:, -1] = truth[is_observed].mean()
    np.testing.assert_allclose(completed, expected, atol=0.1)
    assert 0 < np.abs(fit.complete(keep_observed=False) - completed).max() < 0.05


def test_complete_averages_repeated_ratings():
    fit = fit_batch(build_star_ratings([0, 0, 1], [0, 0, 1], [1, 2, 5]), penalty=9, offset="none")
    assert fit.complete().tolist() == [[1.5, 3], [3, 5]]


def test_frames_are_accepted_and_returned():
    frame = pd.DataFrame({"user": list("aabbc"), "item": list("xyxyx"), "rating": [1, 2, 4, 5, 3]})
    fit = fit_batch(frame, penalty=0.1)
    expected = fit.predict(frame["user"], frame["item"])
    np.testing.assert_array_equal(fit.predict_ratings(frame[["user", "item"]]), expected)
    assert fit.score(frame).to_frame()["mae"][0] == np.abs(expected - frame["rating"]).mean()
    assert fit.to_frame()["objective"].tolist() == [fit.objective]
    assert "lower_bound" in fit._repr_html_() and len(repr(fit)) < 120


def test_penalty_path_continues_over_plateau_of_constant_rank():
    """The error is flat between a strong component and one that is 30 times weaker."""
    generator = np.random.default_rng(0)
    left, right = generator.choice([-1.0, 1.0], (2, 60, 2))
    users, items = np.divmod(np.arange(60 * 60), 60)
    values = (left * [1.5, 0.05] @ right.T).ravel() + generator.normal(0, 0.01, len(users))
    fit = fit_batch(build_ratings("test", users, items, values, Scale(-2, 2)), offset="none")
    assert min(trial.error for trial in fit.trials) < 0.025


@pytest.mark.parametrize(("ranks", "expected"), [([1, 1, 2], False), ([1, 10, 20], True)])
def test_penalty_path_ends_on_plateau_only_if_rank_grows(ranks, expected):
    steps = zip([1.0, 0.7, 0.49], [0.90002, 0.90001, 0.9], ranks, strict=True)
    path = [ValidationTrial(penalty, False, 1.0, error, rank) for penalty, error, rank in steps]
    assert _is_past_minimum(path) is expected
