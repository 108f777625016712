"""The variational pass, which refits all users and then all items, a few in each round.

    P = (Λ⁻¹ + Σ (z zᵀ + diag Z) / σ²)⁻¹        m = P (Λ⁻¹ μ + Σ y z / σ²)

The sums run over an entity's ratings. y is the residual of the other layers, z and Z are the
partner's mean and covariance, and μ and Λ those of the prior. After each pass, the prior is
re-estimated by empirical Bayes. Reference: Lim and Teh, "Variational Bayesian approach to movie
rating prediction", 2007.
"""

from typing import NamedTuple

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    add_to_float64,
    broadcast_scalar,
    clip_vector,
    compute_vector_sqrt,
    load_vector,
    prefetch_vector,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import CACHE_LINE_BYTES, Float32Array
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.algebra import (
    add_matrix_product,
    add_to_row,
    clear_rows,
    combine_rows,
    factorize_cholesky,
    invert_matrix,
    solve_lower,
    solve_upper,
)
from recsys.forecasters.kalman.history import get_newest_slot, get_partner
from recsys.forecasters.kalman.layout import (
    BLOCK_LENGTH,
    ENTITY,
    FIRST_FACTOR,
    INTERCEPT_LANE,
    ITEMS,
    JITTER_ROWS,
    LAYER_COUNT,
    MAIN_LAYER,
    PRIOR_ROW,
    SIGNATURE_ROWS,
    USERS,
    Record,
    Table,
    Tables,
)
from recsys.forecasters.kalman.posterior import apply_loadings, complete_signature, whiten_signature
from recsys.forecasters.kalman.snapshots import log_item

_ENTITY_LINES = ENTITY.itemsize // CACHE_LINE_BYTES


class _RatingSums(NamedTuple):
    weighted_targets: Vector
    """Σ y z."""
    partner_variance: Vector
    """Σ diag Z."""


@kernel_helper
def advance_pass(tables: Tables, log: Table) -> None:
    """Do one round's work. The schedule depends only on the ratings learned, never on chunks."""
    model = tables.model[0]
    early_work = defaults.EARLY_WORK / np.sqrt(1 + model.round_count / defaults.EARLY_ROUNDS)
    model.work_budget += defaults.WORK_PER_ROUND + int(early_work)
    while model.work_budget > 0:
        entities = tables.users if model.side == USERS else tables.items
        model.cursor += 1
        model.work_budget -= 1
        if model.cursor >= model.row_counts[model.side]:
            _finish_pass(model, entities[PRIOR_ROW])
            log_item(model, tables.items, PRIOR_ROW, log)
            model.work_budget -= defaults.SOLVE_WORK
        elif entities[model.cursor].count:
            entity = entities[model.cursor]
            _prefetch_next_entities(tables)
            for step in range(min(model.active_layer_count, 2)):
                layer = _get_extra_layer(model) if step else MAIN_LAYER
                _visit_entity(tables, layer, entity, entities[PRIOR_ROW])
            if model.side == ITEMS:
                log_item(model, entities, model.cursor, log)
            model.work_budget -= min(entity.count, defaults.MAX_REFIT_RATINGS) + defaults.SOLVE_WORK


@kernel_helper
def _get_side(tables: Tables, side: int) -> tuple[Table, Table, Table]:
    """Return the entities of a side, their partners and their blocks."""
    if side == USERS:
        return tables.users, tables.items, tables.user_blocks
    return tables.items, tables.users, tables.item_blocks


@kernel_helper
def _get_extra_layer(model: Record) -> int:
    """Return the layer that this pass refits in addition to the main one, if all are active."""
    return 1 + model.pass_count % (LAYER_COUNT - 1)


@kernel_helper
def _finish_pass(model: Record, prior: Record) -> None:
    """Refit the prior and switch sides. After the items, the model may also be enlarged."""
    is_saturated = _is_main_layer_saturated(model)
    for step in range(min(model.active_layer_count, 2)):
        _refit_prior(model, _get_extra_layer(model) if step else MAIN_LAYER, prior)
    model.side, model.cursor = 1 - model.side, PRIOR_ROW
    if model.side == ITEMS:
        return
    model.pass_count += 1
    count = model.rating_count
    density = count / (model.row_counts[USERS] + model.row_counts[ITEMS])
    if count >= defaults.WIDE_SIGNATURE_RATINGS and density >= defaults.WIDE_SIGNATURE_DENSITY:
        model.active_signature_rows = SIGNATURE_ROWS
    is_large = count >= defaults.EXTRA_LAYER_RATINGS
    is_dense = (
        count >= defaults.EXTRA_LAYER_DENSE_RATINGS and density >= defaults.EXTRA_LAYER_DENSITY
    )
    if is_saturated and (is_large or is_dense):
        model.active_layer_count = LAYER_COUNT


@kernel_helper
def _is_main_layer_saturated(model: Record) -> bool:
    """Return whether the pass that just ended found variance in every factor of the main layer."""
    for lane in range(FIRST_FACTOR, VECTOR_WIDTH):
        if model.squared_shifts[lane] <= defaults.MIN_ACTIVE_VARIANCE * model.evidence[lane]:
            return False
    return True


@kernel_helper
def _get_jitter(model: Record, offset: int) -> Vector:
    return load_vector(model.jitter, (model.round_count + 7 * model.cursor + offset) % JITTER_ROWS)


@kernel_helper
def _visit_entity(tables: Tables, layer: int, entity: Record, prior: Record) -> None:
    model = tables.model[0]
    previous = load_vector(entity.mean, layer)
    shift = refit_layer(tables, model.side, layer, entity)
    _accumulate_prior_statistics(model, layer, entity, prior, shift)
    mean = load_vector(entity.mean, layer)
    # Alternating updates converge slowly without over-relaxation.
    mean = mean + (mean - previous) * defaults.OVER_RELAXATION
    # A factor that is zero on both sides is a fixed point, from which only noise can move it.
    jitter = compute_vector_sqrt(load_vector(entity.variance, layer)) * _get_jitter(model, 23)
    store_vector(
        entity.mean, layer, clip_vector(mean + jitter * defaults.JITTER, defaults.MAX_MEAN)
    )


@kernel_helper
def refit_layer(tables: Tables, side: int, layer: int, entity: Record) -> Vector:
    """Set one layer of `entity` to its variational posterior, and return m − μ."""
    model = tables.model[0]
    entities, partners, blocks = _get_side(tables, side)
    prior = entities[PRIOR_ROW]
    matrix = entity.covariance if layer == MAIN_LAYER else model.matrix
    sums = _sum_ratings(model, layer, entity, partners, blocks, matrix)
    prior_mean = broadcast_scalar(0)
    if layer == MAIN_LAYER:
        whiten_signature(model, 1 - side, model.signatures[0], entity.signature)
        shrinkage = entity.count / (entity.count + defaults.SIGNATURE_PRIOR_COUNT)
        for row in range(model.active_signature_rows):
            jitter = _get_jitter(model, 5 * row) * defaults.SIGNATURE_JITTER
            store_vector(
                entity.signature, row, load_vector(entity.signature, row) * shrinkage + jitter
            )
        complete_signature(model, side, entity)
        prior_mean = apply_loadings(model, side, entity.signature)

    noise = model.noise * entity.noise_ratio
    ridge = noise / load_vector(prior.variance, layer)
    diagonal = sums.partner_variance * defaults.PARTNER_VARIANCE_WEIGHT + ridge
    invert_matrix(matrix, diagonal, noise, model.left)
    store_vector(model.vector, 0, (sums.weighted_targets + prior_mean * ridge) * (1 / noise))
    mean = combine_rows(matrix, model.vector)
    store_vector(entity.mean, layer, mean)
    for k in range(VECTOR_WIDTH):
        entity.variance[layer * VECTOR_WIDTH + k] = matrix[k, k]
    return mean - prior_mean


@kernel_helper
def _sum_ratings(
    model: Record, layer: int, entity: Record, partners: Table, blocks: Table, gram: Float32Array
) -> _RatingSums:
    """Sum over the newest ratings, weighted by inverse noise, and set `gram` to Σ z zᵀ."""
    clear_rows(gram, VECTOR_WIDTH)
    weighted_targets = partner_variance = broadcast_scalar(0)
    signature_rows = model.active_signature_rows if layer == MAIN_LAYER else 0
    first_signature_sum = second_signature_sum = broadcast_scalar(0)
    has_extra_layers = model.active_layer_count > 1
    second, third = (layer + 1) % LAYER_COUNT, (layer + 2) % LAYER_COUNT
    second_mean, third_mean = load_vector(entity.mean, second), load_vector(entity.mean, third)
    global_mean, inverse_std = np.float32(model.global_mean), np.float32(model.inverse_std)
    index, read_count = entity.newest_block, 0
    while read_count < min(entity.count, defaults.MAX_REFIT_RATINGS):
        remaining_count = entity.count - read_count
        block, length = blocks[index], get_newest_slot(remaining_count) + 1
        if remaining_count > length:
            _prefetch_partners(model, layer, blocks[block.older_block], partners, blocks)
        for slot in range(length):
            partner = get_partner(partners, block, slot)
            target = (block.targets[slot] - global_mean) * inverse_std
            if has_extra_layers:
                target -= sum_vector(
                    second_mean * load_vector(partner.mean, second)
                    + third_mean * load_vector(partner.mean, third)
                )
            mean, weight = load_vector(partner.mean, layer), np.float32(1) / partner.noise_ratio
            store_vector(model.left, slot, mean)
            store_vector(model.right, slot, mean * weight)
            weighted_targets = weighted_targets + mean * weight * target
            partner_variance = partner_variance + load_vector(partner.variance, layer) * weight
            if signature_rows > 0:
                first_signature_sum = first_signature_sum + load_vector(partner.signature, 0)
            if signature_rows > 1:
                second_signature_sum = second_signature_sum + load_vector(partner.signature, 1)
        add_matrix_product(gram, VECTOR_WIDTH, model.left, model.right, 0, length)
        index, read_count = block.older_block, read_count + length
    store_vector(model.signatures[0], 0, first_signature_sum * (1 / read_count))
    store_vector(model.signatures[0], 1, second_signature_sum * (1 / read_count))
    return _RatingSums(weighted_targets, partner_variance)


@kernel_helper
def prefetch_entity(entity: Record) -> None:
    for line in range(_ENTITY_LINES):
        prefetch_vector(entity.mean, line)


@kernel_helper
def _prefetch_block(block: Record) -> None:
    prefetch_vector(block.partners, 0)
    prefetch_vector(block.targets, 0)
    prefetch_vector(block.targets, 1)


@kernel_helper
def _prefetch_partners(
    model: Record, layer: int, block: Record, partners: Table, blocks: Table
) -> None:
    """Prefetch the partners of `block`, and the next block: large tables exceed the caches."""
    _prefetch_block(blocks[block.older_block])
    for slot in range(BLOCK_LENGTH):
        partner = get_partner(partners, block, slot)
        prefetch_vector(partner.mean, MAIN_LAYER)
        prefetch_vector(partner.variance, layer)
        prefetch_vector(partner.signature, SIGNATURE_ROWS)  # the line of `noise_ratio`
        if layer == MAIN_LAYER:
            for signature_row in range(SIGNATURE_ROWS):
                prefetch_vector(partner.signature, signature_row)
        if model.active_layer_count > 1:
            for extra_layer in range(1, LAYER_COUNT):
                prefetch_vector(partner.mean, extra_layer)


@kernel_helper
def _prefetch_next_entities(tables: Tables) -> None:
    """Prefetch the first partners of the next entity of the pass, and the entity after it."""
    model = tables.model[0]
    if model.cursor + 3 < model.row_counts[model.side]:
        entities, partners, blocks = _get_side(tables, model.side)
        prefetch_entity(entities[model.cursor + 3])
        _prefetch_block(blocks[entities[model.cursor + 2].newest_block])
        block = blocks[entities[model.cursor + 1].newest_block]
        _prefetch_partners(model, MAIN_LAYER, block, partners, blocks)


@kernel_helper
def _accumulate_prior_statistics(
    model: Record, layer: int, entity: Record, prior: Record, shift: Vector
) -> None:
    variance_ratio = load_vector(entity.variance, layer) / load_vector(prior.variance, layer)
    add_to_row(model.evidence, layer, 1 - variance_ratio)
    add_to_row(model.squared_shifts, layer, shift * shift)
    if layer == MAIN_LAYER:
        size = model.active_signature_rows * VECTOR_WIDTH
        for k in range(size):
            add_to_row(model.shift_products, k, shift * entity.signature[k])
            # Only the upper triangle is used.
            for row in range(k // VECTOR_WIDTH, model.active_signature_rows):
                products = load_vector(entity.signature, row) * entity.signature[k]
                add_to_float64(model.signature_products, k * SIGNATURE_ROWS + row, products)


@kernel_helper
def _refit_prior(model: Record, layer: int, prior: Record) -> None:
    """Update the prior. Variances follow MacKay's Σ (m − μ)² / Σ (1 − P/Λ), with a hyperprior."""
    for lane in range(VECTOR_WIDTH):
        index = layer * VECTOR_WIDTH + lane
        is_factor = index >= FIRST_FACTOR
        prior_count = defaults.FACTOR_PRIOR_COUNT if is_factor else defaults.BIAS_PRIOR_COUNT
        default_variance = _get_default_variance(model.side, index)
        variance = (model.squared_shifts[index] + prior_count * default_variance) / (
            max(model.evidence[index], 0.0) + prior_count
        )
        # The floor lets a factor that the data cannot support yet become active later.
        min_variance = defaults.MIN_FACTOR_FRACTION * default_variance if is_factor else 0.0
        prior.variance[index] = min(max(variance, min_variance), defaults.MAX_VARIANCE)
        prior.covariance[lane, lane] = prior.variance[lane]
        model.squared_shifts[index] = model.evidence[index] = 0
    if layer == MAIN_LAYER:
        _refit_whitener(model)
        _refit_loadings(model)
        intercept = load_vector(model.loadings[model.side], INTERCEPT_LANE)
        store_vector(prior.mean, MAIN_LAYER, intercept)
        size = model.active_signature_rows * VECTOR_WIDTH
        clear_rows(model.shift_products, size)
        for k in range(size):
            for lane in range(size):
                model.signature_products[k, lane] = 0


@kernel_helper
def _get_default_variance(side: int, index: int) -> float:
    if index == side:
        return defaults.BIAS_VARIANCE
    if index < FIRST_FACTOR:
        return defaults.USER_SLOPE_VARIANCE if side == USERS else defaults.ITEM_SLOPE_VARIANCE
    return defaults.FACTOR_VARIANCE / float(index - FIRST_FACTOR + 1) ** defaults.FACTOR_DECAY


@kernel_helper
def _refit_whitener(model: Record) -> None:
    """Fit the map that makes the current side's signatures uncorrelated, with variance 1."""
    moments, size = model.signature_matrix, model.active_signature_rows * VECTOR_WIDTH
    weight = 1 / (model.signature_products[INTERCEPT_LANE, INTERCEPT_LANE] + 1e-9)
    for k in range(size):
        for lane in range(size):
            moments[k, lane] = model.signature_products[k, lane] * weight
        moments[k, k] += defaults.WHITENING_RIDGE
    if not factorize_cholesky(moments, size, defaults.WHITENING_RIDGE / 2):
        return
    for row in range(model.active_signature_rows):
        whitener = model.whiteners[model.side, row]
        clear_rows(whitener, size)
        for lane in range(VECTOR_WIDTH):
            whitener[row * VECTOR_WIDTH + lane, lane] = 1
        solve_upper(moments, (row + 1) * VECTOR_WIDTH, whitener)


@kernel_helper
def _refit_loadings(model: Record) -> None:
    """Take one over-relaxed EM step on the ridge regression of means on signatures."""
    loadings, hessian = model.loadings[model.side], model.signature_matrix
    gradient, size = model.shift_products, model.active_signature_rows * VECTOR_WIDTH
    entity_count = model.row_counts[USERS] + model.row_counts[ITEMS]
    sparsity = defaults.SPARSE_RATINGS_PER_ENTITY * entity_count / max(model.rating_count, 1)
    for k in range(size):
        ridge = defaults.LOADING_RIDGE * (1 + k * defaults.LOADING_RIDGE_SLOPE) * (1 + sparsity**2)
        ridge = defaults.INTERCEPT_RIDGE if k == INTERCEPT_LANE else ridge
        for lane in range(size):
            hessian[k, lane] = model.signature_products[k, lane]
        hessian[k, k] = hessian[k, k] * 1.001 + ridge
        add_to_row(gradient, k, load_vector(loadings, k) * -ridge)
    # The slope on the other side's bias is regularised towards 1, and all else towards 0.
    gradient[INTERCEPT_LANE, 1 - model.side] += defaults.INTERCEPT_RIDGE
    if not factorize_cholesky(hessian, size, defaults.LOADING_RIDGE / 2):
        return
    solve_lower(hessian, size, gradient)
    solve_upper(hessian, size, gradient)
    for k in range(size):
        add_to_row(loadings, k, load_vector(gradient, k) * defaults.LOADING_STEP)
