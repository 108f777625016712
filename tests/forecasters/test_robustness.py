"""No forecaster loses to the running mean where there is little to learn or the scale is wide."""

from dataclasses import replace

import numpy as np
import pytest

from recsys import Game, Rules
from recsys.forecasters import FORECASTERS, make_forecaster
from recsys.ratings import Scale, synthetic

NAMES = sorted(set(FORECASTERS) - {"mean", "minimax"})
RATINGS = synthetic.movielens_like(20_000, 300, 200)


def measure_error_ratios(name, ratings, loss="absolute", norm=2):
    """Return the norm of the errors over that of `mean`, on the stream and on its second half."""
    game = Game.of(ratings, Rules(loss=loss))
    errors = np.array([make_forecaster(each, game).observe(ratings) for each in (name, "mean")])
    errors -= ratings.values
    return [np.divide(*np.linalg.norm(errors[:, start:], norm, axis=1)) for start in (0, 10_000)]


@pytest.mark.parametrize("scale", [Scale(0, 100), Scale(-1000, 1000), Scale(0, 1e6)], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_forecaster_beats_mean_on_wide_scale(name, scale):
    assert max(measure_error_ratios(name, replace(RATINGS, scale=scale))) < 1


@pytest.mark.parametrize(
    ("name", "loss", "norm"),
    [(name, "squared", 2) for name in NAMES]
    + [(name, "absolute", 1) for name in ("r2", "tmd", "blend")],
)
def test_forecaster_matches_mean_on_rare_positives(name, loss, norm):
    """Under absolute loss, three forecasters aim at the median, so their MAE is compared."""
    values = (np.random.default_rng(0).random(len(RATINGS)) < 0.001).astype(float)
    ratings = replace(RATINGS, values=values, scale=Scale(0, 1))
    assert max(measure_error_ratios(name, ratings, loss, norm)) < 1.02
