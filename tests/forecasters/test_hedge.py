import numpy as np
import pytest

from recsys.forecasters.hedge import TwoExpertHedge
from recsys.losses import LOSSES


def choose_round(strategy, hedge, generator):
    """Return (default, alternative, outcome). An adversary may read the weight."""
    if strategy == "alternative is exact":
        return -1.0, 1.0, 1.0
    if strategy == "contradict":
        return -1.0, 1.0, (1.0 if hedge.weight < 0.5 else -1.0)
    return generator.uniform(-1, 1, 3) * 10 ** generator.uniform(-6, 0)


@pytest.mark.parametrize("strategy", ["alternative is exact", "contradict", "random magnitudes"])
@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_regret_bounds_hold_after_every_round(loss, strategy):
    hedge, generator, regrets = TwoExpertHedge(loss), np.random.default_rng(0), np.zeros(2)
    max_ratio = 0
    for round_count in range(1, 1501):
        default, alternative, outcome = np.reshape(choose_round(strategy, hedge, generator), (3, 1))
        prediction = hedge.predict(default, alternative)
        assert hedge.observe(default, alternative, outcome) == pytest.approx(prediction, abs=1e-14)
        losses = LOSSES[loss].value(np.concatenate([prediction, default, alternative]), outcome)
        regrets += losses[0] - losses[1:]
        assert regrets[0] <= 1.29 / 7.28 * hedge.regret_bound
        assert regrets[1] <= hedge.regret_bound
        assert hedge.regret_bound <= 7.29 * 2 * LOSSES[loss].lipschitz * np.sqrt(round_count)
        max_ratio = max(max_ratio, regrets[1] / hedge.regret_bound)
    if (loss, strategy) == ("absolute", "contradict"):
        assert max_ratio > 0.7


@pytest.mark.parametrize("planted_weight", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("scale", [1.0, 1e-9])
def test_weight_converges_to_planted_weight_on_any_scale(planted_weight, scale):
    alternatives, noise = scale * np.random.default_rng(0).normal(0, 0.2, (2, 50_000))
    hedge = TwoExpertHedge("squared")
    hedge.observe(np.zeros(len(noise)), alternatives, planted_weight * alternatives + noise)
    assert hedge.weight == pytest.approx(planted_weight, abs=0.07)
