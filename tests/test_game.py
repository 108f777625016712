import pickle

import numpy as np
import pytest

from recsys.errors import InputError
from recsys.game import Game, binarize_ratings, compute_default_radius, compute_trace_bound
from recsys.losses import LOSSES
from recsys.ratings.scale import Scale
from recsys.ratings.synthetic import low_rank
from recsys.settings import Rules

STARS = Scale(1.0, 5.0)


@pytest.mark.parametrize(
    ("shape", "rating_count", "expected"),
    [
        ((943, 1682), 100_000, 0.5),
        ((610, 9724), 100_836, 0.168),
        ((16_554, 10_506), 100_000, 0.016),
        ((0, 0), 0, 0.5),
    ],
)
def test_default_radius_of_public_data_set_sizes(shape, rating_count, expected):
    assert compute_default_radius(shape, rating_count) == pytest.approx(expected, abs=5e-4)


def test_game_of_resolves_unset_radius_only():
    ratings = low_rank(100, 100, 400)
    game = Game.of(ratings)
    assert game.unit_trace_bound * np.sqrt(game.shape).sum() == pytest.approx(400 / 2)
    assert Game.of(ratings[:10], game.rules).radius == game.radius
    assert Game.of(ratings, Rules(radius=0.5)).radius == 0.5


def test_game_without_ratings_has_radius_one_half():
    assert Game(shape=(3, 4), scale=STARS).radius == 0.5
    assert Game(**vars(Rules()), shape=(3, 4), scale=STARS).radius == 0.5


@pytest.mark.parametrize("radius", [0, -1, np.nan])
def test_invalid_radius_is_rejected(radius):
    with pytest.raises(InputError, match="radius"):
        Game(shape=(3, 4), scale=STARS, radius=radius)


def test_trace_bound_does_not_overflow_on_int32_arrays():
    sides = np.array([4, 1_000_000], np.int32)
    np.testing.assert_allclose(compute_trace_bound(0.5, (sides, sides)), [2, 500_000])


def test_binarize_ratings_maps_middle_to_minus_one():
    assert binarize_ratings(np.array([1, 3, 3.5]), STARS).tolist() == [-1, -1, 1]
    assert (binarize_ratings(3.0, STARS), binarize_ratings(3.5, STARS)) == (-1, 1)


def test_losses_are_picklable():
    assert pickle.loads(pickle.dumps(LOSSES)) == LOSSES
