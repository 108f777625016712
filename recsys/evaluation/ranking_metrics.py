"""Top-N accuracy: nDCG, recall and catalogue coverage, held out and prequential."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.random import create_keyed_generator
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.forecasters.base import Forecaster
from recsys.forecasters.registry import ForecasterLike, make_forecaster
from recsys.game import Game
from recsys.ranking.ranker import Ranker
from recsys.ratings.table import Ratings, Rounds

ListFunction = Callable[[IndexArray, int], IndexArray]
"""Maps users of shape (users,) and n to item lists of shape (users, n), padded with −1."""

_LEARNING_CHUNK_SIZE = 100_000


@dataclass(frozen=True)
class RankingMetrics:
    """The accuracy of a set of top-n lists.

    Attributes:
        ndcg: The mean of DCG / ideal DCG. A relevant item at rank r gains 1 / log2(r + 1), and the
            ideal list starts with min(n, relevant) relevant items.
        recall: The mean fraction of a list's relevant items that it contains.
        coverage: The fraction of the catalogue that is in at least one list.
        list_count: The number of lists that were scored.
    """

    ndcg: float
    recall: float
    coverage: float
    list_count: int


def compute_ranking_metrics(
    lists: IndexArray, relevant_rows: IndexArray, relevant_items: IndexArray, catalogue_size: int
) -> RankingMetrics:
    """Score lists against their relevant items. A list with no relevant item is skipped.

    Args:
        lists: Distinct items in each row, best first, padded with −1. Shape (lists, n).
        relevant_rows: For each relevant pair, its row of `lists`. Shape (pairs,).
        relevant_items: For each relevant pair, its item. Repeated pairs count once.
        catalogue_size: The number of items that could be listed.

    Raises:
        InputError: There is no relevant pair.
    """
    if len(relevant_rows) == 0:
        raise InputError("expected at least one relevant pair; got 0")
    pairs = np.unique(relevant_rows.astype(np.int64) << 32 | relevant_items)
    rows, relevant_counts = np.unique(pairs >> 32, return_counts=True)
    lists = lists[rows]
    hits = np.isin(rows[:, None] << 32 | lists, pairs)
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    ideal_gains = np.cumsum(discounts)[np.minimum(relevant_counts, len(discounts)) - 1]
    return RankingMetrics(
        ndcg=float(np.mean(hits @ discounts / ideal_gains)),
        recall=float(np.mean(hits.sum(axis=1) / relevant_counts)),
        coverage=len(np.unique(lists[lists >= 0])) / max(catalogue_size, 1),
        list_count=len(rows),
    )


def find_relevant_events(events: Ratings) -> NDArray[np.bool_]:
    """Return whether each event has no rating (NaN) or one in the top quarter of the scale."""
    return ~(events.scale.to_unit(events.values) < 0.5 - 1e-9)


def score_lists(
    create_lists: ListFunction, train: Ratings, test: Ratings, n: int = 10
) -> RankingMetrics:
    """Score any model's lists for the users who have a relevant event in `test`.

    A test event whose (user, item) pair is also in `train` is ignored: no list may contain it.

    Raises:
        InputError: `n` is not positive, or `test` has no relevant event.
    """
    require_positive("n", n)
    is_new = ~np.isin(test.pack_pairs(), train.pack_pairs())
    relevant = test[find_relevant_events(test) & is_new]
    _require_relevant_events(len(relevant), test)
    users, rows = np.unique(relevant.users, return_inverse=True)
    catalogue_size = int(np.count_nonzero(np.bincount(train.items)))
    lists = create_lists(users, n)
    return compute_ranking_metrics(lists, rows.astype(np.int32), relevant.items, catalogue_size)


def evaluate_ranking(
    train: Ratings,
    test: Ratings,
    *,
    n: int = 10,
    forecaster: ForecasterLike | Forecaster = "kalman",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, RankingMetrics]:
    """Learn `train` in one pass, then score one list for each user of `test`.

    A list ranks all items of `train` but the user's own. The relevant items are the user's test
    events in the top quarter of the scale, or without a rating.

    Args:
        train: The training events. A NaN value is an event without a rating.
        test: The held-out events, with the indices and the scale of `train`.
        n: The length of a list.
        forecaster: The source of predicted ratings. An instance must have learned `train`.
        seed: The ranker's seed.
        progress: Receives the fraction of `train` that is learned.

    Returns:
        The metrics of "recommender" and of "popularity", which lists the most liked items.

    Raises:
        InputError: `n` is not positive, or `test` has no relevant event.
    """
    require_positive("n", n)
    _require_relevant_events(int(find_relevant_events(test).sum()), test)
    models = _OnlineModels(train, forecaster, seed)
    for start in range(0, len(train), _LEARNING_CHUNK_SIZE):
        progress("ranking", start / len(train))
        models.learn(train[start : start + _LEARNING_CHUNK_SIZE])
    progress("ranking", 1.0)
    return {
        "recommender": score_lists(models.create_lists, train, test, n),
        "popularity": score_lists(create_popularity_model(train), train, test, n),
    }


def evaluate_prequential_ranking(
    events: Ratings,
    *,
    n: int = 10,
    sample_size: int = 2000,
    forecaster: ForecasterLike = "kalman",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, RankingMetrics]:
    """Replay `events`, and score a list just before each of a random sample of them is learned.

    The sample is drawn from the relevant events that are the first of their (user, item) pair. A
    list has that event's item as its only relevant item, so recall is the hit rate. No model sees
    any later event.

    Args:
        events: The stream. A NaN value is an event without a rating.
        n: The length of a list.
        sample_size: The maximum number of events to rank.
        forecaster: The source of predicted ratings.
        seed: The seed of the sample and of the ranker.
        progress: Receives the fraction of `events` that is learned.

    Returns:
        The metrics of "recommender" and of "popularity", which lists the most liked items so far.

    Raises:
        InputError: `n` or `sample_size` is not positive, or no event is relevant.
    """
    require_positive("n", n)
    require_positive("sample_size", sample_size)
    is_relevant = find_relevant_events(events)
    first_events = np.unique(events.pack_pairs(), return_index=True)[1]
    eligible = first_events[is_relevant[first_events]]
    _require_relevant_events(len(eligible), events)
    generator = create_keyed_generator(seed, "prequential ranking")
    sample = np.sort(generator.choice(eligible, min(sample_size, len(eligible)), replace=False))

    models = _OnlineModels(events, forecaster, seed)
    like_counts = np.zeros(events.shape[1])
    by_user, user_offsets = _group_by_user(events)
    lists = np.empty((2, len(sample), n), np.int32)
    start = 0
    for row, index in enumerate(sample):
        progress("prequential ranking", index / len(events))
        models.learn(events[start:index])
        np.add.at(like_counts, events.items[start:index], is_relevant[start:index])
        user, start = events.users[index], index
        own_events = by_user[user_offsets[user] : user_offsets[user + 1]]
        own_items = events.items[own_events[own_events < index]]
        chart = _sort_by_popularity(like_counts, models.is_known, n + len(own_items))
        lists[0, row] = models.create_lists(events.users[index : index + 1], n)[0]
        lists[1, row] = _exclude_items(chart, own_items, n)
    progress("prequential ranking", 1.0)
    rows, catalogue_size = np.arange(len(sample), dtype=np.int32), len(np.unique(events.items))
    return {
        name: compute_ranking_metrics(model_lists, rows, events.items[sample], catalogue_size)
        for name, model_lists in zip(("recommender", "popularity"), lists, strict=True)
    }


def create_popularity_model(train: Ratings) -> ListFunction:
    """Return the baseline that lists the items with the most relevant events in `train`."""
    like_counts = np.bincount(train.items, find_relevant_events(train)).astype(np.float64)
    chart = _sort_by_popularity(like_counts, np.bincount(train.items) > 0, len(like_counts))
    by_user, offsets = _group_by_user(train)

    def create_lists(users: IndexArray, n: int) -> IndexArray:
        own_events = (by_user[offsets[user] : offsets[user + 1]] for user in users)
        return np.array([_exclude_items(chart, train.items[rows], n) for rows in own_events])

    return create_lists


class _OnlineModels:
    """A ranker and the forecaster that supplies its predicted ratings."""

    def __init__(self, events: Ratings, forecaster: ForecasterLike | Forecaster, seed: int) -> None:
        self.ranker = Ranker(events.scale, seed)
        self.is_known = np.zeros(events.shape[1], bool)
        self._trains_forecaster = not isinstance(forecaster, Forecaster)
        if not isinstance(forecaster, Forecaster):
            forecaster = make_forecaster(forecaster, Game.of(events))
        self._forecaster = forecaster

    def learn(self, events: Rounds) -> None:
        self.ranker.learn(events.users, events.items, events.values, events.times)
        self.is_known[events.items] = True
        if self._trains_forecaster:
            self._forecaster.observe(events[~np.isnan(events.values)])

    def create_lists(self, users: IndexArray, n: int) -> IndexArray:
        shortlists = self.ranker.retrieve(users, n, len(self.is_known), self.is_known)
        predictions = self._forecaster.predict(shortlists.users, shortlists.items)
        rows, _, offsets = self.ranker.rerank(shortlists, predictions, n)
        lists = np.full((len(users), n), -1, np.int32)
        lists[np.arange(n) < np.diff(offsets)[:, None]] = shortlists.items[rows]
        return lists


def _group_by_user(events: Ratings) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the event indices sorted by user, and each user's offset into them."""
    counts = np.bincount(events.users, minlength=events.shape[0])
    return np.argsort(events.users, kind="stable"), np.concatenate([[0], np.cumsum(counts)])


def _sort_by_popularity(
    like_counts: FloatArray, is_known: NDArray[np.bool_], count: int
) -> NDArray[np.intp]:
    """Return the `count` most liked of the known items. Ties go to the lower index."""
    items = np.flatnonzero(is_known)
    keys = items - like_counts[items] * len(like_counts)
    if count < len(items):
        leading = np.argpartition(keys, count)[:count]
        items, keys = items[leading], keys[leading]
    return items[np.argsort(keys)]


def _exclude_items(chart: NDArray[np.intp], excluded: IndexArray, n: int) -> IndexArray:
    """Return the first `n` items of `chart` that are not in `excluded`, padded with −1."""
    leading = chart[: n + len(excluded)]
    leading = leading[~np.isin(leading, excluded)][:n]
    items = np.full(n, -1, np.int32)
    items[: len(leading)] = leading
    return items


def _require_relevant_events(count: int, events: Ratings) -> None:
    if count == 0:
        raise InputError(
            f"cannot score lists: none of the {len(events):,} events to rank is a new item for its "
            f"user with no rating or a rating in the top quarter of the scale ({events.scale})"
        )
