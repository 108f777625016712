"""Errors and regret as functions of the round, sampled at a bounded number of checkpoints."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray
from recsys.evaluation.result import Replay

CHECKPOINT_COUNT = 200
# A rolling window covers 1 / _WINDOW_COUNT of the stream, and at least _MIN_WINDOW_SIZE rounds.
_WINDOW_COUNT = 20
_MIN_WINDOW_SIZE = 20

Checkpoints = NDArray[np.int64]


def compute_checkpoints(round_count: int, count: int = CHECKPOINT_COUNT) -> Checkpoints:
    """Return min(`count`, `round_count`) evenly spaced round counts, ending at `round_count`."""
    count = min(count, round_count)
    return round_count * np.arange(1, count + 1) // max(count, 1)


def compute_cumulative_sums(values: FloatArray, checkpoints: Checkpoints) -> FloatArray:
    """Return `values[:n].sum()` for each n of the increasing `checkpoints`."""
    return np.cumsum(np.add.reduceat(values[: checkpoints[-1]], np.append(0, checkpoints[:-1])))


def compute_window_size(checkpoints: Checkpoints) -> int:
    """Return the approximate number of rounds in a window of `compute_rolling_rmse`."""
    return int(checkpoints[_compute_lag(checkpoints) - 1])


def compute_rolling_rmse(checkpoints: Checkpoints, squared_errors: FloatArray) -> FloatArray:
    """Return the RMSE over the window that ends at each checkpoint.

    Args:
        checkpoints: All checkpoints of the stream.
        squared_errors: The cumulative squared error at the first k checkpoints, of shape (k,).

    Returns:
        An array of shape (k,).
    """
    totals = np.array([squared_errors, checkpoints[: len(squared_errors)]], np.float64)
    lagged = np.pad(totals, ((0, 0), (_compute_lag(checkpoints), 0)))[:, : totals.shape[1]]
    window_errors, window_sizes = totals - lagged
    return np.sqrt(window_errors / window_sizes)


@dataclass(frozen=True, eq=False)
class Curves:
    """A replay's cumulative errors and losses.

    Attributes:
        result: The replay.
        checkpoints: Increasing round counts, of shape (k,).
        squared_errors: Each forecaster's cumulative squared error, of shape (k,), by label.
        losses: Each forecaster's cumulative loss, of shape (k,), by label.
    """

    result: Replay
    checkpoints: Checkpoints
    squared_errors: dict[str, FloatArray]
    losses: dict[str, FloatArray]

    @classmethod
    def from_replay(cls, result: Replay) -> "Curves":
        """Sample a replay of at least one round at up to `CHECKPOINT_COUNT` checkpoints."""
        checkpoints = compute_checkpoints(len(result.ratings))
        squared_errors, losses = {}, {}
        for label, run in result.runs.items():
            errors = np.square(run.predictions - result.ratings.values)
            squared_errors[label] = compute_cumulative_sums(errors, checkpoints)
            losses[label] = compute_cumulative_sums(result.compute_losses(run), checkpoints)
        return cls(result, checkpoints, squared_errors, losses)

    @property
    def window_size(self) -> int:
        """The approximate number of rounds in a window of `compute_rolling_rmse`."""
        return compute_window_size(self.checkpoints)

    def compute_rolling_rmse(self) -> dict[str, FloatArray]:
        """Return each forecaster's RMSE over the window that ends at each checkpoint."""
        return {
            label: compute_rolling_rmse(self.checkpoints, totals)
            for label, totals in self.squared_errors.items()
        }

    def compute_regret(self, comparator_losses: FloatArray) -> dict[str, FloatArray]:
        """Return the regret at each checkpoint against a comparator with these losses by round."""
        comparator_totals = compute_cumulative_sums(comparator_losses, self.checkpoints)
        return {label: totals - comparator_totals for label, totals in self.losses.items()}

    def compute_prefix_loss(self, label: str, round_count: int) -> float:
        """Return a forecaster's exact loss on the first `round_count` rounds."""
        index = int(np.searchsorted(self.checkpoints, round_count, side="right"))
        remainder = slice(self.checkpoints[index - 1] if index else 0, round_count)
        predictions, ratings = self.result.runs[label].predictions, self.result.ratings.values
        losses = self.result.game.losses(predictions[remainder], ratings[remainder])
        return float(losses.sum() + (self.losses[label][index - 1] if index else 0.0))


def _compute_lag(checkpoints: Checkpoints) -> int:
    """Return the number of checkpoints in a rolling window."""
    count, round_count = len(checkpoints), checkpoints[-1]
    min_lag = math.ceil(_MIN_WINDOW_SIZE * count / round_count)
    return min(count, max(count // _WINDOW_COUNT, min_lag))
