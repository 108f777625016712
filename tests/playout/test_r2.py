import numpy as np
import pytest

from recsys.errors import InputError
from recsys.losses import ABSOLUTE, SQUARED, Loss
from recsys.oracles.base import Oracle
from recsys.oracles.finite import FiniteClass
from recsys.oracles.native_ball import NativeBall
from recsys.oracles.native_box import NativeBox
from recsys.playout.bounds import noise_cost, theorem_2_bound, theorem_3_bound
from recsys.playout.complexity import rademacher
from recsys.playout.minimax import Minimax
from recsys.playout.r2 import R2
from recsys.playout.rounding import compute_plus_probability

PINBALL = Loss(
    lambda p, y: np.maximum(0.7 * (y - p), 0.3 * (p - y)),
    lambda p, y: np.where(p < y, -0.7, 0.3),
    lipschitz=0.7,
)
PATTERN = np.random.default_rng(0).choice([-1.0, 1.0], 400)
OPPOSITE_EXPERTS = FiniteClass([PATTERN, -PATTERN])
OUTCOMES = PATTERN * np.random.default_rng(1).uniform(0.9, 1, 400)
SMALL_CLASS = FiniteClass(np.random.default_rng(2).uniform(-1, 1, (5, 6)))


class NegatedLabelsR2(R2):
    def add_label(self, position, label):
        super().add_label(position, -label)


def compute_regret(forecaster):
    loss = forecaster.loss
    total_loss = loss.value(forecaster.play(OUTCOMES), OUTCOMES).sum()
    return total_loss - OPPOSITE_EXPERTS.least_loss(OUTCOMES, loss)


@pytest.mark.parametrize("loss", [ABSOLUTE, PINBALL], ids=["absolute", "pinball"])
def test_theorem_3_bound_holds_but_not_for_negated_labels(loss):
    playouts = 20 if loss is ABSOLUTE else 80
    forecaster = R2(OPPOSITE_EXPERTS, loss, playouts=playouts)
    bound = theorem_3_bound(forecaster, rademacher(OPPOSITE_EXPERTS).value)
    assert (
        compute_regret(forecaster)
        <= bound
        < compute_regret(NegatedLabelsR2(OPPOSITE_EXPERTS, loss, playouts=4))
    )


@pytest.mark.parametrize(
    "loss", [ABSOLUTE, SQUARED, PINBALL], ids=["absolute", "squared", "pinball"]
)
def test_expected_bound_holds_but_not_for_constant_prediction(loss):
    forecaster = R2(OPPOSITE_EXPERTS, loss, playouts=36)
    actual = compute_regret(forecaster)
    bound = loss.lipschitz * rademacher(OPPOSITE_EXPERTS).value + noise_cost(forecaster)
    assert (
        actual
        <= bound
        < loss.value(0, OUTCOMES).sum() - OPPOSITE_EXPERTS.least_loss(OUTCOMES, loss)
    )


def test_theorem_3_bound_matches_formula():
    forecaster = R2(OPPOSITE_EXPERTS, SQUARED, eta=0.25)
    expected = 4 * 10 + 4 * (2 + 2) * np.sqrt(800 * np.log(800 / 0.01))
    assert theorem_3_bound(forecaster, 10, delta=0.01) == pytest.approx(expected)


def test_bounds_are_none_if_assumptions_fail():
    forecaster = R2(SMALL_CLASS)
    forecaster.observe(0, 0.5)
    assert theorem_3_bound(forecaster, 1) > 1
    assert theorem_2_bound(forecaster, 1) is None
    forecaster.observe(0, 0.5)
    assert theorem_3_bound(forecaster, 1) is noise_cost(forecaster) is None
    assert theorem_3_bound(R2(NativeBall((2, 2), 1)), 1) is None


def test_sampling_noise_can_exceed_rademacher_term():
    """The outcomes and the best matrix are 0, so all regret is sampling noise."""
    oracle, outcomes = NativeBox((12, 12), 6), np.zeros((12, 12))
    forecaster = R2(oracle, playouts=1)
    excess = np.abs(forecaster.play(outcomes)).sum() - rademacher(oracle, 50).value
    assert 3 < excess < noise_cost(forecaster) == 144


@pytest.mark.parametrize(("eta", "playouts"), [(None, 400), (0.07, 28), (0.011, 5), (1e-20, 1)])
def test_eta_sets_playout_count(eta, playouts):
    assert len(R2(OPPOSITE_EXPERTS, eta=eta).run_playouts(0)) == playouts


def test_sampled_prediction_converges_to_minimax():
    sampled, exact = R2(SMALL_CLASS, playouts=3000), Minimax(SMALL_CLASS)
    for forecaster in (sampled, exact):
        forecaster.add_label(2, 1)
    assert sampled.predict(4) == pytest.approx(exact.predict(4), abs=0.03)


@pytest.mark.parametrize(
    ("loss", "prediction", "outcome", "expected"),
    [
        (ABSOLUTE, 0.2, 0.5, 1),
        (ABSOLUTE, 0.5, 0.2, 0),
        (ABSOLUTE, 0.2, 0.2, 0.5),
        (ABSOLUTE, 1, 1, 1),
        (ABSOLUTE, -1, -1, 0),
        (ABSOLUTE, 1.5, 1, 0.5),
        (SQUARED, 0, 1, 0.75),
        (SQUARED, 3, -1, 0),
        (SQUARED, 1, 1, 0.5),
        (PINBALL, 0.5, 0, 2 / 7),
    ],
)
def test_plus_probability(loss, prediction, outcome, expected):
    assert compute_plus_probability(loss, prediction, outcome) == pytest.approx(expected)


def test_label_frequency_matches_plus_probability():
    forecaster = R2(FiniteClass([[0.0]]), SQUARED)
    for _ in range(2000):
        forecaster.observe(0, 1.0)
    assert forecaster.labels[0] / 2000 == pytest.approx(0.5, abs=0.06)


def test_outward_labels_on_clipped_ties_violate_bound():
    """Revealing a matrix of ones as a growing square makes the estimates exceed 1."""

    class OutwardTiesR2(R2):
        def draw_rounding(self, unclipped, outcome):
            return super().draw_rounding(min(unclipped, 1), outcome)

    oracle, ones = NativeBall((14, 14), 14), np.ones((14, 14))
    order = sorted(np.ndindex(14, 14), key=max)
    default_loss, outward_loss = (
        np.sum(1 - r2(oracle, playouts=30).play(ones, order)) for r2 in (R2, OutwardTiesR2)
    )
    assert default_loss < rademacher(oracle).value < outward_loss


def test_custom_oracle_needs_only_best_expert():
    class ConstantExperts(Oracle):
        def best_expert(self, labels):
            return np.full(self.shape, 1.0 if labels.sum() >= 0 else -1.0)

    outcomes, finite_class = np.linspace(-1, 1, 30), FiniteClass([np.ones(30), -np.ones(30)])
    custom, expected = (
        R2(oracle, eta=0.2).play(outcomes) for oracle in (ConstantExperts(30), finite_class)
    )
    np.testing.assert_array_equal(custom, expected)


def test_parallel_playouts_match_sequential_playouts():
    oracle, actual = NativeBox((8, 8), 6), []
    for oracle.parallel in (False, True):
        actual.append([pair.plus.value for pair in R2(oracle, playouts=21).run_playouts((1, 2))])
    np.testing.assert_allclose(*actual, atol=1e-9)


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: R2(SMALL_CLASS, playouts=2, eta=1),
        lambda: R2(SMALL_CLASS, playouts=0),
        lambda: R2(SMALL_CLASS, playouts=2.5),
        lambda: R2(SMALL_CLASS, eta=-1),
        lambda: R2(SMALL_CLASS, asked=[1, 1]),
        lambda: R2(SMALL_CLASS, asked=[0] * 6),
        lambda: R2(SMALL_CLASS).predict(6),
        lambda: R2(SMALL_CLASS).predict(-1),
        lambda: R2(SMALL_CLASS).predict((0, 0)),
        lambda: R2(SMALL_CLASS).observe(0, 1.5),
        lambda: R2(SMALL_CLASS).observe(0, np.nan),
        lambda: R2(SMALL_CLASS).play([1, 1]),
        lambda: R2(SMALL_CLASS, Loss(SQUARED.value, SQUARED.slope, 0.01)).observe(0, 1),
        lambda: theorem_3_bound(R2(SMALL_CLASS), 1, delta=0),
        lambda: rademacher(SMALL_CLASS, 1),
    ],
)
def test_invalid_arguments_are_rejected(invalid_call):
    with pytest.raises(InputError):
        invalid_call()
