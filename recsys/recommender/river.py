"""The recommender as a River estimator. Importing this module requires River."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from river.base import Regressor
from river.reco.base import Ranker

from recsys.recommender.recommender import Recommender
from recsys.settings import Options


class RiverRecommender(Ranker, Regressor):
    """A River regressor and `river.reco` ranker.

    The user and the item are features of `x`, as for a regressor, or positional or keyword
    arguments, as for a ranker. A boolean reward stands for the lowest or highest rating.

    Args:
        forecaster: The forecaster that predicts ratings.
        scale: The lowest and highest rating. Default: as for `Recommender`.
        time: The name of the feature that holds the time, if there is one.
        seed: The seed of every random draw.

    Attributes:
        recommender: The underlying `Recommender`.
    """

    def __init__(
        self,
        forecaster: str = "kalman",
        scale: tuple[float, float] | None = None,
        time: str = "timestamp",
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self.forecaster, self.scale, self.time = forecaster, scale, time
        self.recommender = Recommender(forecaster, scale=scale, options=Options(seed=seed))

    def learn_one(self, *arguments: Any, **keywords: Any) -> None:
        """Learn one rating, given as `(x, y)` or as `(user, item, y, x=None)`."""
        features = _merge_arguments(arguments, keywords, ("user", "item", "y", "x"))
        rating: Any = features.get("y")
        if isinstance(rating, bool | np.bool_):
            scale = self.recommender.scale
            rating = scale.high if rating else scale.low
        self.recommender.learn(
            features.get("user"), features.get("item"), rating, features.get(self.time)
        )

    def predict_one(self, *arguments: Any, **keywords: Any) -> float:
        """Return the predicted rating for `(x)` or for `(user, item, x=None)`."""
        features = _merge_arguments(arguments, keywords, ("user", "item", "x"))
        user, item = features.get("user"), features.get("item")
        return self.recommender.predict(user, item, features.get(self.time)).rating

    def rank(self, user: Hashable, items: Iterable[Hashable], x: Any = None) -> list[Hashable]:
        """Return all of `items` by decreasing relevance to `user`. Unknown items come last."""
        candidates = sorted(items, key=str)  # A set's order differs between processes.
        scores = np.asarray(self.recommender.score_items(user, candidates))
        return [candidates[index] for index in np.argsort(-scores, kind="stable")]


def _merge_arguments(
    arguments: tuple[Any, ...], keywords: dict[str, Any], ranker_names: tuple[str, ...]
) -> dict[str, Any]:
    """Return the features of `x` together with all arguments by name."""
    is_regressor_call = bool(arguments) and isinstance(arguments[0], Mapping | None)
    named = dict(zip(("x", "y") if is_regressor_call else ranker_names, arguments, strict=False))
    named |= keywords
    return {**(named.get("x") or {}), **named}
