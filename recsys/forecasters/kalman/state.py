"""The model's tables: initialisation, growth, and conversion to and from the saved state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel
from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import allocate_aligned_zeros
from recsys._utils.random import create_keyed_generator
from recsys._utils.state import State, require_index_range, require_shape, require_state
from recsys.errors import InputError
from recsys.forecasters.kalman import defaults, layout
from recsys.forecasters.kalman.layout import (
    BLOCK_LENGTH,
    INTERCEPT_LANE,
    ITEMS,
    PRIOR_ROW,
    USERS,
    Table,
    Tables,
)
from recsys.forecasters.kalman.snapshots import rebuild_snapshots
from recsys.ratings.scale import Scale

MAX_ENTITY_COUNT = 5_000_000
_MAX_COUNT = 2**53
_MAX_MAGNITUDE = 1e18
_UPPER_TRIANGLE = np.triu_indices(VECTOR_WIDTH)

# Each key of the model file, with its record field. Fields that are not listed are scratch space or
# are derived, and renaming a field does not change the format.
_MODEL_KEYS = {
    "whiteners": "whiteners",
    "loadings": "loadings",
    "signature_products": "signature_products",
    "shift_products": "shift_products",
    "squared_shifts": "squared_shifts",
    "evidence": "evidence",
    "layer_count": "active_layer_count",
    "signature_rows": "active_signature_rows",
    "pass_count": "pass_count",
    "pass_side": "side",
    "pass_cursor": "cursor",
    "pass_budget": "work_budget",
    "step_count": "round_count",
    "rating_count": "rating_count",
    "is_replacing": "is_replacing",
    "mean": "global_mean",
    "squared_deviations": "squared_deviations",
    "std": "value_std",
    "inverse_std": "inverse_std",
    "noise": "noise",
    "session_ratio": "session_ratio",
}
_CORRECTION_KEYS = {
    "hidden_weights": "hidden_weights",
    "hidden_squares": "hidden_squares",
    "network_weights": "network_weights",
    "network_squares": "network_squares",
    "network_gradient": "network_gradient",
    "weights": "weights",
    "gradient": "gradient",
    "stationary_weights": "stationary_weights",
    "stationary_gradient": "stationary_gradient",
    "gram": "gram",
    "batch_inputs": "batch_inputs",
    "batch_deltas": "batch_deltas",
    "batch_length": "batch_length",
    "batch_count": "batch_count",
    "example_count": "example_count",
    "unsolved_count": "unsolved_count",
    "mix_moments": "mix_moments",
    "shrinkage_moments": "shrinkage_moments",
    "drift": "drift",
    "drift_moments": "drift_moments",
    "half_widths": "half_widths",
    "knot_counts": "knot_counts",
    "cold_start_width": "cold_start_width",
}
_ENTITY_KEYS = {
    "means": "mean",
    "variances": "variance",
    "covariances": "covariance",
    "signatures": "signature",
    "directions": "direction",
    "noise_ratios": "noise_ratio",
    "rating_counts": "count",
    "last_steps": "last_round",
}
_USER_KEYS = _ENTITY_KEYS | {
    "session_biases": "session_bias",
    "session_variances": "session_variance",
}
_ITEM_KEYS = _ENTITY_KEYS | {"averages": "averages"}
_BLOCK_KEYS = {"partners": "partners", "targets": "targets"}
_DETAIL_KEYS = {"times": "times", "values": "values"}


def create_tables(scale: Scale, seed: int) -> Tables:
    """Return the tables of a model that has learned nothing."""
    generator = create_keyed_generator(seed, "kalman")
    tables = allocate_tables((1, 1), (0, 0))
    model, correction = tables.model[0], tables.correction[0]
    # With the origin as near to 0 as possible, float32 values keep their relative precision.
    origin = min(max(0.0, scale.low), scale.high)
    for record in (model, correction):
        record["low"], record["high"] = scale.low, scale.high
        record["origin"], record["half_width"] = origin, scale.half_width
        record["min_value"] = (scale.low - origin) / scale.half_width
        record["max_value"] = (scale.high - origin) / scale.half_width
    model["global_mean"] = model["min_value"] + 1
    model["value_std"], model["inverse_std"] = defaults.INITIAL_STD, 1 / defaults.INITIAL_STD
    model["row_counts"] = model["active_layer_count"] = model["active_signature_rows"] = 1
    model["noise"], model["session_ratio"] = defaults.INITIAL_NOISE, defaults.SESSION_VARIANCE_RATIO
    model["jitter"] = generator.normal(size=model["jitter"].shape)
    model["free_blocks"] = -1
    for side, entities in enumerate((tables.users, tables.items)):
        prior = entities[PRIOR_ROW]
        model["loadings"][side, INTERCEPT_LANE, 1 - side] = prior["mean"][1 - side] = 1
        prior["signature"][INTERCEPT_LANE] = prior["noise_ratio"] = 1
        prior["variance"] = defaults.INITIAL_VARIANCE
        prior["covariance"] = defaults.INITIAL_VARIANCE * np.eye(VECTOR_WIDTH)
    hidden_shape = correction["hidden_weights"].shape
    correction["hidden_weights"] = generator.normal(0, defaults.HIDDEN_INITIAL_STD, hidden_shape)
    correction["half_widths"] = defaults.INITIAL_HALF_WIDTH
    correction["cold_start_width"] = defaults.INITIAL_COLD_START_WIDTH
    rebuild_snapshots(tables)
    return tables


def allocate_tables(row_counts: tuple[int, ...], block_counts: tuple[int, ...]) -> Tables:
    """Return zeroed tables with these numbers of rows and blocks on each side."""
    return Tables(
        model=allocate_aligned_zeros(1, layout.FACTOR_MODEL),
        users=allocate_aligned_zeros(row_counts[USERS], layout.ENTITY),
        items=allocate_aligned_zeros(row_counts[ITEMS], layout.ENTITY),
        user_blocks=allocate_aligned_zeros(block_counts[USERS], layout.BLOCK),
        item_blocks=allocate_aligned_zeros(block_counts[ITEMS], layout.BLOCK),
        details=allocate_aligned_zeros(block_counts[USERS], layout.BLOCK_DETAIL),
        correction=allocate_aligned_zeros(1, layout.CORRECTION_MODEL),
        user_weights=allocate_aligned_zeros(row_counts[USERS], layout.USER_WEIGHTS),
        item_snapshots=allocate_aligned_zeros(row_counts[ITEMS], layout.ITEM_SNAPSHOT),
    )


def validate_shape(shape: tuple[int, int]) -> None:
    """Raise `InputError` if `shape` has more users and items than the model can hold."""
    if sum(shape) > MAX_ENTITY_COUNT:
        raise InputError(
            f"kalman supports at most {MAX_ENTITY_COUNT:,} users and items in total; got "
            f"{sum(shape):,}. Select a slice of the ratings, or use r2 or biases"
        )


def reserve_capacity(tables: Tables, shape: tuple[int, int], rating_count: int) -> Tables:
    """Return tables that can learn `rating_count` more ratings within `shape`."""
    row_counts = tables.model["row_counts"][0].tolist()
    validate_shape(
        (max(shape[USERS], row_counts[USERS] - 1), max(shape[ITEMS], row_counts[ITEMS] - 1))
    )
    user_blocks, item_blocks = (
        used_count + min(rating_count, entity_count) + rating_count // BLOCK_LENGTH
        for used_count, entity_count in zip(
            tables.model["block_counts"][0].tolist(), shape, strict=True
        )
    )
    return tables._replace(
        users=_grow_table(tables.users, shape[USERS] + 1),
        items=_grow_table(tables.items, shape[ITEMS] + 1),
        user_blocks=_grow_table(tables.user_blocks, user_blocks),
        item_blocks=_grow_table(tables.item_blocks, item_blocks),
        details=_grow_table(tables.details, user_blocks),
        user_weights=_grow_table(tables.user_weights, shape[USERS] + 1),
        item_snapshots=_grow_table(tables.item_snapshots, shape[ITEMS] + 1),
    )


def _grow_table(table: Table, row_count: int) -> Table:
    if row_count <= len(table):
        return table
    grown = allocate_aligned_zeros(max(row_count, 2 * len(table)), table.dtype)
    grown.view(np.uint8)[: table.nbytes] = table.view(np.uint8)
    return grown


def export_state(tables: Tables) -> State:
    """Return a copy of all that was learned, with each entity's blocks from oldest to newest."""
    user_rows, item_rows = tables.model["row_counts"][0]
    users, items = tables.users[:user_rows], tables.items[:item_rows]
    user_order = _list_blocks(users, tables.user_blocks)
    item_order = _list_blocks(items, tables.item_blocks)
    used_tables = tables._replace(
        users=users,
        items=items,
        user_blocks=tables.user_blocks.take(user_order),
        item_blocks=tables.item_blocks.take(item_order),
        details=tables.details.take(user_order),
        user_weights=tables.user_weights[:user_rows],
    )
    return {
        key: column[:, *_UPPER_TRIANGLE] if key.endswith(".covariances") else column.copy()
        for key, column in _get_columns(used_tables).items()
    }


def _get_columns(tables: Tables) -> State:
    """Return views of the stored fields, by key."""
    sections = (
        ("factors", tables.model, _MODEL_KEYS),
        ("users", tables.users, _USER_KEYS),
        ("items", tables.items, _ITEM_KEYS),
        ("user_history", tables.user_blocks, _BLOCK_KEYS),
        ("user_history", tables.details, _DETAIL_KEYS),
        ("item_history", tables.item_blocks, _BLOCK_KEYS),
        ("correction", tables.correction, _CORRECTION_KEYS),
        ("correction", tables.user_weights, {"user_weights": "weights"}),
    )
    return {
        f"{prefix}.{key}": table[field]
        for prefix, table, keys in sections
        for key, field in keys.items()
    }


@kernel
def _list_blocks(entities: Table, blocks: Table) -> NDArray[np.int64]:
    order = np.empty(len(blocks), np.int64)
    stop = 0
    for row in range(len(entities)):
        start, index = stop, entities[row].newest_block
        stop += (entities[row].count + BLOCK_LENGTH - 1) // BLOCK_LENGTH
        for position in range(stop - 1, start - 1, -1):
            order[position] = index
            index = blocks[index].older_block
    return order[:stop]


def import_state(state: Mapping[str, NDArray[Any]], scale: Scale, seed: int) -> Tables:
    """Return the tables that `export_state` saved in `state`.

    Raises:
        InputError: An array is missing, or has a wrong type, shape or range.
    """
    initial_tables = create_tables(scale, seed)
    for key, column in _get_columns(initial_tables).items():
        require_state(key in state, f"the key {key!r} is missing")
        require_state(
            state[key].dtype == column.dtype and state[key].ndim > 0,
            f"expected {key!r} to be an array of {column.dtype}; "
            f"got {state[key].ndim}-dimensional {state[key].dtype}",
        )
    row_counts = len(state["users.means"]), len(state["items.means"])
    block_counts = len(state["user_history.partners"]), len(state["item_history.partners"])
    require_index_range("users.means and items.means", row_counts, MAX_ENTITY_COUNT + 2, start=1)
    tables = allocate_tables(row_counts, block_counts)
    tables.model[:], tables.correction[:] = initial_tables.model, initial_tables.correction
    tables.model["row_counts"], tables.model["block_counts"] = row_counts, block_counts
    for key, column in _get_columns(tables).items():
        _load_column(key, state[key], column)
    _validate_scalars(state, row_counts)
    for name, entities, blocks, partners in (
        ("user", tables.users, tables.user_blocks, tables.items),
        ("item", tables.items, tables.item_blocks, tables.users),
    ):
        _validate_entities(name, entities, tables.model["rating_count"][0])
        _link_blocks(name, entities, blocks, partners["count"])
    rebuild_snapshots(tables)
    return tables


def _load_column(key: str, array: NDArray[Any], column: NDArray[Any]) -> None:
    is_triangle = key.endswith(".covariances")
    shape = (len(column), len(_UPPER_TRIANGLE[0])) if is_triangle else column.shape
    require_shape(key, array, *shape)
    # Comparisons with NaN are false. An inverse is large when all ratings are equal.
    limit = np.finfo(np.float32).max if key == "factors.inverse_std" else _MAX_MAGNITUDE
    is_bounded = -limit <= array.min(initial=0) and array.max(initial=0) <= limit
    require_state(is_bounded, f"{key!r} contains NaN or a value beyond ±{limit:g}")
    if is_triangle:
        column[:, *_UPPER_TRIANGLE] = column[:, *_UPPER_TRIANGLE[::-1]] = array
    else:
        column[...] = array


def _validate_scalars(state: Mapping[str, NDArray[Any]], row_counts: tuple[int, int]) -> None:
    require_index_range("factors.pass_side", state["factors.pass_side"], 2)
    ranges: dict[str, tuple[Any, Any]] = {
        "factors.layer_count": (1, layout.LAYER_COUNT + 1),
        "factors.signature_rows": (1, layout.SIGNATURE_ROWS + 1),
        "factors.pass_cursor": (0, row_counts[state["factors.pass_side"][0]]),
        "factors.pass_budget": (-2 * defaults.MAX_REFIT_RATINGS, 1),
        "factors.pass_count": (0, _MAX_COUNT),
        "factors.step_count": (0, _MAX_COUNT),
        "factors.is_replacing": (0, 2),
        "factors.squared_deviations": (0, np.inf),
        "factors.noise": (defaults.MIN_NOISE, 2 * defaults.MAX_NOISE),
        "factors.session_ratio": (0, 1),
        "users.last_steps": (0, state["factors.step_count"] + 1),
        "items.last_steps": (0, state["factors.step_count"] + 1),
        "users.session_variances": (0, np.inf),
        "correction.batch_length": (0, layout.BATCH_SIZE),
        "correction.batch_count": (0, _MAX_COUNT),
        "correction.example_count": (0, _MAX_COUNT),
        "correction.unsolved_count": (0, _MAX_COUNT),
        "correction.hidden_squares": (0, np.inf),
        "correction.network_squares": (0, np.inf),
        "correction.half_widths": (0, np.inf),
        "correction.knot_counts": (0, np.inf),
        "correction.cold_start_width": (0, np.inf),
    }
    for key, (start, stop) in ranges.items():
        require_index_range(key, state[key], stop, start)
    std, inverse_std = state["factors.std"][0], state["factors.inverse_std"][0]
    require_state(
        std > 0 and inverse_std == 1 / std,
        f"expected 'factors.std' to be positive and 1 / 'factors.inverse_std'; got {std}",
    )


def _validate_entities(name: str, entities: Table, rating_count: int) -> None:
    counts = entities["count"]
    require_index_range(f"{name}s.rating_counts", counts, 2**40)
    require_state(
        counts[PRIOR_ROW] == 0 and counts.sum() == rating_count,
        f"'{name}s.rating_counts' does not add up to {rating_count}",
    )
    is_used = counts > 0
    is_used[PRIOR_ROW] = True
    require_state(
        (entities["noise_ratio"][is_used] > 0).all() and (entities["variance"][is_used] > 0).all(),
        f"'{name}s.variances' or '{name}s.noise_ratios' contains a value that is not positive",
    )


def _link_blocks(name: str, entities: Table, blocks: Table, partner_counts: NDArray[Any]) -> None:
    """Validate blocks that are in the order of `export_state`, and rebuild the linked lists."""
    key, rows = f"{name}_history.partners", np.flatnonzero(entities["count"])
    counts, partners = entities["count"][rows], blocks["partners"]
    block_counts = (counts + BLOCK_LENGTH - 1) // BLOCK_LENGTH
    require_shape(key, partners, int(block_counts.sum()), BLOCK_LENGTH)
    newest_blocks = np.cumsum(block_counts) - 1
    lengths = np.full(len(blocks), BLOCK_LENGTH)
    lengths[newest_blocks] = (counts - 1) % BLOCK_LENGTH + 1
    require_index_range(key, partners, len(partner_counts))
    occurrences = np.bincount(partners.ravel(), minlength=len(partner_counts))
    require_state(
        np.array_equal(partners != PRIOR_ROW, np.arange(BLOCK_LENGTH) < lengths[:, None])
        and np.array_equal(occurrences[1:], partner_counts[1:]),
        f"{key!r} does not match the rating counts",
    )
    entities["newest_block"][rows] = newest_blocks
    blocks["older_block"] = np.arange(len(blocks)) - 1
    blocks["older_block"][newest_blocks - block_counts + 1] += 1
