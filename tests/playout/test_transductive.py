import numpy as np

from recsys.losses import SQUARED
from recsys.oracles.finite import FiniteClass
from recsys.oracles.thresholds import Thresholds
from recsys.playout.classifier import TransductiveClassifier
from recsys.playout.complexity import rademacher
from recsys.playout.r2 import R2


def test_theorem_4_excess_mistakes_equal_half_the_complexity():
    generator = np.random.default_rng(0)
    instances = generator.random(200)
    labels = np.where(instances > 0.3, 1, -1) * np.where(generator.random(200) < 0.1, -1, 1)
    thresholds = Thresholds(instances)
    min_mistakes = (200 - thresholds.solve(labels).value) / 2
    regrets = []
    for seed in range(20):
        classifier = TransductiveClassifier(thresholds, seed=seed)
        regrets.append(
            sum(classifier.observe(t, y) != y for t, y in enumerate(labels)) - min_mistakes
        )
    margin = 3 * np.std(regrets) / np.sqrt(20)
    assert (
        abs(np.mean(regrets) - rademacher(thresholds).value / 2)
        < margin
        < (100 - min_mistakes) / 10
    )


def test_theorem_4_threshold_complexity_grows_as_square_root():
    short_complexity, long_complexity = (
        rademacher(Thresholds(np.arange(count))).value for count in (100, 1600)
    )
    assert 3.6 < long_complexity / short_complexity < 4.6


def test_classifier_predict_matches_observe():
    classifier = TransductiveClassifier(Thresholds(np.arange(40)))
    for instance in range(40):
        assert classifier.predict(instance) == classifier.observe(instance, 1)


def test_theorem_4_holds_for_transductive_regression():
    instances = np.random.default_rng(0).uniform(0, 6, 600)
    sine_experts = FiniteClass.of([lambda x, k=k: np.sin(k * x) for k in range(1, 6)], instances)
    outcomes = np.sin(3 * instances)
    predictions = R2(sine_experts, SQUARED, playouts=8).play(outcomes)
    bound = SQUARED.lipschitz * rademacher(sine_experts).value
    assert np.sum((predictions - outcomes) ** 2) < bound < np.sum(outcomes**2) / 2
