from dataclasses import replace

import numpy as np
import pytest

from recsys import Options, Rules, read_ratings, replay, sample_path
from recsys.forecasters.r2.limit import LimitR2
from recsys.game import Game
from recsys.ratings import synthetic
from recsys.ratings.scale import UNIT_SCALE
from recsys.ratings.table import Rounds


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def measure_gain_over_biases(ratings, **rules):
    scores = replay(
        ratings, ["r2", "biases"], Rules(**rules), Options(oracle="limit"), regret=False
    ).scores
    return scores["biases"].rmse - scores["r2"].rmse


@pytest.mark.parametrize(("second_strength", "tolerance"), [(0.5, 0.1), (1.0, 0.3)])
def test_limit_matches_mean_of_sampled_playouts(second_strength, tolerance):
    """The reference is (h(Z₊) − h(Z₋))/2, computed from singular values.

    At this size, the error is larger if the top two singular values are nearly equal.
    """
    generator = np.random.default_rng(0)
    shape, revealed_count = (50, 60), 1500
    signal = generator.normal(0, [1, second_strength], (shape[0], 2)) @ generator.normal(
        size=(2, shape[1])
    )
    signs = np.sign(signal + generator.normal(0, 0.5, shape))
    users, items = np.divmod(generator.permutation(signs.size).astype(np.int32), shape[1])
    game = Game(shape=shape, scale=UNIT_SCALE, radius=0.5, offset="none")
    forecaster = LimitR2(game)
    forecaster.observe(Rounds(users, items, signs[users, items])[:revealed_count])
    for _ in range(3):  # Include the ratings since the last refresh.
        forecaster._refresh_subspace()

    queried = slice(revealed_count, revealed_count + 24)
    averages = []
    for user, item in zip(users[queried], items[queried], strict=True):
        playouts = generator.choice([-1.0, 1.0], (60, *shape))
        playouts[:, users[:revealed_count], items[:revealed_count]] = signs[users, items][
            :revealed_count
        ]
        norms = []
        for label in (1, -1):
            playouts[:, user, item] = label
            norms.append(np.linalg.norm(playouts, 2, axis=(1, 2)))
        averages.append(game.unit_trace_bound * np.mean(norms[0] - norms[1]) / 2)

    limit = forecaster.predict(users[queried], items[queried]) / forecaster._shrinkage.factor
    assert compute_rms(averages) > 0.25
    assert compute_rms(limit - averages) < tolerance * compute_rms(averages)


def test_limit_beats_biases_on_sample():
    assert measure_gain_over_biases(read_ratings(sample_path())) > 0.15


def test_limit_beats_biases_on_movielens(real_data):
    ratings = read_ratings(real_data("ml-100k/u.data"))
    scores = replay(ratings, ["r2", "biases"], options=Options(oracle="limit"), regret=False).scores
    assert scores["r2"].rmse <= min(0.9410, scores["biases"].rmse - 0.002)


def test_limit_matches_offset_on_noise_at_large_radius():
    ratings = synthetic.low_rank(100, 100, 10_000)
    noise = replace(ratings, values=np.random.default_rng(0).permutation(ratings.values))
    assert measure_gain_over_biases(noise, radius=10) > -0.005


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_limit_learns_small_game_with_repeats(loss):
    assert measure_gain_over_biases(synthetic.low_rank(10, 12, 5000), loss=loss) > 0.05


def test_limit_learns_disjoint_second_population():
    first, second = synthetic.low_rank(40, 40, 800), synthetic.low_rank(60, 60, 7000, seed=1)
    rows, columns = (
        np.append(first.users, second.users + 40),
        np.append(first.items, second.items + 40),
    )
    values = np.append(first.values, second.values)
    assert (
        measure_gain_over_biases(synthetic.build_ratings("two", rows, columns, values, first.scale))
        > 0.1
    )


def test_limit_reports_no_bound():
    guarantee = LimitR2(Game(shape=(5, 5), scale=UNIT_SCALE, box=True)).guarantee()
    assert guarantee.bound is guarantee.expected_bound is None
    assert "only the comparator" in guarantee.note
