"""The compiled entry points that learn and predict."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import load_vector, store_vector
from recsys._utils.arrays import Float32Array, FloatArray, IndexArray
from recsys.forecasters.kalman.correction import compute_forecast, update_correction
from recsys.forecasters.kalman.features import (
    Query,
    compute_cell_features,
    resolve_query,
    update_item_averages,
)
from recsys.forecasters.kalman.history import append_rating, set_newest_detail
from recsys.forecasters.kalman.layout import (
    EXAMPLE,
    ITEM_SNAPSHOT,
    ITEMS,
    MAIN_LAYER,
    PRIOR_ROW,
    USERS,
    Record,
    Table,
    Tables,
)
from recsys.forecasters.kalman.posterior import (
    Estimate,
    estimate_rating,
    standardize_value,
    update_moments,
    update_noise,
    update_posteriors,
    update_signatures,
)
from recsys.forecasters.kalman.snapshots import MAX_LOG_ENTRIES_PER_ROUND, apply_log, log_item
from recsys.forecasters.kalman.state import allocate_tables
from recsys.forecasters.kalman.variational import advance_pass, prefetch_entity
from recsys.forecasters.kalman.window import SCRATCH_SHAPE, compute_window_features

# With the index type of the single-cell kernels, the helpers are compiled once for both.
_widen_index: Callable[[Any], Any] = np.int64


@kernel_helper
def _find_row(entities: Table, index: int) -> int:
    """Return the row of an entity, or that of the prior if the entity has no ratings."""
    is_known = 0 <= index < len(entities) - 1 and entities[index + 1].count > 0
    return index + 1 if is_known else PRIOR_ROW


@kernel_helper
def _prefetch_row(entities: Table, index: int) -> None:
    if index < len(entities) - 1:
        prefetch_entity(entities[index + 1])


@kernel_helper
def _build_example(
    tables: Tables, user_index: int, item_index: int, time: float, example: Record
) -> tuple[Query, Estimate]:
    """Describe a cell in `example`, except for the window's features. Writes nothing else."""
    user_row, item_row = _find_row(tables.users, user_index), _find_row(tables.items, item_index)
    model, user, item = tables.model[0], tables.users[user_row], tables.items[item_row]
    query = resolve_query(model, tables.details, user, time)
    estimate = estimate_rating(model, user, item, query.gap_seconds)
    compute_cell_features(tables, user, item, query, estimate, example)
    store_vector(example.metric, 0, load_vector(tables.users[PRIOR_ROW].variance, MAIN_LAYER))
    for layer in range(model.active_layer_count):
        store_vector(example.user_mean, layer, load_vector(user.mean, layer))
    example.global_mean, example.value_std = model.global_mean, model.value_std
    example.score, example.variance = estimate.score, estimate.variance
    example.query_kind, example.time = query.kind, query.time
    example.user_row, example.item_row = user_row, item_row
    example.user_rating_count, example.newest_block = user.count, user.newest_block
    example.layer_count = model.active_layer_count
    return query, estimate


@kernel_helper
def _ensure_entity(model: Record, side: int, entities: Table, row: int) -> Record:
    if entities[row].count == 0:
        entities[row] = entities[PRIOR_ROW]
        model.row_counts[side] = max(model.row_counts[side], row + 1)
    return entities[row]


@kernel_helper
def _update_factors(
    tables: Tables,
    user_index: int,
    item_index: int,
    rating: float,
    time: float,
    example: Record,
    log: Table,
) -> None:
    """Describe a cell in `example`, then learn its rating. The tables must have capacity."""
    query, estimate = _build_example(tables, user_index, item_index, time, example)
    model = tables.model[0]
    user = _ensure_entity(model, USERS, tables.users, user_index + 1)
    item = _ensure_entity(model, ITEMS, tables.items, item_index + 1)
    value = (min(max(rating, model.low), model.high) - model.origin) / model.half_width
    update_moments(model, value, 1)
    target = standardize_value(model, value)
    example.value, example.target, example.is_replacement = value, target, model.is_replacing
    example.user_row = user_index + 1

    error = update_posteriors(model, user, item, estimate, target)
    sessionless_value = value - estimate.session_bias * model.value_std
    append_rating(model, USERS, tables.user_blocks, user, item_index + 1, sessionless_value)
    append_rating(model, ITEMS, tables.item_blocks, item, user_index + 1, sessionless_value)
    set_newest_detail(tables.details, user, value, query.time)
    update_item_averages(model, item, item.count, sessionless_value, estimate.score)
    update_signatures(model, user, item, tables.users[PRIOR_ROW], tables.items[PRIOR_ROW])
    log_item(model, tables.items, item_index + 1, log)
    # Shared parameters cannot unlearn a removed rating, so they skip the one that replaces it.
    if not model.is_replacing:
        update_noise(model, user, item, estimate.session_bias, error)
        model.round_count += 1
        advance_pass(tables, log)
    model.is_replacing = 0
    user.last_round = item.last_round = model.round_count
    example.log_stop = model.log_length


@kernel_helper
def _convert_to_rating(tables: Tables, value: float) -> float:
    """Map a value to rating units, exactly at both ends of the scale."""
    model = tables.correction[0]
    if model.min_value < value < model.max_value:
        return min(max(model.origin + value * model.half_width, model.low), model.high)
    return model.low if value <= model.min_value else model.high


@kernel_helper
def _update_correction(
    tables: Tables, example: Record, log: Table, log_start: int, scratch: Float32Array
) -> float:
    compute_window_features(tables, example, scratch)
    apply_log(tables.item_snapshots, log, log_start, example.log_stop)
    user_weights = tables.user_weights[example.user_row].weights
    return _convert_to_rating(
        tables, update_correction(tables.correction[0], user_weights, example)
    )


@kernel_helper
def _predict_cell(
    tables: Tables, user: int, item: int, time: float, example: Record, scratch: Float32Array
) -> tuple[float, float, float]:
    _build_example(tables, user, item, time, example)
    compute_window_features(tables, example, scratch)
    user_weights = tables.user_weights[example.user_row].weights
    forecast = compute_forecast(tables.correction[0], user_weights, example, scratch)
    return (
        _convert_to_rating(tables, forecast.prediction),
        _convert_to_rating(tables, forecast.low),
        _convert_to_rating(tables, forecast.high),
    )


@kernel
def update_factors(
    tables: Tables,
    users: IndexArray,
    items: IndexArray,
    ratings: FloatArray,
    times: FloatArray,
    examples: Table,
    log: Table,
) -> None:
    """Run the first stage of learning: update the factor model, and fill `examples` and `log`."""
    tables.model[0].log_length = 0
    for t in range(len(users)):
        if t + 1 < len(users):
            _prefetch_row(tables.users, users[t + 1])
            _prefetch_row(tables.items, items[t + 1])
        user, item = _widen_index(users[t]), _widen_index(items[t])
        _update_factors(tables, user, item, ratings[t], times[t], examples[t], log)


@kernel
def update_corrections(
    tables: Tables, examples: Table, log: Table, predictions: FloatArray
) -> None:
    """Run the second stage of learning: fill `predictions`, and update the correction model."""
    scratch, log_start = np.empty(SCRATCH_SHAPE, np.float32), _widen_index(0)
    for t in range(len(predictions)):
        predictions[t] = _update_correction(tables, examples[t], log, log_start, scratch)
        log_start = examples[t].log_stop


@kernel
def _observe_one(tables: Tables, user: int, item: int, rating: float, time: float) -> float | None:
    """Run both stages for one rating, or return `None` if the tables might lack capacity."""
    block_counts = tables.model[0].block_counts
    if (
        user + 1 >= len(tables.users)
        or item + 1 >= len(tables.items)
        or block_counts[USERS] >= len(tables.user_blocks)
        or block_counts[ITEMS] >= len(tables.item_blocks)
    ):
        return None
    examples, scratch = np.empty(1, EXAMPLE), np.empty(SCRATCH_SHAPE, np.float32)
    log, tables.model[0].log_length = np.empty(MAX_LOG_ENTRIES_PER_ROUND, ITEM_SNAPSHOT), 0
    _update_factors(tables, user, item, rating, time, examples[0], log)
    return _update_correction(tables, examples[0], log, _widen_index(0), scratch)


@kernel
def predict_cells(
    tables: Tables, users: IndexArray, items: IndexArray, times: FloatArray
) -> FloatArray:
    """Return the predictions and the ends of their intervals, of shape (3, len(users))."""
    results = np.empty((3, len(users)))
    examples, scratch = np.empty(1, EXAMPLE), np.empty(SCRATCH_SHAPE, np.float32)
    for t in range(len(users)):
        user, item = _widen_index(users[t]), _widen_index(items[t])
        cell = _predict_cell(tables, user, item, times[t], examples[0], scratch)
        results[0, t], results[1, t], results[2, t] = cell
    return results


@kernel
def _predict_one(tables: Tables, user: int, item: int, time: float) -> tuple[float, float, float]:
    examples, scratch = np.empty(1, EXAMPLE), np.empty(SCRATCH_SHAPE, np.float32)
    return _predict_cell(tables, user, item, time, examples[0], scratch)


def _compile_entry_point(dispatcher: Any, *scalar_types: Any) -> Any:
    """Return a kernel's compiled function for `Tables` and these scalars.

    Calling it skips numba's type dispatch, which would cost as much as a prediction.
    """
    tables_type = numba.typeof(allocate_tables((1, 1), (0, 0)))  # type: ignore[no-untyped-call]
    signature = (tables_type, *scalar_types)
    dispatcher.compile(signature)
    return dispatcher.get_overload(signature)


@cache
def load_observe_cell() -> Callable[[Tables, int, int, float, float], float | None]:
    """Return the kernel that takes the tables, a user, an item, a rating and a time."""
    return _compile_entry_point(
        _observe_one, numba.int64, numba.int64, numba.float64, numba.float64
    )


@cache
def load_predict_cell() -> Callable[[Tables, int, int, float], tuple[float, float, float]]:
    """Return the kernel that takes the tables, a user, an item and a time."""
    return _compile_entry_point(_predict_one, numba.int64, numba.int64, numba.float64)
