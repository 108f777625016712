"""Growable lists in one pool, and the encoding of an event."""

import math

from recsys._jit.compile import kernel, kernel_helper
from recsys._utils.arrays import IndexArray
from recsys.ranking.layout import (
    CAPACITY,
    KEY,
    LENGTH,
    LIKED_LEVEL,
    START,
    TICK_MASK,
    TICK_ROUNDS,
    TOP_LEVEL,
    UNKNOWN_GAP,
    UNRATED_LEVEL,
    VALUE,
    Record,
    Segment,
)

MIN_CAPACITY = 4
# After this many ratings, the highest of them replaces the top of the stated scale.
_MIN_RATINGS_FOR_OBSERVED_SCALE = 200


@kernel_helper
def reserve_entries(model: Record, pool: IndexArray, segment: Segment, length: int) -> None:
    """Give `segment` a capacity of at least `length`, which the pool must have room for.

    Capacities are powers of two. A released range joins the free list of its capacity.
    """
    if length <= segment[CAPACITY]:
        return
    size_class = _get_size_class(length)
    start = model.free_lists[size_class]
    if start:
        model.free_lists[size_class] = pool[start, KEY] * MIN_CAPACITY
    else:
        start = model.pool_size
        model.pool_size += MIN_CAPACITY << size_class
    for offset in range(segment[LENGTH]):
        copy_entry(pool, segment[START] + offset, start + offset)
    if segment[CAPACITY]:
        old_class = _get_size_class(segment[CAPACITY])
        pool[segment[START], KEY] = model.free_lists[old_class] // MIN_CAPACITY
        model.free_lists[old_class] = segment[START]
    segment[START], segment[CAPACITY] = start, MIN_CAPACITY << size_class


@kernel_helper
def _get_size_class(length: int) -> int:
    size_class = 0
    while MIN_CAPACITY << size_class < length:
        size_class += 1
    return size_class


@kernel_helper
def append_entry(model: Record, pool: IndexArray, segment: Segment, key: int, value: int) -> None:
    """Add an entry to the end of `segment`."""
    reserve_entries(model, pool, segment, segment[LENGTH] + 1)
    index = get_stop(segment)
    pool[index, KEY], pool[index, VALUE] = key, value
    segment[LENGTH] += 1


@kernel_helper
def copy_entry(pool: IndexArray, source: int, target: int) -> None:
    """Copy one entry of the pool."""
    pool[target, KEY], pool[target, VALUE] = pool[source, KEY], pool[source, VALUE]


@kernel
def copy_segments(pool: IndexArray, segments: Segment, packed: IndexArray, to_packed: bool) -> None:
    """Copy `segments`, of shape (lists, 3), to or from consecutive rows of `packed`."""
    row = 0
    for segment in segments:
        for index in range(segment[START], get_stop(segment)):
            if to_packed:
                packed[row, KEY], packed[row, VALUE] = pool[index, KEY], pool[index, VALUE]
            else:
                pool[index, KEY], pool[index, VALUE] = packed[row, KEY], packed[row, VALUE]
            row += 1


@kernel_helper
def get_stop(segment: Segment) -> int:
    """Return the pool index after the last entry of `segment`."""
    return segment[START] + segment[LENGTH]


@kernel_helper
def quantize_rating(model: Record, rating: float) -> int:
    """Return the rating's level: 0 to `TOP_LEVEL` along the scale, or `UNRATED_LEVEL` for NaN."""
    if math.isnan(rating):
        return UNRATED_LEVEL
    model.rating_count += 1
    model.max_rating = max(model.max_rating, min(rating, model.scale_high))
    is_observed = model.rating_count > _MIN_RATINGS_FOR_OBSERVED_SCALE
    high = model.max_rating if is_observed else model.scale_high
    if rating <= model.scale_low:
        return 0
    if rating >= high:
        return TOP_LEVEL
    return int((rating - model.scale_low) / (high - model.scale_low) * TOP_LEVEL + 1e-6)


@kernel_helper
def quantize_gap(seconds: float) -> int:
    """Return 0 for less than a second, else 1 + ⌊log2 seconds⌋, or `UNKNOWN_GAP` for NaN."""
    if not math.isfinite(seconds):
        return UNKNOWN_GAP
    return min(int(1 + math.log2(max(abs(seconds), 0.5))), UNKNOWN_GAP - 1)


@kernel_helper
def get_current_tick(model: Record) -> int:
    """Return the clock of the trends, which advances every `TICK_ROUNDS` rounds."""
    return model.round_count // TICK_ROUNDS & TICK_MASK


@kernel_helper
def pack_attributes(level: int, gap: int, tick: int) -> int:
    """Return an event's attributes as one word. `gap` is the time since the user's last event."""
    return level | gap << 5 | tick << 10


@kernel_helper
def get_level(attributes: int) -> int:
    """Return an event's rating level."""
    return attributes & 31


@kernel_helper
def get_gap(attributes: int) -> int:
    """Return an event's gap code."""
    return attributes >> 5 & 31


@kernel_helper
def get_tick(attributes: int) -> int:
    """Return the tick at which an event was learned."""
    return attributes >> 10 & TICK_MASK


@kernel_helper
def is_liked(level: int) -> bool:
    """Return whether an event has no rating or one in the top quarter of the scale."""
    return level >= LIKED_LEVEL
