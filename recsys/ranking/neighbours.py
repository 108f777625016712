"""Each item's neighbours: the items that users pick just before and after it.

The affinity of item a to item b in channel c is

    Σ like(b's event) · decay_c(distance, time gaps) / √((n_a + offset) (n_b + offset)),

summed over a's occurrences with b nearby in the same user's events. A list keeps the strongest
neighbours, with the square root of each affinity in one byte. It is recomputed from the events
whenever the item's count has grown by a fixed fraction, so the amortised cost is constant.
"""

from typing import Any

import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    clip_vector,
    compute_vector_sqrt,
    load_vector,
    prefetch_vector,
)
from recsys._utils.arrays import Float32Array, IndexArray
from recsys.ranking.layout import (
    CODE_COUNT,
    KEY,
    LENGTH,
    MAX_NEIGHBOURS,
    NORMALIZER,
    START,
    VALUE,
    Tables,
)
from recsys.ranking.simd import add_to_quad, count_vectors, find_threshold, load_quad, pack_bytes
from recsys.ranking.storage import get_gap, get_level, get_stop, reserve_entries

_FORWARD, _BACKWARD = range(2)
_SYMMETRIC_CHANNEL = 3
_PREFETCH_DISTANCE = 4
_ENTRIES_PER_VECTOR = 8


@kernel_helper
def compute_normalizer(count: Any, count_offset: float) -> Any:
    """Return the factor by which affinities to an item with `count` events are multiplied."""
    return 1 / np.sqrt(count + count_offset)


@kernel_helper
def get_retrieval_affinity(word: int) -> int:
    """Return one affinity that combines the forward and symmetric channels, times 255²."""
    root = (word >> 8 & 255) + (word >> 24 & 255)
    return root * root


@kernel_helper
def record_change(tables: Tables, item: int) -> bool:
    """Count a change near an occurrence of `item`, and return whether its list is out of date."""
    model, record = tables.model[0], tables.items[item]
    record.pending_count += 1
    count = min(record.occurrences[LENGTH], 4 * model.max_occurrences)
    return record.pending_count >= 2 * model.refresh_fraction * count


@kernel
def refresh_neighbours(tables: Tables, item: int) -> None:
    """Recompute the item's list from its latest occurrences."""
    model, record = tables.model[0], tables.items[item]
    occurrence_count = min(record.occurrences[LENGTH], model.max_occurrences)
    size = min(2 * model.window * occurrence_count, model.item_count) + VECTOR_WIDTH
    touched, strengths = np.empty(size, np.int32), np.empty(size, np.float32)
    touched_count = _accumulate_windows(tables, item, occurrence_count, touched)
    _store_strongest(tables, item, touched, touched_count, strengths)


@kernel_helper
def _accumulate_windows(tables: Tables, item: int, count: int, touched: IndexArray) -> int:
    """Add the events around the latest `count` occurrences to the accumulators.

    Returns:
        The number of items with a nonzero sum, which are written to `touched`.
    """
    model, users, pool, sums = tables.model[0], tables.users, tables.pool, tables.accumulators
    stop = get_stop(tables.items[item].occurrences)
    touched_count = 0
    for occurrence in range(stop - count, stop):
        ahead = min(occurrence + _PREFETCH_DISTANCE, stop - 1)
        center = users[pool[ahead, KEY]].events[START] + pool[ahead, VALUE]
        for line in range(-3, 4):
            prefetch_vector(pool, center // _ENTRIES_PER_VECTOR + line)

        events = users[pool[occurrence, KEY]].events
        first, last = events[START], get_stop(events) - 1
        # A removal moves the user's later events down, so the position is an upper bound.
        center = min(first + pool[occurrence, VALUE], last)
        while center >= first and pool[center, KEY] != item:
            center -= 1
        if center < first:
            continue
        for direction in (_FORWARD, _BACKWARD):
            step = 1 - 2 * direction
            available = center - first if direction == _BACKWARD else last - center
            weights = load_vector(model.scan_starts, direction)
            index = center
            for _ in range(min(available, model.window)):
                index += step
                other = np.uint32(pool[np.uint64(index), KEY])
                gap = get_gap(pool[np.uint64(index + direction), VALUE])
                weights = weights * load_vector(model.scan_decays, CODE_COUNT * direction + gap)
                touched[np.uint64(touched_count)] = other
                touched_count += sums[other, _SYMMETRIC_CHANNEL] == 0
                like = model.target_weights[get_level(pool[np.uint64(index), VALUE])]
                add_to_quad(sums, 2 * other, weights * like)
    return touched_count


@kernel_helper
def _store_strongest(
    tables: Tables,
    item: int,
    touched: IndexArray,
    touched_count: int,
    strengths: Float32Array,
) -> None:
    """Replace the item's list by the strongest of the `touched` items, and zero their sums."""
    model, record, pool, sums = (
        tables.model[0],
        tables.items[item],
        tables.pool,
        tables.accumulators,
    )
    neighbours = record.neighbours
    for index in range(touched_count):
        other = np.uint32(touched[index])
        directed = np.float32(4) * sums[other, 0] + sums[other, 1] + sums[other, 2]
        strength = directed + np.float32(0.25) * sums[other, _SYMMETRIC_CHANNEL]
        strengths[index] = strength * sums[other, NORMALIZER] * (other != item)
    threshold = np.float32(0)
    if touched_count > MAX_NEIGHBOURS:
        for index in range(touched_count, touched_count + VECTOR_WIDTH):
            strengths[index] = 0
        slack = MAX_NEIGHBOURS // 8
        threshold = np.float32(
            find_threshold(strengths, count_vectors(touched_count), MAX_NEIGHBOURS - slack, slack)
        )

    count = record.occurrences[LENGTH]
    sampling_factor = max(count / model.max_occurrences, 1.0)
    scale = np.float32(255**2 * sampling_factor * sums[item, NORMALIZER])
    neighbours[LENGTH] = 0
    reserve_entries(model, pool, neighbours, min(touched_count, MAX_NEIGHBOURS))
    start, length = neighbours[START], 0
    for index in range(touched_count):
        other = np.uint32(touched[index])
        if strengths[index] > threshold and length < MAX_NEIGHBOURS:
            roots = compute_vector_sqrt(
                load_quad(sums, 2 * other) * (scale * sums[other, NORMALIZER])
            )
            pool[start + length, KEY] = other
            pool[start + length, VALUE] = pack_bytes(clip_vector(roots + 0.5, 255))
            length += 1
        for channel in range(4):
            sums[other, channel] = 0
    neighbours[LENGTH] = length
    record.pending_count = 0
