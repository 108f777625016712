"""The Kalman model's compiled steps, against their equations written in NumPy."""

import numpy as np
import pytest

from recsys._jit.compile import kernel
from recsys._jit.simd import load_vector
from recsys.forecasters.kalman import Kalman, algebra, defaults, kernels
from recsys.forecasters.kalman.correction import apply_soft_clip, update_correction
from recsys.forecasters.kalman.layout import (
    BATCH_SIZE,
    CONTEXT_ROW,
    EXAMPLE,
    FEATURE_COUNT,
    ITEM_SNAPSHOT,
    ITEMS,
    MAIN_LAYER,
    PRIOR_ROW,
    RESIDUAL_AVERAGE_ROW,
    STATIONARY_COUNT,
    USERS,
)
from recsys.forecasters.kalman.posterior import estimate_rating, update_posteriors
from recsys.forecasters.kalman.snapshots import MAX_LOG_ENTRIES_PER_ROUND
from recsys.forecasters.kalman.state import reserve_capacity
from recsys.forecasters.kalman.variational import refit_layer
from recsys.game import Game
from recsys.ratings.synthetic import low_rank

RATINGS = low_rank(40, 60, 2000)
USER_ROW, ITEM_ROW = 4, 6


@kernel
def invert_matrix(matrix, ridge, scale):
    algebra.invert_matrix(matrix, load_vector(ridge, 0), scale, np.empty_like(matrix))


@kernel
def solve_system(matrix, size, values):
    is_positive_definite = algebra.factorize_cholesky(matrix, size, 1e-6)
    algebra.solve_lower(matrix, size, values)
    algebra.solve_upper(matrix, size, values)
    return is_positive_definite


@kernel
def apply_kalman_step(tables, target):
    model, user, item = tables.model[0], tables.users[USER_ROW], tables.items[ITEM_ROW]
    estimate = estimate_rating(model, user, item, 60.0)
    update_posteriors(model, user, item, estimate, target)
    return estimate.variance, estimate.session_bias, estimate.session_variance


@kernel
def refit_user(tables):
    refit_layer(tables, USERS, MAIN_LAYER, tables.users[USER_ROW])


@kernel
def learn_examples(tables, examples):
    for index in range(len(examples)):
        update_correction(tables.correction[0], tables.user_weights[1].weights, examples[index])


def compute_features(tables, user, item, time):
    """Return the features of a cell, which is then learned."""
    examples = np.zeros(1, EXAMPLE)
    log = np.zeros(MAX_LOG_ENTRIES_PER_ROUND, ITEM_SNAPSHOT)
    tables = reserve_capacity(tables, (user + 1, item + 1), 1)
    indices = np.int32([user]), np.int32([item])
    kernels.update_factors(tables, *indices, np.array([3.0]), np.array([time]), examples, log)
    kernels.update_corrections(tables, examples, log, np.empty(1))
    return examples["features"][0]


@pytest.fixture
def tables():
    forecaster = Kalman(Game.of(RATINGS))
    forecaster.observe(RATINGS)
    return forecaster.tables


def get_posterior(entity):
    return entity["mean"][:16].astype(float), entity["covariance"].astype(float)


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("row_count", "min_ridge"), [(60, 0.0), (3, 1.0), (1, 1e-6)])
def test_invert_matrix_matches_numpy_and_is_symmetric(row_count, min_ridge):
    rows = np.random.default_rng(0).normal(size=(row_count, 16))
    matrix, ridge = (rows.T @ rows).astype(np.float32), min_ridge * np.arange(1, 17, dtype="f4")
    regularized = matrix.astype(float) + np.diag(ridge)
    expected = 2 * np.linalg.inv(regularized + 0.003 * np.diag(regularized.diagonal()))
    invert_matrix(matrix, ridge, 2.0)
    assert_close(matrix, expected, tolerance=1e-3)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix.astype(float)).min() > 0


@pytest.mark.parametrize("rating_count", [1, 7, 16, 21, 45])
def test_window_features_match_kernel_averages(rating_count):
    forecaster = Kalman(Game.of(RATINGS))
    forecaster.observe(RATINGS)
    generator = np.random.default_rng(rating_count)
    items, values = (
        generator.integers(60, size=rating_count),
        generator.choice([2, 4], rating_count),
    )
    times = 1e9 + np.cumsum(generator.integers(30, size=rating_count))
    for cell in zip(items, values, times, strict=True):
        forecaster.observe_one(40, *cell)
    tables, query_time = forecaster.tables, times[-1] + 5
    model, user, target = tables.model[0], tables.users[41].copy(), tables.items[ITEM_ROW].copy()
    others = tables.items[items + 1]
    mean = model["origin"] + model["global_mean"] * model["half_width"]
    residuals = (values - mean) / (model["value_std"] * model["half_width"])
    residuals -= others["mean"] @ user["mean"]
    differences = np.delete(others["mean"][:, :16] - target["mean"][:16], ITEMS, axis=1)
    distances = differences**2 @ np.delete(tables.users[PRIOR_ROW]["variance"][:16], ITEMS)
    kernel_weights = {
        0: np.ones(rating_count),
        1: np.maximum(others["direction"] @ target["direction"], 0.01) ** 4,
        3: 2 / (1 + defaults.FACTOR_KERNEL_SCALE * distances) ** 4,
        7: 1 / (1 + (query_time - times) / defaults.SHORT_GAP_SECONDS),
        12: 2 / np.arange(rating_count, 0, -1) ** 2,
    }
    is_repeat = (values[1:] == values[:-1])[::-1][:15]
    repeat_rate = 0.12 * 0.9 ** np.arange(1, len(is_repeat) + 1) @ is_repeat

    features = compute_features(tables, 40, ITEM_ROW - 1, query_time).reshape(-1, 16)
    for lane, weights in kernel_weights.items():
        expected = 2 * weights @ residuals / (weights.sum() + defaults.KERNEL_PRIOR_WEIGHT)
        assert features[RESIDUAL_AVERAGE_ROW, lane] == pytest.approx(expected, abs=1e-4)
    last_offset, weighted_offset = features[CONTEXT_ROW, :2]
    assert weighted_offset == pytest.approx(2 * repeat_rate * last_offset, abs=1e-5)


@pytest.mark.parametrize("size", [12, 32, 48])
def test_cholesky_solve_matches_numpy(size):
    generator = np.random.default_rng(size)
    rows = generator.normal(size=(200, 48))
    matrix = (rows.T @ rows).astype(np.float32)
    values = generator.normal(size=(size, 16)).astype(np.float32)
    expected = np.linalg.solve(matrix[:size, :size], values)
    assert solve_system(matrix, size, values)
    assert_close(values, expected)
    assert not solve_system(np.ones_like(matrix), size, values)


def test_update_matches_extended_kalman_filter(tables):
    model, user, item = tables.model[0], tables.users[USER_ROW], tables.items[ITEM_ROW]
    (x, user_covariance), (z, item_covariance) = get_posterior(user), get_posterior(item)
    variance, session_bias, session_variance = apply_kalman_step(tables, x @ z + 0.3)

    # The information form shares no arithmetic with the compiled gain form.
    zeros, jacobian = np.zeros((16, 16)), np.concatenate([z, x])
    prior = np.block([[user_covariance, zeros], [zeros, item_covariance]])
    noise = model["noise"] * user["noise_ratio"] * item["noise_ratio"] + session_variance
    posterior = np.linalg.inv(np.linalg.inv(prior) + np.outer(jacobian, jacobian) / noise)
    means = np.concatenate([x, z]) + posterior @ jacobian * (0.3 - session_bias) / noise
    assert variance == pytest.approx(jacobian @ prior @ jacobian + noise, rel=1e-5)
    for entity, part in ((user, slice(16)), (item, slice(16, 32))):
        assert_close(get_posterior(entity)[0], means[part])
        assert_close(get_posterior(entity)[1], posterior[part, part])
        assert_close(entity["variance"][:16], posterior.diagonal()[part])


def test_refit_matches_variational_posterior(tables):
    refit_user(tables)
    model, user = tables.model[0], tables.users[USER_ROW]
    ratings = RATINGS[RATINGS.users == USER_ROW - 1]
    items = tables.items[ratings.items + 1]
    z, weights = items["mean"][:, :16].astype(float), 1 / items["noise_ratio"].astype(float)
    item_variance = defaults.PARTNER_VARIANCE_WEIGHT * weights @ items["variance"][:, :16]
    noise = model["noise"] * user["noise_ratio"]
    prior_variance = tables.users[PRIOR_ROW]["variance"][:16]
    precision = np.diag(1 / prior_variance + item_variance / noise) + (z.T * weights) @ z / noise
    targets = (ratings.values - RATINGS.values.mean()) / RATINGS.values.std()
    prior_mean = user["signature"] @ model["loadings"][USERS]
    mean = np.linalg.solve(
        precision, prior_mean / prior_variance + z.T @ (weights * targets) / noise
    )
    assert_close(get_posterior(user)[1], np.linalg.inv(precision), tolerance=0.01)
    # The stored targets exclude the small session biases.
    assert_close(get_posterior(user)[0], mean, tolerance=0.02)


def test_corrections_match_ridge_regression():
    generator, tables = np.random.default_rng(1), Kalman(Game.of(RATINGS)).tables
    tables.correction["hidden_weights"] = 0
    examples = np.zeros(20 * BATCH_SIZE, EXAMPLE)
    examples["features"] = features = generator.normal(size=(len(examples), FEATURE_COUNT))
    coefficients = generator.normal(0, 0.05, FEATURE_COUNT)
    examples["target"] = targets = features @ coefficients + generator.normal(0, 0.3, len(examples))
    examples["variance"] = examples["value_std"] = 1
    learn_examples(tables, examples)
    for field, size in (("weights", FEATURE_COUNT), ("stationary_weights", STATIONARY_COUNT)):
        inputs = features[:, :size]
        hessian = inputs.T @ inputs + defaults.WEIGHT_RIDGE * np.eye(size)
        expected = np.linalg.solve(hessian, inputs.T @ targets)
        assert_close(tables.correction[0][field][:size], expected, tolerance=0.02)


def test_soft_clip_is_increasing_and_identity_in_the_middle():
    scale = np.rec.array([(-1.0, 1.0)], names="min_value,max_value")[0]
    values = np.linspace(-3, 3, 601)
    clipped = np.array([apply_soft_clip(scale, value, 0.4) for value in values])
    assert np.all(np.diff(clipped) > 0)
    assert np.all(np.abs(clipped) < 1)
    is_middle = np.abs(values) < 0.8
    np.testing.assert_array_equal(clipped[is_middle], values[is_middle])
