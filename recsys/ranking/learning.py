"""The kernels that learn events: counting, training, and scheduling the other updates."""

import math

import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import VECTOR_WIDTH, compare_less, load_vector, store_vector, sum_vector
from recsys._utils.arrays import Float32Array, FloatArray, IndexArray
from recsys.ranking.embeddings import advance_sweep, is_solve_due
from recsys.ranking.features import (
    allocate_buffers,
    compute_features,
    compute_typical_count,
    score_catalogue,
    summarize_user,
)
from recsys.ranking.layout import (
    CAPACITY,
    COUNT,
    FIRST_TREND,
    KEY,
    LENGTH,
    LIKE_COUNT,
    MAX_NEIGHBOURS,
    NORMALIZER,
    RATING_SUM,
    START,
    TICK_MASK,
    TICK_ROUNDS,
    TREND_COUNT,
    UNKNOWN_GAP,
    Record,
    RecordArray,
    Tables,
    convert_index,
)
from recsys.ranking.neighbours import compute_normalizer, record_change, refresh_neighbours
from recsys.ranking.network import train_network
from recsys.ranking.simd import count_vectors
from recsys.ranking.storage import (
    append_entry,
    get_current_tick,
    get_level,
    get_stop,
    get_tick,
    is_liked,
    pack_attributes,
    quantize_gap,
    quantize_rating,
)

MAX_TRAINING_CREDIT = 16.0
_MIN_TREND = 1e-6
# Scoring this many items costs as much as the rest of a training step.
_CATALOGUE_COST_ITEMS = 8000


@kernel
def learn_events(
    models: RecordArray,
    users: RecordArray,
    items: RecordArray,
    blocks: Float32Array,
    accumulators: Float32Array,
    pool: IndexArray,
    events: FloatArray,
) -> int:
    """Learn rows of (user, item, rating, time). Separate arrays dispatch faster than `Tables`.

    Returns:
        The number of events learned. It stops early if an index is outside its table, the pool
        must grow, or `solve_embeddings` must run.
    """
    tables, model = Tables(models, users, items, blocks, accumulators, pool), models[0]
    max_item = (len(blocks) - 2) * VECTOR_WIDTH
    for index in range(len(events)):
        is_inside = 0 <= events[index, 0] < len(users) - 1 and 0 <= events[index, 1] < max_item
        if not is_inside or is_solve_due(model):
            return index
        user, item = int(events[index, 0]), int(events[index, 1])
        history, occurrences = users[user].events, items[item].occurrences
        if (
            count_required_entries(history[CAPACITY], occurrences[CAPACITY])
            > len(pool) - model.pool_size
        ):
            return index

        level = quantize_rating(model, events[index, 2])
        model.training_credit = min(
            model.training_credit + _compute_training_rate(model), MAX_TRAINING_CREDIT
        )
        if (
            model.training_credit >= 1
            and is_liked(level)
            and _is_selected(model, history[LENGTH], occurrences[LENGTH])
        ):
            model.training_credit -= 1
            _train_on_event(tables, user, item)
        _append_event(tables, user, item, level, events[index, 3])
        # This item has a new occurrence, and the user's previous item has a new successor.
        for lag in range(2):
            changed = convert_index(pool[max(get_stop(history) - 1 - lag, history[START]), KEY])
            if record_change(tables, changed):
                refresh_neighbours(tables, changed)
        model.sweep_credit += model.sweep_rate
        if model.sweep_credit > 0 and model.sweep_user < model.user_count:
            advance_sweep(tables)
        model.sweep_credit = min(model.sweep_credit, 0)
    return len(events)


@kernel_helper
def _compute_training_rate(model: Record) -> float:
    """Return the training steps for each event: fewer as the data and the catalogue grow."""
    rate = model.training_rate / math.sqrt(model.round_count + 1)
    rate = min(model.max_training_rate, max(rate, model.min_training_rate))
    return rate / max(1, (model.item_count + _CATALOGUE_COST_ITEMS) / (2 * _CATALOGUE_COST_ITEMS))


@kernel_helper
def _is_selected(model: Record, history_length: int, count: int) -> bool:
    """Draw whether to train on a liked event of an item with `count` events.

    Popular items are preferred because they compete for the top of a list, and events after
    a few others because they teach the personal features. Where histories are long, their first
    events are skipped: those often answer a fixed sign-up list, and would teach that a few liked
    items say nothing about taste.
    """
    mean_length = model.event_count / max(model.user_count, 1)
    if history_length < min(model.max_skipped_events, int(mean_length * model.skipped_fraction)):
        return False
    popularity = count / (count + model.popularity_focus * compute_typical_count(model))
    return _draw_uniform(model) < popularity * (history_length + 0.25) / (history_length + 3)


@kernel_helper
def count_required_entries(user_capacity: int, item_capacity: int) -> int:
    """Return an upper bound on the pool entries that one event allocates."""
    return 2 * (user_capacity + item_capacity) + 3 * MAX_NEIGHBOURS


@kernel_helper
def _append_event(tables: Tables, user: int, item: int, level: int, time: float) -> None:
    model, user_record, item_record = tables.model[0], tables.users[user], tables.items[item]
    model.user_count = max(model.user_count, user + 1)
    model.item_count = max(model.item_count, item + 1)
    tick, position = get_current_tick(model), user_record.events[LENGTH]
    gap = quantize_gap(time - user_record.last_time) if position else UNKNOWN_GAP
    user_record.last_time = time
    attributes = pack_attributes(level, gap, tick)
    append_entry(model, tables.pool, user_record.events, item, attributes)
    append_entry(model, tables.pool, item_record.occurrences, user, position)
    update_statistics(tables, item, attributes, 1.0)

    model.round_count += 1
    if model.round_count % TICK_ROUNDS == 0:
        ticks = model.round_count // TICK_ROUNDS
        for trend in range(TREND_COUNT):
            decay = np.float64(model.trend_decays[trend])
            model.trend_fractions[trend] = (1 - decay**ticks) / (1 - decay) / ticks
        for block in range(count_vectors(model.item_count)):
            for trend in range(TREND_COUNT):
                counts = load_vector(tables.blocks[block], FIRST_TREND + trend)
                decays = compare_less(_MIN_TREND, counts) * model.trend_decays[trend]
                store_vector(tables.blocks[block], FIRST_TREND + trend, counts * decays)


@kernel_helper
def update_statistics(tables: Tables, item: int, attributes: int, sign: float) -> None:
    """Add (`sign` 1) or subtract (−1) an event, once the item's occurrences are up to date."""
    model, level = tables.model[0], get_level(attributes)
    block, lane = tables.blocks[item // VECTOR_WIDTH], item % VECTOR_WIDTH
    count, like = tables.items[item].occurrences[LENGTH], sign * model.target_weights[level]
    age = (get_current_tick(model) - get_tick(attributes)) & TICK_MASK
    model.event_count += int(sign)
    model.count_squares += int(sign) * 2 * count - 1
    block[COUNT, lane] = count
    block[LIKE_COUNT, lane] = max(block[LIKE_COUNT, lane] + like, 0)
    block[RATING_SUM, lane] += sign * model.centered_ratings[level]
    for trend in range(TREND_COUNT):
        change = like * model.trend_decays[trend] ** age
        block[FIRST_TREND + trend, lane] = max(block[FIRST_TREND + trend, lane] + change, 0)
    tables.accumulators[item, NORMALIZER] = compute_normalizer(
        count, np.float64(model.count_offset)
    )


@kernel_helper
def _draw_uniform(model: Record) -> float:
    """Return the next value in [0, 1) of a 64-bit linear congruential generator."""
    state = np.uint64(model.random_state) * np.uint64(6364136223846793005) + np.uint64(1)
    model.random_state = np.int64(state)
    return float(state >> np.uint64(40)) / 2**24


@kernel
def _train_on_event(tables: Tables, user: int, item: int) -> None:
    """Train on a liked event that is not counted yet."""
    model, pool, events = tables.model[0], tables.pool, tables.users[user].events
    start, stop = events[START], get_stop(events)
    context_start, context_stop = start, stop
    if _draw_uniform(model) < model.truncation_probability:
        # A truncated history stands in for that of a new user.
        length = int(_draw_uniform(model) * (model.max_skipped_events + 1))
        context_start = max(start, stop - length)
    elif _draw_uniform(model) < model.hiding_probability:
        # Hiding the latest events teaches the items that come later than the very next one.
        limit = min(model.max_hidden_events, events[LENGTH] * model.max_hidden_fraction)
        context_stop -= int(_draw_uniform(model) * limit + 0.5)
    buffers = allocate_buffers(model.item_count)
    summarize_user(tables, buffers.workspace[0], context_start, context_stop)
    score_catalogue(tables, buffers, model.parameters)
    for index in range(start, stop):
        buffers.weights[pool[index, KEY]] = 0
    if buffers.weights[item] == 0:
        return
    # The negatives get the same bias to popular items as the examples, so that the two cancel.
    focus_count = model.popularity_focus * compute_typical_count(model)
    for block in range(count_vectors(model.item_count)):
        counts = load_vector(tables.blocks[block], COUNT)
        weights = load_vector(buffers.weights, block) * counts / (counts + focus_count)
        store_vector(buffers.weights, block, weights)
    candidates = np.empty(1 + model.negative_count, np.int32)
    candidates[0] = item
    _sample_items(buffers.weights, _draw_uniform(model), candidates[1:])
    compute_features(tables, buffers, candidates)
    train_network(model, buffers.workspace[0], len(candidates))


@kernel_helper
def _sample_items(weights: Float32Array, offset: float, samples: IndexArray) -> None:
    """Fill `samples` by systematic sampling in proportion to `weights`."""
    block_count, total = len(weights) // VECTOR_WIDTH, 0.0
    for block in range(block_count):
        total += sum_vector(load_vector(weights, block))
    block, passed = 0, 0.0
    for index in range(len(samples)):
        target = (index + offset) / len(samples) * total
        while block < block_count - 1:
            block_weight = sum_vector(load_vector(weights, block))
            if passed + block_weight > target:
                break
            block, passed = block + 1, passed + block_weight
        item, cumulative = block * VECTOR_WIDTH, passed + weights[block * VECTOR_WIDTH]
        while cumulative <= target and item % VECTOR_WIDTH < VECTOR_WIDTH - 1:
            item += 1
            cumulative += weights[item]
        samples[index] = item
