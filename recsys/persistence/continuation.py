"""Overlap detection: which ratings of a file a saved model has already learned."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray
from recsys.persistence.model import Model, convert_indices
from recsys.ratings.ids import IdIndex
from recsys.ratings.table import Ratings, Rounds

_Mask = NDArray[np.bool_]
_Keys = NDArray[np.uint64]

# An edited copy of a replayed file lacks at most one row or this fraction of it.
_MAX_MISSING_FRACTION = 0.01
_MIN_EDITED_COPY_ROWS = 3
# Any other overlap needs this many equal rows, which are this fraction of the repeated cells.
_MIN_PARTIAL_OVERLAP_ROWS = 20
_MIN_VALUE_AGREEMENT = 0.8
_MAX_TIME_ZONE_SECONDS = 14 * 3600


def extend_history(model: Model, offered: Ratings) -> Ratings:
    """Return the model's history followed by the `offered` events that it has not learned.

    An event is learned if the history has one with its user, item, value and time. Equality
    without the time can be chance, so it counts only where the overlap as a whole is a copy:
    see `_find_copied_rows`. Each event is hashed a fixed number of times.

    Raises:
        InputError: A rating is outside the model's scale.
    """
    history = model.history
    history.scale.validate_ratings(offered.select_rated().values)
    user_ids, item_ids = IdIndex(history.user_ids), IdIndex(history.item_ids)
    events = _reindex_events(offered, user_ids, item_ids)
    new_events = events[~_find_learned_rows(events, history, model.file_ends)]
    times = np.concatenate([history.times_or_nan, new_events.times_or_nan])
    return replace(
        offered,
        users=np.concatenate([history.users, new_events.users]),
        items=np.concatenate([history.items, new_events.items]),
        values=np.concatenate([history.values, new_events.values]),
        times=None if history.times is None and offered.times is None else times,
        user_ids=user_ids.ids,
        item_ids=item_ids.ids,
        scale=history.scale,
        titles={**history.titles, **offered.titles},
        genres={**history.genres, **offered.genres},
        notices=(),
    )


def count_missing_events(events: Ratings, history: Ratings) -> int:
    """Return how many `events` have no counterpart in `history` with their ids and value."""
    user_ids, item_ids = IdIndex(history.user_ids), IdIndex(history.item_ids)
    keys = _hash_events(_reindex_events(events, user_ids, item_ids))
    return int(np.count_nonzero(_match_rows(keys, _hash_events(history)) < 0))


def _reindex_events(events: Ratings, user_ids: IdIndex, item_ids: IdIndex) -> Rounds:
    """Return `events` in the numbering of `user_ids` and `item_ids`, which gain the new ids."""
    users = convert_indices(events.users, events.user_ids, partial(map, user_ids.add))
    items = convert_indices(events.items, events.item_ids, partial(map, item_ids.add))
    return Rounds(users, items, events.values, events.times)


def _find_learned_rows(events: Rounds, history: Rounds, file_ends: Sequence[int]) -> _Mask:
    is_learned, is_unmatched = np.zeros(len(events), bool), np.ones(len(history), bool)
    if events.times is not None and history.times is not None:
        matches = _match_rows(*(_hash_events(side, side.times) for side in (events, history)))
        is_learned = (matches >= 0) & ~np.isnan(events.times)
        is_unmatched[matches[is_learned]] = False
    if is_unmatched.any() and not is_learned.all():
        boundaries = sorted({0, *file_ends, len(history)})
        boundaries = np.append(0, np.cumsum(is_unmatched))[boundaries].tolist()
        is_copy = _find_copied_rows(events[~is_learned], history[is_unmatched], boundaries)
        is_learned[~is_learned] = is_copy
    return is_learned


def _find_copied_rows(events: Rounds, history: Rounds, file_boundaries: Sequence[int]) -> _Mask:
    """Return which `events` are copies of rows of `history`, with missing or changed times.

    They are if they hold all or nearly all of one replayed file, or if far more of them match
    than repeated ratings would explain.
    """
    keys, history_keys = _hash_events(events), _hash_events(history)
    matches = _match_rows(keys, history_keys)
    if not _is_overlap_significant(events, history, history_keys, int((matches >= 0).sum())):
        rows = np.flatnonzero(_find_contained_files(keys, history_keys, file_boundaries))
        matches = np.append(rows, -1)[_match_rows(keys, history_keys[rows])]
    is_copy = matches >= 0
    shifts = events.times_or_nan[is_copy] - history.times_or_nan[matches[is_copy]]
    has_times = ~np.isnan(shifts)
    if has_times.any():
        times = events.times_or_nan[is_copy][has_times]
        if not _is_time_change(times, shifts[has_times], np.nanmax(history.times_or_nan)):
            is_copy[is_copy] = ~has_times
    return is_copy


def _is_overlap_significant(
    events: Rounds, history: Rounds, history_keys: _Keys, match_count: int
) -> bool:
    if match_count < _MIN_PARTIAL_OVERLAP_ROWS:
        return False
    cells = [_hash_columns(side.users, side.items) for side in (events, history)]
    repeated_cell_count = np.count_nonzero(_match_rows(*cells) >= 0)
    # The rate of repeats late in the history estimates how often a new event matches by chance.
    chance_rate = pd.Series(history_keys).duplicated().to_numpy()[len(history) // 2 :].mean()
    return bool(
        match_count >= _MIN_VALUE_AGREEMENT * repeated_cell_count
        and match_count > 3 * chance_rate * len(events)
    )


def _find_contained_files(keys: _Keys, history_keys: _Keys, boundaries: Sequence[int]) -> _Mask:
    """Return which history rows belong to a replayed file that `keys` hold all or nearly all of."""
    codes, distinct_keys = pd.factorize(np.concatenate([history_keys, keys]))
    available_counts = np.bincount(codes[len(history_keys) :], minlength=len(distinct_keys))
    is_contained = np.zeros(len(history_keys), bool)
    for start, stop in pairwise(boundaries):
        file_codes, counts = np.unique(codes[start:stop], return_counts=True)
        counts = np.minimum(counts, available_counts[file_codes])
        missing_count = stop - start - counts.sum()
        if missing_count == 0 or (
            missing_count <= max(1, _MAX_MISSING_FRACTION * (stop - start))
            and counts.sum() >= _MIN_EDITED_COPY_ROWS
        ):
            is_contained[start:stop] = True
            available_counts[file_codes] -= counts
    return is_contained


def _is_time_change(times: FloatArray, shifts: FloatArray, last_learned_time: float) -> bool:
    """Return whether equal ratings at other `times` are the learned ones, and not later repeats."""
    if len(times) < _MIN_EDITED_COPY_ROWS:
        return False
    shift = np.sort(shifts)[len(shifts) // 2]
    is_zone_change = abs(shift) <= _MAX_TIME_ZONE_SECONDS and np.mean(shifts == shift) >= 0.5
    return bool(is_zone_change or np.median(times) <= last_learned_time)


def _hash_events(events: Rounds, times: FloatArray | None = None) -> _Keys:
    # Equal values must have equal bits: adding 0 turns −0 into 0, and NaN has many encodings.
    values = np.nan_to_num(events.values + 0.0, nan=np.inf)
    return _hash_columns(events.users, events.items, values, *([] if times is None else [times]))


def _hash_columns(*columns: NDArray[Any]) -> _Keys:
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return np.asarray(pd.util.hash_pandas_object(frame, index=False), np.uint64)


def _match_rows(keys: _Keys, other_keys: _Keys) -> NDArray[np.intp]:
    """Return the row of `other_keys` for each key, or −1. The k-th repeat matches the k-th."""

    def number_repeats(hashes: _Keys) -> _Keys:
        series = pd.Series(hashes)
        if series.is_unique:
            return hashes
        return np.add(hashes, series.groupby(hashes, sort=False).cumcount().to_numpy(np.uint64))

    return pd.Index(number_repeats(other_keys)).get_indexer(pd.Index(number_repeats(keys)))
