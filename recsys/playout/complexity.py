"""The Rademacher complexity R = E max ⟨σ, f⟩ over uniform signs σ, not divided by T."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.random import create_keyed_generator
from recsys.errors import InputError
from recsys.oracles.base import Oracle, run_oracle_tasks
from recsys.playout.schedule import Schedule, convert_bits_to_signs


@dataclass(frozen=True)
class ComplexityEstimate:
    """A Monte Carlo estimate of the Rademacher complexity.

    Attributes:
        value: The sample mean.
        standard_error: Its standard error.
        solver_error: A bound on the oracle's error in `value`.
        sample_count: The number of samples N.
        horizon: The number of signs T in a sample.
    """

    value: float
    standard_error: float
    solver_error: float
    sample_count: int
    horizon: int

    def compute_upper_bound(self, delta: float) -> float:
        """Return a value that is at least R with probability 1 − `delta`, for a bounded class.

        One sign changes the mean by at most 2/N, so McDiarmid's inequality gives the margin
        √(2T ln(1/δ)/N).
        """
        margin = math.sqrt(2 * self.horizon * math.log(1 / delta) / self.sample_count)
        return self.value + self.solver_error + margin


def rademacher(
    oracle: Oracle, samples: int = 1000, *, asked: ArrayLike | None = None, seed: int = 0
) -> ComplexityEstimate:
    """Estimate the Rademacher complexity by sampling.

    Args:
        oracle: The class of experts.
        samples: The number of sign sequences to draw.
        asked: The number of rounds at each position, of the oracle's shape. Default: 1 each.
        seed: The seed of the signs.

    Raises:
        InputError: `samples` is below 2, or `asked` is invalid.
    """
    if samples < 2:
        raise InputError(f"samples must be 2 or more; got {samples}")
    schedule = Schedule(oracle.shape, asked)

    def solve_sample(index: int) -> tuple[float, float]:
        signs = schedule.draw_signs(create_keyed_generator(seed, "complexity", index))
        solution = oracle.solve(schedule.sum_by_position(signs))
        return solution.value, solution.error

    values, errors = np.transpose(run_oracle_tasks(oracle, solve_sample, samples))
    standard_error = float(values.std(ddof=1)) / math.sqrt(samples)
    return ComplexityEstimate(
        float(values.mean()), standard_error, float(errors.mean()), samples, schedule.horizon
    )


def exact_rademacher(oracle: Oracle, *, asked: ArrayLike | None = None) -> float:
    """Compute the Rademacher complexity over all 2ᵀ sign sequences. See `rademacher`.

    Raises:
        InputError: T exceeds 20, or `asked` is invalid.
    """
    schedule = Schedule(oracle.shape, asked)
    schedule.require_enumerable(alternative="rademacher")

    def solve_sequence(index: int) -> float:
        signs = convert_bits_to_signs(index, schedule.horizon)
        return oracle.solve(schedule.sum_by_position(signs)).value

    return float(np.mean(run_oracle_tasks(oracle, solve_sequence, 1 << schedule.horizon)))
