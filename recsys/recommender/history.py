"""The event log of a live recommender, indexed by user and by (user, item) pair."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel_helper, strict_kernel
from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys.ratings.table import Rounds

# Columns of `links`, `numbers`, `users` and `items`, and the entries of `counts` and `extremes`.
_USER, _ITEM, _PREVIOUS_ROW = 0, 1, 2
_VALUE, _TIME = 0, 1
_EVENT_COUNT, _LAST_ROW, _RATING_COUNT = 0, 1, 1
_ROW_COUNT, _REMOVED_COUNT, _LOW_COUNT, _HIGH_COUNT = 0, 1, 2, 3
_LOW, _HIGH = 0, 1

_NO_ROW, _REMOVED = -1, -2
_ANY_ITEM = -1
_MAX_LOAD_FACTOR = 0.7


class _Tables(NamedTuple):
    """The arrays of a `History`.

    Attributes:
        links: For each row its user, its item, and the user's previous row or `_REMOVED`.
        numbers: For each row its value and its time.
        slots: An open-addressing hash table of each pair's latest rated row.
        users: For each user the event count, and the last row if that count is positive.
        items: For each item the event count and the rating count.
        counts: The rows used, the rows removed, and the ratings equal to each extreme.
        extremes: The lowest and the highest rating.
    """

    links: IndexArray
    numbers: FloatArray
    slots: IndexArray
    users: IndexArray
    items: IndexArray
    counts: NDArray[np.int64]
    extremes: FloatArray


class History:
    """Events in the order learned. A NaN value marks an interaction: an event with no rating.

    Each update is one kernel call, so an interrupt cannot leave it half done. A removed event
    keeps its row, so row numbers are stable.

    Args:
        events: The initial events. They may rate a pair repeatedly, as a replay does.
    """

    def __init__(self, events: Rounds) -> None:
        self._tables = _Tables(
            links=np.zeros((0, 3), np.int32),
            numbers=np.zeros((0, 2)),
            slots=np.full(1, _NO_ROW, np.int32),
            users=np.zeros((0, 2), np.int32),
            items=np.zeros((0, 2), np.int32),
            counts=np.zeros(4, np.int64),
            extremes=np.array([np.inf, -np.inf]),
        )
        self.extend(events, np.empty(0), replace_ratings=False)

    def __len__(self) -> int:
        return self.row_count - self.removed_count

    @property
    def row_count(self) -> int:
        """The number of events ever appended."""
        return int(self._tables.counts[_ROW_COUNT])

    @property
    def removed_count(self) -> int:
        """The number of events ever removed or replaced."""
        return int(self._tables.counts[_REMOVED_COUNT])

    @property
    def rating_range(self) -> list[float]:
        """The lowest and the highest rating; `[inf, -inf]` if there is none."""
        return self._tables.extremes.tolist()

    def append(self, user: int, item: int, value: float, time: float) -> None:
        """Append an event. A rating replaces the pair's earlier ratings."""
        while not _append_if_room(*self._tables, user, item, value, time):
            self._reserve_capacity(1, (user + 1, item + 1))

    def extend(self, events: Rounds, clipped: FloatArray, replace_ratings: bool = True) -> None:
        """Append `events`, and clip each entry of `clipped` to the rating range before its row."""
        self._reserve_capacity(len(events), events.extent)
        columns = events.users, events.items, events.values, events.times_or_nan
        _append_all(*self._tables, *columns, clipped, replace_ratings)

    def remove_events(self, user: int, item: int = _ANY_ITEM) -> None:
        """Remove a user's events with `item`, or all of them. Any index is valid."""
        users = self._tables.users
        if user < len(users) and users[user, _EVENT_COUNT]:
            _remove_events(*self._tables, user, item)

    def has_rating(self, user: int, item: int) -> bool:
        """Return whether the pair has a rating. Any index is valid."""
        return _has_rating(self._tables.links, self._tables.slots, user, item)

    def find_rated_pairs(self, events: Rounds) -> NDArray[np.bool_]:
        """Return which `events` are ratings of a pair that already has one."""
        tables = self._tables
        is_rated = _find_rated_pairs(tables.links, tables.slots, events.users, events.items)
        return is_rated & ~np.isnan(events.values)

    def get_events(self, start_row: int = 0) -> Rounds:
        """Return a copy of the events from `start_row` on, without the removed ones."""
        rows = slice(start_row, self.row_count)
        if self.removed_count == 0:
            return self._select_rows(rows)
        is_kept = self._tables.links[rows, _PREVIOUS_ROW] != _REMOVED
        return self._select_rows(start_row + np.flatnonzero(is_kept))

    def get_user_events(self, user: int) -> Rounds:
        """Return a user's events, oldest first. Any index is valid."""
        return self._select_rows(_list_user_rows(self._tables.links, self._tables.users, user))

    def count_user_events(self, user_count: int) -> IndexArray:
        """Return the number of events of each of the first `user_count` users."""
        return ensure_rows(self._tables.users, user_count)[:user_count, _EVENT_COUNT]

    def count_item_events(self, item_count: int) -> IndexArray:
        """Return the number of events of each of the first `item_count` items."""
        return ensure_rows(self._tables.items, item_count)[:item_count, _EVENT_COUNT]

    def count_item_ratings(self, item_count: int) -> IndexArray:
        """Return the number of ratings of each of the first `item_count` items."""
        return ensure_rows(self._tables.items, item_count)[:item_count, _RATING_COUNT]

    def convert_rows_to_indices(self, rows: tuple[int, ...]) -> tuple[int, ...]:
        """Return the position in `get_events()` that corresponds to each row number."""
        removed_rows = np.flatnonzero(self._tables.links[:, _PREVIOUS_ROW] == _REMOVED)
        return tuple(row - int(np.searchsorted(removed_rows, row)) for row in rows)

    def _select_rows(self, rows: slice | NDArray[np.int64]) -> Rounds:
        links, numbers = self._tables.links[rows], self._tables.numbers[rows]
        times = None if np.isnan(numbers[:, _TIME]).all() else numbers[:, _TIME].copy()
        return Rounds(
            links[:, _USER].copy(), links[:, _ITEM].copy(), numbers[:, _VALUE].copy(), times
        )

    def _reserve_capacity(self, event_count: int, shape: tuple[int, int]) -> None:
        tables, row_count = self._tables, self.row_count + event_count
        slots = tables.slots
        if row_count > _MAX_LOAD_FACTOR * len(slots):
            slots = np.full(1 << int(row_count / _MAX_LOAD_FACTOR).bit_length(), _NO_ROW, np.int32)
            _fill_slots(tables.links, tables.numbers, slots, self.row_count)
        self._tables = tables._replace(
            links=ensure_rows(tables.links, row_count),
            numbers=ensure_rows(tables.numbers, row_count),
            slots=slots,
            users=ensure_rows(tables.users, shape[0]),
            items=ensure_rows(tables.items, shape[1]),
        )


@kernel_helper
def _find_slot(links: IndexArray, slots: IndexArray, user: int, item: int) -> int:
    """Return the pair's slot, or the empty slot where it belongs."""
    key = (np.uint64(user) << np.uint64(32) | np.uint64(item)) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ key >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    mask = len(slots) - 1
    slot = np.int64(key >> np.uint64(32)) & mask
    while slots[slot] != _NO_ROW:
        if links[slots[slot], _USER] == user and links[slots[slot], _ITEM] == item:
            break
        slot = (slot + 1) & mask
    return int(slot)


@kernel_helper
def _is_live_row(links: IndexArray, row: int) -> bool:
    return row != _NO_ROW and links[row, _PREVIOUS_ROW] != _REMOVED


@kernel_helper
def _include_rating(counts: NDArray[np.int64], extremes: FloatArray, value: float) -> None:
    if value < extremes[_LOW]:
        extremes[_LOW], counts[_LOW_COUNT] = value, 0
    if value > extremes[_HIGH]:
        extremes[_HIGH], counts[_HIGH_COUNT] = value, 0
    counts[_LOW_COUNT] += value == extremes[_LOW]
    counts[_HIGH_COUNT] += value == extremes[_HIGH]


@kernel_helper
def _unlink_rows(tables: _Tables, user: int, item: int, only_ratings: bool, start_row: int) -> None:
    """Remove matching rows from the user's list, from `start_row` backwards.

    `start_row` is the user's last row or the one before it.
    """
    links, numbers, _, users, items, counts, extremes = tables
    row = start_row
    next_row = _NO_ROW if row == users[user, _LAST_ROW] else users[user, _LAST_ROW]
    while row != _NO_ROW:
        previous_row, value = links[row, _PREVIOUS_ROW], numbers[row, _VALUE]
        is_item = item == _ANY_ITEM or links[row, _ITEM] == item
        if is_item and not (only_ratings and np.isnan(value)):
            if next_row == _NO_ROW:
                users[user, _LAST_ROW] = previous_row
            else:
                links[next_row, _PREVIOUS_ROW] = previous_row
            links[row, _PREVIOUS_ROW] = _REMOVED
            users[user, _EVENT_COUNT] -= 1
            items[links[row, _ITEM], _EVENT_COUNT] -= 1
            items[links[row, _ITEM], _RATING_COUNT] -= not np.isnan(value)
            counts[_REMOVED_COUNT] += 1
            counts[_LOW_COUNT] -= value == extremes[_LOW]
            counts[_HIGH_COUNT] -= value == extremes[_HIGH]
        else:
            next_row = row
        row = previous_row
    if np.isfinite(extremes[_LOW]) and min(counts[_LOW_COUNT], counts[_HIGH_COUNT]) == 0:
        extremes[_LOW], extremes[_HIGH] = np.inf, -np.inf
        for other_row in range(counts[_ROW_COUNT]):
            if links[other_row, _PREVIOUS_ROW] != _REMOVED:
                _include_rating(counts, extremes, numbers[other_row, _VALUE])


@kernel_helper
def _append_row(
    tables: _Tables, user: int, item: int, value: float, time: float, replace_ratings: bool
) -> None:
    links, numbers, slots, users, items, counts, extremes = tables
    row = counts[_ROW_COUNT]
    previous_row = users[user, _LAST_ROW] if users[user, _EVENT_COUNT] else _NO_ROW
    links[row, _USER], links[row, _ITEM], links[row, _PREVIOUS_ROW] = user, item, previous_row
    numbers[row, _VALUE], numbers[row, _TIME] = value, time
    users[user, _LAST_ROW] = row
    users[user, _EVENT_COUNT] += 1
    items[item, _EVENT_COUNT] += 1
    counts[_ROW_COUNT] += 1
    if not np.isnan(value):
        items[item, _RATING_COUNT] += 1
        _include_rating(counts, extremes, value)
        slot = _find_slot(links, slots, user, item)
        if replace_ratings and _is_live_row(links, slots[slot]):
            _unlink_rows(tables, user, item, replace_ratings, previous_row)
        slots[slot] = row


# The kernels take the tables as separate arrays, which Numba dispatches faster than a tuple.
@strict_kernel
def _append_if_room(
    links: IndexArray,
    numbers: FloatArray,
    slots: IndexArray,
    users: IndexArray,
    items: IndexArray,
    counts: NDArray[np.int64],
    extremes: FloatArray,
    user: int,
    item: int,
    value: float,
    time: float,
) -> bool:
    row_capacity = min(len(links), _MAX_LOAD_FACTOR * len(slots))
    if counts[_ROW_COUNT] + 1 > row_capacity or user >= len(users) or item >= len(items):
        return False
    tables = _Tables(links, numbers, slots, users, items, counts, extremes)
    _append_row(tables, user, item, value, time, np.bool_(True))  # type: ignore[arg-type]
    return True


@strict_kernel
def _append_all(
    links: IndexArray,
    numbers: FloatArray,
    slots: IndexArray,
    users: IndexArray,
    items: IndexArray,
    counts: NDArray[np.int64],
    extremes: FloatArray,
    event_users: IndexArray,
    event_items: IndexArray,
    values: FloatArray,
    times: FloatArray,
    clipped: FloatArray,
    replace_ratings: bool,
) -> None:
    tables = _Tables(links, numbers, slots, users, items, counts, extremes)
    for index in range(len(values)):
        if index < len(clipped) and np.isfinite(extremes[_LOW]) and not np.isnan(clipped[index]):
            clipped[index] = min(max(clipped[index], extremes[_LOW]), extremes[_HIGH])
        user, item = np.int64(event_users[index]), np.int64(event_items[index])
        _append_row(tables, int(user), int(item), values[index], times[index], replace_ratings)


@strict_kernel
def _remove_events(
    links: IndexArray,
    numbers: FloatArray,
    slots: IndexArray,
    users: IndexArray,
    items: IndexArray,
    counts: NDArray[np.int64],
    extremes: FloatArray,
    user: int,
    item: int,
) -> None:
    tables = _Tables(links, numbers, slots, users, items, counts, extremes)
    _unlink_rows(tables, user, item, False, users[user, _LAST_ROW])


@strict_kernel
def _fill_slots(links: IndexArray, numbers: FloatArray, slots: IndexArray, row_count: int) -> None:
    for row in range(row_count):
        if links[row, _PREVIOUS_ROW] != _REMOVED and not np.isnan(numbers[row, _VALUE]):
            slots[_find_slot(links, slots, links[row, _USER], links[row, _ITEM])] = row


@strict_kernel
def _has_rating(links: IndexArray, slots: IndexArray, user: int, item: int) -> bool:
    return _is_live_row(links, slots[_find_slot(links, slots, user, item)])


@strict_kernel
def _find_rated_pairs(
    links: IndexArray, slots: IndexArray, users: IndexArray, items: IndexArray
) -> NDArray[np.bool_]:
    is_rated = np.empty(len(users), np.bool_)
    for index in range(len(users)):
        slot = _find_slot(links, slots, users[index], items[index])
        is_rated[index] = _is_live_row(links, slots[slot])
    return is_rated


@strict_kernel
def _list_user_rows(links: IndexArray, users: IndexArray, user: int) -> NDArray[np.int64]:
    rows = np.empty(users[user, _EVENT_COUNT] if user < len(users) else 0, np.int64)
    for index in range(len(rows) - 1, -1, -1):
        is_last = index == len(rows) - 1
        rows[index] = users[user, _LAST_ROW] if is_last else links[rows[index + 1], _PREVIOUS_ROW]
    return rows
