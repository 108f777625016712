"""The kernels that remove events."""

import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._utils.arrays import Float32Array, IndexArray
from recsys.ranking.layout import (
    KEY,
    LENGTH,
    START,
    UNKNOWN_GAP,
    UNRATED_LEVEL,
    VALUE,
    RecordArray,
    Tables,
    convert_index,
)
from recsys.ranking.learning import update_statistics
from recsys.ranking.neighbours import record_change, refresh_neighbours
from recsys.ranking.storage import (
    copy_entry,
    get_gap,
    get_level,
    get_stop,
    get_tick,
    pack_attributes,
)

ALL_ITEMS = -1
# One event is recognisable in the neighbour list of an item with at most this many events.
_MAX_RARE_COUNT = 32


@kernel
def remove_events(
    models: RecordArray,
    users: RecordArray,
    items: RecordArray,
    blocks: Float32Array,
    accumulators: Float32Array,
    pool: IndexArray,
    user: int,
    item: int,
    rated_only: bool,
) -> tuple[IndexArray, int]:
    """Remove the user's events with `item`, or with `ALL_ITEMS`.

    Returns:
        The items whose neighbours must now be recomputed, possibly repeated, and the number of
        events removed.
    """
    tables, model = Tables(models, users, items, blocks, accumulators, pool), models[0]
    record = users[min(user, model.user_count)]
    start, stop = record.events[START], get_stop(record.events)
    stale_items, stale_count = np.empty(stop - start, np.int32), 0
    unvisited = stop  # The events from this index on have been checked for staleness.
    for index in range(stop - 1, start - 1, -1):
        event_item, attributes = convert_index(pool[index, KEY]), pool[index, VALUE]
        if item not in (ALL_ITEMS, event_item) or (
            rated_only and get_level(attributes) == UNRATED_LEVEL
        ):
            continue
        unvisited = min(unvisited, index + model.window + 1)
        while unvisited > max(start, index - model.window):
            unvisited -= 1
            other = convert_index(pool[unvisited, KEY])
            is_rare = tables.items[other].occurrences[LENGTH] <= _MAX_RARE_COUNT
            if record_change(tables, other) or is_rare or item in (ALL_ITEMS, other):
                stale_items[stale_count], stale_count = other, stale_count + 1
        _remove_occurrence(tables, user, event_item, index - start)
        update_statistics(tables, event_item, attributes, -1.0)
        if index + 1 < stop:
            later = pool[index + 1, VALUE]
            gap = max(get_gap(attributes), get_gap(later)) if index > start else UNKNOWN_GAP
            pool[index + 1, VALUE] = pack_attributes(get_level(later), gap, get_tick(later))
        else:
            record.last_time = np.nan
        stop -= 1
        for target in range(index, stop):
            copy_entry(pool, target + 1, target)
    removed_count = get_stop(record.events) - stop
    record.events[LENGTH] -= removed_count
    return stale_items[:stale_count], removed_count


@kernel_helper
def _remove_occurrence(tables: Tables, user: int, item: int, position: int) -> None:
    """Remove the user's earliest occurrence whose recorded position is at least `position`."""
    pool, occurrences = tables.pool, tables.items[item].occurrences
    stop = get_stop(occurrences)
    for index in range(occurrences[START], stop):
        if pool[index, KEY] == user and pool[index, VALUE] >= position:
            for target in range(index, stop - 1):
                copy_entry(pool, target + 1, target)
            occurrences[LENGTH] -= 1
            return


@kernel
def refresh_items(
    models: RecordArray,
    users: RecordArray,
    items: RecordArray,
    blocks: Float32Array,
    accumulators: Float32Array,
    pool: IndexArray,
    stale_items: IndexArray,
) -> None:
    """Recompute the neighbours of `stale_items`. The pool must have room for a full list each."""
    tables = Tables(models, users, items, blocks, accumulators, pool)
    for item in stale_items:
        refresh_neighbours(tables, convert_index(item))
