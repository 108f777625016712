"""Removal of ratings. The cost depends only on the rating counts of the entities involved."""

import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import sum_vector
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.algebra import clear_rows
from recsys.forecasters.kalman.correction import flush_batch
from recsys.forecasters.kalman.features import update_item_averages
from recsys.forecasters.kalman.history import (
    append_rating,
    get_newest_slot,
    pop_rating,
    set_newest_detail,
)
from recsys.forecasters.kalman.layout import (
    BATCH_SIZE,
    ENTITY,
    HIDDEN_ROWS,
    INPUT_ROWS,
    ITEMS,
    MAIN_LAYER,
    PERSONAL_ROWS,
    PRIOR_ROW,
    USERS,
    Record,
    Table,
    Tables,
)
from recsys.forecasters.kalman.posterior import (
    downdate_item,
    estimate_rating,
    multiply_means,
    standardize_value,
    update_moments,
)
from recsys.forecasters.kalman.snapshots import copy_vectors
from recsys.forecasters.kalman.variational import refit_layer

ALL_ITEMS = -1
# An item with more ratings than this gets an inverse Kalman step instead of a refit.
_MAX_REFIT_COUNT = 256
_AVERAGED_RATING_COUNT = 64
_RATING = np.dtype([("item_row", "i8"), ("target", "f8"), ("value", "f8"), ("time", "f8")])


@kernel
def remove_ratings(tables: Tables, user_row: int, item_row: int) -> int:
    """Remove a user's ratings of one item, or of `ALL_ITEMS`, and return how many there were."""
    model, user = tables.model[0], tables.users[user_row]
    if not _has_rating(tables, user, item_row):
        return 0
    ratings, empty_entity = np.empty(user.count, _RATING), np.zeros(1, ENTITY)
    for index in range(len(ratings) - 1, -1, -1):
        _pop_user_rating(tables, user, ratings[index])
    for index in range(len(ratings)):
        rating = ratings[index]
        if item_row in (rating.item_row, ALL_ITEMS):
            update_moments(model, rating.value, -1)
        else:
            append_rating(model, USERS, tables.user_blocks, user, rating.item_row, rating.target)
            set_newest_detail(tables.details, user, rating.value, rating.time)
            user.session_bias = (rating.value - rating.target) * model.inverse_std
    if user.count:
        # A missing time is imputed from `last_round`, which must follow the newest rating left.
        last_time = tables.details[user.newest_block].times[get_newest_slot(user.count)]
        elapsed_rounds = (ratings[-1].time - last_time) / defaults.SECONDS_PER_ROUND
        user.last_round -= int(min(max(elapsed_rounds, 0.0), user.last_round))
        user.session_variance = model.session_ratio * model.noise
        _refit_entity(tables, USERS, user)
    rater = user if user.count or item_row == ALL_ITEMS else tables.users[PRIOR_ROW]
    for index in range(len(ratings)):
        rating = ratings[index]
        if item_row in (rating.item_row, ALL_ITEMS):
            _remove_item_rating(tables, user_row, rater, rating)
            if tables.items[rating.item_row].count == 0:
                tables.items[rating.item_row] = empty_entity[0]
            item, snapshot = tables.items[rating.item_row], tables.item_snapshots[rating.item_row]
            copy_vectors(model.active_layer_count, item, snapshot)
    removed_count = len(ratings) - user.count
    if user.count == 0:
        tables.users[user_row] = empty_entity[0]
        clear_rows(tables.user_weights[user_row].weights, PERSONAL_ROWS)
    _clear_batch(tables.correction[0])
    model.is_replacing = item_row != ALL_ITEMS
    return removed_count


@kernel_helper
def _has_rating(tables: Tables, user: Record, item_row: int) -> bool:
    if item_row == ALL_ITEMS:
        return user.count > 0
    return _find_rating(tables.user_blocks, user, item_row)[0] >= 0


@kernel_helper
def _find_rating(blocks: Table, entity: Record, partner_row: int) -> tuple[int, int]:
    """Return the block and slot of the newest rating with that partner, or (−1, −1)."""
    index, remaining_count = entity.newest_block, entity.count
    while remaining_count > 0:
        length = get_newest_slot(remaining_count) + 1
        for slot in range(length - 1, -1, -1):
            if blocks[index].partners[slot] == partner_row:
                return index, slot
        index, remaining_count = blocks[index].older_block, remaining_count - length
    return -1, -1


@kernel_helper
def _pop_user_rating(tables: Tables, user: Record, result: Record) -> None:
    detail, slot = tables.details[user.newest_block], get_newest_slot(user.count)
    result.value, result.time = detail.values[slot], detail.times[slot]
    set_newest_detail(tables.details, user, 0.0, 0.0)
    result.item_row, result.target = pop_rating(tables.model[0], USERS, tables.user_blocks, user)


@kernel_helper
def _refit_entity(tables: Tables, side: int, entity: Record) -> None:
    model = tables.model[0]
    for layer in range(MAIN_LAYER, model.active_layer_count):
        refit_layer(tables, side, layer, entity)


@kernel_helper
def _remove_item_rating(tables: Tables, user_row: int, user: Record, rating: Record) -> None:
    model, item, blocks = tables.model[0], tables.items[rating.item_row], tables.item_blocks
    index, slot = _find_rating(blocks, item, user_row)
    if index < 0:
        return
    # The order of an item's ratings is not significant, so the newest fills the slot.
    newest, newest_slot = blocks[item.newest_block], get_newest_slot(item.count)
    blocks[index].partners[slot] = newest.partners[newest_slot]
    blocks[index].targets[slot] = newest.targets[newest_slot]
    pop_rating(model, ITEMS, blocks, item)
    if item.count > _MAX_REFIT_COUNT:
        estimate = estimate_rating(model, user, item, 0.0)
        downdate_item(model, user, item, estimate, standardize_value(model, rating.target))
    elif item.count:
        _refit_entity(tables, ITEMS, item)
    _recompute_item_averages(tables, item)


@kernel_helper
def _recompute_item_averages(tables: Tables, item: Record) -> None:
    model, index = tables.model[0], item.newest_block
    for k in range(len(item.averages)):
        item.averages[k] = 0
    for age in range(min(item.count, _AVERAGED_RATING_COUNT)):
        block, slot = tables.item_blocks[index], get_newest_slot(item.count - age)
        user = tables.users[block.partners[slot]]
        score = sum_vector(multiply_means(model.active_layer_count, user, item))
        update_item_averages(model, item, age + 1, block.targets[slot], score)
        if slot == 0:
            index = block.older_block


@kernel_helper
def _clear_batch(correction: Record) -> None:
    """Learn the pending examples and erase them, because they describe single ratings."""
    if correction.batch_length:
        flush_batch(correction)
    clear_rows(correction.batch_inputs, BATCH_SIZE * INPUT_ROWS)
    clear_rows(correction.batch_deltas, BATCH_SIZE * HIDDEN_ROWS)
