"""Top-N lists on indices, by relevance or by predicted rating."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.recommender.live_model import LiveModel

RankBy = Literal["relevance", "rating"]
_Mask = NDArray[np.bool_]


class Lists(NamedTuple):
    """One list for each user, concatenated. List k has rows `offsets[k]` to `offsets[k + 1]`.

    `predictions` is a clipped result of `LiveModel.predict_columns`.
    """

    items: IndexArray
    predictions: FloatArray
    scores: FloatArray
    offsets: NDArray[np.int64]


def rank_by_relevance(
    model: LiveModel,
    users: IndexArray,
    n: int,
    item_count: int,
    allowed: _Mask | None,
    duplicates: IndexArray,
) -> Lists:
    """Return the ranker's lists. The forecaster predicts only its shortlisted items.

    Args:
        model: The model.
        users: User indices, of shape (lists,).
        n: The maximum length of a list.
        item_count: The size of the catalogue.
        allowed: Which items may be listed, of shape (item_count,). None allows all.
        duplicates: Rows of (group, item) for the items that share a title.
    """
    ranker = model.get_ranker()
    shortlists = ranker.retrieve(users, n, item_count, allowed, duplicates)
    columns = model.predict_columns(shortlists.users, shortlists.items)
    rows, scores, offsets = ranker.rerank(shortlists, model.convert_to_rating_scale(columns[0]), n)
    predictions = model.clip_ratings(columns.take(rows, axis=1))
    return Lists(shortlists.items.take(rows), predictions, scores, offsets)


def rank_by_rating(
    model: LiveModel,
    users: IndexArray,
    n: int,
    item_count: int,
    allowed: _Mask | None,
    duplicates: IndexArray,
) -> Lists:
    """Return lists sorted by predicted rating − σ/√(rating count), with σ a quarter of the scale.

    Subtracting this standard error keeps an item with one high rating from leading a list. The
    arguments are those of `rank_by_relevance`.
    """
    forecaster = model.get_forecaster()
    rating_counts = model.history.count_item_ratings(item_count).clip(min=1)
    standard_errors = forecaster.game.scale.half_width / 2 / np.sqrt(rating_counts)
    groups = np.arange(item_count) + len(duplicates)
    groups[duplicates[:, 1]] = duplicates[:, 0]
    parts = [(np.zeros(0, np.int32), np.zeros(0))]
    for user in users.tolist():
        is_candidate = ~np.isin(groups, groups[model.history.get_user_events(user).items])
        items = np.flatnonzero(is_candidate if allowed is None else is_candidate & allowed)
        ratings = model.clip_ratings(forecaster.predict(np.full_like(items, user), items))
        scores = ratings - standard_errors[items]
        order = np.argsort(-scores, kind="stable")[: n + len(duplicates)]
        first_of_group = np.unique(groups[items[order]], return_index=True)[1]
        rows = order[np.sort(first_of_group)[:n]]
        parts.append((items[rows].astype(np.int32), scores[rows]))
    offsets = np.cumsum([len(part[0]) for part in parts], dtype=np.int64)
    listed_items, scores = map(np.concatenate, zip(*parts, strict=True))
    columns = model.predict_columns(np.repeat(users, np.diff(offsets)), listed_items)
    return Lists(listed_items, model.clip_ratings(columns), scores, offsets)
