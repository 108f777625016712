"""Selection of the penalty, the weighting and the gain on a holdout of the training ratings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.progress import ProgressCallback, create_subtask_progress
from recsys.batch.native import estimate_max_penalty, solve_approximately
from recsys.batch.offsets import OffsetFunction
from recsys.batch.problem import Problem
from recsys.batch.search import count_gradient_work
from recsys.losses import compute_mae, compute_rmse
from recsys.ratings.splits import create_test_mask
from recsys.ratings.table import Ratings

_VALIDATION_FRACTION = 0.1
_MAX_PATH_LENGTH = 60
# The ratio of consecutive penalties. Each gets one warm-started stage of the solver.
_FINE_RATIO, _COARSE_RATIO = 0.89, 0.7
# A path ends once its penalty is below this fraction of its best one.
_STOPPING_FRACTION = 0.65
_PLATEAU_TOLERANCE = 3e-4
_PLATEAU_RANK_INCREASE = 16
_MIN_COARSE_WORK = 2_000_000
# The rank on a path is limited to `_MAX_PATH_WORK` / ratings, clipped to this range.
_MAX_RANK_RANGE = (32, 128)
_MAX_PATH_WORK = 300_000_000
# The standard deviation of the Gaussian prior on the gain, whose mean is 1.
_GAIN_PRIOR_STD = 0.5

ProblemBuilder = Callable[[Ratings, bool], tuple[Problem, OffsetFunction]]
"""Given ratings and whether the norm is weighted, returns their problem and their offset."""


@dataclass(frozen=True)
class ValidationTrial:
    """One evaluated setting.

    Attributes:
        penalty: The penalty, scaled to the size of the whole training set.
        weighted: Whether the trace norm is weighted.
        gain: The factor of W in the predictions.
        error: The validation RMSE under squared loss, or MAE under absolute loss.
        rank: The rank of the fit.
    """

    penalty: float
    weighted: bool
    gain: float
    error: float
    rank: int


def run_validation(
    ratings: Ratings,
    build_problem: ProblemBuilder,
    weightings: Sequence[bool],
    gain: float | None,
    seed: int,
    progress: ProgressCallback,
) -> list[ValidationTrial]:
    """Evaluate a path of penalties for each weighting. If `gain` is `None`, fit it at each."""
    is_held_out = create_test_mask(ratings, "random", _VALIDATION_FRACTION, seed, "validation")
    training = ratings[~is_held_out]
    # Too few ratings to split are validated on themselves.
    validation = ratings[is_held_out] if is_held_out.any() else training
    # The penalty suppresses noise, whose spectral norm grows as the root of the rating count.
    penalty_scale = math.sqrt(len(ratings) / len(training))
    trials, fraction = [], 1 / len(weightings)
    for index, weighted in enumerate(weightings):
        stage = "Choosing the penalty"
        path_progress = create_subtask_progress(progress, stage, index * fraction, fraction)
        problem, offset = build_problem(training, weighted)
        trials += _evaluate_path(problem, offset, validation, gain, penalty_scale, path_progress)
    return trials


def select_best_trial(trials: Sequence[ValidationTrial]) -> ValidationTrial:
    """Return the first trial with the least error."""
    return min(trials, key=lambda trial: trial.error)


def _evaluate_path(
    problem: Problem,
    offset: OffsetFunction,
    validation: Ratings,
    gain: float | None,
    penalty_scale: float,
    progress: ProgressCallback,
) -> list[ValidationTrial]:
    """Decrease the penalty from where W = 0, with warm starts, until the error has risen."""
    rating_count, scale = len(problem.targets), validation.scale
    max_rank = int(np.clip(_MAX_PATH_WORK // rating_count, *_MAX_RANK_RANGE))
    ratio = _COARSE_RATIO if count_gradient_work(problem) >= _MIN_COARSE_WORK else _FINE_RATIO
    compute_error = compute_rmse if problem.loss == "squared" else compute_mae
    offsets, weighted = offset(validation.users, validation.items), problem.weights is not None

    path: list[ValidationTrial] = []
    fit, max_penalty = None, estimate_max_penalty(problem) or 1.0
    for step in range(_MAX_PATH_LENGTH):
        # The length of the path is not known in advance.
        progress("Path", 1 - ratio**step)
        penalty = max_penalty * ratio**step
        penalized = problem.replace_penalty(penalty)
        fit = solve_approximately(penalized, min(step, 1), max_rank, fit)
        entries = fit.get_entries(validation.users, validation.items)
        factor = _fit_gain(entries, validation.values - offsets) if gain is None else gain
        predictions = np.clip(offsets + factor * entries, scale.low, scale.high)
        error = compute_error(predictions, validation.values)
        path.append(ValidationTrial(penalty * penalty_scale, weighted, factor, error, fit.rank))
        # At the rank limit, the limit and not the penalty would regularise the fit.
        if _is_past_minimum(path) or fit.rank > max_rank - 8:
            break
    return path


def _is_past_minimum(path: Sequence[ValidationTrial]) -> bool:
    """Return whether the error has risen, or has been flat while many components were added."""
    last, best = path[-1], select_best_trial(path)
    plateau = next(trial for trial in path if trial.error <= best.error * (1 + _PLATEAU_TOLERANCE))
    start = plateau if last.rank >= plateau.rank + _PLATEAU_RANK_INCREASE else best
    return last.penalty < _STOPPING_FRACTION * start.penalty


def _fit_gain(entries: FloatArray, residuals: FloatArray) -> float:
    """Return the posterior mode of g in the model residuals = g · entries + noise."""
    prior_weight = float(np.square(residuals).mean()) / _GAIN_PRIOR_STD**2 or 1.0
    gain = (entries @ residuals + prior_weight) / (entries @ entries + prior_weight)
    return max(float(gain), 0.01)
