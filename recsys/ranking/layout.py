"""The ranker's memory layout: record types, and the tables that every kernel receives."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import CACHE_LINE_BYTES, Float32Array, IndexArray
from recsys.ranking.hyperparameters import Hyperparameters

convert_index: Callable[[Any], Any] = np.int64
"""Converts an index to one type, so that a helper is compiled once for all its callers."""

Record = Any
RecordArray = NDArray[Any]
Segment = NDArray[np.int64]
"""A list in the pool: its `START`, `LENGTH` and `CAPACITY`."""
START, LENGTH, CAPACITY = range(3)

# A pool entry is two int32 values: (item, attributes) in a user's events, (user, position) in an
# item's occurrences, and (item, four one-byte affinities) in an item's neighbours.
KEY, VALUE = range(2)
POOL_ENTRY = np.dtype((np.int32, 2))

# An event's attributes are a 5-bit rating level, a 5-bit gap code and a 21-bit tick.
CODE_COUNT = 32
TOP_LEVEL = 28
LIKED_LEVEL = 21
UNRATED_LEVEL = 31
UNKNOWN_GAP = 31
TICK_ROUNDS = 256
TICK_MASK = 2**21 - 1

MAX_NEIGHBOURS = 128
CONTEXT_LENGTH = 32
EMBEDDING_SIZE = 64
EMBEDDING_VECTORS = EMBEDDING_SIZE // VECTOR_WIDTH
RETRIEVAL_EMBEDDING_SIZE = 32
HEAD_SIZE = 512
PROFILE_COUNT = 3
LONG_PROFILE, MEDIUM_PROFILE, SHORT_PROFILE = range(PROFILE_COUNT)

# A block holds the statistics of 16 items, one vector for each statistic.
COUNT, LIKE_COUNT, FIRST_TREND = range(3)
TREND_COUNT = 3
RATING_SUM = FIRST_TREND + TREND_COUNT
STATISTIC_COUNT = RATING_SUM + 1
BLOCK = np.dtype((np.float32, (STATISTIC_COUNT + RETRIEVAL_EMBEDDING_SIZE, VECTOR_WIDTH)))

# An item's accumulator holds four sums that are zero between calls, and its normaliser.
NORMALIZER = 4
ACCUMULATOR = np.dtype((np.float32, 8))

# The network's parameters are the rows of one matrix.
FEATURE_COUNT = 2 * VECTOR_WIDTH
USER_FEATURE_COUNT = VECTOR_WIDTH
HIDDEN_ROWS = 0
USER_HIDDEN_ROWS = HIDDEN_ROWS + FEATURE_COUNT
USER_LINEAR_ROWS = USER_HIDDEN_ROWS + USER_FEATURE_COUNT
OUTPUT_ROW = USER_LINEAR_ROWS + USER_FEATURE_COUNT
RETRIEVAL_ROW = OUTPUT_ROW + 1
PARAMETER_SHAPE = (RETRIEVAL_ROW + 1, FEATURE_COUNT)
BATCH_SIZE = 128

SCALAR_HYPERPARAMETERS = {
    field.name: np.int64 if field.type is int else np.float32
    for field in fields(Hyperparameters)
    if field.type in (int, float)
}


def _create_record_type(members: list[tuple[Any, ...]]) -> np.dtype[Any]:
    """Return an aligned record type whose size is a multiple of a cache line."""
    record_type = np.dtype(members, align=True)
    padding = -record_type.itemsize % CACHE_LINE_BYTES
    return (
        np.dtype([*members, ("padding", np.uint8, padding)], align=True) if padding else record_type
    )


MODEL = _create_record_type(
    [
        ("parameters", np.float32, PARAMETER_SHAPE),
        ("average_parameters", np.float32, PARAMETER_SHAPE),
        ("gradient_squares", np.float32, PARAMETER_SHAPE),
        ("head_gram", np.float32, (HEAD_SIZE, HEAD_SIZE)),
        ("head_weights", np.float32, (HEAD_SIZE, HEAD_SIZE)),
        ("head_priors", np.float32, HEAD_SIZE),
        ("head_items", np.int32, HEAD_SIZE),
        ("sweep_head_items", np.int32, HEAD_SIZE),
        ("feature_means", np.float32, FEATURE_COUNT),
        ("feature_variances", np.float32, FEATURE_COUNT),
        ("spectral_filter", np.float32, EMBEDDING_SIZE),
        ("rating_filter", np.float32, VECTOR_WIDTH),
        ("context_decays", np.float32, (CODE_COUNT, VECTOR_WIDTH)),
        ("scan_decays", np.float32, (2, CODE_COUNT, VECTOR_WIDTH)),
        ("scan_starts", np.float32, (2, VECTOR_WIDTH)),
        ("retrieval_mix", np.float32, VECTOR_WIDTH),
        ("affinity_scales", np.float32, VECTOR_WIDTH),
        ("context_weights", np.float32, CODE_COUNT),
        ("target_weights", np.float32, CODE_COUNT),
        ("profile_weights", np.float32, CODE_COUNT),
        ("centered_ratings", np.float32, CODE_COUNT),
        ("trend_decays", np.float32, TREND_COUNT),
        ("trend_fractions", np.float32, TREND_COUNT),
        ("free_lists", np.int64, 32),
        ("count_squares", np.int64),
        ("pool_size", np.int64),
        ("head_size", np.int64),
        ("sweep_head_size", np.int64),
        ("user_count", np.int64),
        ("item_count", np.int64),
        ("event_count", np.int64),
        ("round_count", np.int64),
        ("rating_count", np.int64),
        ("example_count", np.int64),
        ("random_state", np.int64),
        ("sweep_user", np.int64),
        ("sweep_credit", np.int64),
        ("next_solve_round", np.int64),
        ("training_credit", np.float64),
        ("scale_low", np.float64),
        ("scale_high", np.float64),
        ("max_rating", np.float64),
        *SCALAR_HYPERPARAMETERS.items(),
    ]
)
USER = np.dtype([("events", np.int64, 3), ("last_time", np.float64)], align=True)
ITEM = _create_record_type(
    [
        ("embedding", np.float32, EMBEDDING_SIZE),
        ("rating_embedding", np.float32, VECTOR_WIDTH),
        ("sweep_sum", np.float32, EMBEDDING_SIZE),
        ("rating_sweep_sum", np.float32, VECTOR_WIDTH),
        ("embedding_scale", np.float32),
        ("inverse_norm", np.float32),
        ("rating_inverse_norm", np.float32),
        ("quality", np.float32),
        ("pending_count", np.int32),
        ("head_slot", np.int16),
        ("sweep_slot", np.int16),
        ("occurrences", np.int64, 3),
        ("neighbours", np.int64, 3),
    ]
)
WORKSPACE = _create_record_type(
    [
        ("features", np.float32, (BATCH_SIZE + 1, FEATURE_COUNT)),
        ("hidden", np.float32, (BATCH_SIZE, FEATURE_COUNT)),
        ("gradient", np.float32, PARAMETER_SHAPE),
        ("profiles", np.float32, (PROFILE_COUNT, EMBEDDING_SIZE)),
        ("head_lifts", np.float32, HEAD_SIZE),
        ("head_mask", np.float32, HEAD_SIZE),
        ("rating_profile", np.float32, VECTOR_WIDTH),
        ("context_weights", np.float32, (CONTEXT_LENGTH, VECTOR_WIDTH)),
        ("retrieval_weights", np.float32, CONTEXT_LENGTH),
        ("user_features", np.float32, USER_FEATURE_COUNT),
        ("lanes", np.float32, 2 * VECTOR_WIDTH),
        ("scores", np.float32, BATCH_SIZE),
        ("residuals", np.float32, BATCH_SIZE),
        ("matches", np.int32, (MAX_NEIGHBOURS, 2)),
        ("context_items", np.int32, CONTEXT_LENGTH),
        ("context_length", np.int64),
        ("profile_norm", np.float32),
        ("recent_count", np.float32),
    ]
)


class Tables(NamedTuple):
    """The model's arrays. Each has at least one all-zero row after the rows in use.

    Attributes:
        model: One `MODEL` record.
        users: A `USER` record for each user.
        items: An `ITEM` record for each item.
        blocks: A `BLOCK` for each 16 items.
        accumulators: An `ACCUMULATOR` for each item.
        pool: The entries of all lists, of shape (entries, 2).
    """

    model: RecordArray
    users: RecordArray
    items: RecordArray
    blocks: Float32Array
    accumulators: Float32Array
    pool: IndexArray
