"""The Kalman forecaster's accuracy, intervals and saved state."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from recsys import sample_path
from recsys.errors import InputError
from recsys.forecasters.biases import Biases
from recsys.forecasters.kalman import Kalman
from recsys.game import Game
from recsys.losses import compute_rmse
from recsys.ratings.read import read_ratings
from recsys.ratings.scale import Scale
from recsys.ratings.synthetic import STARS, build_ratings, low_rank, movielens_like, switching
from recsys.ratings.table import Rounds


def measure_rmse(ratings, forecaster_class=Kalman, start=0):
    predictions = forecaster_class(Game.of(ratings)).observe(ratings)
    return compute_rmse(predictions[start:], ratings.values[start:])


def train_forecaster(ratings):
    forecaster = Kalman(Game.of(ratings))
    forecaster.observe(ratings)
    return forecaster


def replay_single_calls(ratings):
    """Return each prediction and interval, from a forecaster that is not given the shape."""
    forecaster, forecasts = Kalman(Game(shape=(1, 1), scale=ratings.scale, growing=True)), []
    times = [None] * len(ratings) if ratings.times is None else ratings.times.tolist()
    columns = ratings.users.tolist(), ratings.items.tolist(), ratings.values.tolist(), times
    for user, item, value, time in zip(*columns, strict=True):
        forecasts.append(forecaster.predict_one(user, item, time))
        forecaster.observe_one(user, item, value, time)
    assert forecaster.rounds == len(ratings)
    return np.array(forecasts).T


def assert_calibrated(ratings, predictions, low, high):
    is_covered = (low <= ratings.values) & (ratings.values <= high)
    for quintile in np.array_split(np.argsort(predictions), 5):
        assert 0.87 < is_covered[quintile].mean() < 0.93
    assert np.all((ratings.scale.low <= low) & (low <= predictions))
    assert np.all((predictions <= high) & (high <= ratings.scale.high))


def sample_cells(shape, rating_count, draw_values, scale=STARS):
    generator = np.random.default_rng(0)
    users, items = (generator.integers(size, size=rating_count) for size in shape)
    return build_ratings("test", users, items, draw_values(generator, users, items), scale)


@pytest.fixture
def cluster_model():
    """A forecaster whose users mostly rate, and like, the items of their own parity."""
    generator, rating_count = np.random.default_rng(1), 12_000
    users = generator.integers(400, size=rating_count, dtype=np.int32)
    is_own_cluster = generator.random(rating_count) < 0.85
    items = 2 * generator.integers(60, size=rating_count) + (users + ~is_own_cluster) % 2
    values = np.where(is_own_cluster, 4.0, 2.3) + generator.normal(0, 0.6, rating_count)
    forecaster = Kalman(Game(shape=(400, 120), scale=STARS))
    forecaster.observe(Rounds(users, items.astype(np.int32), values.round().clip(1, 5)))
    return forecaster


@pytest.mark.parametrize(
    ("name", "max_rmse"),
    [("ml-100k", 0.892), ("ml-latest-small", 0.8151), ("movietweetings-100k", 1.5543)],
)
def test_accuracy_and_calibration_on_real_ratings(real_data, name, max_rmse):
    ratings = read_ratings(real_data(name))
    predictions, low, high = replay_single_calls(ratings)
    assert compute_rmse(predictions, ratings.values) < max_rmse
    assert_calibrated(ratings, predictions, low, high)
    first_ratings = np.unique(ratings.users, return_index=True)[1]
    assert (high - low)[first_ratings].mean() > 1.05 * (high - low).mean()


def test_planted_structure_of_sample_is_found_early():
    assert measure_rmse(read_ratings(sample_path())) < 0.71


def test_holdout_accuracy_on_ml_1m(real_data):
    ratings = read_ratings(real_data("ml-1m"))
    is_test = np.random.default_rng(0).random(len(ratings)) < 0.1
    forecaster, test = train_forecaster(ratings[~is_test]), ratings[is_test]
    assert compute_rmse(forecaster.predict(test.users, test.items), test.values) < 0.825
    assert compute_rmse(forecaster.predict(test.users, test.items, test.times), test.values) < 0.815


STREAMS = {
    "large": lambda: movielens_like(120_000, 1200, 800),
    "sparse": lambda: movielens_like(10_000, 10_000, 10_000),
    "dense": lambda: movielens_like(20_000, 30, 30),
    "tall": lambda: movielens_like(20_000, 8000, 10),
    "wide": lambda: movielens_like(20_000, 10, 8000),
    "switching": switching,
    "noise": lambda: sample_cells(
        (300, 300), 10_000, lambda generator, i, j: generator.integers(1, 6, len(i)) * 1.0
    ),
    "rare": lambda: sample_cells(
        (99, 99), 10_000, lambda generator, i, j: 1 + 4.0 * (generator.random(len(i)) < 0.02)
    ),
}


@pytest.mark.parametrize("name", STREAMS)
def test_rmse_is_no_worse_than_biases(name):
    ratings = STREAMS[name]()
    assert measure_rmse(ratings) < 1.002 * measure_rmse(ratings, Biases)


def test_mean_rmse_on_tiny_streams_matches_biases():
    streams = [movielens_like(60, 8, 8, seed) for seed in range(100)]
    assert sum(map(measure_rmse, streams)) < 1.005 * sum(
        measure_rmse(each, Biases) for each in streams
    )


@pytest.mark.parametrize(
    ("scale", "center", "amplitude"),
    [(Scale(-10, 10), 0, 3), (Scale(0, 100), 80, 2), (Scale(-1e9, 1e9), 0, 1e-3)],
    ids=str,
)
def test_rmse_approaches_noise_on_any_part_of_scale(scale, center, amplitude):
    def draw_values(generator, i, j):
        return center + amplitude * (
            np.sin(3 * i) * np.cos(7 * j) + generator.normal(0, 0.3, len(i))
        )

    ratings = sample_cells((200, 60), 20_000, draw_values, scale)
    assert measure_rmse(ratings, start=15_000) < 1.1 * 0.3 * amplitude


def test_extra_layers_learn_high_rank_matrix_and_resume_exactly():
    generator = np.random.default_rng(2)
    matrix = generator.normal(size=(300, 24)) @ generator.normal(size=(24, 300)) / 8
    singular_values = np.linalg.svd(matrix, compute_uv=False)
    one_layer_limit = np.sqrt(np.sum(singular_values[17:] ** 2) / matrix.size)
    ratings = sample_cells((300, 300), 250_000, lambda generator, i, j: 3 + matrix[i, j])
    original, restored = train_forecaster(ratings[:230_000]), Kalman(Game.of(ratings))
    restored.restore(original.state())
    unpickled, remainder = pickle.loads(pickle.dumps(original)), ratings[230_000:]
    expected = original.observe(remainder)
    assert compute_rmse(expected, remainder.values) < 0.5 * one_layer_limit
    np.testing.assert_array_equal(restored.observe(remainder), expected)
    np.testing.assert_array_equal(unpickled.observe(remainder), expected)


def test_single_calls_match_threaded_pipeline_and_are_calibrated():
    ratings = movielens_like(20_000, 500, 300)
    predictions, low, high = replay_single_calls(ratings)
    np.testing.assert_array_equal(predictions, Kalman(Game.of(ratings)).observe(ratings))
    assert_calibrated(ratings, predictions, low, high)


def test_predictions_after_removal_match_restored_model(cluster_model):
    """Restoring rebuilds the item snapshots, whereas learning and removal must maintain them."""
    for user in range(20):
        cluster_model.remove_user(user)
        cluster_model.remove_rating(user + 20, user)
    restored = Kalman(cluster_model.game)
    restored.restore(cluster_model.state())
    cells = np.divmod(np.arange(60 * 125), 125)
    np.testing.assert_array_equal(cluster_model.predict(*cells), restored.predict(*cells))


def test_predict_methods_write_nothing(cluster_model):
    before = [table.tobytes() for table in cluster_model.tables]
    cluster_model.predict_with_intervals([0, 1, 999], [5, 999, 6], [np.nan, 0, 1e9])
    cluster_model.predict_one(2, 3)
    assert [table.tobytes() for table in cluster_model.tables] == before


def test_intervals_are_wider_for_unknown_users_and_items():
    forecaster, known = train_forecaster(low_rank()), np.arange(200)

    def measure_width(users, items):
        return np.diff(forecaster.predict_with_intervals(users, items)[1:], axis=0).mean()

    assert measure_width(known + 200, known) > 1.1 * measure_width(known, known)
    assert measure_width(known, known + 200) > 1.1 * measure_width(known, known)


@pytest.mark.parametrize("cluster", [0, 1])
def test_five_ratings_personalize_new_user(cluster_model, cluster):
    for item in range(cluster, 10, 2):
        cluster_model.observe_one(400, item, 5.0)
    items = np.arange(10, 120)
    predictions = cluster_model.predict(np.full_like(items, 400), items)
    assert np.all(items[np.argsort(-predictions)[:20]] % 2 == cluster)
    assert len(np.unique(predictions)) == len(items)


def test_item_vectors_separate_clusters(cluster_model):
    vectors = cluster_model.item_vectors()
    nearest = np.argsort(-vectors @ vectors.T, axis=1)[:, :10]
    assert np.all(nearest % 2 == np.arange(120)[:, None] % 2)


def test_item_with_one_top_rating_does_not_rank_first():
    ratings = movielens_like(20_000, 300, 200)
    forecaster, new_item = train_forecaster(ratings), ratings.shape[1]
    forecaster.observe_one(0, new_item, 5.0)
    items = np.arange(new_item + 1)
    for user in range(1, 300, 10):
        assert forecaster.predict(np.full_like(items, user), items).argmax() != new_item


def test_times_reveal_session_bias_in_stream_and_in_the_past():
    generator = np.random.default_rng(4)
    sessions = np.cumsum(generator.random(20_000) < 0.15)
    users = generator.integers(10, size=sessions[-1] + 1)[sessions]
    biases = generator.normal(0, 0.6, sessions[-1] + 1)[sessions]
    values = 3 + biases + generator.normal(0, 0.3, 20_000)
    times = 1e6 * sessions + np.arange(20_000.0)
    ratings = build_ratings(
        "test", users, generator.integers(50, size=20_000), values, STARS, times
    )
    assert measure_rmse(ratings) < 0.97 * measure_rmse(replace(ratings, times=None))

    is_test = generator.random(20_000) < 0.1
    forecaster, test = train_forecaster(ratings[~is_test]), ratings[is_test]
    assert compute_rmse(forecaster.predict(test.users, test.items, test.times), test.values) < 0.42


IRREGULAR_TIMES = {
    "some missing": lambda generator, times: np.where(
        generator.random(len(times)) < 0.5, times, np.nan
    ),
    "whole days": lambda generator, times: times // 86_400 * 86_400,
    "descending": lambda generator, times: -times,
    "constant": lambda generator, times: 0 * times,
    "extreme": lambda generator, times: generator.choice([0, 1e308, -1e308, np.inf], len(times)),
}


@pytest.mark.parametrize("name", IRREGULAR_TIMES)
def test_irregular_times_are_no_worse_than_no_times(name):
    ratings = movielens_like(15_000, 300, 200)
    irregular = replace(
        ratings, times=IRREGULAR_TIMES[name](np.random.default_rng(5), ratings.times)
    )
    assert measure_rmse(irregular) < 1.005 * measure_rmse(replace(ratings, times=None))


def test_jump_after_noiseless_repeats_is_tracked():
    """Sums of many equal terms have the largest float32 rounding errors."""
    users = np.repeat(np.arange(3), [150_000, 20_000, 20_000])
    values = np.where(np.arange(len(users)) < len(users) // 2, 4.3, 1.7) + 0.01 * users
    assert measure_rmse(build_ratings("test", users, 0 * users, values, STARS)) < 0.1


@pytest.mark.parametrize("noise", [0.0, 0.03, 0.3])
def test_jump_after_long_run_is_tracked_better_than_by_biases(noise):
    def draw_values(generator, i, j):
        return np.repeat([4.0, 2.0], len(i) // 2) + generator.normal(0, noise, len(i))

    ratings = sample_cells((30, 30), 100_000, draw_values, Scale(0, 6))
    assert measure_rmse(ratings, start=50_000) < measure_rmse(ratings, Biases, start=50_000)


def test_jump_in_all_ratings_is_tracked_no_worse_than_by_biases():
    ratings = movielens_like(30_000, 300, 200)
    shift = np.where(np.arange(len(ratings)) < 15_000, 0.0, -2.0)
    shifted = replace(ratings, values=ratings.values + shift, scale=Scale(-2, 5))
    assert measure_rmse(shifted, start=15_000) < measure_rmse(shifted, Biases, start=15_000)


@pytest.mark.parametrize("value", [0.0, 3.0, 5.0])
def test_constant_ratings_are_predicted_and_restored(value):
    ratings = sample_cells((30, 30), 3000, lambda generator, i, j: value + 0 * i, Scale(0, 5))
    forecaster = Kalman(Game.of(ratings))
    np.testing.assert_allclose(forecaster.observe(ratings)[1000:], value, atol=0.02)
    forecaster.restore(forecaster.state())
    assert forecaster.predict_one(0, 0)[0] == pytest.approx(value, abs=0.02)


def test_too_many_entities_are_rejected_without_change(cluster_model):
    before = cluster_model.state()
    with pytest.raises(InputError, match="at most 5,000,000"):
        cluster_model.observe_one(0, 10**9, 3.0)
    np.testing.assert_equal(cluster_model.state(), before)


def set_last_element(array, value):
    array = array.copy()
    array.flat[-1] = value
    return array


def test_restore_rejects_or_tolerates_every_corrupted_array():
    ratings = movielens_like(700, 30, 20)
    state = train_forecaster(ratings[:600]).state()
    for key in state.keys() - {"round_count"}:
        array, forecaster = state[key], Kalman(Game.of(ratings))
        invalid_arrays = [array[:-1], array[None], array.astype(np.complex64)]
        if array.dtype.kind == "f":
            invalid_arrays.append(set_last_element(array, np.nan))
        for invalid_array in invalid_arrays:
            with pytest.raises(InputError, match="invalid model state"):
                forecaster.restore(state | {key: invalid_array})
        for value in (-(10**6), -1, 0, 10**6):
            try:
                forecaster.restore(state | {key: set_last_element(array, value)})
            except InputError:
                continue
            forecaster.remove_user(29)
            predictions = forecaster.observe(ratings[600:])
            assert np.all((predictions >= 0.5) & (predictions <= 5)), (key, value)


@pytest.mark.parametrize(
    "key",
    [
        "user_history.partners",
        "item_history.partners",
        "users.rating_counts",
        "factors.pass_cursor",
        "factors.layer_count",
        "correction.batch_length",
    ],
)
def test_restore_rejects_index_out_of_range_without_change(cluster_model, key):
    state = cluster_model.state()
    with pytest.raises(InputError, match=key):
        cluster_model.restore(state | {key: set_last_element(state[key], 10**6)})
    np.testing.assert_equal(cluster_model.state(), state)


def test_state_excludes_unused_capacity():
    forecaster = Kalman(Game(shape=(50_000, 50_000), scale=STARS))
    forecaster.observe_one(0, 0, 4.0)
    assert sum(array.nbytes for array in forecaster.state().values()) < 200_000
