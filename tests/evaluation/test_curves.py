import numpy as np
import pytest

from recsys import replay
from recsys.evaluation.curves import (
    CHECKPOINT_COUNT,
    Curves,
    compute_checkpoints,
    compute_rolling_rmse,
)
from recsys.ratings import synthetic


@pytest.fixture(scope="module", params=[1, 7, 199, 1234])
def result(request):
    return replay(synthetic.switching(30, 9, request.param), ["biases", "mean"])


def test_checkpoints_are_bounded_increasing_and_end_at_round_count():
    assert compute_checkpoints(3).tolist() == [1, 2, 3]
    assert compute_checkpoints(0).tolist() == []
    checkpoints = compute_checkpoints(25_000_001)
    assert (len(checkpoints), checkpoints[-1]) == (CHECKPOINT_COUNT, 25_000_001)
    assert (np.diff(checkpoints) > 0).all()


def test_sampled_regret_matches_full_curve(result):
    curves = Curves.from_replay(result)
    regret = curves.compute_regret(result.hindsight.round_losses)["biases"]
    assert regret == pytest.approx(result.regret_curve("biases")[curves.checkpoints - 1], abs=1e-9)


def test_rolling_rmse_matches_latest_window(result):
    curves = Curves.from_replay(result)
    squares = (result.predictions["mean"] - result.ratings.values) ** 2
    rolling = curves.compute_rolling_rmse()["mean"]
    for stop, rmse in zip(curves.checkpoints, rolling, strict=True):
        # Checkpoints are integers, so a window may be one round longer.
        windows = (squares[max(stop - curves.window_size - extra, 0) : stop] for extra in (0, 1))
        assert any(rmse == pytest.approx(np.sqrt(window.mean())) for window in windows)
    partial = compute_rolling_rmse(curves.checkpoints, curves.squared_errors["mean"][:5])
    np.testing.assert_array_equal(partial, rolling[:5])


def test_prefix_loss_is_exact_between_checkpoints(result):
    curves = Curves.from_replay(result)
    expected = np.cumsum(result.compute_losses(result.runs["biases"]))
    actual = [curves.compute_prefix_loss("biases", index + 1) for index in range(len(expected))]
    assert actual == pytest.approx(expected)
