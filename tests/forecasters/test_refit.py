from dataclasses import replace

import numpy as np
import pytest

from recsys.errors import InputError
from recsys.forecasters import refit
from recsys.forecasters.biases import Biases
from recsys.game import Game
from recsys.ratings.synthetic import low_rank, movielens_like


def compute_error_ratio(ratings):
    game = Game.of(ratings)
    errors = [kind(game).observe(ratings) - ratings.values for kind in (refit.Refit, Biases)]
    return np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])


def test_refit_beats_offset_on_low_rank_stream():
    assert compute_error_ratio(low_rank()) < 0.75


@pytest.mark.parametrize("shape", [(10, 10), (100, 100), (3000, 2000)], ids=str)
def test_refit_matches_offset_on_noise(shape):
    ratings = movielens_like(10_000, *shape)
    noise = np.random.default_rng(0).uniform(0.5, 5, len(ratings))
    assert compute_error_ratio(replace(ratings, values=noise)) < 1.001


def test_total_refit_size_is_linear_in_stream_length(monkeypatch):
    sizes = []

    def record_size(problem, stage_count, max_rank, start):
        sizes.append(len(problem.targets))
        return start

    monkeypatch.setattr(refit, "solve_approximately", record_size)
    ratings = low_rank(count=100_000)
    refit.Refit(Game.of(ratings)).observe(ratings)
    assert sizes[-1] > 0.9 * len(ratings) and sum(sizes) < 12 * len(ratings)


@pytest.mark.parametrize(
    ("key", "corrupt"),
    [
        ("users", lambda array: array + 10**9),
        ("items", np.negative),
        ("items", lambda array: array[:-1]),
        ("residuals", lambda array: array[:10]),
        ("left", lambda array: array[:, 1:]),
        ("singular_values", np.negative),
        ("last_refit_round", lambda array: array // 2),
        ("last_refit_round", lambda array: array * 2),
    ],
)
def test_restore_rejects_inconsistent_state(key, corrupt):
    ratings = low_rank(20, 20, 300)
    forecaster = refit.Refit(Game.of(ratings))
    forecaster.observe(ratings)
    state = forecaster.state()
    with pytest.raises(InputError, match="invalid model state"):
        refit.Refit(forecaster.game).restore(state | {key: corrupt(state[key])})
