import numpy as np
import pytest

from recsys.forecasters import blend as blend_module
from recsys.forecasters.blend import MEMBERS, Blend
from recsys.forecasters.registry import make_forecaster
from recsys.game import Game
from recsys.losses import LOSSES, compute_rmse
from recsys.ratings import synthetic
from recsys.ratings.read import read_ratings
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Rounds
from recsys.settings import Options, Rules


def run_members(game, stream):
    return {name: make_forecaster(name, game).observe(stream) for name in MEMBERS}


def play_scripted_members(game, forecasts, ratings):
    """Return a blend and its predictions, when its members predict the columns of `forecasts`."""
    blend = Blend(game)
    for member, column in zip(blend._members, forecasts.T, strict=True):
        member.observe = lambda chunk, column=column: column
    indices = np.zeros(len(ratings), np.int32)
    return blend, blend.observe(Rounds(indices, indices, ratings))


def test_blend_beats_every_member_on_switching_stream():
    parts = [
        synthetic.switching(60, 60, 10_000, switches=0),
        synthetic.switching(60, 60, 20_000, switches=3, seed=1),
    ]
    columns = ((part.users, part.items, part.values) for part in parts)
    stream = Rounds(*map(np.concatenate, zip(*columns, strict=True)))
    game = Game(shape=(60, 60), scale=UNIT_SCALE, radius=0.7)
    best_rmse = min(
        compute_rmse(each, stream.values) for each in run_members(game, stream).values()
    )
    assert compute_rmse(Blend(game).observe(stream), stream.values) < best_rmse - 0.003


@pytest.mark.parametrize("half_width", [1, 1e6])
@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_weights_track_best_member_on_any_scale(loss, half_width):
    generator = np.random.default_rng(0)
    best_members = np.repeat([2, 0, 1, 2, 0], 3000)
    ratings = generator.uniform(-0.3, 0.3, len(best_members))
    best_forecasts = ratings + generator.normal(0, 0.1, len(ratings))
    forecasts = np.where(best_members[:, None] == np.arange(3), 0, 0.3) + best_forecasts[:, None]
    game = Game(shape=(1, 1), scale=Scale(-half_width, half_width), loss=loss)
    blend, predictions = play_scripted_members(game, forecasts, ratings)
    assert compute_rmse(predictions, ratings) < 1.02 * compute_rmse(best_forecasts, ratings)
    assert blend.weights["r2"] > 0.9
    assert sum(blend.weights.values()) == pytest.approx(1)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("round_count", [2000, 200_000])
def test_regret_against_r2_member_grows_as_square_root(loss, round_count):
    """Outcomes alternate in blocks, so fixed share alone follows the wrong member each time."""
    ratings = np.resize(np.repeat([1.0, -1.0, 1.0], [2, 4, 2]), round_count)
    forecasts = np.tile([0.0, 1.0, -1.0], (round_count, 1))
    game = Game(shape=(1, 1), scale=UNIT_SCALE, loss=loss)
    ratings = np.where(ratings > 0, 0.6, -0.6)
    blend, predictions = play_scripted_members(game, forecasts, ratings)
    regret = (game.losses(predictions, ratings) - game.losses(forecasts[:, 0], ratings)).sum()
    excess_bound = blend.guarantee().bound - blend._r2.guarantee().bound
    assert 0 < regret <= excess_bound <= 7.29 * LOSSES[loss].lipschitz * np.sqrt(round_count)


def test_guarantee_extends_that_of_r2():
    ratings = synthetic.low_rank(5, 6, 24)
    game = Game.of(ratings, Rules(box=True))
    for oracle in ("closed-form", "native", "limit"):
        options = Options(oracle=oracle, playouts=1)
        blend, member = Blend(game, options), make_forecaster("r2", game, options)
        blend.observe(ratings), member.observe(ratings)
        actual, expected = blend.guarantee(), member.guarantee()
        assert actual.reference_bound == expected.reference_bound
        for name in ("bound", "expected_bound"):
            member_bound = getattr(expected, name)
            bound = getattr(actual, name)
            assert bound is None if member_bound is None else bound > member_bound


def test_parallel_members_give_identical_predictions(monkeypatch):
    ratings = synthetic.movielens_like(5000, 100, 80)
    results = []
    for cpu_count in (1, 3):
        monkeypatch.setattr(blend_module, "CPU_COUNT", cpu_count)
        results.append(Blend(Game.of(ratings)).observe(ratings))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", ["ml-100k/u.data", "movietweetings-100k/ratings.dat"])
def test_blend_matches_kalman_on_real_ratings(real_data, name):
    ratings = read_ratings(real_data(name))
    game = Game.of(ratings)
    kalman_predictions = make_forecaster("kalman", game).observe(ratings)
    rmse = compute_rmse(Blend(game).observe(ratings), ratings.values)
    assert rmse <= compute_rmse(kalman_predictions, ratings.values) + 0.003


def test_intervals_contain_predictions_and_most_ratings():
    ratings = synthetic.movielens_like(22_000, 200, 150)
    blend, held_out = Blend(Game.of(ratings)), ratings[20_000:]
    blend.observe(ratings[:20_000])
    predictions = blend.predict(held_out.users, held_out.items)
    _, low, high = blend.predict_with_intervals(held_out.users, held_out.items)
    assert np.all((low <= predictions) & (predictions <= high))
    assert 0.82 < np.mean((low <= held_out.values) & (held_out.values <= high)) < 0.97
    single_result = blend.predict_one(int(held_out.users[0]), int(held_out.items[0]))
    assert single_result == pytest.approx((predictions[0], low[0], high[0]))
    assert len(blend.item_vectors()) >= ratings[:20_000].extent[1]
