import numpy as np
import pytest

from recsys.errors import InputError
from recsys.losses import SQUARED
from recsys.oracles.base import Oracle
from recsys.oracles.finite import FiniteClass
from recsys.oracles.thresholds import Thresholds


def test_least_absolute_loss_equals_horizon_minus_value():
    generator = np.random.default_rng(0)
    experts, labels = (
        FiniteClass(generator.uniform(-1, 1, (7, 9))),
        generator.choice([-1.0, 1.0], 9),
    )
    assert experts.least_loss(labels) == pytest.approx(9 - experts.solve(labels).value)


def test_least_loss_uses_given_loss():
    assert FiniteClass([[0, 1], [0.6, 0.6]]).least_loss([0, 0], SQUARED) == pytest.approx(0.72)


def test_thresholds_match_enumeration_with_equal_instances():
    generator = np.random.default_rng(0)
    for _ in range(50):
        instances, labels = generator.integers(6, size=10), generator.integers(-1, 2, size=10) * 1.0
        classifiers = [
            lambda x, threshold=threshold: 1 if x >= threshold else -1 for threshold in range(7)
        ]
        finite_class, solution = (
            FiniteClass.of(classifiers, instances),
            Thresholds(instances).solve(labels),
        )
        assert solution.value == finite_class.solve(labels).value
        assert solution.expert.tolist() in finite_class.experts.tolist()


@pytest.mark.parametrize("experts", [[], [[]], [0.5, 0.5], [[2, 0]], [[np.nan]]], ids=str)
def test_finite_class_rejects_invalid_table(experts):
    with pytest.raises(InputError):
        FiniteClass(experts)


@pytest.mark.parametrize(("expert", "message"), [([1, 1], "shape"), ([0, 0, 2], "bounded = False")])
def test_solve_rejects_invalid_expert(expert, message):
    class InvalidOracle(Oracle):
        def best_expert(self, labels):
            return expert

    with pytest.raises(InputError, match=message):
        InvalidOracle(3).solve(np.ones(3))
