"""Creating, growing, saving and restoring the ranker's tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import IndexArray, allocate_aligned_zeros
from recsys._utils.random import create_keyed_generator
from recsys._utils.state import (
    State,
    require_index_range,
    require_same_type,
    require_shape,
    require_state,
)
from recsys.ranking import layout
from recsys.ranking.embeddings import MIN_ROUNDS_BETWEEN_SOLVES, copy_embeddings_to_blocks
from recsys.ranking.features import FULL_EMBEDDING_FEATURE, RATING_AGREEMENT_FEATURE
from recsys.ranking.head import assign_slots
from recsys.ranking.hyperparameters import Hyperparameters, RatingWeights
from recsys.ranking.layout import CAPACITY, KEY, LENGTH, START, VALUE, RecordArray, Tables
from recsys.ranking.learning import MAX_TRAINING_CREDIT
from recsys.ranking.neighbours import compute_normalizer
from recsys.ranking.storage import MIN_CAPACITY, copy_segments
from recsys.ratings.scale import Scale

_INITIAL_WEIGHT_STD = 0.15
_INITIAL_OUTPUT_WEIGHT = 0.1
_INITIAL_AGREEMENT_WEIGHT = 0.2
_INITIAL_EMBEDDING_WEIGHT = 0.1
# Count, liked fraction, three trends, affinity, embedding score, affinity × popularity, lift.
_INITIAL_RETRIEVAL_WEIGHTS = (0.6, 0.6, 0.0, 0.0, 0.0, 0.5, 0.4, 0.0, 0.4)

# The learned fields, each with the range that a restored value must lie in.
_ANY, _POSITIVE, _COUNTER = (-1e12, 1e12), (0, 1e12), (0, 2**62)
_MODEL_RANGES = {
    "parameters": (-1e6, 1e6),
    "average_parameters": (-1e6, 1e6),
    "gradient_squares": _POSITIVE,
    "feature_means": (-1e3, 1e3),
    "feature_variances": (0, 1e6),
    "spectral_filter": (0, 1),
    "rating_filter": (0, 1),
    "trend_fractions": (0, 2),
    "round_count": _COUNTER,
    "rating_count": _COUNTER,
    "example_count": _COUNTER,
    "random_state": (-np.inf, np.inf),
    "sweep_user": _COUNTER,
    "sweep_credit": (-(2**31), 0),
    "next_solve_round": _COUNTER,
    "training_credit": (0, MAX_TRAINING_CREDIT),
    "max_rating": (-np.inf, np.inf),
}
# The fields with one or two axes along a head, of which only the used part is saved.
_HEAD_FIELDS: dict[str, dict[str, tuple[float, float]]] = {
    "head": {"head_items": _COUNTER, "head_priors": (1e-3, 1e6), "head_weights": (-1e3, 1e3)},
    "sweep_head": {"sweep_head_items": _COUNTER, "head_gram": _POSITIVE},
}
_ITEM_RANGES = {
    "embedding": (-10, 10),
    "rating_embedding": (-10, 10),
    "embedding_scale": (0, 1e6),
    "inverse_norm": _POSITIVE,
    "rating_inverse_norm": _POSITIVE,
    "quality": (-10, 10),
    "pending_count": (0, 2**30),
    "sweep_sum": _ANY,
    "rating_sweep_sum": _ANY,
}


def create_tables(scale: Scale, seed: int, hyperparameters: Hyperparameters) -> Tables:
    """Return the tables of a model that has learned nothing."""
    models = allocate_aligned_zeros(1, layout.MODEL)
    model, generator = models[0], create_keyed_generator(seed, "ranking")
    _write_hyperparameters(model, hyperparameters)
    model["scale_low"], model["scale_high"], model["max_rating"] = scale.low, scale.high, scale.low
    model["pool_size"] = MIN_CAPACITY  # Index 0 ends a free list.
    model["next_solve_round"] = MIN_ROUNDS_BETWEEN_SOLVES
    model["random_state"] = generator.integers(2**62)
    model["gradient_squares"] = model["feature_variances"] = model["trend_fractions"] = 1
    parameters = model["parameters"]
    hidden_weights = parameters[: layout.USER_LINEAR_ROWS]
    hidden_weights[:] = generator.normal(0, _INITIAL_WEIGHT_STD, hidden_weights.shape)
    parameters[layout.OUTPUT_ROW] = _INITIAL_OUTPUT_WEIGHT * (-1) ** np.arange(layout.FEATURE_COUNT)
    # Agreement with the user's ratings starts as a monotone effect, so dislikes repel.
    agreement = VECTOR_WIDTH + RATING_AGREEMENT_FEATURE
    parameters[layout.HIDDEN_ROWS + agreement] = 0
    parameters[layout.USER_LINEAR_ROWS, agreement] = _INITIAL_AGREEMENT_WEIGHT
    parameters[layout.USER_LINEAR_ROWS, VECTOR_WIDTH + FULL_EMBEDDING_FEATURE] = (
        _INITIAL_EMBEDDING_WEIGHT
    )
    retrieval_weights = parameters[layout.RETRIEVAL_ROW, VECTOR_WIDTH:]
    retrieval_weights[: len(_INITIAL_RETRIEVAL_WEIGHTS)] = _INITIAL_RETRIEVAL_WEIGHTS
    # Until it is trained, the network adds nothing to the retrieval score.
    model["average_parameters"][layout.RETRIEVAL_ROW] = parameters[layout.RETRIEVAL_ROW]
    row_types = (layout.USER, layout.ITEM, layout.BLOCK, layout.ACCUMULATOR, layout.POOL_ENTRY)
    empty = Tables(models, *(allocate_aligned_zeros(0, row_type) for row_type in row_types))
    return grow_tables(empty, 0, 0, 0)


def _write_hyperparameters(model: layout.Record, hyperparameters: Hyperparameters) -> None:
    """Write the numbers, and the look-up tables by rating level, gap code and vector lane."""
    for name in layout.SCALAR_HYPERPARAMETERS:
        model[name] = getattr(hyperparameters, name)
    levels = np.arange(layout.CODE_COUNT)

    def interpolate_levels(weights: RatingWeights) -> NDArray[np.float64]:
        return np.interp(levels, np.linspace(0, layout.TOP_LEVEL, len(weights)), weights, right=1)

    model["target_weights"] = interpolate_levels(hyperparameters.target_weights)
    model["profile_weights"] = interpolate_levels(hyperparameters.profile_weights)
    model["context_weights"] = interpolate_levels(hyperparameters.context_weights)
    # On the scale −1 to 1, the mean rating of most data is near 0.25.
    model["centered_ratings"] = (2 * levels / layout.TOP_LEVEL - 1.25) * (
        levels <= layout.TOP_LEVEL
    )
    gaps = np.ones((layout.CODE_COUNT, 4))
    gaps[:-1, :3] = np.interp(levels[:-1], [0, 3, 7, 12], hyperparameters.gap_decays)[:, None]
    # Lane 4s + c belongs to summary s and channel c.
    decays = np.array(hyperparameters.channel_decays)
    model["scan_starts"] = np.tile(np.array([[1, 1, 0, 1], [0, 0, 1, 1]]) / decays, 4)
    model["scan_decays"] = np.tile(gaps * decays, 4)
    model["context_decays"] = np.repeat(gaps * hyperparameters.summary_decays, 4, axis=1)
    model["affinity_scales"] = 1 / (255**2 * np.tile(hyperparameters.affinity_units, 4))
    retrieval_scale = 1 / (4 * 255**2 * hyperparameters.retrieval_unit)
    model["retrieval_mix"] = np.repeat(hyperparameters.retrieval_mix, 4) * retrieval_scale
    model["trend_decays"] = 0.5 ** (layout.TICK_ROUNDS / np.array(hyperparameters.trend_half_lives))


def grow_tables(tables: Tables, user_count: int, item_count: int, entry_count: int) -> Tables:
    """Return tables with rows for these counts, and `entry_count` unallocated pool entries."""
    block_count = item_count // VECTOR_WIDTH + 3
    blocks = _grow_table(tables.blocks, block_count)
    return Tables(
        tables.model,
        _grow_table(tables.users, user_count + 1),
        _grow_table(tables.items, len(blocks) * VECTOR_WIDTH),
        blocks,
        _grow_table(tables.accumulators, len(blocks) * VECTOR_WIDTH),
        _grow_table(tables.pool, int(tables.model[0]["pool_size"]) + entry_count),
    )


def _grow_table(table: NDArray[Any], row_count: int) -> NDArray[Any]:
    if row_count <= len(table):
        return table
    row_type = np.dtype((table.dtype, table.shape[1:]))
    grown = allocate_aligned_zeros(max(row_count, len(table) * 3 // 2), row_type)
    grown[: len(table)].view(np.uint8)[:] = table.view(np.uint8)
    return grown


def clear_unused_items(tables: Tables, items: IndexArray) -> None:
    """Reset what was learned about those of `items` that have no event left."""
    items = items[tables.items["occurrences"][items, LENGTH] == 0]
    for name in _ITEM_RANGES:
        tables.items[name][items] = 0
    tables.blocks[items // VECTOR_WIDTH, :, items % VECTOR_WIDTH] = 0


def export_state(tables: Tables) -> State:
    """Return a copy of all that is learned, independent of the lists' positions in the pool."""
    model = tables.model[0]
    users, items = tables.users[: model["user_count"]], tables.items[: model["item_count"]]
    statistics = tables.blocks[:, : layout.STATISTIC_COUNT].transpose(0, 2, 1)
    has_time = np.isfinite(users["last_time"]) & (users["events"][:, LENGTH] > 0)
    state = {name: np.array(model[name]) for name in _MODEL_RANGES}
    for head, names in _HEAD_FIELDS.items():
        state |= {f"{head}.{name}": _get_head_field(model, head, name).copy() for name in names}
    state |= {f"items.{name}": items[name].copy() for name in _ITEM_RANGES}
    state["items.statistics"] = statistics.reshape(-1, layout.STATISTIC_COUNT)[: len(items)].copy()
    state["users.has_time"] = has_time
    state["users.last_time"] = np.where(has_time, users["last_time"], 0)
    for name, segments in _get_segments(users, items).items():
        state[f"{name}.lengths"] = segments[:, LENGTH].copy()
        state[f"{name}.entries"] = np.empty((segments[:, LENGTH].sum(), 2), np.int32)
        copy_segments(tables.pool, segments.copy(), state[f"{name}.entries"], True)
    return state


def import_state(tables: Tables, state: Mapping[str, NDArray[Any]]) -> Tables:
    """Return `tables`, which must have learned nothing, filled from a result of `export_state`.

    Raises:
        InputError: A key is missing, or a type, shape, index or value is invalid.
    """
    _validate_state(state, export_state(tables))
    user_count, item_count = len(state["events.lengths"]), len(state["occurrences.lengths"])
    tables = grow_tables(tables, user_count, item_count, 0)
    model, users, items = tables.model[0], tables.users[:user_count], tables.items[:item_count]
    for name in _MODEL_RANGES:
        model[name] = state[name]
    for name in _ITEM_RANGES:
        items[name] = state[f"items.{name}"]
    users["last_time"] = np.where(state["users.has_time"], state["users.last_time"], np.nan)
    counts = state["occurrences.lengths"]
    model["user_count"], model["item_count"] = user_count, item_count
    model["event_count"], model["count_squares"] = counts.sum(), counts @ counts
    block_indices, lanes = np.divmod(np.arange(item_count), VECTOR_WIDTH)
    tables.blocks[block_indices, : layout.STATISTIC_COUNT, lanes] = state["items.statistics"]
    normalizers = compute_normalizer(counts, float(model["count_offset"]))
    tables.accumulators[:item_count, layout.NORMALIZER] = normalizers
    copy_embeddings_to_blocks(tables)
    for head, names in _HEAD_FIELDS.items():
        model[f"{head}_size"] = len(state[f"{head}.{head}_items"])
        for name in names:
            _get_head_field(model, head, name)[:] = state[f"{head}.{name}"]
    assign_slots(tables)

    all_segments = _get_segments(users, items)
    for name, segments in all_segments.items():
        lengths = state[f"{name}.lengths"]
        powers = 2 ** np.ceil(np.log2(np.maximum(lengths, MIN_CAPACITY))).astype(np.int64)
        capacities = powers * (lengths > 0)
        segments[:, START] = model["pool_size"] + np.cumsum(capacities) - capacities
        segments[:, LENGTH], segments[:, CAPACITY] = lengths, capacities
        model["pool_size"] += capacities.sum()
    tables = grow_tables(tables, 0, 0, 0)
    for name, segments in all_segments.items():
        entries = np.require(state[f"{name}.entries"], requirements=["C", "W"])
        copy_segments(tables.pool, segments.copy(), entries, False)
    return tables


def _get_head_field(model: layout.Record, head: str, name: str) -> NDArray[Any]:
    return model[name][(slice(model[f"{head}_size"]),) * model[name].ndim]


def _get_segments(users: RecordArray, items: RecordArray) -> dict[str, NDArray[np.int64]]:
    return {
        "events": users["events"],
        "occurrences": items["occurrences"],
        "neighbours": items["neighbours"],
    }


def _validate_state(state: Mapping[str, NDArray[Any]], template: State) -> None:
    """Check everything that the kernels rely on, against the state of an empty model."""
    for key, expected in template.items():
        require_state(key in state, f"the key {key!r} is missing")
        require_same_type(key, state[key], expected)
    user_count, item_count = len(state["events.lengths"]), len(state["occurrences.lengths"])
    row_counts = {"users": user_count, "items": item_count}
    require_shape("neighbours.lengths", state["neighbours.lengths"], item_count)
    for name, key_count, max_length in (
        ("events", item_count, 2**31),
        ("occurrences", user_count, 2**31),
        ("neighbours", item_count, layout.MAX_NEIGHBOURS),
    ):
        lengths, entries = state[f"{name}.lengths"], state[f"{name}.entries"]
        require_index_range(f"{name}.lengths", lengths, max_length + 1)
        require_shape(f"{name}.entries", entries, int(lengths.sum()), 2)
        require_index_range(f"{name}.entries", entries[:, KEY], key_count)
    for key, expected in template.items():
        table, _, field = key.partition(".")
        if table in row_counts:
            require_shape(key, state[key], row_counts[table], *expected.shape[1:])
        elif not field:
            require_shape(key, state[key], *expected.shape)

    ranges = _MODEL_RANGES | {f"items.{name}": limits for name, limits in _ITEM_RANGES.items()}
    for head, names in _HEAD_FIELDS.items():
        head_items = state[key := f"{head}.{head}_items"]
        require_index_range(key, head_items, item_count)
        for name, limits in names.items():
            array = state[key := f"{head}.{name}"]
            require_shape(key, array, *[min(len(head_items), layout.HEAD_SIZE)] * array.ndim)
            ranges[key] = limits
    for key, (low, high) in (ranges | {"items.statistics": _ANY}).items():
        is_in_range = (low <= state[key]) & (state[key] <= high)
        require_state(is_in_range.all(), f"{key!r} contains a value out of range")
    require_index_range(
        "items.statistics", state["items.statistics"][:, : layout.RATING_SUM], np.inf
    )
    events, occurrences = state["events.entries"], state["occurrences.entries"]
    require_index_range("occurrences.entries", occurrences[:, VALUE], np.inf)
    require_state(
        np.array_equal(np.bincount(events[:, KEY], None, item_count), state["occurrences.lengths"])
        and np.array_equal(
            np.bincount(occurrences[:, KEY], None, user_count), state["events.lengths"]
        ),
        "'occurrences' and 'events' hold different events",
    )
