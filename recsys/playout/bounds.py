"""The regret bounds of Cesa-Bianchi and Shamir (2011), on the scale [−1, 1].

R is the class's Rademacher complexity over the whole horizon T. Each bound assumes an exact oracle
and also holds if the game stops early. It is `None` if the forecaster or the rounds that it has
played violate the theorem's assumptions.
"""

import math

from recsys.errors import InputError
from recsys.playout.minimax import MFStar
from recsys.playout.r2 import R2


def theorem_2_bound(forecaster: R2, complexity: float, delta: float = 0.05) -> float | None:
    """Return R + √(2T ln(1/δ)), a bound on the regret of `MFStar` with fresh playouts.

    Args:
        forecaster: The forecaster, after any number of rounds.
        complexity: R, or an upper bound on it.
        delta: δ, the probability with which the bound may fail.

    Raises:
        InputError: `delta` is not between 0 and 1.
    """
    _validate_delta(delta)
    if not (isinstance(forecaster, MFStar) and _is_theorem_applicable(forecaster)):
        return None
    return complexity + math.sqrt(2 * forecaster.horizon * math.log(1 / delta))


def theorem_3_bound(forecaster: R2, complexity: float, delta: float = 0.05) -> float | None:
    """Return ρR + ρ(√(1/η) + 2)·√(2T ln(2T/δ)), a bound on the regret of `R2`.

    The arguments and errors are those of `theorem_2_bound`.
    """
    _validate_delta(delta)
    if not _is_theorem_applicable(forecaster):
        return None
    horizon = forecaster.horizon
    deviation = math.sqrt(2 * horizon * math.log(2 * horizon / delta))
    excess = (math.sqrt(horizon / forecaster.playouts) + 2) * deviation
    return forecaster.loss.lipschitz * (complexity + excess)


def noise_cost(forecaster: R2) -> float | None:
    """Return ρt/√K, a bound on what sampling K playouts adds to ρR in t rounds, in expectation.

    A mean of K half-differences in [−1, 1] has a standard deviation of at most 1/√K. The cost is 0
    for `MFStar`, whose labels do not depend on its predictions.
    """
    if not (forecaster.oracle.bounded and forecaster.is_within_schedule):
        return None
    if isinstance(forecaster, MFStar):
        return 0.0
    return forecaster.loss.lipschitz * forecaster.rounds / math.sqrt(forecaster.playouts)


def _is_theorem_applicable(forecaster: R2) -> bool:
    reuses_playouts = isinstance(forecaster, MFStar) and forecaster.reuse
    return forecaster.oracle.bounded and not reuses_playouts and forecaster.is_within_schedule


def _validate_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"expected 0 < delta < 1; got {delta}")
