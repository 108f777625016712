from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys import Rules, read_ratings, replay, sample_path
from recsys.errors import InputError
from recsys.forecasters import make_forecaster, make_offset
from recsys.forecasters.r2 import ClosedFormR2
from recsys.forecasters.r2.label_matrix import LabelMatrix, locate_column
from recsys.game import Game
from recsys.losses import LOSSES, compute_rmse
from recsys.ratings import synthetic
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Rounds

REFERENCE_CELLS = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1), (0, 0), (1, 1)]
REFERENCE_OUTCOMES = [1, -1, 1, -1, -1, 1, 0.5, 1]


def create_game(shape, trace_bound, **rules):
    radius = trace_bound / np.sqrt(shape[0] * shape[1])
    return Game(shape=shape, scale=UNIT_SCALE, radius=radius, **{"offset": "none", **rules})


def create_rounds(cells, outcomes):
    users, items = np.array(cells, np.int32).T.copy()
    return Rounds(users, items, np.array(outcomes, np.float64))


def compute_potential(matrix):
    return np.sum(np.linalg.svd(matrix, compute_uv=False) ** 4)


def play_dense_reference(game, stream, block_width):
    """Evaluate the manual's definitions on a dense matrix. Return the predictions and bound/ρ."""
    labels, column_order, predictions = np.zeros(game.shape), [], []
    variations, variation_bounds, inverse_steps = np.zeros((3, game.shape[1]))
    trace_bound, cost = game.unit_trace_bound, 0.0
    for i, j, outcome in zip(stream.users, stream.items, stream.values, strict=True):
        column_order += [j] * (j not in column_order)
        k = column_order.index(j) // block_width
        in_block = np.isin(np.arange(game.shape[1]), column_order[k * block_width :][:block_width])
        block, indicator = labels * in_block, np.zeros(game.shape)
        indicator[i, j] = 1
        cubic_entry = (block @ block.T @ block)[i, j]

        def compute_remainder(label, block=block, indicator=indicator, slope=4 * cubic_entry):
            increase = compute_potential(block + label * indicator) - compute_potential(block)
            return increase - label * slope

        max_remainder = max(compute_remainder(1), compute_remainder(-1))
        variation_bounds[k] = max(variation_bounds[k], variations[k] + max_remainder)
        roots = np.sqrt(variation_bounds)
        inverse_steps[k] = max(inverse_steps[k], 4 * roots[k] * np.sqrt(roots.sum()) / trace_bound)
        predictions.append(np.clip(4 * cubic_entry / inverse_steps[k], -1, 1))
        loss = LOSSES[game.loss]
        exact_label = -loss.slope(predictions[-1], outcome) / loss.lipschitz
        label = np.rint(256 * exact_label) / 256
        variations[k] += compute_remainder(label)
        cost += compute_remainder(label) / inverse_steps[k] + (exact_label - label) ** 2
        labels[i, j] += label
    return predictions, 0.75 * trace_bound * np.cbrt(trace_bound * inverse_steps.sum() / 4) + cost


@pytest.mark.parametrize(("label_bits", "tolerance"), [(8, 0.02), (24, 1e-6)])
@pytest.mark.parametrize(
    ("loss", "expected_predictions", "expected_bound", "expected_variation"),
    [
        ("absolute", [0, 0, 0, -0.310202, 0, 0.368894, 0.740616, -0.531830], 6.893802, 42),
        ("squared", [0, 0, 0, -0.128154, 0, 0.188723, 0.322226, -0.281751], 2.888728, 1.979355),
    ],
)
def test_closed_form_matches_reference_values(
    loss, expected_predictions, expected_bound, expected_variation, label_bits, tolerance
):
    game = create_game((3, 2), trace_bound=2, loss=loss)
    forecaster = ClosedFormR2(game, shrinkage=False, label_bits=label_bits)
    predictions = forecaster.observe(create_rounds(REFERENCE_CELLS, REFERENCE_OUTCOMES))
    np.testing.assert_allclose(predictions, expected_predictions, atol=tolerance / 2)
    bound = forecaster.guarantee().bound / LOSSES[loss].lipschitz
    assert bound == pytest.approx(expected_bound, abs=tolerance)
    assert forecaster.state()["blocks"][0, 0] == pytest.approx(expected_variation, abs=tolerance)


def enumerate_half_differences(labels, cell):
    """Return (F(Z₊) − F(Z₋))/2 for every assignment of signs to the other unlabelled cells."""
    is_free = labels == 0
    is_free[cell] = False
    half_differences = []
    for signs in product([-1, 1], repeat=is_free.sum()):
        plus, minus = labels.copy(), labels.copy()
        plus[is_free] = minus[is_free] = signs
        plus[cell], minus[cell] = 1, -1
        half_differences.append((compute_potential(plus) - compute_potential(minus)) / 2)
    return half_differences


def test_playouts_of_reference_matrix():
    labels = np.array([[1.0, 0, 1, 1], [1, 1, -1, 0], [0, 1, 1, 1]])
    assert sorted(enumerate_half_differences(labels, (0, 1))) == pytest.approx([0, 8, 8, 16])


@pytest.mark.parametrize("shape", [(3, 4), (4, 3)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_prediction_equals_mean_over_all_playouts(shape, seed):
    generator = np.random.default_rng(seed)
    cells = [divmod(int(index), shape[1]) for index in generator.permutation(12)]
    outcomes, labels = generator.choice([-1.0, 1.0], 12), np.zeros(shape)
    forecaster = ClosedFormR2(create_game(shape, trace_bound=1), shrinkage=False)
    predictions = []
    for round_index, (cell, outcome) in enumerate(zip(cells, outcomes, strict=True)):
        predictions.append(forecaster.observe_one(*cell, outcome))
        if round_index >= 3:
            step = 1 / forecaster.state()["blocks"][0, 2]
            expected = step * np.mean(enumerate_half_differences(labels, cell))
            assert predictions[-1] == pytest.approx(expected, abs=1e-12)
        labels[cell] = outcome
    assert 0.05 < np.abs(predictions).max() < 1


@given(
    seed=st.integers(0, 1000),
    loss=st.sampled_from(["absolute", "squared"]),
    block_width=st.sampled_from([1, 2, 4, 16]),
    trace_bound=st.floats(0.5, 20),
)
def test_closed_form_matches_dense_reference(seed, loss, block_width, trace_bound):
    generator = np.random.default_rng(seed)
    game = create_game((12, 11), trace_bound, loss=loss)
    stream = create_rounds(generator.integers((4, 11), size=(60, 2)), generator.uniform(-1, 1, 60))
    forecaster = ClosedFormR2(game, block_width=block_width, shrinkage=False)
    expected_predictions, expected_bound = play_dense_reference(game, stream, block_width)
    np.testing.assert_allclose(forecaster.observe(stream), expected_predictions, atol=1e-9)
    assert forecaster.guarantee().bound / LOSSES[loss].lipschitz == pytest.approx(expected_bound)


def play_adversary(game, shape, round_count, generator, **parameters):
    """Return the largest ratio of linearised regret to the bound, over all rounds.

    The adversary reads all predictions, and picks the cell and outcome that maximise that regret.
    """
    forecaster, offset = ClosedFormR2(game, **parameters), make_offset(game)
    loss, max_ratio = LOSSES[game.loss], 0.0
    users, items = np.indices(shape).reshape(2, -1)
    indicators = np.eye(len(users)).reshape(-1, *shape)
    gradient, linear_loss, current_shape = np.zeros(shape), 0.0, game.shape
    outcomes = np.array([[-1.0], [1.0]])
    for _ in range(round_count):
        predictions = forecaster.predict(users, items)
        corrections = predictions - offset.predict(users, items)
        slopes = loss.slope(predictions, outcomes)
        norms = np.linalg.norm(gradient + slopes[..., None, None] * indicators, 2, axis=(2, 3))
        scores = game.radius * np.sqrt(np.prod(shape)) * norms + slopes * corrections
        scores += generator.normal(0, 0.1, scores.shape)
        side, index = np.unravel_index(scores.argmax(), scores.shape)
        cell = int(users[index]), int(items[index])
        for learner in (forecaster, offset):
            learner.observe_one(*cell, outcomes[side, 0])
        gradient[cell] += slopes[side, index]
        linear_loss += slopes[side, index] * corrections[index]
        current_shape = np.maximum(current_shape, np.add(cell, 1))
        trace_bound = game.radius * np.sqrt(np.prod(current_shape))
        regret = trace_bound * np.linalg.norm(gradient, 2) + linear_loss
        max_ratio = max(max_ratio, regret / forecaster.guarantee().bound)
    return max_ratio


@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_linearised_regret_nearly_meets_bound_against_adaptive_adversary(loss, growing):
    generator, ratios = np.random.default_rng(0), []
    for _ in range(30):
        shape = tuple(generator.integers(1, 5, 2).tolist())
        offset = generator.choice(["none", "mean", "biases"])
        game = create_game(shape, 10 ** generator.uniform(-1, 1), loss=loss, offset=offset)
        game = replace(game, shape=(1, 1), growing=True) if growing else game
        parameters = {
            "step": generator.choice([0.1, 0.354, 1, 2]),
            "block_width": generator.choice([1, 2, 4]),
            "label_bits": 30,  # The rounding of labels is bounded for the loss, not its tangent.
        }
        ratios.append(play_adversary(game, shape, 25, generator, shrinkage=False, **parameters))
    assert 0.97 < max(ratios) <= 1 + 1e-6


@pytest.mark.parametrize("label_bits", [0, 1, 8])
@pytest.mark.parametrize("outcome", [0.003, 0.4, 0.9])
def test_bound_covers_label_rounding(label_bits, outcome):
    """The best 1×1 matrix has no loss, and a label that rounds to 0 teaches nothing."""
    game = create_game((1, 1), trace_bound=1, loss="squared")
    forecaster = ClosedFormR2(game, label_bits=label_bits, shrinkage=False)
    stream = create_rounds([(0, 0)] * 20_000, [outcome] * 20_000)
    regret = game.losses(forecaster.observe(stream), stream.values).sum()
    assert regret <= forecaster.guarantee().bound
    if label_bits == 0:
        assert outcome < 0.01 or regret > 0.99 * forecaster.guarantee().bound


def test_bound_covers_shrinkage():
    game = create_game((1, 1), trace_bound=1)
    stream = create_rounds([(0, 0)] * 100, [1] * 100)
    shrunk, unshrunk = ClosedFormR2(game), ClosedFormR2(game, shrinkage=False)
    regret = np.sum(1 - shrunk.observe(stream))
    unshrunk.observe(stream)
    assert unshrunk.guarantee().bound < regret < shrunk.guarantee().bound


def test_bound_has_rate_seven_quarters_on_full_matrix():
    for side in (10, 100):
        ratings = synthetic.low_rank(side, side, side**2)
        game = Game.of(ratings, Rules(radius=1.0, binary=True, offset="none"))
        forecaster = ClosedFormR2(game, shrinkage=False)
        forecaster.observe(game.transform_ratings(ratings))
        guarantee = forecaster.guarantee()
        assert 0.8 < guarantee.bound / (1.75 * 2**0.25 * side**1.75) <= 1
        assert guarantee.reference_bound == pytest.approx(2 * side**1.5)


def test_transposed_game_gives_same_predictions():
    ratings = synthetic.low_rank(20, 30, 500)
    game = Game.of(ratings, Rules(offset="mean"))
    transposed = Rounds(ratings.items, ratings.users, ratings.values)
    predictions = ClosedFormR2(replace(game, shape=game.shape[::-1])).observe(transposed)
    np.testing.assert_array_equal(predictions, ClosedFormR2(game).observe(ratings))


def test_gram_matrix_does_not_overflow_int32():
    """Each label is about ½, or 128 units, so the cell's square passes 2³¹ after 363 rounds."""
    game = create_game((2, 2), trace_bound=0.01, loss="squared")
    stream = create_rounds([(0, 0), (0, 1)] * 500, [1] * 1000)
    forecaster, restored = (ClosedFormR2(game, shrinkage=False) for _ in range(2))
    expected, _ = play_dense_reference(game, stream, block_width=2)
    np.testing.assert_allclose(forecaster.observe(stream), expected, atol=1e-7)
    restored.restore(forecaster.state())
    assert np.sum(restored.state()["labels.labels"] ** 2) > 2**31
    np.testing.assert_array_equal(restored.observe(stream), forecaster.observe(stream))


@pytest.mark.parametrize("block_width", [1, 32, 256])
def test_column_blocks_tile_gram_storage(block_width):
    next_index, previous_block, previous_position = 0, -1, 0
    for rank in range(40 * block_width):
        block, position, gram_start = locate_column(rank, block_width)
        assert (block, position) in [
            (previous_block, previous_position + 1),
            (previous_block + 1, 0),
        ]
        assert gram_start + position * (position + 1) // 2 == next_index
        next_index, previous_block, previous_position = next_index + position + 1, block, position


def test_gram_storage_of_million_columns_is_bounded():
    assert 4 * locate_column(1_000_000, 4096)[2] < 240e6


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_restore_is_exact_across_tapered_blocks(loss):
    ratings = synthetic.movielens_like(80_000, 300, 600)
    game = Game(shape=(1, 1), scale=ratings.scale, loss=loss, growing=True)
    original, restored = (ClosedFormR2(game, block_width=64) for _ in range(2))
    original.observe(ratings[:75_000])
    restored.restore(original.state())
    np.testing.assert_equal(restored.state(), original.state())
    predictions = restored.observe(ratings[75_000:])
    np.testing.assert_array_equal(predictions, original.observe(ratings[75_000:]))
    assert restored.guarantee() == original.guarantee()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("columns", [0, 0]),
        ("columns", [0, -1]),
        ("columns", [0, 2**30]),
        ("rows", [0, -1]),
        ("rows", [0, 2]),
        ("rows", [0]),
        ("ranks", [0, 2]),
        ("labels", [0.5, 1]),
        ("labels", [-2, 1]),
        ("labels", [1e308, 1e308]),
    ],
)
def test_label_matrix_rejects_inconsistent_state(key, value):
    state = {name: np.array([0, 1], np.int32) for name in ("columns", "rows", "ranks")}
    state["labels"] = np.ones(2)
    LabelMatrix(4, 2).restore(state, (2, 2), 2)
    with pytest.raises(InputError, match=key):
        LabelMatrix(4, 2).restore(state | {key: np.array(value, state[key].dtype)}, (2, 2), 2)


@pytest.mark.parametrize(
    "parameter", ["step=0", "block_width=100", "block_width=65536", "label_bits=-1", "shrinkage=no"]
)
def test_invalid_parameter_is_rejected(parameter):
    with pytest.raises(InputError, match=parameter.split("=")[0]):
        make_forecaster(f"r2:{parameter}", create_game((2, 2), 1))


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("scale", [Scale(1, 5), Scale(0, 1000)], ids=str)
def test_closed_form_matches_offset_on_noise(loss, scale):
    ratings = synthetic.low_rank(100, 100, 10_000)
    noise = replace(ratings, values=np.random.default_rng(0).permutation(ratings.values))
    game = Game(shape=noise.shape, scale=scale, loss=loss, radius=10)
    rmse = compute_rmse(ClosedFormR2(game).observe(noise), noise.values)
    assert rmse < 1.001 * compute_rmse(make_offset(game).observe(noise), noise.values)


def test_default_replay_certifies_regret_below_bound():
    score = replay(read_ratings(sample_path()), "r2").scores["r2"]
    assert score.rmse <= 0.8515
    assert score.regret[1] < score.bound
    assert not score.vacuous


@pytest.mark.parametrize(
    ("name", "loss", "max_rmse"),
    [
        ("ml-100k/u.data", "absolute", 0.9398),
        ("ml-100k/u.data", "squared", 0.937),
        ("ml-latest-small/ratings.csv", "absolute", 0.8580),
        ("movietweetings-100k/ratings.dat", "absolute", 1.5933),
    ],
)
def test_accuracy_on_real_ratings(real_data, name, loss, max_rmse):
    ratings = read_ratings(real_data(name))
    score = replay(ratings, "r2", Rules(loss=loss), regret=False).scores["r2"]
    assert score.rmse <= max_rmse
    assert score.bound and not score.vacuous
