"""The network that combines a candidate's features, and its training step.

With x the standardised features and u the user's features, the score in bits is

    retrieval(x) + (A u)·x + v·relu(W x + U u).

Training maximises the softmax probability of a liked event among negatives that are drawn in
proportion to 2 ** retrieval(x). That term cancels against the sampling correction, so the network
learns the retrieval score's residual, and the same sample gives the retrieval score's gradient.
"""

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    broadcast_scalar,
    clip_vector,
    compare_less,
    compute_vector_sqrt,
    load_vector,
    select_maximum,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import Float32Array
from recsys.ranking.features import RETRIEVAL_FEATURE_COUNT
from recsys.ranking.layout import (
    FEATURE_COUNT,
    HIDDEN_ROWS,
    OUTPUT_ROW,
    PARAMETER_SHAPE,
    RETRIEVAL_ROW,
    USER_FEATURE_COUNT,
    USER_HIDDEN_ROWS,
    USER_LINEAR_ROWS,
    Record,
)

_MIN_VARIANCE = 0.1
_MAX_FEATURE = 6.0


@kernel_helper
def score_candidates(model: Record, work: Record, parameters: Float32Array, count: int) -> None:
    """Write `scores`, `residuals` and `hidden` for the first `count` candidates in `work`.

    Their features are standardised in place.
    """
    features = work.features
    bias_low = bias_high = linear_low = linear_high = broadcast_scalar(0)
    for index in range(USER_FEATURE_COUNT):
        value = work.user_features[index]
        bias_low = bias_low + value * load_vector(parameters, 2 * (USER_HIDDEN_ROWS + index))
        bias_high = bias_high + value * load_vector(parameters, 2 * (USER_HIDDEN_ROWS + index) + 1)
        linear_low = linear_low + value * load_vector(parameters, 2 * (USER_LINEAR_ROWS + index))
        linear_high = linear_high + value * load_vector(
            parameters, 2 * (USER_LINEAR_ROWS + index) + 1
        )

    for candidate in range(count):
        retrieval = load_vector(parameters, 2 * RETRIEVAL_ROW + 1)
        work.scores[candidate] = sum_vector(retrieval * load_vector(features, 2 * candidate + 3))
    for half in range(2):
        means = load_vector(model.feature_means, half)
        scales = 1 / compute_vector_sqrt(load_vector(model.feature_variances, half) + _MIN_VARIANCE)
        for row in range(1, count + 1):
            standardized = (load_vector(features, 2 * row + half) - means) * scales
            store_vector(features, 2 * row + half, clip_vector(standardized, _MAX_FEATURE))

    for candidate in range(count):
        row = candidate + 1
        low, high = bias_low, bias_high
        for index in range(FEATURE_COUNT):
            value = features[row, index]
            low = low + value * load_vector(parameters, 2 * (HIDDEN_ROWS + index))
            high = high + value * load_vector(parameters, 2 * (HIDDEN_ROWS + index) + 1)
        low, high = select_maximum(low, 0), select_maximum(high, 0)
        store_vector(work.hidden, 2 * candidate, low)
        store_vector(work.hidden, 2 * candidate + 1, high)
        residual = sum_vector(
            low * load_vector(parameters, 2 * OUTPUT_ROW)
            + high * load_vector(parameters, 2 * OUTPUT_ROW + 1)
            + linear_low * load_vector(features, 2 * row)
            + linear_high * load_vector(features, 2 * row + 1)
        )
        work.residuals[candidate] = residual
        work.scores[candidate] += residual


@kernel_helper
def train_network(model: Record, work: Record, count: int) -> None:
    """Take one step on `count` candidates, of which the first is the liked item."""
    model.example_count += 1
    for index in range(2 * PARAMETER_SHAPE[0]):
        store_vector(work.gradient, index, broadcast_scalar(0))
    _observe_features(model, work, count)
    score_candidates(model, work, model.parameters, count)
    _backpropagate(model, work, count)
    _update_parameters(model, work.gradient)


@kernel_helper
def _observe_features(model: Record, work: Record, count: int) -> None:
    """Update the features' moments, and write the retrieval score's gradient."""
    rate = max(1 / model.example_count, 0.001)
    for half in range(2):
        old_means = load_vector(model.feature_means, half)
        means = squares = broadcast_scalar(0)
        for row in range(2, count + 1):
            deviations = load_vector(work.features, 2 * row + half) - old_means
            means, squares = means + deviations, squares + deviations * deviations
        means, squares = means * (1 / (count - 1)), squares * (1 / (count - 1))
        variances = load_vector(model.feature_variances, half)
        variances = variances + rate * (squares - rate * means * means - variances)
        store_vector(model.feature_variances, half, select_maximum(variances, 0))
        store_vector(model.feature_means, half, old_means + rate * means)
        store_vector(work.lanes, half, old_means + means)
    for index in range(VECTOR_WIDTH, VECTOR_WIDTH + RETRIEVAL_FEATURE_COUNT):
        work.gradient[RETRIEVAL_ROW, index] = work.lanes[index] - work.features[1, index]


@kernel_helper
def _backpropagate(model: Record, work: Record, count: int) -> None:
    """Write the gradient of the softmax loss. `hidden` is overwritten by its own gradient."""
    errors, features, gradient = work.residuals, work.features, work.gradient
    highest, total = errors[0], np.float32(0)
    for candidate in range(count):
        highest = max(highest, errors[candidate])
    for candidate in range(count):
        errors[candidate] = np.exp2(max(errors[candidate] - highest, np.float32(-30)))
        total += errors[candidate]
    for candidate in range(count):
        errors[candidate] = errors[candidate] / total - np.float32(candidate == 0)

    for half in range(2):
        outputs = load_vector(model.parameters, 2 * OUTPUT_ROW + half)
        output_sum = bias_sum = linear_sum = broadcast_scalar(0)
        for candidate in range(count):
            hidden, error = load_vector(work.hidden, 2 * candidate + half), errors[candidate]
            hidden_gradient = error * outputs * compare_less(0, hidden)
            store_vector(work.hidden, 2 * candidate + half, hidden_gradient)
            output_sum, bias_sum = output_sum + error * hidden, bias_sum + hidden_gradient
            linear_sum = linear_sum + error * load_vector(features, 2 * candidate + 2 + half)
        store_vector(gradient, 2 * OUTPUT_ROW + half, output_sum)
        for index in range(USER_FEATURE_COUNT):
            value = work.user_features[index]
            store_vector(gradient, 2 * (USER_HIDDEN_ROWS + index) + half, value * bias_sum)
            store_vector(gradient, 2 * (USER_LINEAR_ROWS + index) + half, value * linear_sum)
    for index in range(FEATURE_COUNT):
        low = high = broadcast_scalar(0)
        for candidate in range(count):
            value = features[candidate + 1, index]
            low = low + value * load_vector(work.hidden, 2 * candidate)
            high = high + value * load_vector(work.hidden, 2 * candidate + 1)
        store_vector(gradient, 2 * (HIDDEN_ROWS + index), low)
        store_vector(gradient, 2 * (HIDDEN_ROWS + index) + 1, high)


@kernel_helper
def _update_parameters(model: Record, gradient: Float32Array) -> None:
    """Take an AdaGrad step that slowly forgets, and update the average that lists use."""
    average_rate = model.averaging_power / (
        min(model.example_count, 100_000) + model.averaging_power
    )
    for index in range(2 * PARAMETER_SHAPE[0]):
        rate = model.learning_rate
        if index >= 2 * RETRIEVAL_ROW:
            rate = model.retrieval_learning_rate
        elif 2 * USER_LINEAR_ROWS <= index < 2 * OUTPUT_ROW:
            rate = model.linear_learning_rate
        step = load_vector(gradient, index)
        squares = (
            load_vector(model.gradient_squares, index) * model.forgetting_factor
            + step * step
            + 1e-6
        )
        parameters = load_vector(model.parameters, index)
        parameters = parameters - rate * step / compute_vector_sqrt(squares)
        average = load_vector(model.average_parameters, index)
        store_vector(model.gradient_squares, index, squares)
        store_vector(model.parameters, index, parameters)
        store_vector(
            model.average_parameters, index, average + average_rate * (parameters - average)
        )
