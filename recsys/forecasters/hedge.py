"""Online interpolation between two predictions, with O(√T) regret against each of them."""

import math
from typing import ClassVar

import numpy as np

from recsys._jit.compile import kernel_helper, strict_kernel
from recsys._utils.arrays import FloatArray
from recsys._utils.state import Stateful, require_state
from recsys.settings import LossName

_STEP = 2.0
_PRIOR_LOG_ODDS = -12.0
# The maximum over x of min(x, _STEP·x²/8) / (√(1 + x²) − 1), which is attained at x = 8/_STEP.
_STABILITY_FACTOR = 8 / _STEP / (math.hypot(1, 8 / _STEP) - 1)
_REGRET_FACTOR = math.log1p(math.exp(-_PRIOR_LOG_ODDS)) / _STEP + _STABILITY_FACTOR


class TwoExpertHedge(Stateful):
    """Predicts a + λ(b − a) from a default prediction a and an alternative b, in [−1, 1].

    λ is exponential weighting with an adaptive step and a prior that favours a. With the gain
    γ = −ℓ′(prediction)·(b − a), and the sums G = Σγ and V = Σγ² over earlier rounds,

        λ = sigmoid(2G/√V − 12)

    For every sequence, the total loss exceeds that of b by at most 7.29·√V, and that of a by at
    most 1.29·√V. docs/r2-closed-form.md has the proof. λ does not depend on the scale of γ.

    Args:
        loss: The loss ℓ.
    """

    stored: ClassVar = {"gain_sum": "_gain_sum", "squared_gain_sum": "_squared_gain_sum"}

    def __init__(self, loss: LossName) -> None:
        self._is_squared_loss = loss == "squared"
        self._gain_sum = 0.0
        self._squared_gain_sum = 0.0

    @property
    def weight(self) -> float:
        """λ for the next round."""
        return _compute_weight(self._gain_sum, self._squared_gain_sum)

    @property
    def regret_bound(self) -> float:
        """The bound on the total loss so far minus that of the alternative."""
        return _REGRET_FACTOR * math.sqrt(self._squared_gain_sum)

    def predict(self, defaults: FloatArray, alternatives: FloatArray) -> FloatArray:
        """Return the next round's prediction for each pair of a and b."""
        return defaults + self.weight * (alternatives - defaults)

    def observe(
        self, defaults: FloatArray, alternatives: FloatArray, outcomes: FloatArray
    ) -> FloatArray:
        """Predict and then learn each outcome, in order. All arrays have shape (n,)."""
        predictions = np.empty(len(outcomes))
        self._gain_sum, self._squared_gain_sum = _play_rounds(
            (self._gain_sum, self._squared_gain_sum),
            (defaults, alternatives, outcomes),
            self._is_squared_loss,
            predictions,
        )
        return predictions

    def _validate_state(self) -> None:
        require_state(self._squared_gain_sum >= 0, "'squared_gain_sum' is negative")


@kernel_helper
def _compute_weight(gain_sum: float, squared_gain_sum: float) -> float:
    z_score = gain_sum / math.sqrt(squared_gain_sum) if squared_gain_sum > 0 else 0.0
    log_odds = max(_PRIOR_LOG_ODDS + _STEP * z_score, -100.0)  # Prevents overflow in exp.
    return 1 / (1 + math.exp(-log_odds))


@strict_kernel
def _play_rounds(
    sums: tuple[float, float],
    rounds: tuple[FloatArray, FloatArray, FloatArray],
    is_squared_loss: bool,
    predictions: FloatArray,
) -> tuple[float, float]:
    gain_sum, squared_gain_sum = sums
    defaults, alternatives, outcomes = rounds
    for t in range(len(outcomes)):
        difference = alternatives[t] - defaults[t]
        predictions[t] = defaults[t] + _compute_weight(gain_sum, squared_gain_sum) * difference
        error = outcomes[t] - predictions[t]
        gain = (2 * error if is_squared_loss else np.sign(error)) * difference
        gain_sum += gain
        squared_gain_sum += gain * gain
    return gain_sum, squared_gain_sum
