"""The features that describe one cell and its context. All are dimensionless and of order 1."""

from typing import NamedTuple

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    Vector,
    clip_vector,
    compare_less,
    load_vector,
    pack_vector,
    set_lane,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import Float32Array
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.algebra import combine_rows
from recsys.forecasters.kalman.history import get_newest_slot
from recsys.forecasters.kalman.layout import (
    ACTIVITY_LANE,
    BLOCK_LENGTH,
    CONTEXT_ROW,
    ESTIMATE_ROW,
    INTERCEPT_LANE,
    ITEMS,
    MAIN_LAYER,
    NEXT_QUERY,
    PAST_QUERY,
    PRIOR_ROW,
    UNTIMED_QUERY,
    USERS,
    Record,
    Table,
    Tables,
)
from recsys.forecasters.kalman.posterior import Estimate, standardize_value

_MAX_GAP_SECONDS = 1e7
_MAX_ABSOLUTE_TIME = 1e15
_AGES = np.arange(BLOCK_LENGTH, 0, -1, dtype=np.float32)
_AGE_WEIGHTS = 0.12 * 0.9**_AGES


class Query(NamedTuple):
    kind: int
    time: float
    """The given time, or an imputed one."""
    gap_seconds: float
    """The distance from the time of the user's last rating."""


@kernel_helper
def resolve_query(model: Record, details: Table, user: Record, time: float) -> Query:
    """Classify a query by its time. A missing time is imputed from the rounds that have passed."""
    last_time = details[user.newest_block].times[get_newest_slot(user.count)] if user.count else 0.0
    if abs(time) < _MAX_ABSOLUTE_TIME:
        kind = PAST_QUERY if user.count and time < last_time else NEXT_QUERY
    else:
        kind = UNTIMED_QUERY
        time = last_time + defaults.SECONDS_PER_ROUND * (model.round_count - user.last_round + 1)
    gap_seconds = min(abs(time - last_time), _MAX_GAP_SECONDS) if user.count else _MAX_GAP_SECONDS
    return Query(kind, time, gap_seconds)


@kernel_helper
def _get_activity(entity: Record) -> float:
    """Return log(count + 1) / 3 − 1."""
    return entity.signature[ACTIVITY_LANE] * (1 / (3 * defaults.ACTIVITY_WEIGHT)) - 1


@kernel_helper
def _estimate_selection_effect(
    model: Record,
    side: int,
    entity: Record,
    partner: Record,
    prior: Record,
    gain: Vector,
    scratch: Float32Array,
) -> float:
    """Return about how far the score will move when `partner` joins the signature of `entity`."""
    whitened = load_vector(partner.direction, 0) * defaults.TYPICAL_SIGNATURE_NORM
    change = set_lane(whitened - load_vector(entity.signature, 0), INTERCEPT_LANE, 0)
    store_vector(scratch, 0, set_lane(change, ACTIVITY_LANE, 0))
    shift = combine_rows(model.loadings[side], scratch) / load_vector(prior.variance, MAIN_LAYER)
    return sum_vector(shift * gain) / (entity.count + 1 + defaults.SIGNATURE_PRIOR_COUNT)


@kernel_helper
def _pack_context(
    tables: Tables,
    user: Record,
    item: Record,
    query: Query,
    estimate: Estimate,
    scratch: Float32Array,
) -> Vector:
    """Return the features of the user's last rating, the timing, and the item's recent ratings."""
    model, score = tables.model[0], estimate.score
    last_item, last_offset = item, 0.0
    if user.count:
        slot = get_newest_slot(user.count)
        last_item = tables.items[tables.user_blocks[user.newest_block].partners[slot]]
        last_value = tables.details[user.newest_block].values[slot]
        last_offset = standardize_value(model, last_value) - score
    user_prior, item_prior = tables.users[PRIOR_ROW], tables.items[PRIOR_ROW]
    return pack_vector(
        (
            last_offset,
            last_offset * _measure_repeat_rate(tables, user, scratch) * 2,
            last_offset * (query.gap_seconds == 0),
            query.gap_seconds == 0,
            np.log(np.float32(1 + query.gap_seconds)) / 5 - 1,
            np.log(np.float32(1 + model.round_count - item.last_round)) / 3 - 2,
            last_item.mean[ITEMS] - item.mean[ITEMS],
            _get_activity(last_item) - _get_activity(item),
            item.averages[0] * 2,
            item.averages[1] * 2,
            (item.averages[2] - score) * (item.count > 0),
            item.averages[3] * 2,
            estimate.session_bias * 4,
            _estimate_selection_effect(
                model, USERS, user, item, user_prior, estimate.user_gain, scratch
            )
            * 10,
            _estimate_selection_effect(
                model, ITEMS, item, user, item_prior, estimate.item_gain, scratch
            )
            * 10,
            sum_vector(load_vector(item.direction, 0) * load_vector(user.direction, 0)),
        )
    )


@kernel_helper
def _measure_repeat_rate(tables: Tables, user: Record, scratch: Float32Array) -> float:
    """Return a recency-weighted fraction of the user's ratings that equal the one before."""
    if user.count < 2:
        return 0.0
    older_block = tables.user_blocks[user.newest_block].older_block
    store_vector(scratch, 0, load_vector(tables.details[older_block].values, 0))
    store_vector(scratch, 1, load_vector(tables.details[user.newest_block].values, 0))
    slot = get_newest_slot(user.count)
    older, newer = load_vector(scratch[slot:], 0), load_vector(scratch[slot + 1 :], 0)
    is_equal = 1 - compare_less(older, newer) - compare_less(newer, older)
    is_held = compare_less(load_vector(_AGES, 0), min(user.count, BLOCK_LENGTH))
    return sum_vector(is_equal * is_held * load_vector(_AGE_WEIGHTS, 0))


@kernel_helper
def _pack_estimate(user: Record, item: Record, estimate: Estimate) -> Vector:
    """Return the terms of the score and of its variance."""
    score = estimate.score
    user_bias = user.mean[USERS] * item.mean[USERS]
    item_bias = user.mean[ITEMS] * item.mean[ITEMS]
    interaction = score - user_bias - item_bias
    item_uncertainty = 4 * estimate.item_variance / estimate.variance
    noise = 4 * (user.noise_ratio - 1) / (user.noise_ratio + 1)
    return pack_vector(
        (
            1,
            user_bias,
            item_bias,
            interaction,
            score * abs(score) / 2,
            score * score / 2,
            4 * estimate.user_variance / estimate.variance,
            item_uncertainty,
            item_uncertainty * _get_activity(item),
            _get_activity(item),
            _get_activity(user),
            noise,
            noise * interaction,
            (item.noise_ratio - 1) * 4,
            user.count == 0,
            user.mean[ITEMS] - 1,
        )
    )


@kernel_helper
def compute_cell_features(
    tables: Tables, user: Record, item: Record, query: Query, estimate: Estimate, example: Record
) -> None:
    """Write the context and estimate rows of `example.features`."""
    features = example.features
    # `features` is scratch space until its rows are written.
    context = _pack_context(tables, user, item, query, estimate, features)
    store_vector(features, CONTEXT_ROW, clip_vector(context, defaults.MAX_FEATURE))
    terms = _pack_estimate(user, item, estimate)
    store_vector(features, ESTIMATE_ROW, clip_vector(terms, defaults.MAX_FEATURE))


@kernel_helper
def update_item_averages(
    model: Record, item: Record, count: int, value: float, score: float
) -> None:
    """Add the item's rating number `count`, from 1, to its moving averages."""
    target = standardize_value(model, value)
    error = min(max(target - score, -defaults.MAX_FEATURE), defaults.MAX_FEATURE)
    is_top = value > model.max_value - 0.1
    averages = item.averages
    averages[0] += defaults.ITEM_FAST_STEP * (error - averages[0])
    averages[1] += defaults.ITEM_SLOW_STEP * (error - averages[1])
    averages[2] += max(defaults.ITEM_SLOW_STEP, 1 / count) * (target - averages[2])
    averages[3] += max(defaults.ITEM_SLOW_STEP, 1 / (count + 3)) * (is_top - averages[3])
