"""The ranking model's interface, on user and item indices."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.state import State, Stateful
from recsys.errors import InputError
from recsys.ranking import learning, queries, removal
from recsys.ranking.embeddings import is_solve_due, recompute_embeddings, solve_embeddings
from recsys.ranking.hyperparameters import Hyperparameters
from recsys.ranking.layout import CAPACITY, MAX_NEIGHBOURS
from recsys.ranking.queries import Mask, Offsets
from recsys.ranking.tables import (
    clear_unused_items,
    create_tables,
    export_state,
    grow_tables,
    import_state,
)
from recsys.ratings.scale import Scale

_HYPERPARAMETERS = Hyperparameters()
_ALL_ALLOWED = np.zeros(0, bool)
_NO_DUPLICATES = np.zeros((0, 2), np.int32)
_MAX_INDEX = np.iinfo(np.int32).max - 1
_MAX_CHUNK_SIZE = 2**18
# In a model of up to this many events, the embeddings could reveal a removed user's items.
_MAX_EVENTS_TO_RECOMPUTE = 200_000


class Shortlists(NamedTuple):
    """The items that need a predicted rating, one row each, grouped by list.

    Attributes:
        users: The user of each row, of shape (rows,).
        items: The item of each row, of shape (rows,).
        scores: The relevance before the predicted rating enters, of shape (rows,).
        offsets: List k has rows `offsets[k]` to `offsets[k + 1]`. Shape (lists + 1,).
    """

    users: IndexArray
    items: IndexArray
    scores: FloatArray
    offsets: Offsets


class Ranker(Stateful):
    """An online model of which items a user will pick next and like.

    A linear score on popularity, item neighbours, embeddings and an item-to-item regression
    retrieves candidates from all items. A small network scores the candidates, and the best are
    adjusted by their predicted ratings, which the caller supplies between `retrieve` and `rerank`.
    See docs/ranking.md.

    Results do not depend on how the events are split into calls, or on saving and restoring in
    between. Any number of threads may read at once, while none learns or removes.

    Args:
        scale: The scale of the ratings and of the predicted ratings.
        seed: The seed of the initial weights and of the sampling.

    Example:
        >>> ranker = Ranker(Scale(1, 5))
        >>> for user, item in [(0, 0), (0, 1), (1, 2), (2, 0)]:
        ...     ranker.learn_one(user, item, 5.0)
        >>> shortlists = ranker.retrieve(np.array([2], np.int32), n=2, item_count=3)
        >>> rows, _, _ = ranker.rerank(shortlists, np.full(2, 4.0), n=2)
        >>> shortlists.items[rows].tolist()
        [1, 2]
    """

    def __init__(self, scale: Scale, seed: int = 0) -> None:
        self.scale = scale
        self.seed = seed
        self._tables = create_tables(scale, seed, _HYPERPARAMETERS)
        self._event = np.empty((1, 4))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scale, self.seed), self.state()

    def __setstate__(self, state: State) -> None:
        self.restore(state)

    def state(self) -> State:
        return export_state(self._tables)

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._tables = import_state(create_tables(self.scale, self.seed, _HYPERPARAMETERS), state)

    @property
    def event_count(self) -> int:
        """The number of events that were learned and not removed."""
        return int(self._tables.model[0]["event_count"])

    def learn(
        self,
        users: IndexArray,
        items: IndexArray,
        ratings: FloatArray,
        times: FloatArray | None = None,
    ) -> None:
        """Learn events in order. A pair may be repeated.

        Args:
            users: User indices, of shape (events,).
            items: Item indices, of shape (events,).
            ratings: The ratings, of shape (events,). NaN is an event without a rating.
            times: Seconds since 1970, of shape (events,). NaN is an unknown time.

        Raises:
            InputError: The shapes differ, or an index is negative. Nothing is learned.
        """
        columns = (
            users,
            items,
            ratings,
            np.broadcast_to(np.nan, len(users)) if times is None else times,
        )
        if len(shapes := {column.shape for column in columns}) > 1:
            raise InputError(f"expected users, items, ratings and times of one shape; got {shapes}")
        if len(users) == 0:
            return
        _validate_indices(int(users.min()), int(items.min()))
        self._grow(int(users.max()), int(items.max()))
        for start in range(0, len(users), _MAX_CHUNK_SIZE):
            chunk = [column[start : start + _MAX_CHUNK_SIZE] for column in columns]
            self._learn_rows(np.stack(chunk, axis=1, dtype=np.float64))

    def learn_one(self, user: int, item: int, rating: float, time: float | None = None) -> None:
        """Learn one event, as `learn` does."""
        self._event[0] = user, item, rating, math.nan if time is None else time
        if not learning.learn_events(*self._tables, self._event):
            self._learn_rows(self._event)

    def remove_event(self, user: int, item: int, *, rated_only: bool = False) -> None:
        """Remove the user's events with this item, or only those with a rating, if any exist."""
        _validate_indices(user, item)
        self._remove(user, item, rated_only)

    def remove_user(self, user: int) -> None:
        """Remove the user's events, if any exist, from the histories, counts and neighbours."""
        _validate_indices(user, 0)
        if (
            self._remove(user, removal.ALL_ITEMS, False)
            and self.event_count <= _MAX_EVENTS_TO_RECOMPUTE
        ):
            recompute_embeddings(self._tables, self.seed)

    def retrieve(
        self,
        users: IndexArray,
        n: int,
        item_count: int,
        allowed: Mask | None = None,
        duplicates: IndexArray | None = None,
    ) -> Shortlists:
        """Return each user's shortlist for a list of `n` items, without the user's own items.

        Args:
            users: User indices, of shape (lists,). A user without events gets popular items.
            n: The length of the final lists.
            item_count: The size of the catalogue. Items without events rank last.
            allowed: Whether each item may be listed, of shape (item_count,). Default: all.
            duplicates: Rows of (group, item), sorted by group. At most one item of a group is
                listed, and none if the user has an event with one.

        Raises:
            InputError: `n` is negative, or `allowed` or `duplicates` does not fit `item_count`.
        """
        _validate_length(n)
        fields = queries.retrieve_shortlists(
            *self._tables,
            users,
            min(n + _HYPERPARAMETERS.rating_window - 1, item_count),
            item_count,
            _ALL_ALLOWED if allowed is None else allowed,
            _NO_DUPLICATES if duplicates is None else duplicates,
        )
        return Shortlists(*fields)

    def rerank(
        self, shortlists: Shortlists, predictions: FloatArray, n: int
    ) -> tuple[Offsets, FloatArray, Offsets]:
        """Select the final lists. A shorter list is a prefix of a longer one.

        Args:
            shortlists: The result of `retrieve` for the same `n`.
            predictions: The predicted rating of each row of `shortlists`, of shape (rows,).
            n: The maximum length of a list.

        Returns:
            The selected rows of `shortlists`, list by list and best first; their scores, which
            never increase within a list; and the offsets of the lists in those two arrays.
        """
        return queries.rerank_shortlists(
            shortlists.scores,
            predictions,
            self.scale.middle,
            _HYPERPARAMETERS.rating_weight / self.scale.half_width,
            shortlists.offsets,
            _HYPERPARAMETERS.rating_window,
            min(n, len(predictions)),
        )

    def score_items(self, user: int, items: IndexArray, predictions: FloatArray) -> FloatArray:
        """Return the relevance of each of `items`, the user's own included.

        One unit of relevance is a factor of about 2 in the odds of being picked and liked.

        Args:
            user: The user's index.
            items: Item indices, of shape (items,).
            predictions: The user's predicted rating of each item, of shape (items,).
        """
        _validate_indices(user, int(items.min(initial=0)))
        scores = queries.score_items(self._tables, user, items)
        slope = _HYPERPARAMETERS.rating_weight / self.scale.half_width
        return scores + slope * (predictions - self.scale.middle)

    def find_similar_items(
        self, item: int, n: int, allowed: Mask | None = None
    ) -> tuple[IndexArray, FloatArray]:
        """Return up to `n` other items and their similarities in (0, 1], most similar first.

        Items are similar if the same users pick them, close together, and rate them alike.
        `allowed` is as in `retrieve`.
        """
        _validate_indices(0, item)
        _validate_length(n)
        mask = _ALL_ALLOWED if allowed is None else allowed
        return queries.find_similar_items(*self._tables, item, min(n, _MAX_INDEX), mask)

    def explain(self, user: int, item: int, n: int) -> tuple[IndexArray, FloatArray]:
        """Return up to `n` of the user's items and their positive contributions, largest first.

        The personal terms of the retrieval score of `item` are divided among the user's items, in
        proportion to each one's part of the sum inside the term.
        """
        _validate_indices(user, item)
        _validate_length(n)
        event_items, event_contributions = queries.compute_contributions(self._tables, user, item)
        items, inverse = np.unique(event_items, return_inverse=True)
        contributions = np.bincount(inverse, event_contributions) * (items != item)
        best = np.argsort(-contributions, kind="stable")[: min(n, int((contributions > 0).sum()))]
        return items[best], contributions[best].astype(np.float64)

    def _learn_rows(self, events: FloatArray) -> None:
        """Learn rows of (user, item, rating, time), and do what the kernel stops for."""
        while len(events := events[learning.learn_events(*self._tables, events) :]):
            user, item = int(events[0, 0]), int(events[0, 1])
            self._grow(user, item)
            if is_solve_due(self._tables.model[0]):
                solve_embeddings(self._tables, self.seed)

    def _grow(self, user: int, item: int) -> None:
        """Make room for one event of `user` with `item`."""
        _validate_indices(user, item)
        tables = grow_tables(self._tables, user + 1, item + 1, 0)
        entry_count = learning.count_required_entries(
            int(tables.users[user]["events"][CAPACITY]),
            int(tables.items[item]["occurrences"][CAPACITY]),
        )
        self._tables = grow_tables(tables, 0, 0, entry_count)

    def _remove(self, user: int, item: int, rated_only: bool) -> bool:
        stale_items, removed_count = removal.remove_events(*self._tables, user, item, rated_only)
        if len(stale_items):
            stale_items = np.unique(stale_items)
            self._tables = grow_tables(self._tables, 0, 0, len(stale_items) * MAX_NEIGHBOURS)
            removal.refresh_items(*self._tables, stale_items)
            clear_unused_items(self._tables, stale_items)
        return removed_count > 0


def _validate_indices(user: int, item: int) -> None:
    if not (0 <= user <= _MAX_INDEX and 0 <= item <= _MAX_INDEX):
        raise InputError(f"expected indices from 0 to {_MAX_INDEX}; got user={user}, item={item}")


def _validate_length(n: int) -> None:
    if n < 0:
        raise InputError(f"expected a list length of 0 or more; got n={n}")
