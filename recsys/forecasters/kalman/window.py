"""The features that summarise a window of the user's ratings, those nearest in time to the query.

Each is a kernel average Σ w·e / (Σ w + prior weight). Residuals are computed from the current
posterior, so the features mean the same for the next rating and for a past time.

This code runs in the second stage. It reads the item snapshots and the users' blocks, in which the
first stage may already have filled later slots. Those slots get the weight 0.
"""

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    HALF_WIDTH,
    VECTOR_WIDTH,
    Vector,
    clip_vector,
    compare_less,
    compute_vector_sqrt,
    join_high_halves,
    join_low_halves,
    load_differences,
    load_vector,
    prefetch_vector,
    select_maximum,
    store_vector,
    sum_half_rows,
    sum_rows,
)
from recsys._utils.arrays import Float32Array
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.algebra import add_to_row, clear_rows
from recsys.forecasters.kalman.history import get_newest_slot, get_partner
from recsys.forecasters.kalman.layout import (
    BLOCK_LENGTH,
    INVERSE_WEIGHT_ROW,
    ITEMS,
    MAIN_LAYER,
    OTHER_AVERAGE_ROW,
    PAST_QUERY,
    RESIDUAL_AVERAGE_ROW,
    Record,
    Tables,
)

_MAX_SEARCH_BLOCKS = 256
_SLOTS = np.arange(BLOCK_LENGTH, dtype=np.float32)
_METRIC_SCALES = (_SLOTS != ITEMS) * np.float32(defaults.FACTOR_KERNEL_SCALE)

# The first rows of the sections of the scratch array.
_WEIGHTS, _RESIDUAL_SUMS, _OTHER_SUMS, _SCORES, _SIMILARITIES, _DISTANCES = range(
    0, 6 * VECTOR_WIDTH, VECTOR_WIDTH
)
SCRATCH_SHAPE = (_DISTANCES + HALF_WIDTH, VECTOR_WIDTH)


@kernel_helper
def _find_window(tables: Tables, example: Record) -> tuple[int, int]:
    """Return the window's newest block, and the number of ratings in it and all older blocks."""
    index, remaining_count = example.newest_block, example.user_rating_count
    if example.query_kind == PAST_QUERY:
        # The probe runs half a window ahead, and stops at the block that contains the time.
        probe = index
        for step in range(min((remaining_count - 1) // BLOCK_LENGTH, _MAX_SEARCH_BLOCKS)):
            if tables.details[probe].times[BLOCK_LENGTH // 2 if step else 0] <= example.time:
                break
            probe = tables.user_blocks[probe].older_block
            if step >= defaults.WINDOW_BLOCKS // 2:
                index = tables.user_blocks[index].older_block
                remaining_count -= get_newest_slot(remaining_count) + 1
    return index, remaining_count


@kernel_helper
def _split_halves(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    return join_low_halves(first, second), join_high_halves(first, second)


@kernel_helper
def _load_halves(first: Float32Array, second: Float32Array, row: int) -> tuple[Vector, Vector]:
    return _split_halves(load_vector(first, row), load_vector(second, row))


@kernel_helper
def _multiply_halves(left: tuple[Vector, Vector], right: tuple[Vector, Vector]) -> Vector:
    """Return a vector whose two halves add up to the inner products of two pairs of vectors."""
    return left[0] * right[0] + left[1] * right[1]


@kernel_helper
def _add_kernel(
    scratch: Float32Array, lane: int, weights: Vector, residuals: Vector, other_terms: Vector
) -> None:
    add_to_row(scratch, _WEIGHTS + lane, weights)
    add_to_row(scratch, _RESIDUAL_SUMS + lane, weights * residuals)
    add_to_row(scratch, _OTHER_SUMS + lane, other_terms)


@kernel_helper
def _sum_window(tables: Tables, example: Record, scratch: Float32Array) -> None:
    """Accumulate the sums of 16 kernels. Within a vector, each lane is one slot of a block.

    Each kernel averages the residuals, and its total weight also normalises one other statistic.
    The constant factors bring the features to similar magnitudes.
    """
    snapshots, layer_count = tables.item_snapshots, example.layer_count
    item = snapshots[example.item_row]
    max_value, inverse_std = tables.correction[0].max_value, 1 / example.value_std
    user_mean = _load_halves(example.user_mean, example.user_mean, MAIN_LAYER)
    direction = _load_halves(item.direction, item.direction, 0)
    # A distance is the expected squared difference of two items' scores, without their biases.
    weights = compute_vector_sqrt(load_vector(example.metric, 0) * load_vector(_METRIC_SCALES, 0))
    scaled_mean = load_vector(item.mean, MAIN_LAYER) * weights
    scale, center = _split_halves(weights, weights), _split_halves(scaled_mean, scaled_mean)
    clear_rows(scratch, _SCORES)
    index, remaining_count = _find_window(tables, example)
    read_count = 0
    for step in range(defaults.WINDOW_BLOCKS):
        if remaining_count == 0:
            break
        block, detail = tables.user_blocks[index], tables.details[index]
        prefetch_vector(tables.user_blocks[block.older_block].partners, 0)
        prefetch_vector(tables.details[block.older_block].values, 0)
        # Slots k and k + 8 share a vector, which halves the work of summing over lanes.
        for slot in range(HALF_WIDTH):
            first = get_partner(snapshots, block, slot)
            second = get_partner(snapshots, block, slot + HALF_WIDTH)
            means = _load_halves(first.mean, second.mean, MAIN_LAYER)
            terms = _multiply_halves(means, user_mean)
            for layer in range(1, layer_count):
                terms = terms + _multiply_halves(
                    _load_halves(first.mean, second.mean, layer),
                    _load_halves(example.user_mean, example.user_mean, layer),
                )
            directions = _load_halves(first.direction, second.direction, 0)
            differences = means[0] * scale[0] - center[0], means[1] * scale[1] - center[1]
            store_vector(scratch, _SCORES + slot, terms)
            store_vector(scratch, _SIMILARITIES + slot, _multiply_halves(directions, direction))
            store_vector(scratch, _DISTANCES + slot, _multiply_halves(differences, differences))
        length = get_newest_slot(remaining_count) + 1
        index, remaining_count = block.older_block, remaining_count - length
        read_count += length

        mask = compare_less(load_vector(_SLOTS, 0), length)
        values, scores = load_vector(detail.values, 0), sum_half_rows(scratch, _SCORES)
        residuals = (values - example.global_mean) * inverse_std - scores
        residuals = clip_vector(residuals, defaults.MAX_FEATURE)
        offsets = scores - example.score
        similarities = sum_half_rows(scratch, _SIMILARITIES)
        # The floors keep powers from becoming subnormal, which is slow.
        audience2 = select_maximum(similarities, 0.01) * select_maximum(similarities, 0.01) * mask
        audience4 = audience2 * audience2
        factor = select_maximum(1 / (1 + sum_half_rows(scratch, _DISTANCES)), 0.01) * mask
        factor2 = factor * factor
        factor4 = factor2 * factor2
        is_top = compare_less(max_value - 0.1, values)
        _add_kernel(scratch, 0, mask, residuals, mask * is_top * 2)
        _add_kernel(scratch, 1, audience4, residuals, audience4 * offsets)
        _add_kernel(
            scratch, 2, audience4 * audience4 * 2, residuals, mask * residuals * similarities * 0.3
        )
        _add_kernel(scratch, 3, factor4 * 2, residuals, factor4 * offsets)
        _add_kernel(scratch, 4, factor4 * factor4 * 8, residuals, factor4 * residuals * residuals)
        _add_kernel(scratch, 5, factor2 * audience4 * 4, residuals, factor4 * is_top)
        if step >= defaults.NEAR_BLOCKS and example.query_kind != PAST_QUERY:
            continue

        gaps = load_differences(detail.times, 0, example.time)
        gaps = select_maximum(gaps, 0 - gaps)
        same = compare_less(gaps, 0.5) * mask
        short = mask / (1 + gaps * (1 / defaults.SHORT_GAP_SECONDS))
        medium = mask / (1 + gaps * (1 / defaults.MEDIUM_GAP_SECONDS))
        long = mask / (1 + gaps * (1 / defaults.LONG_GAP_SECONDS))
        level = 1 / (1 + offsets * offsets * defaults.SCORE_KERNEL_SCALE)
        _add_kernel(scratch, 6, same, residuals, same * offsets)
        _add_kernel(scratch, 7, short, residuals, short * offsets)
        _add_kernel(scratch, 8, long, residuals, long * residuals * offsets)
        _add_kernel(scratch, 9, medium * audience4 * 2, residuals, medium * similarities * 0.3)
        _add_kernel(scratch, 10, medium * factor4 * 4, residuals, medium * offsets * 0.3)
        _add_kernel(scratch, 11, medium * level * level, residuals, medium * level * is_top)

        # From here on the kernels depend on the order of ratings, so they are not stationary.
        ages = select_maximum(read_count - load_vector(_SLOTS, 0), 1)
        recent = mask / ages
        recent2 = recent * recent
        slow = mask / (1 + ages * ages * 0.02)
        centered = residuals + offsets
        _add_kernel(scratch, 12, recent2 * 2, residuals, recent2 * offsets * 2)
        _add_kernel(scratch, 13, slow, residuals, slow * centered * centered * 0.2)
        _add_kernel(scratch, 14, recent * audience2 * 4, residuals, recent2 * similarities * 2)
        _add_kernel(scratch, 15, recent * factor4 * 8, residuals, recent * factor * 0.5)


@kernel_helper
def compute_window_features(tables: Tables, example: Record, scratch: Float32Array) -> None:
    """Write the window's rows of `example.features`. `scratch` has the shape `SCRATCH_SHAPE`."""
    _sum_window(tables, example, scratch)
    inverse_weights = 1 / (sum_rows(scratch, _WEIGHTS) + defaults.KERNEL_PRIOR_WEIGHT)
    for row, values in (
        (RESIDUAL_AVERAGE_ROW, sum_rows(scratch, _RESIDUAL_SUMS) * inverse_weights * 2),
        (OTHER_AVERAGE_ROW, sum_rows(scratch, _OTHER_SUMS) * inverse_weights),
        (INVERSE_WEIGHT_ROW, inverse_weights * 2),
    ):
        store_vector(example.features, row, clip_vector(values, defaults.MAX_FEATURE))
