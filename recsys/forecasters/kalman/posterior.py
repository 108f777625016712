"""The Gaussian posterior of a user and an item, and its update for one rating.

    (value − global mean) / standard deviation = x·z + session bias + noise

An entity's prior mean is linear in its signature: (1, log count, the mean of its partners'
whitened signatures). Recomputing signatures in alternating passes is orthogonal iteration, so they
approach the leading singular vectors of the binary matrix of rated cells.
"""

from typing import NamedTuple

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    clip_vector,
    compute_vector_sqrt,
    load_vector,
    set_lane,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import Float32Array
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.algebra import (
    add_outer_product,
    add_to_row,
    combine_rows,
    compute_inverse_root,
)
from recsys.forecasters.kalman.layout import (
    ACTIVITY_LANE,
    INTERCEPT_LANE,
    ITEMS,
    LAYER_COUNT,
    MAIN_LAYER,
    USERS,
    Record,
)


class Estimate(NamedTuple):
    """The predictive distribution of one standardised rating."""

    score: float
    """x·z."""
    variance: float
    user_variance: float
    """zᵀPz, with P the user's covariance."""
    item_variance: float
    session_bias: float
    session_variance: float
    user_gain: Vector
    """Pz in the main layer."""
    item_gain: Vector


@kernel_helper
def standardize_value(model: Record, value: float) -> float:
    return (value - model.global_mean) * model.inverse_std


@kernel_helper
def update_moments(model: Record, value: float, count_change: int) -> None:
    """Add (`count_change` = 1) or remove (−1) a value in the global mean and deviation."""
    model.rating_count += count_change
    count = max(model.rating_count, 1)
    deviation = value - model.global_mean
    model.global_mean += count_change * deviation / count
    squares = model.squared_deviations + count_change * deviation * (value - model.global_mean)
    model.squared_deviations = max(squares, 0.0) if count > 1 else 0.0
    if model.rating_count == 0:
        model.global_mean = model.min_value + 1
    # Values are stored as float32: a smaller deviation would amplify their rounding errors.
    min_std = 1e-6 * abs(model.global_mean) + 1e-30
    model.value_std = max(np.sqrt(model.squared_deviations / count), min_std)
    model.inverse_std = 1 / model.value_std


@kernel_helper
def multiply_means(layer_count: int, first: Record, second: Record) -> Vector:
    """Return a vector whose lanes add up to the inner product of two entities' means."""
    terms = load_vector(first.mean, MAIN_LAYER) * load_vector(second.mean, MAIN_LAYER)
    if layer_count > 1:
        for layer in range(1, LAYER_COUNT):
            terms = terms + load_vector(first.mean, layer) * load_vector(second.mean, layer)
    return terms


@kernel_helper
def _project_covariance(model: Record, entity: Record, partner: Record) -> tuple[Vector, float]:
    """Return Pz in the main layer, and zᵀPz over all layers."""
    gain = combine_rows(entity.covariance, partner.mean)
    terms = gain * load_vector(partner.mean, MAIN_LAYER)
    for layer in range(1, model.active_layer_count):
        mean = load_vector(partner.mean, layer)
        terms = terms + load_vector(entity.variance, layer) * mean * mean
    return gain, max(0.0, sum_vector(terms))


@kernel_helper
def estimate_rating(model: Record, user: Record, item: Record, gap_seconds: float) -> Estimate:
    """Return the estimate for a rating made `gap_seconds` after the user's previous one."""
    retention = defaults.SESSION_RETENTION / (1 + gap_seconds * (1 / defaults.SESSION_SECONDS))
    session_variance = model.session_ratio * model.noise
    session_variance += retention**2 * (user.session_variance - session_variance)
    user_gain, user_variance = _project_covariance(model, user, item)
    item_gain, item_variance = _project_covariance(model, item, user)
    return Estimate(
        sum_vector(multiply_means(model.active_layer_count, user, item)),
        user_variance
        + item_variance
        + session_variance
        + model.noise * user.noise_ratio * item.noise_ratio,
        user_variance,
        item_variance,
        retention * user.session_bias,
        session_variance,
        user_gain,
        item_gain,
    )


@kernel_helper
def _apply_gain(entity: Record, layer: int, gain: Vector, error: float, sign: float) -> Vector:
    """Apply m += sign·g·e and diag P −= sign·g², and return the gain g that was used."""
    # Only rounding can take a gain past this limit, where it would make a variance negative.
    gain = clip_vector(gain, compute_vector_sqrt(load_vector(entity.variance, layer)) * 0.999)
    add_to_row(entity.mean, layer, gain * (sign * error))
    add_to_row(entity.variance, layer, gain * gain * -sign)
    return gain


@kernel_helper
def _update_main_layer(
    model: Record, entity: Record, gain: Vector, error: float, sign: float
) -> None:
    gain = _apply_gain(entity, MAIN_LAYER, gain, error, sign)
    store_vector(model.vector, 0, gain)
    add_outer_product(entity.covariance, model.vector, gain * -sign)


@kernel_helper
def _compute_error_scale(variance: float, error: float) -> float:
    """Return 1 / standard deviation, treating an outlier as an observation with more noise."""
    return 1 / max(np.sqrt(variance), abs(error) * (1 / defaults.MAX_ERROR))


@kernel_helper
def update_posteriors(
    model: Record, user: Record, item: Record, estimate: Estimate, target: float
) -> float:
    """Apply one extended Kalman step to both entities, and return the normalised error."""
    error = target - estimate.score - estimate.session_bias
    scale = _compute_error_scale(estimate.variance, error)
    error *= scale
    _update_main_layer(model, user, estimate.user_gain * scale, error, 1.0)
    _update_main_layer(model, item, estimate.item_gain * scale, error, 1.0)
    for layer in range(1, model.active_layer_count):
        user_gain = load_vector(user.variance, layer) * load_vector(item.mean, layer) * scale
        item_gain = load_vector(item.variance, layer) * load_vector(user.mean, layer) * scale
        _apply_gain(user, layer, user_gain, error, 1.0)
        _apply_gain(item, layer, item_gain, error, 1.0)
    session_gain = estimate.session_variance * scale
    user.session_bias = estimate.session_bias + session_gain * error
    user.session_variance = estimate.session_variance - session_gain**2
    return error


@kernel_helper
def downdate_item(
    model: Record, user: Record, item: Record, estimate: Estimate, target: float
) -> None:
    """Invert the item's Kalman step for a rating that the user's posterior no longer includes."""
    error = target - estimate.score
    variance = max(estimate.variance - 2 * estimate.item_variance, estimate.variance / 2)
    scale = _compute_error_scale(variance, error)
    _update_main_layer(model, item, estimate.item_gain * scale, error * scale, -1.0)
    for layer in range(1, model.active_layer_count):
        gain = load_vector(item.variance, layer) * load_vector(user.mean, layer) * scale
        _apply_gain(item, layer, gain, error * scale, -1.0)


@kernel_helper
def update_noise(
    model: Record, user: Record, item: Record, session_bias: float, error: float
) -> None:
    """Adapt the noise variances and the session variance to one normalised error."""
    excess = error**2 - 1
    step = max(defaults.USER_NOISE_STEP, 1 / (user.count + defaults.USER_NOISE_PRIOR_COUNT))
    user.noise_ratio = min(max(user.noise_ratio * (1 + step * excess), 0.1), 10.0)
    step = 1 / (item.count + defaults.ITEM_NOISE_PRIOR_COUNT)
    item.noise_ratio = min(max(item.noise_ratio * (1 + step * excess), 0.3), 3.0)
    step = max(defaults.NOISE_STEP, 1 / (model.round_count + defaults.NOISE_PRIOR_COUNT))
    # The second term keeps the typical user's ratio near 1.
    noise = model.noise * (1 + step * (excess + 0.2 * (user.noise_ratio - 1)))
    model.noise = min(max(noise, defaults.MIN_NOISE), defaults.MAX_NOISE)
    agreement = error * session_bias / (abs(session_bias) + 0.04)
    ratio = model.session_ratio * (1 + defaults.SESSION_RATIO_STEP * agreement)
    max_ratio = defaults.SESSION_VARIANCE_RATIO
    model.session_ratio = min(max(ratio, max_ratio / 30), max_ratio)


@kernel_helper
def whiten_signature(
    model: Record, side: int, signature: Float32Array, result: Float32Array
) -> None:
    """Whiten into `result`, which may be `signature`.

    The norm of each row is limited, since a whitener fitted to few entities can be inaccurate.
    """
    # The whitener is triangular, so a row of the result depends on no later row.
    for row in range(model.active_signature_rows - 1, -1, -1):
        whitened = combine_rows(model.whiteners[side, row], signature, (row + 1) * VECTOR_WIDTH)
        squared_norm = sum_vector(whitened * whitened)
        if squared_norm > defaults.MAX_SIGNATURE_NORM**2:
            whitened = whitened * (defaults.MAX_SIGNATURE_NORM / np.sqrt(squared_norm))
        store_vector(result, row, whitened)


@kernel_helper
def complete_signature(model: Record, side: int, entity: Record) -> None:
    """Set the lanes of the signature that do not come from partners, and the direction."""
    activity = defaults.ACTIVITY_WEIGHT * np.log(np.float32(entity.count + 1))
    signature = set_lane(load_vector(entity.signature, 0), INTERCEPT_LANE, 1)
    store_vector(entity.signature, 0, set_lane(signature, ACTIVITY_LANE, activity))
    direction = combine_rows(model.whiteners[side, 0], entity.signature)
    direction = set_lane(direction, INTERCEPT_LANE, 0)
    inverse_norm = compute_inverse_root(sum_vector(direction * direction) + np.float32(0.2))
    store_vector(entity.direction, 0, direction * inverse_norm)


@kernel_helper
def apply_loadings(model: Record, side: int, signature: Float32Array) -> Vector:
    """Return the prior mean that `signature` implies."""
    size = model.active_signature_rows * VECTOR_WIDTH
    return combine_rows(model.loadings[side], signature, size)


@kernel_helper
def update_signatures(
    model: Record, user: Record, item: Record, user_prior: Record, item_prior: Record
) -> None:
    """Add each entity of a new rating to the other's signature.

    An item with many ratings is left to the variational pass: the incomplete signatures of new
    users would bias its own.
    """
    user_signature, item_signature = model.signatures[USERS], model.signatures[ITEMS]
    updates_item = item.count <= defaults.MAX_ONLINE_ITEM_COUNT
    if updates_item:
        whiten_signature(model, USERS, user.signature, user_signature)
    whiten_signature(model, ITEMS, item.signature, item_signature)
    _add_to_signature(model, USERS, user, user_prior, item_signature)
    if updates_item:
        _add_to_signature(model, ITEMS, item, item_prior, user_signature)


@kernel_helper
def _add_to_signature(
    model: Record, side: int, entity: Record, prior: Record, partner: Float32Array
) -> None:
    """Average in the whitened signature `partner`, which is overwritten.

    A shift δ of the prior mean moves the posterior mean by P Λ⁻¹ δ.
    """
    first_row = load_vector(entity.signature, 0)
    step = 1 / (entity.count + defaults.SIGNATURE_PRIOR_COUNT)
    for row in range(model.active_signature_rows):
        change = (load_vector(partner, row) - load_vector(entity.signature, row)) * step
        add_to_row(entity.signature, row, change)
        store_vector(partner, row, change)
    complete_signature(model, side, entity)
    store_vector(partner, 0, load_vector(entity.signature, 0) - first_row)
    shift = apply_loadings(model, side, partner)
    store_vector(model.vector, 0, shift / load_vector(prior.variance, MAIN_LAYER))
    add_to_row(entity.mean, MAIN_LAYER, combine_rows(entity.covariance, model.vector))
