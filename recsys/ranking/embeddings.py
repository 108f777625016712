"""Item embeddings: the leading eigenvectors of two degree-normalised item × item matrices.

Each is A = D_i^−β Xᵀ D_u^−α X D_i^−β, for a users × items matrix X. For `embedding`, X holds the
events' weights: who picks what. For `rating_embedding`, it holds the ratings less the item's and
the user's mean: who agrees about what. Subspace iteration follows A as it grows: a sweep over the
users, a few entries for each event, accumulates A·V, and `solve_embeddings` orthonormalises the
product. A itself is never formed.
"""

from typing import Any

import numpy as np

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import VECTOR_WIDTH, Vector, broadcast_scalar, load_vector, store_vector
from recsys._utils.arrays import Float32Array, FloatArray
from recsys._utils.parallel import limit_blas_threads
from recsys._utils.random import create_keyed_generator
from recsys.ranking.head import add_to_gram, solve_head
from recsys.ranking.layout import (
    COUNT,
    EMBEDDING_SIZE,
    EMBEDDING_VECTORS,
    HEAD_SIZE,
    KEY,
    LENGTH,
    RATING_SUM,
    RETRIEVAL_EMBEDDING_SIZE,
    STATISTIC_COUNT,
    UNRATED_LEVEL,
    VALUE,
    Record,
    Tables,
)
from recsys.ranking.simd import count_vectors
from recsys.ranking.storage import get_level, get_stop

MIN_ROUNDS_BETWEEN_SOLVES = 256
_MIN_RELATIVE_EIGENVALUE = 2e-3
_START_MAGNITUDE = 1e-3
_QUALITY_PRIOR_COUNT = 5.0


@kernel_helper
def get_statistic(tables: Tables, item: int, statistic: int) -> np.float32:
    """Return one of the item's statistics."""
    return tables.blocks[item // VECTOR_WIDTH, statistic, item % VECTOR_WIDTH]


@kernel_helper
def compute_quality(tables: Tables, item: int) -> np.float32:
    """Return the item's mean centred rating, shrunk towards 0."""
    count = get_statistic(tables, item, COUNT)
    return get_statistic(tables, item, RATING_SUM) / (count + np.float32(_QUALITY_PRIOR_COUNT))


@kernel_helper
def sum_embeddings(
    tables: Tables, start: int, stop: int, decay: float, output: Float32Array
) -> np.float32:
    """Write the weighted sum of the embeddings of the events at pool indices `start` to `stop`.

    An event's weight depends on its rating, and is multiplied by `decay` for each later event.

    Returns:
        The sum of the weights.
    """
    model, pool = tables.model[0], tables.pool
    first = second = third = fourth = broadcast_scalar(0)
    total, factor = np.float32(0), np.float32(1)
    for index in range(stop - 1, start - 1, -1):
        weight = factor * model.profile_weights[get_level(pool[np.uint64(index), VALUE])]
        embedding = tables.items[np.uint32(pool[np.uint64(index), KEY])].embedding
        first = first + weight * load_vector(embedding, 0)
        second = second + weight * load_vector(embedding, 1)
        third = third + weight * load_vector(embedding, 2)
        fourth = fourth + weight * load_vector(embedding, 3)
        total += weight
        factor *= np.float32(decay)
    store_vector(output, 0, first)
    store_vector(output, 1, second)
    store_vector(output, 2, third)
    store_vector(output, 3, fourth)
    return total


@kernel_helper
def compute_rating_profile(tables: Tables, start: int, stop: int) -> tuple[Vector, Any]:
    """Return Σ residual × rating embedding over the rated events, and the user's rating bias."""
    model, pool = tables.model[0], tables.pool
    weighted = unweighted = broadcast_scalar(0)
    total, count = np.float32(0), 0
    for index in range(np.uint64(start), np.uint64(stop)):
        level = get_level(pool[index, VALUE])
        if level != UNRATED_LEVEL:
            record = tables.items[np.uint32(pool[index, KEY])]
            residual = model.centered_ratings[level] - record.quality
            embedding = load_vector(record.rating_embedding, 0)
            weighted, unweighted = weighted + residual * embedding, unweighted + embedding
            total, count = total + residual, count + 1
    bias = total / np.float32(count + 2)
    return weighted - bias * unweighted, bias


@kernel
def advance_sweep(tables: Tables) -> None:
    """Add the terms of the next users to A·V, as far as the sweep's credit reaches."""
    model, pool = tables.model[0], tables.pool
    profile = np.empty(max(EMBEDDING_SIZE, HEAD_SIZE), np.float32)
    while model.sweep_credit > 0 and model.sweep_user < model.user_count:
        events = tables.users[model.sweep_user].events
        stop = get_stop(events)
        start = stop - min(events[LENGTH], 4 * model.profile_length)
        add_to_gram(tables, start, stop, profile)
        total = sum_embeddings(tables, start, stop, 1.0, profile)
        rating_profile, bias = compute_rating_profile(tables, start, stop)
        user_weight = np.float32((total + 1) ** -model.user_exponent)
        for index in range(np.uint64(start), np.uint64(stop)):
            level, record = get_level(pool[index, VALUE]), tables.items[np.uint32(pool[index, KEY])]
            weight = user_weight * model.profile_weights[level]
            for part in range(EMBEDDING_VECTORS):
                term = weight * load_vector(profile, part)
                store_vector(record.sweep_sum, part, load_vector(record.sweep_sum, part) + term)
            if level != UNRATED_LEVEL:
                residual = model.centered_ratings[level] - record.quality - bias
                term = user_weight * residual * rating_profile
                store_vector(
                    record.rating_sweep_sum, 0, load_vector(record.rating_sweep_sum, 0) + term
                )
        model.sweep_credit -= stop - start + 1
        model.sweep_user += 1


@kernel_helper
def is_solve_due(model: Record) -> bool:
    """Return whether `solve_embeddings` must run before the next event."""
    is_complete = model["sweep_user"] >= model["user_count"]
    return is_complete and model["round_count"] >= model["next_solve_round"]


def recompute_embeddings(tables: Tables, seed: int) -> None:
    """Run a whole sweep and solve, so that the embeddings are sums over the current users only."""
    model = tables.model[0]
    if model["round_count"] >= MIN_ROUNDS_BETWEEN_SOLVES:
        tables.items["sweep_sum"] = tables.items["rating_sweep_sum"] = model["sweep_user"] = 0
        model["head_gram"] = 0
        model["sweep_credit"] = model["event_count"] + model["user_count"]
        advance_sweep(tables)
        solve_embeddings(tables, seed)


# Idle BLAS threads spin after each call, and would take the forecaster's core.
@limit_blas_threads()
def solve_embeddings(tables: Tables, seed: int) -> None:
    """Replace the embeddings by the orthonormalised result of the sweep, and start a new sweep."""
    model = tables.model[0]
    items = tables.items[: model["item_count"]]
    counts = items["occurrences"][:, LENGTH].astype(np.float32)
    item_weights = ((counts + 1) ** -model["item_exponent"] * (counts > 0))[:, None]
    generator = create_keyed_generator(seed, "ranking embeddings", int(model["round_count"]))

    products = items["sweep_sum"] * item_weights
    vectors, eigenvalues = _orthonormalize(products, generator)
    penalty = eigenvalues[min(model["filter_rank"], np.count_nonzero(eigenvalues) - 1)]
    model["spectral_filter"] = eigenvalues / (eigenvalues + penalty + 1e-30)
    vectors *= item_weights
    is_reached = items["sweep_sum"].any(axis=1)
    items["embedding"], items["sweep_sum"] = vectors, 0
    items["inverse_norm"] = is_reached * _compute_inverse_norms(vectors, model["spectral_filter"])
    items["embedding_scale"] = is_reached * (counts + 1) ** (2 * model["item_exponent"])
    copy_embeddings_to_blocks(tables)

    vectors, eigenvalues = _orthonormalize(items["rating_sweep_sum"] * item_weights, generator)
    # The last eigenvalue estimates the level of the noise.
    model["rating_filter"] = (eigenvalues - eigenvalues[-1]) / (eigenvalues[0] + 1e-30)
    vectors *= item_weights
    is_reached = items["rating_sweep_sum"].any(axis=1)
    items["rating_embedding"], items["rating_sweep_sum"] = vectors, 0
    items["rating_inverse_norm"] = is_reached * _compute_inverse_norms(
        vectors, model["rating_filter"]
    )
    rating_sums = tables.blocks[: count_vectors(len(items)), RATING_SUM].ravel()[: len(items)]
    items["quality"] = rating_sums / (counts + _QUALITY_PRIOR_COUNT)

    solve_head(tables)
    model["sweep_user"] = model["sweep_credit"] = 0
    model["next_solve_round"] = model["round_count"] + MIN_ROUNDS_BETWEEN_SOLVES + len(items) // 2


def _compute_inverse_norms(vectors: Float32Array, weights: Float32Array) -> Float32Array:
    return 1 / np.sqrt(np.square(vectors) @ weights + np.float32(1e-20))


def _orthonormalize(
    products: Float32Array, generator: np.random.Generator
) -> tuple[Float32Array, FloatArray]:
    """Return the left singular vectors and the singular values, largest first, of A·V.

    Columns beyond the rank, whose value is 0, and all-zero rows get random start values.
    """
    row_count, column_count = products.shape
    squares, rotation = np.linalg.eigh((products.T @ products).astype(np.float64))
    values = np.sqrt(squares[::-1].clip(min=0))
    rank = int(np.count_nonzero(values > max(_MIN_RELATIVE_EIGENVALUE * values[0], 1e-12)))
    values[rank:] = 0
    vectors = np.empty_like(products)
    vectors[:, :rank] = products @ (rotation[:, ::-1][:, :rank] / values[:rank]).astype(np.float32)
    noise = generator.random((row_count, column_count - rank), np.float32) - 0.5
    vectors[:, rank:] = noise * (12 / row_count) ** 0.5
    zero_rows = np.flatnonzero(~products.any(axis=1))
    noise = generator.random((len(zero_rows), rank), np.float32) - 0.5
    vectors[zero_rows, :rank] = noise * _START_MAGNITUDE
    return vectors, values


def copy_embeddings_to_blocks(tables: Tables) -> None:
    """Write the scaled leading dimensions to the blocks, where retrieval reads 16 items at once."""
    block_count = count_vectors(int(tables.model[0]["item_count"]))
    items = tables.items[: block_count * VECTOR_WIDTH]
    scaled = items["embedding"][:, :RETRIEVAL_EMBEDDING_SIZE] * items["embedding_scale"][:, None]
    by_block = scaled.reshape(block_count, VECTOR_WIDTH, RETRIEVAL_EMBEDDING_SIZE)
    tables.blocks[:block_count, STATISTIC_COUNT:] = by_block.transpose(0, 2, 1)
