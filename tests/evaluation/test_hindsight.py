import cvxpy as cp
import numpy as np
import pytest

from recsys.errors import InputError
from recsys.evaluation import hindsight
from recsys.forecasters.offset import make_offset
from recsys.game import Game
from recsys.ratings.read import read_ratings
from recsys.ratings.synthetic import STARS, low_rank, movielens_like, switching
from recsys.settings import Rules


def build_arguments(ratings, **rules):
    game = Game.of(ratings, Rules(**rules))
    return game, ratings, make_offset(game).observe(ratings)


def assert_contains_optimum(best, game, rounds, offsets):
    matrix = cp.Variable(game.shape)
    errors = offsets + matrix[rounds.users, rounds.items] - rounds.values
    constraints = [cp.normNuc(matrix) <= game.radius * 2 * np.sqrt(np.prod(game.shape))]
    constraints += [cp.abs(matrix) <= 2] if game.box else []
    loss = cp.norm1(errors) if game.loss == "absolute" else cp.sum_squares(errors)
    optimum = cp.Problem(cp.Minimize(loss), constraints).solve(cp.CLARABEL)
    assert best.converged and best.lower_bound - 1e-5 <= optimum <= best.loss + 1e-5


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("box", [False, True])
@pytest.mark.parametrize("offset", ["none", "biases"])
def test_interval_contains_cvxpy_optimum(loss, box, offset):
    game, rounds, offsets = build_arguments(low_rank(8, 10, 150), loss=loss, box=box, offset=offset)
    best = hindsight.best_in_hindsight(game, rounds, offsets)
    assert_contains_optimum(best, game, rounds, offsets)
    predictions = offsets + best.fit.get_entries(rounds.users, rounds.items)
    np.testing.assert_allclose(
        best.round_losses, game.losses(predictions, rounds.values), atol=1e-9
    )
    assert best.regret(best.loss + 5) == pytest.approx((5, 5 + best.loss - best.lower_bound))


def test_each_prefix_and_window_has_own_optimum():
    game, rounds, offsets = build_arguments(low_rank(8, 10, 150), radius=0.3)
    stops = [1, 20, 150, 70]
    for stop, best in zip(
        stops, hindsight.best_for_prefixes(game, rounds, offsets, stops), strict=True
    ):
        assert_contains_optimum(best, game, rounds[:stop], offsets[:stop])
    best = hindsight.best_for_window(game, rounds, offsets, 40, 90)
    assert_contains_optimum(best, game, rounds[40:90], offsets[40:90])


def test_segment_comparators_beat_single_matrix_on_switching_stream():
    arguments, fractions = (
        build_arguments(switching(count=3000, switches=2), offset="none", radius=1.0),
        [],
    )
    segments = hindsight.best_for_segments(
        *arguments, [1000, 2000], lambda _, s: fractions.append(s)
    )
    assert [len(segment.round_losses) for segment in segments] == [1000] * 3
    assert sum(s.loss for s in segments) < 0.5 * hindsight.best_in_hindsight(*arguments).lower_bound
    assert fractions == sorted(fractions) and fractions[0] >= 0 and fractions[-1] <= 1


def test_very_sparse_game_is_nearly_interpolated():
    game, rounds, offsets = build_arguments(movielens_like(4000, 2000, 1500), radius=1.0)
    best = hindsight.best_in_hindsight(game, rounds, offsets)
    assert best.converged
    assert best.loss - best.lower_bound <= 0.001 * game.losses(offsets, rounds.values).sum()


def test_invalid_arguments_are_rejected():
    hindsight.require_comparator(Game(shape=(162_000, 59_000), scale=STARS))
    with pytest.raises(InputError, match="box=True"):
        hindsight.require_comparator(Game(shape=(162_000, 59_000), scale=STARS, box=True))
    game, rounds, offsets = build_arguments(low_rank(8, 10, 50))
    with pytest.raises(InputError, match="<= 50; got start=40, stop=60"):
        hindsight.best_for_window(game, rounds, offsets, 40, 60)
    with pytest.raises(InputError, match="3 offsets for 50 rounds"):
        hindsight.best_in_hindsight(game, rounds, offsets[:3])


@pytest.mark.parametrize("box", [False, True])
def test_gap_closes_on_movielens(real_data, box):
    best = hindsight.best_in_hindsight(
        *build_arguments(read_ratings(real_data("ml-100k/u.data")), box=box)
    )
    assert best.converged and best.loss - best.lower_bound <= 0.01 * best.loss
