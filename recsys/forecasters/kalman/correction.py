"""The correction model, which turns the factor model's score into a prediction and an interval.

    full correction = w·(f, max(A f, 0)) + the user's weights·(two rows of f)
    stationary correction = v·(the stationary features of f)

w and v are fitted by block recursive least squares, A by RMSprop, and the user's weights by
normalised gradient steps. The full correction holds only for the kinds of query that it was trained
on, so each kind has its own mixing weight between the two. Nothing here feeds back into the factor
model, which lets the two run on different threads.
"""

from typing import NamedTuple

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    compare_less,
    compute_vector_sqrt,
    load_vector,
    select_maximum,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import Float32Array, FloatArray
from recsys.forecasters.kalman import defaults
from recsys.forecasters.kalman.algebra import (
    add_matrix_product,
    add_to_row,
    clear_rows,
    combine_rows,
    factorize_cholesky,
    solve_lower,
    solve_upper,
)
from recsys.forecasters.kalman.layout import (
    BATCH_SIZE,
    FEATURE_COUNT,
    FEATURE_ROWS,
    HIDDEN_ROWS,
    INPUT_COUNT,
    INPUT_ROWS,
    LEVEL_KNOTS,
    NEXT_QUERY,
    PERSONAL_ROWS,
    STATIONARY_COUNT,
    Record,
)

_MISS_RATE = 0.1
_MIN_HALF_WIDTH = 0.05
_ONE_SIDED_QUANTILE = 1.28
_KNOTS_PER_STD = 4.0
_STATIONARY_MASK = (np.arange(VECTOR_WIDTH) < STATIONARY_COUNT).astype(np.float32)


class Forecast(NamedTuple):
    """A prediction with its 90% interval, in the units of values, and its intermediate results."""

    prediction: float
    low: float
    high: float
    full_correction: float
    stationary_correction: float
    deviation: float
    """The corrected score, before shrinkage."""
    undrifted_value: float
    """The prediction before the drift is added, and before clipping."""
    knot: int
    knot_fraction: float


@kernel_helper
def _compute_dot(weights: Float32Array, inputs: Float32Array) -> float:
    terms = broadcast_scalar(0)
    for row in range(INPUT_ROWS):
        terms = terms + load_vector(weights, row) * load_vector(inputs, row)
    return sum_vector(terms)


@kernel_helper
def _estimate_slope(moments: FloatArray, prior_slope: float, prior_weight: float) -> float:
    """Return the least-squares slope Σ x·y / Σ x², regularised and clipped to [0, 1]."""
    slope = (moments[0] + prior_slope * prior_weight) / (moments[1] + prior_weight)
    return min(max(slope, 0.0), 1.0)


@kernel_helper
def _update_slope(moments: FloatArray, x: float, y: float, weight: float) -> None:
    moments[0] = defaults.SLOPE_RETENTION * moments[0] + weight * x * y
    moments[1] = defaults.SLOPE_RETENTION * moments[1] + weight * x * x


@kernel_helper
def apply_soft_clip(model: Record, value: float, std: float) -> float:
    """Clip `value` to the scale with a strictly increasing function, so that no ties arise."""
    knee = min(defaults.SOFT_CLIP_KNEE * std, 1.0)
    if value > model.max_value - knee:
        return model.max_value - knee**2 / (value - model.max_value + 2 * knee)
    if value < model.min_value + knee:
        return model.min_value + knee**2 / (model.min_value - value + 2 * knee)
    return value


@kernel_helper
def compute_forecast(
    model: Record, user_weights: Float32Array, example: Record, inputs: Float32Array
) -> Forecast:
    """Return the forecast for `example`. Writes only to `inputs`: the features and hidden units."""
    features, kind = example.features, example.query_kind
    stationary = sum_vector(load_vector(model.stationary_weights, 0) * load_vector(features, 0))
    for row in range(FEATURE_ROWS):
        store_vector(inputs, row, load_vector(features, row))
    for row in range(HIDDEN_ROWS):
        activations = combine_rows(model.hidden_weights[row], features, FEATURE_COUNT)
        store_vector(inputs, FEATURE_ROWS + row, select_maximum(activations, 0))
    terms = broadcast_scalar(0)
    for row in range(PERSONAL_ROWS):
        terms = terms + load_vector(user_weights, row) * load_vector(features, row)
    full = _compute_dot(model.weights, inputs) + sum_vector(terms)

    prior_mix = defaults.INITIAL_MIX * (kind == NEXT_QUERY)
    mix = _estimate_slope(model.mix_moments[kind], prior_mix, defaults.MIX_PRIOR_WEIGHT)
    deviation = example.score + stationary + mix * (full - stationary)
    # Shrinkage towards the global mean protects against data in which there is nothing to learn.
    level = deviation * _estimate_slope(
        model.shrinkage_moments, 1.0, defaults.SHRINKAGE_PRIOR_WEIGHT
    )
    std = np.sqrt(example.variance) * example.value_std
    undrifted = example.global_mean + example.value_std * level
    # All else remembers thousands of ratings, and would be slow to follow a shift of the stream.
    prior_weight = defaults.DRIFT_PRIOR_WEIGHT * example.value_std**2
    drift = model.drift * _estimate_slope(model.drift_moments, 0.0, prior_weight)
    prediction = apply_soft_clip(model, undrifted + drift, std)

    position = min(max(level * _KNOTS_PER_STD + LEVEL_KNOTS // 2, 0.0), LEVEL_KNOTS - 1.0)
    knot = min(max(int(position), 0), LEVEL_KNOTS - 2)
    fraction = position - knot
    half_width = (1 - fraction) * model.half_widths[knot] + fraction * model.half_widths[knot + 1]
    half_width += model.cold_start_width / (example.user_rating_count + 1)
    low, high = _compute_interval(model, prediction, half_width * std, std)
    return Forecast(prediction, low, high, full, stationary, deviation, undrifted, knot, fraction)


@kernel_helper
def _compute_interval(
    model: Record, prediction: float, half_width: float, std: float
) -> tuple[float, float]:
    """Return prediction ± `half_width`, extended to the nearer end of the scale if that is likely.

    Ratings accumulate at the ends, so an interval that stopped just short of one would miss often.
    """
    low = max(prediction - half_width, model.min_value)
    high = min(prediction + half_width, model.max_value)
    above, below = model.max_value - prediction, prediction - model.min_value
    if min(above, below) > _ONE_SIDED_QUANTILE * std:
        return low, high
    return (low, model.max_value) if above < below else (model.min_value, high)


@kernel_helper
def _update_calibration(model: Record, example: Record, forecast: Forecast) -> None:
    """Track the 90% quantile at each level: widen after a miss, and narrow after a hit.

    Reference: Gibbs and Candès, "Adaptive conformal inference under distribution shift", 2021.
    """
    excess = (not forecast.low <= example.value <= forecast.high) - _MISS_RATE
    for offset in range(2):
        knot = forecast.knot + offset
        weight = forecast.knot_fraction if offset else 1 - forecast.knot_fraction
        model.knot_counts[knot] += weight
        step = max(defaults.CALIBRATION_STEP, 3 / (model.knot_counts[knot] + 30))
        half_width = model.half_widths[knot] + step * weight * excess
        model.half_widths[knot] = min(max(half_width, _MIN_HALF_WIDTH), 20.0)
    step = 5 * max(0.004, 3 / (model.example_count + 30)) / (example.user_rating_count + 1)
    model.cold_start_width = min(max(model.cold_start_width + step * excess, 0.1), 20.0)


@kernel_helper
def update_correction(model: Record, user_weights: Float32Array, example: Record) -> float:
    """Return the prediction for `example`, and then learn its target."""
    if example.user_rating_count == 0:
        clear_rows(user_weights, PERSONAL_ROWS)
    inputs = model.batch_inputs[model.batch_length]
    forecast = compute_forecast(model, user_weights, example, inputs)
    if example.is_replacement:
        clear_rows(inputs, INPUT_ROWS)
        return forecast.prediction
    _update_calibration(model, example, forecast)
    residual = example.target - example.score
    error = residual - forecast.full_correction
    variance = max(example.variance, (error * (1 / defaults.MAX_ERROR)) ** 2)
    stationary_error = residual - forecast.stationary_correction
    difference = forecast.full_correction - forecast.stationary_correction
    _update_slope(model.mix_moments[example.query_kind], difference, stationary_error, 1 / variance)
    _update_slope(model.shrinkage_moments, forecast.deviation, example.target, 1.0)
    drift_error = example.value - forecast.undrifted_value
    _update_slope(model.drift_moments, model.drift, drift_error, 1.0)
    model.drift += defaults.DRIFT_STEP * (drift_error - model.drift)
    _update_user_weights(user_weights, example, error, variance)
    _add_to_batch(model, inputs, error, stationary_error, residual, 1 / np.sqrt(variance))
    model.example_count += 1
    if model.batch_length == BATCH_SIZE:
        flush_batch(model)
    return forecast.prediction


@kernel_helper
def _update_user_weights(
    weights: Float32Array, example: Record, error: float, variance: float
) -> None:
    squares = broadcast_scalar(0)
    for row in range(PERSONAL_ROWS):
        squares = squares + load_vector(example.features, row) * load_vector(example.features, row)
    rate = defaults.USER_WEIGHT_RATE / (
        example.user_rating_count + defaults.USER_WEIGHT_PRIOR_COUNT
    )
    step = rate * error / (variance + rate * sum_vector(squares))
    for row in range(PERSONAL_ROWS):
        add_to_row(weights, row, load_vector(example.features, row) * step)


@kernel_helper
def _add_to_batch(
    model: Record,
    inputs: Float32Array,
    error: float,
    stationary_error: float,
    residual: float,
    scale: float,
) -> None:
    """Accumulate gradients, and multiply `inputs` by `scale`, the inverse standard deviation."""
    # The hidden layer is trained through output weights of its own, which follow it closely.
    network_error = (residual - _compute_dot(model.network_weights, inputs)) * scale
    for row in range(HIDDEN_ROWS):
        is_active = compare_less(0, load_vector(inputs, FEATURE_ROWS + row))
        slopes = is_active * load_vector(model.network_weights, FEATURE_ROWS + row)
        store_vector(model.batch_deltas[model.batch_length], row, slopes * network_error)
    for row in range(INPUT_ROWS):
        scaled = load_vector(inputs, row) * scale
        store_vector(inputs, row, scaled)
        add_to_row(model.gradient, row, scaled * (error * scale))
        add_to_row(model.network_gradient, row, scaled * network_error)
    stationary = load_vector(inputs, 0) * load_vector(_STATIONARY_MASK, 0)
    add_to_row(model.stationary_gradient, 0, stationary * (stationary_error * scale))
    model.batch_length += 1


@kernel_helper
def flush_batch(model: Record) -> None:
    """Learn the pending examples, of which there must be at least one."""
    inputs, length = model.batch_inputs, model.batch_length
    for column in range(INPUT_ROWS):
        add_matrix_product(
            model.gram[column], (column + 1) * VECTOR_WIDTH, inputs, inputs, column, length
        )
    model.batch_count += 1
    rate = defaults.HIDDEN_RATE / np.sqrt(1 + model.example_count / defaults.HIDDEN_RATE_ROUNDS)
    step = max(0.01, 1 / model.batch_count)
    gradient = model.scratch_rows
    for column in range(HIDDEN_ROWS):
        clear_rows(gradient, FEATURE_COUNT)
        add_matrix_product(gradient, FEATURE_COUNT, inputs, model.batch_deltas, column, length)
        weights, squares = model.hidden_weights[column], model.hidden_squares[column]
        _apply_rmsprop(weights, squares, gradient, FEATURE_COUNT, rate, step)
    rate *= defaults.OUTPUT_RATE_RATIO
    weights, squares = model.network_weights, model.network_squares
    _apply_rmsprop(weights, squares, model.network_gradient, INPUT_ROWS, rate, step)
    clear_rows(model.network_gradient, INPUT_ROWS)
    model.unsolved_count += length
    model.batch_length = 0
    if model.unsolved_count >= min(model.example_count // 32, defaults.MAX_SOLVE_INTERVAL):
        _solve_least_squares(model)


@kernel_helper
def _apply_rmsprop(
    weights: Float32Array,
    mean_squares: Float32Array,
    gradient: Float32Array,
    row_count: int,
    rate: float,
    step: float,
) -> None:
    for row in range(row_count):
        slope = load_vector(gradient, row)
        # The constant also keeps the average from decaying into slow subnormal numbers.
        add_to_row(
            mean_squares, row, (slope * slope + 1e-8 - load_vector(mean_squares, row)) * step
        )
        add_to_row(weights, row, slope * rate / compute_vector_sqrt(load_vector(mean_squares, row)))


@kernel_helper
def _solve_least_squares(model: Record) -> None:
    """Take a Newton step for both corrections, then discount the Gram matrix."""
    _take_newton_step(model, model.weights, model.gradient, INPUT_COUNT)
    _take_newton_step(model, model.stationary_weights, model.stationary_gradient, STATIONARY_COUNT)
    retention = 1 / (1 + model.unsolved_count / defaults.GRAM_MEMORY_ROUNDS)
    for column in range(INPUT_ROWS):
        for k in range((column + 1) * VECTOR_WIDTH):
            row = load_vector(model.gram[column], k)
            store_vector(model.gram[column], k, row * retention + 1e-20)
    model.unsolved_count = 0


@kernel_helper
def _take_newton_step(
    model: Record, weights: Float32Array, gradient: Float32Array, size: int
) -> None:
    """Add (G + ridge)⁻¹ · gradient to the first `size` weights, and clear the gradient."""
    hessian, solution = model.scratch_matrix, model.scratch_rows
    for k in range(size):
        for column in range(k // VECTOR_WIDTH, INPUT_ROWS):
            store_vector(hessian[k], column, load_vector(model.gram[column], k))
        # Features can be collinear, so the diagonal needs a margin for rounding errors.
        hessian[k, k] = hessian[k, k] * 1.003 + defaults.WEIGHT_RIDGE
        store_vector(solution, k, broadcast_scalar(gradient[k]))
        gradient[k] = 0
    if factorize_cholesky(hessian, size, defaults.WEIGHT_RIDGE / 2):
        solve_lower(hessian, size, solution)
        solve_upper(hessian, size, solution)
        for k in range(size):
            weights[k] += solution[k, 0]
