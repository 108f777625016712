"""A user's context, the retrieval score of every item, and the features of the candidates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast_scalar,
    clip_vector,
    compare_less,
    load_vector,
    pack_vector,
    prefetch_vector,
    select_maximum,
    store_vector,
    sum_vector,
)
from recsys._utils.arrays import Float32Array, IndexArray
from recsys.ranking.embeddings import (
    compute_quality,
    compute_rating_profile,
    get_statistic,
    sum_embeddings,
)
from recsys.ranking.head import compute_head_lifts
from recsys.ranking.layout import (
    CONTEXT_LENGTH,
    COUNT,
    EMBEDDING_VECTORS,
    FIRST_TREND,
    KEY,
    LIKE_COUNT,
    LONG_PROFILE,
    MEDIUM_PROFILE,
    PROFILE_COUNT,
    RETRIEVAL_EMBEDDING_SIZE,
    RETRIEVAL_ROW,
    SHORT_PROFILE,
    START,
    STATISTIC_COUNT,
    TREND_COUNT,
    UNKNOWN_GAP,
    UNRATED_LEVEL,
    VALUE,
    WORKSPACE,
    Record,
    RecordArray,
    Tables,
)
from recsys.ranking.neighbours import get_retrieval_affinity
from recsys.ranking.simd import (
    MAX_EXPONENT,
    approximate_exp2,
    approximate_log2,
    count_vectors,
    unpack_bytes,
)
from recsys.ranking.storage import get_gap, get_level, get_stop

# The retrieval score is linear in the first features of the second vector.
RETRIEVAL_FEATURE_COUNT = 9
NEIGHBOUR_FEATURE, EMBEDDING_FEATURE, POPULAR_NEIGHBOUR_FEATURE, HEAD_FEATURE = 5, 6, 7, 8
RATING_AGREEMENT_FEATURE, FULL_EMBEDDING_FEATURE = 13, 15
UNSEEN_PENALTY = 30.0
_MAX_SESSION_GAP = 11  # The gap code of up to 34 minutes.
_BLOCK_VECTORS = STATISTIC_COUNT + RETRIEVAL_EMBEDDING_SIZE


class Buffers(NamedTuple):
    """The temporary arrays of one call, so that readers write nothing to the model.

    Attributes:
        workspace: One `WORKSPACE` record.
        neighbour_scores: For each item, its affinity to the context.
        embedding_scores: For each item, its product with the user's profile.
        head_lifts: For each item, the lift that the head's regression gives it.
        weights: For each item, 2 ** (retrieval score), or 0 if it is excluded.
        slots: For each item, its row of the workspace's features, or 0 if it has none.
    """

    workspace: RecordArray
    neighbour_scores: Float32Array
    embedding_scores: Float32Array
    head_lifts: Float32Array
    weights: Float32Array
    slots: NDArray[np.uint8]


@kernel
def allocate_buffers(item_count: int) -> Buffers:
    """Return buffers for `item_count` items."""
    size = VECTOR_WIDTH * count_vectors(item_count)
    return Buffers(
        np.empty(1, WORKSPACE),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.zeros(size, np.uint8),
    )


@kernel_helper
def compute_typical_count(model: Record) -> np.float32:
    """Return the event count of an event's item, averaged over all events."""
    return np.float32((model.count_squares + 1) / (model.event_count + 1))


@kernel_helper
def summarize_user(tables: Tables, work: Record, start: int, stop: int) -> None:
    """Fill `work` with the context of the events at pool indices `start` to `stop`."""
    model, pool = tables.model[0], tables.pool
    length = min(stop - start, CONTEXT_LENGTH)
    work.context_length = length
    decay, total = broadcast_scalar(1), broadcast_scalar(0.5)
    for age in range(length):
        attributes = pool[stop - 1 - age, VALUE]
        weights = decay * model.context_weights[get_level(attributes)]
        store_vector(work.context_weights, age, weights)
        work.context_items[age] = pool[stop - 1 - age, KEY]
        total = total + weights
        decay = decay * load_vector(model.context_decays, get_gap(attributes))
    for age in range(length):
        weights = load_vector(work.context_weights, age) / total
        work.retrieval_weights[age] = sum_vector(weights * load_vector(model.retrieval_mix, 0))
        store_vector(work.context_weights, age, weights * load_vector(model.affinity_scales, 0))
        neighbours = tables.items[work.context_items[age]].neighbours
        prefetch_vector(pool, neighbours[START] // 8)

    first = max(start, stop - model.profile_length)
    rating_profile, mean_rating = compute_rating_profile(tables, first, stop)
    filtered = rating_profile * load_vector(model.rating_filter, 0)
    norm = math.sqrt(abs(sum_vector(filtered * rating_profile))) + 1e-6
    store_vector(work.rating_profile, 0, filtered * (1 / norm))
    _compute_profiles(tables, work, first, stop)
    compute_head_lifts(tables, work, first, stop)
    _compute_user_features(tables, work, start, stop, mean_rating)


@kernel_helper
def _compute_profiles(tables: Tables, work: Record, start: int, stop: int) -> None:
    """Write three filtered sums of the user's embeddings, each of unit length."""
    model = tables.model[0]
    for index in range(PROFILE_COUNT):
        first, decay = start, 1.0
        if index == MEDIUM_PROFILE:
            first, decay = max(start, stop - 64), model.medium_decay
        elif index == SHORT_PROFILE:
            first, decay = max(start, stop - 8), model.short_decay
        profile = work.profiles[index]
        total = sum_embeddings(tables, first, stop, decay, profile)
        squares = broadcast_scalar(0)
        for part in range(EMBEDDING_VECTORS):
            values = load_vector(profile, part)
            filtered = values * load_vector(model.spectral_filter, part)
            squares = squares + values * filtered
            store_vector(profile, part, filtered)
        norm = math.sqrt(abs(sum_vector(squares))) + 1e-6
        for part in range(EMBEDDING_VECTORS):
            store_vector(profile, part, load_vector(profile, part) * (1 / norm))
        if index == LONG_PROFILE:
            work.profile_norm = norm / ((total + 1) * model.embedding_unit)


@kernel_helper
def _compute_user_features(
    tables: Tables, work: Record, start: int, stop: int, mean_rating: float
) -> None:
    """Write the features that describe the user, each shifted and scaled to about ±1."""
    model, pool = tables.model[0], tables.pool
    popularity = quality = rating = gap_sum = tie_sum = 0.0
    total, weight = 1e-6, 1.0
    for index in range(stop - 1, max(start, stop - 8) - 1, -1):
        item, attributes = pool[index, KEY], pool[index, VALUE]
        popularity += weight * math.log2(1 + get_statistic(tables, item, COUNT))
        quality += weight * float(compute_quality(tables, item))
        rating += weight * model.centered_ratings[get_level(attributes)]
        gap_sum += weight * (get_gap(attributes) % UNKNOWN_GAP)
        tie_sum += weight * (get_gap(attributes) == 0)
        total += weight
        weight *= 0.7
    work.recent_count = 2 ** (popularity / total)

    tie_length = session_length = 0
    for index in range(stop - 1, max(start, stop - 64), -1):
        gap = get_gap(pool[index, VALUE])
        if _MAX_SESSION_GAP < gap < UNKNOWN_GAP:
            break
        tie_length += gap == 0 and tie_length == session_length
        session_length += 1
    last = pool[stop - 1, VALUE] if stop > start else UNRATED_LEVEL
    similarity = broadcast_scalar(0)
    for part in range(EMBEDDING_VECTORS):
        similarity = similarity + load_vector(work.profiles[SHORT_PROFILE], part) * load_vector(
            work.profiles[MEDIUM_PROFILE], part
        )
    mean_count = model.event_count / max(model.item_count, 1)
    features = (
        1.0,
        math.log2(1 + stop - start) / 2 - 3,
        4 / (2 + stop - start),
        2 * mean_rating,
        rating / total,
        model.centered_ratings[get_level(last)],
        (popularity / total - math.log2(1 + mean_count) - 1.5) / 1.5 * (stop > start),
        3 * quality / total,
        min(gap_sum / total / 4, 3.0) - 0.5,
        2 * tie_sum / total - 0.5,
        min(get_gap(last) % UNKNOWN_GAP / 6, 3.0) - 0.5,
        math.log2(1 + tie_length) - 0.5,
        math.log2(1 + session_length) / 2 - 2,
        4 * sum_vector(similarity) - 1.5,
        math.log2(1 + work.profile_norm) / 2 - 2,
        0.0,
    )
    store_vector(work.user_features, 0, pack_vector(features))


@kernel_helper
def score_catalogue(tables: Tables, buffers: Buffers, parameters: Float32Array) -> None:
    """Write every item's retrieval weight, for the context in the workspace."""
    model, work, pool = tables.model[0], buffers.workspace[0], tables.pool
    neighbour_scores = buffers.neighbour_scores
    vector_count = len(neighbour_scores) // VECTOR_WIDTH
    for block in range(vector_count):
        store_vector(neighbour_scores, block, broadcast_scalar(1))
        store_vector(buffers.head_lifts, block, broadcast_scalar(1))
    for index in range(model.head_size):
        buffers.head_lifts[model.head_items[index]] = work.head_lifts[index]
    for age in range(work.context_length):
        weight = work.retrieval_weights[age]
        neighbours = tables.items[work.context_items[age]].neighbours
        for index in range(np.uint64(neighbours[START]), np.uint64(get_stop(neighbours))):
            affinity = np.float32(get_retrieval_affinity(pool[index, VALUE]))
            neighbour_scores[np.uint32(pool[index, KEY])] += weight * affinity

    blocks, profile = tables.blocks, work.profiles[LONG_PROFILE]
    coefficients = parameters[RETRIEVAL_ROW, VECTOR_WIDTH:]
    typical = compute_typical_count(model)
    empty_block = count_vectors(model.item_count)
    for block in range(vector_count):
        row = _BLOCK_VECTORS * min(block, empty_block)
        even = odd = broadcast_scalar(0)
        for dimension in range(0, RETRIEVAL_EMBEDDING_SIZE, 2):
            first = row + STATISTIC_COUNT + dimension
            even = even + profile[dimension] * load_vector(blocks, first)
            odd = odd + profile[dimension + 1] * load_vector(blocks, first + 1)
        embedding_scores = select_maximum((even + odd) * work.profile_norm, 0) + 1
        store_vector(buffers.embedding_scores, block, embedding_scores)

        counts, likes = load_vector(blocks, row + COUNT), load_vector(blocks, row + LIKE_COUNT)
        scores = (
            coefficients[COUNT] * approximate_log2(counts + 1)
            + coefficients[LIKE_COUNT] * approximate_log2(_compute_liked_fraction(likes, counts))
            + (
                coefficients[NEIGHBOUR_FEATURE]
                + coefficients[POPULAR_NEIGHBOUR_FEATURE] * (counts / (counts + typical))
            )
            * approximate_log2(load_vector(neighbour_scores, block))
            + coefficients[EMBEDDING_FEATURE] * approximate_log2(embedding_scores)
            + coefficients[HEAD_FEATURE] * approximate_log2(load_vector(buffers.head_lifts, block))
            - UNSEEN_PENALTY * compare_less(counts, 0.5)
        )
        for trend in range(TREND_COUNT):
            trends = _compute_trend(
                model, trend, load_vector(blocks, row + FIRST_TREND + trend), likes
            )
            scores = scores + coefficients[FIRST_TREND + trend] * approximate_log2(trends)
        store_vector(buffers.weights, block, approximate_exp2(clip_vector(scores, MAX_EXPONENT)))


@kernel_helper
def compute_features(tables: Tables, buffers: Buffers, candidates: IndexArray) -> None:
    """Write the features of up to `BATCH_SIZE` candidates to the workspace's rows 1, 2, ..."""
    work, pool, slots = buffers.workspace[0], tables.pool, buffers.slots
    features, matches = work.features, work.matches
    for row in range(len(candidates) + 1):
        store_vector(features, 2 * row, broadcast_scalar(1))
    for index in range(len(candidates)):
        slots[candidates[index]] = index + 1
        embedding = tables.items[min(candidates[index], tables.model[0].item_count)].embedding
        for part in range(EMBEDDING_VECTORS + 2):
            prefetch_vector(embedding, part)
    for age in range(work.context_length):
        weights = load_vector(work.context_weights, age)
        neighbours = tables.items[work.context_items[age]].neighbours
        # Collecting the matches first avoids a branch that the processor cannot predict.
        match_count = np.uint64(0)
        for index in range(np.uint64(neighbours[START]), np.uint64(get_stop(neighbours))):
            slot = slots[np.uint32(pool[index, KEY])]
            matches[match_count, KEY], matches[match_count, VALUE] = slot, pool[index, VALUE]
            match_count += np.uint64(slot != 0)
        for match in range(match_count):
            roots, row = unpack_bytes(matches[match, VALUE]), 2 * matches[match, KEY]
            store_vector(features, row, load_vector(features, row) + weights * roots * roots)
    # A repeated candidate has the sums in its last row, which is converted last.
    for index in range(len(candidates)):
        item = candidates[index]
        sums = load_vector(features, 2 * slots[item])
        store_vector(features, 2 * index + 2, approximate_log2(sums))
        store_vector(features, 2 * index + 3, _compute_item_features(tables, buffers, item))
    for index in range(len(candidates)):
        slots[candidates[index]] = 0


@kernel_helper
def _compute_item_features(tables: Tables, buffers: Buffers, candidate: int) -> Vector:
    """Return the second vector of features, which starts with those of the retrieval score."""
    model, work = tables.model[0], buffers.workspace[0]
    item = min(candidate, model.item_count)
    record, products, trends = tables.items[item], work.lanes, work.lanes[VECTOR_WIDTH:]
    for index in range(PROFILE_COUNT):
        total = broadcast_scalar(0)
        for part in range(EMBEDDING_VECTORS):
            profile = load_vector(work.profiles, EMBEDDING_VECTORS * index + part)
            total = total + profile * load_vector(record.embedding, part)
        products[index] = sum_vector(total)
    agreement = load_vector(work.rating_profile, 0) * load_vector(record.rating_embedding, 0)
    count, likes = get_statistic(tables, item, COUNT), get_statistic(tables, item, LIKE_COUNT)
    for trend in range(TREND_COUNT):
        recent_likes = get_statistic(tables, item, FIRST_TREND + trend)
        trends[trend] = _compute_trend(model, trend, recent_likes, likes)
    quality, neighbour_score = compute_quality(tables, item), buffers.neighbour_scores[candidate]
    full_embedding_score = products[LONG_PROFILE] * record.embedding_scale * work.profile_norm
    popularity = count / (count + compute_typical_count(model))

    # Each feature is factor × log2(argument), so one vector operation takes all logarithms.
    arguments = (
        count + 1,
        _compute_liked_fraction(likes, count),
        trends[0],
        trends[1],
        trends[2],
        neighbour_score,
        buffers.embedding_scores[candidate],
        neighbour_score,
        buffers.head_lifts[candidate],
        max((count + 1) / work.recent_count, work.recent_count / (count + 1)),
        2, 2, 2, 2, 2,
        (max(full_embedding_score, 0) + 1) / buffers.embedding_scores[candidate],
    )  # fmt: skip
    factors = (
        1, 1, 1, 1, 1, 1, 1, popularity, 1, 1,
        4 * record.inverse_norm * products[LONG_PROFILE],
        4 * record.inverse_norm * products[MEDIUM_PROFILE],
        4 * record.inverse_norm * products[SHORT_PROFILE],
        2 * record.rating_inverse_norm * sum_vector(agreement),
        4 * quality,
        4,
    )  # fmt: skip
    return pack_vector(factors) * approximate_log2(pack_vector(arguments))


@kernel_helper
def _compute_liked_fraction(likes: Vector, counts: Vector) -> Vector:
    """Return the smoothed fraction of events that were liked, for one item or a vector."""
    return (likes + np.float32(3)) / (counts + np.float32(4))


@kernel_helper
def _compute_trend(model: Record, trend: int, recent_likes: Vector, likes: Vector) -> Vector:
    """Return the decayed like count, relative to that of an item liked at a constant rate."""
    expected = likes * model.trend_fractions[trend]
    return (recent_likes + model.trend_unit) / (expected + model.trend_unit)
