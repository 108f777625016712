from itertools import product

import numpy as np
import pytest

from recsys.errors import InputError
from recsys.oracles.finite import FiniteClass
from recsys.oracles.native_ball import NativeBall
from recsys.oracles.native_box import NativeBox
from recsys.playout.bounds import noise_cost, theorem_2_bound, theorem_3_bound
from recsys.playout.complexity import exact_rademacher, rademacher
from recsys.playout.minimax import MFStar, Minimax

SMALL_CLASS = FiniteClass(np.random.default_rng(0).uniform(-1, 1, (5, 6)))
SEQUENCES = np.array(list(product([-1.0, 1.0], repeat=6)))
COMPLEXITY = (SEQUENCES @ SMALL_CLASS.experts.T).max(axis=1).mean()
LONG_CLASS = FiniteClass(np.random.default_rng(1).choice([-1.0, 1.0], (8, 300)))


def compute_regret(experts, predictions, outcomes):
    return np.abs(predictions - outcomes).sum() - experts.least_loss(outcomes)


@pytest.mark.parametrize("order", [None, [4, 0, 5, 2, 1, 3]])
def test_theorem_1_regret_equals_complexity_on_every_sequence(order):
    regrets = [
        compute_regret(SMALL_CLASS, Minimax(SMALL_CLASS).play(y, order), y) for y in SEQUENCES
    ]
    np.testing.assert_allclose(regrets, COMPLEXITY, atol=1e-12)


def test_theorem_1_fails_without_factor_one_half():
    regrets = [compute_regret(SMALL_CLASS, 2 * Minimax(SMALL_CLASS).play(y), y) for y in SEQUENCES]
    assert max(regrets) > COMPLEXITY + 0.5


def test_theorem_1_holds_for_matrices():
    oracle = NativeBox((2, 2), 1.9, tolerance=1e-7)
    complexity = exact_rademacher(oracle)
    for signs in product([-1.0, 1.0], repeat=4):
        outcomes = np.reshape(signs, (2, 2))
        loss = np.abs(Minimax(oracle).play(outcomes) - outcomes).sum()
        assert loss - (4 - oracle.solve(outcomes).value) == pytest.approx(complexity, abs=1e-5)


def test_repeated_position_counts_as_separate_rounds():
    asked, order = [2, 0, 1, 0, 3, 0], [4, 0, 4, 2, 0, 4]
    unrolled = FiniteClass(SMALL_CLASS.experts[:, order])
    assert exact_rademacher(SMALL_CLASS, asked=asked) == pytest.approx(exact_rademacher(unrolled))
    for outcomes in SEQUENCES[::7]:
        forecaster = Minimax(SMALL_CLASS, asked=asked)
        predictions = list(map(forecaster.observe, order, outcomes))
        np.testing.assert_allclose(predictions, Minimax(unrolled).play(outcomes), atol=1e-12)


def test_lemma_1_prefix_regret_is_at_most_complexity():
    for outcomes in SEQUENCES:
        losses = np.abs(Minimax(SMALL_CLASS).play(outcomes) - outcomes).cumsum()
        best_losses = np.abs(SMALL_CLASS.experts - outcomes).cumsum(axis=1).min(axis=0)
        assert np.all(losses - best_losses <= COMPLEXITY + 1e-12)


def test_rademacher_estimate_is_within_standard_errors():
    assert exact_rademacher(SMALL_CLASS) == pytest.approx(COMPLEXITY)
    estimate = rademacher(SMALL_CLASS, 2000)
    sample_std = (SEQUENCES @ SMALL_CLASS.experts.T).max(axis=1).std()
    assert estimate.standard_error == pytest.approx(sample_std / np.sqrt(2000), rel=0.1)
    assert abs(estimate.value - COMPLEXITY) < 3 * estimate.standard_error


@pytest.mark.parametrize("reuse", [False, True])
def test_theorem_2_expected_regret_equals_complexity(reuse):
    outcomes = SEQUENCES[37]
    forecasters = (MFStar(SMALL_CLASS, reuse=reuse, seed=seed) for seed in range(600))
    regrets = [
        compute_regret(SMALL_CLASS, forecaster.play(outcomes), outcomes)
        for forecaster in forecasters
    ]
    standard_error = np.std(regrets) / np.sqrt(600)
    assert abs(np.mean(regrets) - COMPLEXITY) < 3 * standard_error < 0.1 * COMPLEXITY


def test_theorem_2_bound_holds_and_is_not_vacuous():
    outcomes, complexity = LONG_CLASS.experts[3], rademacher(LONG_CLASS).value
    for seed in range(5):
        forecaster = MFStar(LONG_CLASS, seed=seed)
        actual = compute_regret(LONG_CLASS, forecaster.play(outcomes), outcomes)
        bound = theorem_2_bound(forecaster, complexity)
        assert bound == pytest.approx(complexity + np.sqrt(600 * np.log(20)))
        assert actual <= bound < compute_regret(LONG_CLASS, 0, outcomes) / 4


def test_theorem_2_bound_holds_against_adaptive_adversary():
    forecaster, adversary = MFStar(LONG_CLASS, seed=0), MFStar(LONG_CLASS, playouts=8, seed=1)
    outcomes, predictions = np.empty(300), np.empty(300)
    for t in range(300):
        outcomes[t] = -1 if adversary.predict(t) > 0 else 1
        adversary.add_label(t, outcomes[t])
        predictions[t] = forecaster.observe(t, outcomes[t])
    bound = theorem_2_bound(forecaster, rademacher(LONG_CLASS).value)
    assert compute_regret(LONG_CLASS, predictions, outcomes) <= bound


@pytest.mark.parametrize("reuse", [False, True])
def test_reuse_repeats_first_round_signs(reuse):
    forecaster = MFStar(LONG_CLASS, reuse=reuse)
    first_signs = forecaster.run_playouts(0)[0].signs
    forecaster.observe(0, 1)
    assert noise_cost(forecaster) == 0
    assert np.array_equal(forecaster.run_playouts(1)[0].signs[2:], first_signs[2:]) == reuse
    assert (theorem_2_bound(forecaster, 1.0) is None) == reuse
    assert (theorem_3_bound(forecaster, 1.0) is None) == reuse


def test_minimax_rejects_unsupported_games():
    with pytest.raises(InputError, match="MFStar"):
        Minimax(LONG_CLASS)
    with pytest.raises(InputError, match="at most 20"):
        exact_rademacher(LONG_CLASS)
    with pytest.raises(InputError, match="bounded=True"):
        MFStar(NativeBall((2, 2), 1))
    with pytest.raises(InputError, match="requires outcome"):
        MFStar(SMALL_CLASS).observe(0, 0.5)
