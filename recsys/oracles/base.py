"""The interface of an empirical risk minimisation (ERM) oracle."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.parallel import CPU_COUNT, limit_blas_threads, map_parallel
from recsys.errors import InputError

Position = int | tuple[int, ...]
"""An index into an expert: a round, an instance, or a matrix's (row, column)."""

_Result = TypeVar("_Result")

# Worker threads cannot be interrupted, so small batches keep the response to Ctrl-C fast.
_PARALLEL_BATCH_SIZE = 4 * CPU_COUNT


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of one ERM problem with labels z.

    Attributes:
        expert: A maximiser f, of the oracle's shape.
        value: h(z) = max ⟨z, f⟩. For T labels ±1 and |f| ≤ 1, the minimum loss is T − h(z).
        error: A certified bound on |`value` − h(z)|. It is 0 for an exact oracle.
    """

    expert: FloatArray
    value: float
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class Pair:
    """The solutions with the queried position labelled +1 (`plus`) and −1 (`minus`)."""

    plus: Solution
    minus: Solution

    @property
    def half_difference(self) -> float:
        """(h(z₊) − h(z₋))/2."""
        return (self.plus.value - self.minus.value) / 2

    @property
    def error(self) -> float:
        """A certified bound on the error of `half_difference`."""
        return (self.plus.error + self.minus.error) / 2


class Oracle(ABC):
    """ERM over a class of experts, each of which is an array of one shape.

    For z = ±1 and |f| ≤ 1, |f − z| = 1 − zf, so ERM maximises ⟨z, f⟩. A subclass must implement
    `best_expert` only.

    Args:
        shape: The dimensions of an expert.

    Attributes:
        bounded: Every entry of every expert is in [−1, 1].
        parallel: Solves are thread-safe, and slow enough to benefit from threads.

    Raises:
        InputError: `shape` is empty or has a dimension below 1.
    """

    bounded = True
    parallel = False

    def __init__(self, *shape: int) -> None:
        if not shape or min(shape) < 1:
            raise InputError(f"expected a shape with at least one entry; got {shape}")
        self.shape = shape

    @abstractmethod
    def best_expert(self, labels: FloatArray) -> FloatArray:
        """Return an expert f that maximises ⟨labels, f⟩. The labels are integers, possibly 0."""

    def solve(self, labels: FloatArray) -> Solution:
        """Return the best expert for `labels`, of shape `self.shape`, with its value.

        Raises:
            InputError: `best_expert` returned the wrong shape, or violated `bounded`.
        """
        expert = np.asarray(self.best_expert(labels), np.float64)
        if expert.shape != self.shape:
            raise InputError(
                f"expected best_expert to return shape {self.shape}; got {expert.shape}"
            )
        if self.bounded and not (magnitude := np.abs(expert).max()) <= 1 + 1e-6:
            raise InputError(
                f"best_expert returned an entry of magnitude {magnitude:g}: "
                "rescale the experts to [−1, 1], or set bounded = False"
            )
        return Solution(expert, float(np.vdot(labels, expert)))

    def solve_pair(self, plus: FloatArray, minus: FloatArray) -> Pair:
        """Solve for two label arrays that differ at one position. Override this to share work."""
        return Pair(self.solve(plus), self.solve(minus))


def run_oracle_tasks(oracle: Oracle, task: Callable[[int], _Result], count: int) -> list[_Result]:
    """Return `[task(0), …, task(count − 1)]`, computed on threads if `oracle.parallel`."""
    indices = range(count)
    if not oracle.parallel:
        return [task(index) for index in indices]
    size = _PARALLEL_BATCH_SIZE
    with limit_blas_threads():
        batches = (indices[start : start + size] for start in indices[::size])
        return [result for batch in batches for result in map_parallel(task, batch)]
