"""The offset of a batch fit: fitted to the training ratings, and then frozen."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Literal, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.losses import compute_rmse
from recsys.ratings.ids import IdIndex
from recsys.ratings.splits import create_test_mask
from recsys.ratings.table import Ratings, Rounds
from recsys.settings import OffsetName, SplitName

ColdStartRule = Literal["average", "weighted average", "rarest"]
"""The bias of an unknown user or item: the mean over the known ones, that mean weighted by their
counts of ratings, or the value of the popularity trend at the lowest count."""

OffsetFunction = Callable[[IndexArray, IndexArray], FloatArray]
"""Maps user and item indices to offsets. An index equal to the size of its side is unknown."""

# Each bias is shrunk towards the popularity trend with the weight of this many ratings.
_PRIOR_RATING_COUNT = 3.0
# Keeps the trend flat if the counts are too few or too similar to determine it.
_TREND_RIDGE = 10.0
_SWEEP_COUNT = 8
_VALIDATION_FRACTION = 0.2


class OnlineOffset(Protocol):
    """The part of a forecaster that a shared offset needs."""

    def observe(self, chunk: Rounds) -> FloatArray: ...

    def predict(self, users: ArrayLike, items: ArrayLike) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class BiasModel:
    """The offset intercept + user_biases[i] + item_biases[j].

    Attributes:
        intercept: The constant term.
        user_biases: Shape (m + 1,). The last entry is for an unknown user.
        item_biases: Shape (n + 1,). The last entry is for an unknown item.
    """

    intercept: float
    user_biases: FloatArray
    item_biases: FloatArray

    def predict(self, users: IndexArray, items: IndexArray) -> FloatArray:
        """Return the offset of each cell."""
        return self.intercept + self.user_biases[users] + self.item_biases[items]

    def replace_cold_start(
        self, training: Rounds, rules: tuple[ColdStartRule, ColdStartRule]
    ) -> "BiasModel":
        """Apply a user rule and an item rule to the indices that `training` lacks.

        The model must be the result of `fit_offset(training, ...)`, whose rules are `rarest`.
        """
        sides = []
        for biases, indices, rule in zip(
            (self.user_biases, self.item_biases),
            (training.users, training.items),
            rules,
            strict=True,
        ):
            counts = np.bincount(indices, minlength=len(biases))
            mean = np.average(biases, weights=counts > 0 if rule == "average" else counts)
            sides.append(biases if rule == "rarest" else np.where(counts > 0, biases, mean))
        return BiasModel(self.intercept, *sides)


def fit_offset(ratings: Ratings, kind: OffsetName) -> BiasModel:
    """Fit the middle of the scale (`none`), the mean, or the mean with ridge-regression biases."""
    user_biases, item_biases = np.zeros(ratings.shape[0] + 1), np.zeros(ratings.shape[1] + 1)
    # Centred on the first rating, so that equal ratings leave residuals of exactly 0.
    mean = float(ratings.values[0] + np.mean(ratings.values - ratings.values[0]))
    if kind == "biases":
        residuals = ratings.values - mean
        sides = [
            (indices, biases, np.bincount(indices, minlength=len(biases)))
            for indices, biases in ((ratings.items, item_biases), (ratings.users, user_biases))
        ]
        for indices, biases, counts in sides * _SWEEP_COUNT:
            sums = np.bincount(indices, residuals, len(biases)) + counts * biases
            step = _compute_shrunk_means(sums, counts) - biases
            biases += step
            residuals -= step[indices]
    return BiasModel(ratings.scale.middle if kind == "none" else mean, user_biases, item_biases)


def select_cold_start_rules(
    ratings: Ratings, split: SplitName, seed: int
) -> tuple[ColdStartRule, ColdStartRule]:
    """Return the user rule and the item rule with the least RMSE on a `split` of `ratings`.

    A side with no unknown index in the validation part gets `average`.
    """
    is_held_out = create_test_mask(ratings, split, _VALIDATION_FRACTION, seed, "cold start")
    training, validation = ratings[~is_held_out], ratings[is_held_out]
    has_new_user, has_new_item = _find_cold_starts(training, validation)
    validation = validation[has_new_user | has_new_item]
    if len(training) == 0 or len(validation) == 0:
        return "average", "average"
    model = fit_offset(training, "biases")
    models = [model.replace_cold_start(training, (rule, rule)) for rule in get_args(ColdStartRule)]
    errors = {}
    for (user_rule, users), (item_rule, items) in product(
        zip(get_args(ColdStartRule), models, strict=True), repeat=2
    ):
        candidate = BiasModel(model.intercept, users.user_biases, items.item_biases)
        predictions = candidate.predict(validation.users, validation.items)
        errors[user_rule, item_rule] = compute_rmse(predictions, validation.values)
    return min(errors, key=errors.__getitem__)


def infer_split(training: Ratings, test: Ratings) -> SplitName:
    """Return the split of `training`, `random` or `time`, that most resembles the given one.

    Splits are compared by the fractions of held-out rows with an unknown user and with an unknown
    item. Only the ids of `test` are read, never its values.
    """
    observed = []
    for known_ids, known, ids, indices in (
        (training.user_ids, training.users, test.user_ids, test.users),
        (training.item_ids, training.items, test.item_ids, test.items),
    ):
        counts = np.bincount(known, minlength=len(known_ids) + 1)
        observed.append(np.mean(counts[IdIndex(known_ids).find_all(ids)][indices] == 0))

    def compute_distance(split: SplitName) -> float:
        is_held_out = create_test_mask(training, split, _VALIDATION_FRACTION)
        masks = _find_cold_starts(training[~is_held_out], training[is_held_out])
        fractions = np.sum(masks, axis=1) / max(np.count_nonzero(is_held_out), 1)
        return float(np.abs(fractions - observed).sum())

    return "time" if compute_distance("time") < compute_distance("random") else "random"


def _find_cold_starts(
    training: Ratings, validation: Rounds
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return masks of the validation rows whose user, and whose item, `training` lacks."""
    return (
        np.bincount(training.users, minlength=training.shape[0])[validation.users] == 0,
        np.bincount(training.items, minlength=training.shape[1])[validation.items] == 0,
    )


def _compute_shrunk_means(sums: FloatArray, counts: NDArray[np.intp]) -> FloatArray:
    """Shrink each mean towards a linear trend in log count: rare items are usually rated lower."""
    # The trend is not extrapolated below the lowest positive count.
    popularity = np.log1p(np.maximum(counts, counts[counts > 0].min()))
    reliability = counts / (counts + _PRIOR_RATING_COUNT)
    popularity -= np.average(popularity, weights=reliability)
    covariance = popularity @ (sums / (counts + _PRIOR_RATING_COUNT))
    trend = popularity * covariance / (reliability @ np.square(popularity) + _TREND_RIDGE)
    return (sums + _PRIOR_RATING_COUNT * trend) / (counts + _PRIOR_RATING_COUNT)
