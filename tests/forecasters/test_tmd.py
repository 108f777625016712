"""The tmd forecaster against the reference algorithm, known values, its bound and its offset."""

from dataclasses import replace

import numpy as np
import pytest

from recsys.errors import InputError
from recsys.forecasters.biases import Biases
from recsys.forecasters.tmd import Tmd
from recsys.forecasters.tmd.capped import CappedDescent, CappedParameters
from recsys.game import Game
from recsys.mirror.descent import TwistedMirrorDescent
from recsys.mirror.lift import lift, reader
from recsys.mirror.matrices import TraceBoundedMatrices
from recsys.mirror.regret import Run, linear
from recsys.ratings import synthetic
from recsys.ratings.read import read_ratings
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Rounds
from recsys.settings import Rules

UNCAPPED = CappedParameters(max_correction=1e9, max_level=1e9, refresh_each_round=True)


def build_rounds(users, items, values):
    return Rounds(np.array(users, np.int32), np.array(items, np.int32), np.array(values, float))


def build_unit_game(shape, trace_norm, loss="squared"):
    radius = trace_norm / np.sqrt(np.prod(shape))
    return Game(shape=shape, scale=UNIT_SCALE, loss=loss, offset="none", radius=radius)


def generate_rounds(shape, count, seed=0):
    random = np.random.default_rng(seed)
    users, items = random.integers(shape, size=(count, 2)).T
    matrix = np.outer(*(random.choice([-0.9, 0.9], size) for size in shape))
    return build_rounds(users, items, np.clip(random.normal(matrix[users, items], 0.4), -1, 1))


def run_reference(game, stream, step, share):
    """Return the predictions and loss matrices of Algorithm 1 on the lifted problem."""
    geometry = TraceBoundedMatrices(2 * sum(game.shape), 2 * game.unit_trace_bound)
    descent, predictions, gradients = TwistedMirrorDescent(geometry, step, share), [], []
    for user, item, value in zip(stream.users, stream.items, stream.values, strict=True):
        cell = reader(game.shape, user, item)
        predictions.append(np.clip(np.vdot(cell, descent.point), -1, 1))
        error = predictions[-1] - value
        gradients.append(2 * cell * (2 * error if game.loss == "squared" else np.sign(error)))
        descent.update(gradients[-1])
    return np.array(predictions), gradients


def run_exact(game, stream, step, share):
    return Tmd(game, step=step, share=share, exact=True).observe(stream)


def run_uncapped(game, stream, step, share):
    entries = CappedDescent(game, step, share, 0, UNCAPPED).learn(stream, np.zeros(len(stream)))
    return np.clip(entries, -1, 1)


def measure_rmse(forecaster, stream):
    return np.sqrt(np.mean((forecaster.observe(stream) - stream.values) ** 2))


PLAIN = [-0.0149481031, 0.3865050439, -0.3621342503]
SHARED = [-0.0114854351, 0.2533313196, -0.2969048737]
BALANCED = [-0.0100991753, 0.2588036338, -0.3008946122]


@pytest.mark.parametrize(
    ("form", "share", "expected"),
    [
        (run_exact, 0.0, PLAIN),
        (run_uncapped, 0.0, PLAIN),
        (run_exact, 0.1, SHARED),
        (run_uncapped, 0.1, BALANCED),
    ],
)
def test_each_form_matches_known_values(form, share, expected):
    stream = build_rounds([0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 0, 1], [1, 1, -1, -1, 1, -1])
    predictions = form(build_unit_game((2, 3), 2.0), stream, 0.25, share)
    np.testing.assert_allclose(predictions, [0, 0, 0, *expected], atol=1e-9)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize(
    ("form", "share"), [(run_exact, 0.0), (run_exact, 0.02), (run_uncapped, 0.0)]
)
def test_fast_forms_match_reference_algorithm(form, share, loss):
    game, stream = build_unit_game((4, 6), 6.0, loss), generate_rounds((4, 6), 200)
    expected, _ = run_reference(game, stream, 0.3, share)
    assert np.abs(expected).max() > 0.9
    np.testing.assert_allclose(form(game, stream, 0.3, share), expected, atol=1e-8)


def test_measured_stability_matches_reference_algorithm():
    game, stream = build_unit_game((2, 3), 2.0), generate_rounds((2, 3), 100)
    forecaster = Tmd(game, step=0.2, share=0.0)
    forecaster.observe(stream)
    descent = TwistedMirrorDescent(TraceBoundedMatrices(10, 4.0), 0.2)
    run = Run(descent, map(linear, run_reference(game, stream, 0.2, 0.0)[1]))
    # Against the zero matrix, Theorem 3 is tr W₁ − tr W_{T+1} + stability.
    stability = 0.2 * run.interval_bound(lift(np.zeros((2, 3)))) - 4 + np.trace(descent.point)
    assert forecaster.guarantee().bound == pytest.approx((4 * np.log(10) + stability) / 0.4)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("switches", [0, 2])
def test_shifting_bound_holds_where_constant_prediction_violates_it(loss, switches):
    random, count = np.random.default_rng(5), 6000
    signs = [np.outer(*(random.choice([-1, 1], n) for n in (4, 5))) for _ in range(switches + 1)]
    users, items = random.integers((4, 5), size=(count, 2)).T
    truth = 8.0 * np.array(signs)[np.arange(count) * (switches + 1) // count, users, items]
    stream = build_rounds(users, items, np.clip(random.normal(truth, 1.0), -10, 10))
    game = Game(shape=(4, 5), scale=Scale(-10, 10), loss=loss, radius=0.8, offset="none")
    forecaster = Tmd(game)
    played, best, constant_loss = (
        game.losses(predictions, stream.values).sum()
        for predictions in (forecaster.observe(stream), truth, 0.0)
    )
    assert 0 < played - best <= forecaster.shifting_bound(switches) < (constant_loss - best) / 2


def test_interval_bound_holds_where_plain_descent_violates_it():
    users, items = np.random.default_rng(6).integers(3, size=(2, 4000))
    stream = build_rounds(users, items, np.repeat([1.0, -1.0], 2000))
    game = build_unit_game((3, 3), 1.5, "absolute")
    shared, plain = Tmd(game, share=1e-3), Tmd(game, share=0.0)
    # The best matrix for the second half is −0.5 in every cell.
    regret, plain_regret = (
        (np.abs(forecaster.observe(stream)[2000:] + 1) - 0.5).sum()
        for forecaster in (shared, plain)
    )
    assert 0 < regret <= shared.interval_bound(2000, 4000) < plain_regret / 2
    assert plain.interval_bound(2000, 4000) is None


@pytest.mark.parametrize("is_exact", [True, False])
def test_fixed_share_beats_plain_descent_on_switching_stream(is_exact):
    stream = synthetic.switching(10, 10, 4000)
    game = Game.of(stream, Rules(loss="squared", offset="none", radius=0.7))
    plain, shared = (Tmd(game, step=1.0, share=share, exact=is_exact) for share in (0.0, 1e-3))
    assert measure_rmse(shared, stream) < 0.95 * measure_rmse(plain, stream)
    assert plain.shifting_bound(3) is None


def test_exact_form_transfers_matrix_to_capped_form():
    stream = synthetic.low_rank(45, 45, 4500)
    game = Game.of(stream, Rules(loss="squared"))
    whole, partial = Tmd(game), Tmd(game)
    predictions = whole.observe(stream)
    handover = whole.exact.rounds
    assert whole.method.startswith(f"exact for {handover:,} ratings, then rank-capped")
    assert whole.guarantee().bound is None

    partial.observe(stream[: handover - 1])
    assert partial.guarantee().bound > 0
    before = partial.predict(stream.users, stream.items)
    partial.observe(stream[handover - 1 : handover])
    assert np.abs(partial.predict(stream.users, stream.items) - before).mean() < 0.05
    resumed = Tmd(game)
    resumed.restore(partial.state())
    np.testing.assert_allclose(resumed.observe(stream[handover:]), predictions[handover:])


@pytest.mark.parametrize("is_exact", [True, False])
def test_plain_descent_handles_sinh_overflow(is_exact):
    stream = build_rounds([0] * 1500, [0] * 1500, [1] * 1500)
    forecaster = Tmd(build_unit_game((2, 2), 0.5), step=5.0, share=0.0, exact=is_exact)
    forecaster.observe(stream)
    assert forecaster.predict(0, 0) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("shape", [(600, 400), (150, 100), (4000, 30), (30, 4000)], ids=str)
def test_capped_form_beats_offset_and_matches_it_on_noise(shape, loss):
    stream = synthetic.movielens_like(60_000, *shape)
    game = Game.of(stream, Rules(loss=loss))
    assert measure_rmse(Tmd(game), stream) < measure_rmse(Biases(game), stream) - 0.003
    noise = replace(stream, values=np.random.default_rng(0).permutation(stream.values))
    assert measure_rmse(Tmd(game), noise) <= measure_rmse(Biases(game), noise) + 1e-5


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_accuracy_on_movielens_100k(real_data, loss):
    ratings = read_ratings(real_data("ml-100k/u.data"))
    assert measure_rmse(Tmd(Game.of(ratings, Rules(loss=loss))), ratings) <= 0.937


@pytest.mark.parametrize(
    ("shape", "settings"),
    [((3, 3), {"step": 0.0}), ((3, 3), {"share": 1.0}), ((3000, 3), {"exact": True})],
)
def test_invalid_parameters_raise_input_error(shape, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Tmd(build_unit_game(shape, 1.0), **settings)
