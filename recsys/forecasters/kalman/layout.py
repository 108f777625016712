"""The record types that hold the model. An entity is a user or an item."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys._jit.simd import VECTOR_WIDTH
from recsys._utils.arrays import CACHE_LINE_BYTES

Record = Any
Table = NDArray[Any]

USERS, ITEMS = 0, 1
"""The two sides. Each is also the lane of that side's bias and of the other side's slope."""
FIRST_FACTOR = 2
LAYER_COUNT, MAIN_LAYER = 3, 0
"""A latent vector has layers of 16 lanes. Only the main layer has biases and a full covariance."""
PRIOR_ROW = 0
"""The row of an entity table that holds the prior. Index i is in row i + 1."""
INTERCEPT_LANE, ACTIVITY_LANE = 0, 1
"""The lanes of a signature that do not come from partners."""
SIGNATURE_ROWS = 2
SIGNATURE_SIZE = SIGNATURE_ROWS * VECTOR_WIDTH
BLOCK_LENGTH = VECTOR_WIDTH
JITTER_ROWS = 61

NEXT_QUERY, PAST_QUERY, UNTIMED_QUERY = range(3)
"""A query's time is at or after the user's last rating, before it, or missing."""
FEATURE_ROWS = 5
RESIDUAL_AVERAGE_ROW, CONTEXT_ROW, OTHER_AVERAGE_ROW, INVERSE_WEIGHT_ROW, ESTIMATE_ROW = range(5)
FEATURE_COUNT = FEATURE_ROWS * VECTOR_WIDTH
STATIONARY_COUNT = 12
"""This many leading features mean the same for every kind of query."""
PERSONAL_ROWS = 2
"""Each user has weights for this many leading rows of features."""
HIDDEN_ROWS = 2
INPUT_ROWS = FEATURE_ROWS + HIDDEN_ROWS
INPUT_COUNT = INPUT_ROWS * VECTOR_WIDTH
BATCH_SIZE = 32
LEVEL_KNOTS = 16

_Field = tuple[str, str, tuple[int, ...]]


def _define_floats(name: str, *shape: int) -> _Field:
    return name, "f4", shape


def _define_record(*fields: _Field) -> np.dtype[Any]:
    """Return a record type padded to an odd number of cache lines.

    Its leading vectors are then aligned in every row, and a table's rows use all cache sets.
    """
    line_count = -(-np.dtype(list(fields)).itemsize // CACHE_LINE_BYTES) | 1
    return np.dtype(
        {
            "names": [name for name, _, _ in fields],
            "formats": [(scalar_type, shape) for _, scalar_type, shape in fields],
            "itemsize": line_count * CACHE_LINE_BYTES,
        }
    )


ENTITY = _define_record(
    _define_floats("mean", LAYER_COUNT * VECTOR_WIDTH),
    _define_floats("direction", VECTOR_WIDTH),  # the whitened signature, normalised
    _define_floats("signature", SIGNATURE_SIZE),
    _define_floats("noise_ratio"),  # as a multiple of the model's noise variance
    ("newest_block", "i4", ()),
    ("count", "i8", ()),
    ("last_round", "i8", ()),
    _define_floats("session_bias"),  # users only
    _define_floats("session_variance"),
    _define_floats("averages", 4),  # items only: moving averages of ratings and errors
    _define_floats("variance", LAYER_COUNT * VECTOR_WIDTH),
    _define_floats("covariance", VECTOR_WIDTH, VECTOR_WIDTH),
)

ITEM_SNAPSHOT = _define_record(
    _define_floats("direction", VECTOR_WIDTH),
    _define_floats("mean", LAYER_COUNT * VECTOR_WIDTH),
    ("row", "i4", ()),  # these two are set only in a log entry
    ("layer_count", "i4", ()),
)
"""A copy of an item's vectors. See `snapshots.py`."""

BLOCK = np.dtype(
    [
        ("partners", "i4", (BLOCK_LENGTH,)),
        _define_floats("targets", BLOCK_LENGTH),
        ("older_block", "i4", ()),
    ]
)
"""A node in an entity's linked list of ratings. A target is a value minus its session bias."""

BLOCK_DETAIL = np.dtype([("times", "f8", (BLOCK_LENGTH,)), _define_floats("values", BLOCK_LENGTH)])
"""The times and values of the user block that has the same index."""

# A value is (rating − origin) / half_width. Each model has a copy of these constants, so that their
# two threads share no cache line.
_SCALE_FIELDS: list[_Field] = [
    (name, "f8", ()) for name in ("low", "high", "origin", "half_width", "min_value", "max_value")
]

FACTOR_MODEL = _define_record(
    _define_floats("vector", VECTOR_WIDTH),  # scratch space, as are the next five
    _define_floats("left", VECTOR_WIDTH, VECTOR_WIDTH),
    _define_floats("right", VECTOR_WIDTH, VECTOR_WIDTH),
    _define_floats("matrix", VECTOR_WIDTH, VECTOR_WIDTH),
    _define_floats("signatures", 2, SIGNATURE_SIZE),
    _define_floats("signature_matrix", SIGNATURE_SIZE, SIGNATURE_SIZE),
    _define_floats("jitter", JITTER_ROWS, VECTOR_WIDTH),
    _define_floats("whiteners", 2, SIGNATURE_ROWS, SIGNATURE_SIZE, VECTOR_WIDTH),
    _define_floats("loadings", 2, SIGNATURE_SIZE, VECTOR_WIDTH),
    # Sums over the entities that the current pass has refitted.
    ("signature_products", "f8", (SIGNATURE_SIZE, SIGNATURE_SIZE)),
    _define_floats("shift_products", SIGNATURE_SIZE, VECTOR_WIDTH),
    _define_floats("squared_shifts", LAYER_COUNT * VECTOR_WIDTH),
    _define_floats("evidence", LAYER_COUNT * VECTOR_WIDTH),
    ("log_length", "i8", ()),  # scratch: the entries in the snapshot log of the current call
    # The position of the variational pass.
    ("active_layer_count", "i8", ()),
    ("active_signature_rows", "i8", ()),
    ("pass_count", "i8", ()),
    ("side", "i8", ()),
    ("cursor", "i8", ()),
    ("work_budget", "i8", ()),
    ("round_count", "i8", ()),  # excludes replacements
    ("rating_count", "i8", ()),  # excludes removed ratings
    ("is_replacing", "i8", ()),  # 1 directly after a rating was removed
    ("global_mean", "f8", ()),
    ("squared_deviations", "f8", ()),
    ("value_std", "f8", ()),
    ("inverse_std", "f8", ()),
    ("noise", "f8", ()),
    ("session_ratio", "f8", ()),
    *_SCALE_FIELDS,
    # For each side: the rows and blocks in use, and the head of the free list, or -1.
    ("row_counts", "i8", (2,)),
    ("block_counts", "i8", (2,)),
    ("free_blocks", "i8", (2,)),
)

EXAMPLE = _define_record(
    _define_floats("features", FEATURE_COUNT),
    _define_floats("metric", VECTOR_WIDTH),  # the prior variance of users
    _define_floats("user_mean", LAYER_COUNT * VECTOR_WIDTH),
    ("global_mean", "f8", ()),
    ("value_std", "f8", ()),
    ("time", "f8", ()),
    ("value", "f8", ()),  # from here to `log_stop`: set only when a rating is learned
    _define_floats("target"),
    ("is_replacement", "i4", ()),
    ("log_stop", "i4", ()),  # the length of the snapshot log after this rating
    ("layer_count", "i4", ()),
    ("newest_block", "i4", ()),
    ("item_row", "i4", ()),
    _define_floats("score"),
    _define_floats("variance"),
    ("query_kind", "i4", ()),
    ("user_row", "i4", ()),
    ("user_rating_count", "i8", ()),
)
"""All that the factor model passes to the correction model about one cell."""


CORRECTION_MODEL = _define_record(
    _define_floats("scratch_matrix", INPUT_COUNT, INPUT_COUNT),
    _define_floats("scratch_rows", INPUT_COUNT, VECTOR_WIDTH),
    # The hidden layer, with the output weights that train it and RMSprop's mean squared gradients.
    _define_floats("hidden_weights", HIDDEN_ROWS, FEATURE_COUNT, VECTOR_WIDTH),
    _define_floats("hidden_squares", HIDDEN_ROWS, FEATURE_COUNT, VECTOR_WIDTH),
    _define_floats("network_weights", INPUT_COUNT),
    _define_floats("network_squares", INPUT_COUNT),
    _define_floats("network_gradient", INPUT_COUNT),
    # The least-squares layer. `gram[c]` holds columns 16c to 16c + 15, down to the diagonal.
    _define_floats("weights", INPUT_COUNT),
    _define_floats("gradient", INPUT_COUNT),
    _define_floats("stationary_weights", VECTOR_WIDTH),
    _define_floats("stationary_gradient", VECTOR_WIDTH),
    _define_floats("gram", INPUT_ROWS, INPUT_COUNT, VECTOR_WIDTH),
    _define_floats("batch_inputs", BATCH_SIZE, INPUT_COUNT),
    _define_floats("batch_deltas", BATCH_SIZE, HIDDEN_ROWS * VECTOR_WIDTH),
    ("batch_length", "i8", ()),
    ("batch_count", "i8", ()),
    ("example_count", "i8", ()),
    ("unsolved_count", "i8", ()),  # examples since the last Newton step
    ("mix_moments", "f8", (3, 2)),  # Σ x·y and Σ x², for each kind of query
    ("shrinkage_moments", "f8", (2,)),
    ("drift", "f8", ()),  # a moving average of the stream's errors, in the units of values
    ("drift_moments", "f8", (2,)),
    # Half an interval's width in standard deviations, by the level of the prediction.
    ("half_widths", "f8", (LEVEL_KNOTS,)),
    ("knot_counts", "f8", (LEVEL_KNOTS,)),
    ("cold_start_width", "f8", ()),
    *_SCALE_FIELDS,
)

USER_WEIGHTS = np.dtype([_define_floats("weights", PERSONAL_ROWS * VECTOR_WIDTH)])


class Tables(NamedTuple):
    """All of the model's arrays. `model` and `correction` have one row."""

    model: Table
    users: Table
    items: Table
    user_blocks: Table
    item_blocks: Table
    details: Table
    correction: Table
    user_weights: Table
    item_snapshots: Table
