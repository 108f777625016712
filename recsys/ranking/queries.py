"""The kernels that read the model: lists, scores, similar items and explanations."""

import math

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel, kernel_helper
from recsys._jit.simd import (
    VECTOR_WIDTH,
    compare_less,
    load_vector,
    store_vector,
    sum_rows,
)
from recsys._utils.arrays import Float32Array, FloatArray, IndexArray
from recsys.errors import InputError
from recsys.ranking.embeddings import get_statistic
from recsys.ranking.features import (
    EMBEDDING_FEATURE,
    HEAD_FEATURE,
    NEIGHBOUR_FEATURE,
    POPULAR_NEIGHBOUR_FEATURE,
    UNSEEN_PENALTY,
    Buffers,
    allocate_buffers,
    compute_features,
    compute_typical_count,
    score_catalogue,
    summarize_user,
)
from recsys.ranking.layout import (
    BATCH_SIZE,
    COUNT,
    EMBEDDING_VECTORS,
    KEY,
    RETRIEVAL_EMBEDDING_SIZE,
    RETRIEVAL_ROW,
    START,
    VALUE,
    RecordArray,
    Tables,
    convert_index,
)
from recsys.ranking.neighbours import get_retrieval_affinity
from recsys.ranking.network import score_candidates
from recsys.ranking.simd import count_vectors, find_threshold
from recsys.ranking.storage import get_level, get_stop

Mask = NDArray[np.bool_]
Offsets = NDArray[np.int64]

# The weights of the affinity and of the rating embeddings' cosine in a similarity.
_AFFINITY_SHARE, _RATING_SHARE = 0.25, 0.25
# An item with this many events gets half of its cosines.
_HALF_TRUSTED_COUNT = 10
_MAX_KEYS_TO_RANK_BY_COUNTING = 256


@kernel
def retrieve_shortlists(
    models: RecordArray,
    user_records: RecordArray,
    item_records: RecordArray,
    blocks: Float32Array,
    accumulators: Float32Array,
    pool: IndexArray,
    users: IndexArray,
    length: int,
    item_count: int,
    allowed: Mask,
    duplicates: IndexArray,
) -> tuple[IndexArray, IndexArray, FloatArray, Offsets]:
    """Return the fields of `Shortlists`, with up to `length` items for each of `users`."""
    tables = Tables(models, user_records, item_records, blocks, accumulators, pool)
    model = models[0]
    if len(allowed) not in (0, item_count):
        raise InputError("expected allowed to have item_count entries")
    for item in duplicates[:, 1]:
        if not 0 <= item < item_count:
            raise InputError("expected the items of duplicates to be below item_count")
    buffers = allocate_buffers(max(item_count, model.item_count))
    row_users = np.empty(len(users) * length, np.int32)
    row_items = np.empty(len(users) * length, np.int32)
    row_scores, offsets = np.empty(len(users) * length), np.zeros(len(users) + 1, np.int64)
    row = 0
    for index, user in enumerate(users):
        start, stop = _score_catalogue_for_user(tables, buffers, convert_index(user))
        _exclude_items(buffers.weights, pool[start:stop], item_count, allowed, duplicates)
        candidates = select_largest(buffers.weights, length + model.candidate_window - 1)
        scores = np.empty(len(candidates))
        _score_items(tables, buffers, candidates, scores)
        order = np.empty(min(length, len(candidates)), np.int64)
        select_within_window(scores, model.candidate_window, order)
        for position in order:
            row_users[row], row_items[row], row_scores[row] = (
                user,
                candidates[position],
                scores[position],
            )
            row += 1
        offsets[index + 1] = row
    return row_users[:row], row_items[:row], row_scores[:row], offsets


@kernel_helper
def _score_catalogue_for_user(tables: Tables, buffers: Buffers, user: int) -> tuple[int, int]:
    """Write the context and retrieval weights of `user`, and return the range of their events."""
    model = tables.model[0]
    events = tables.users[user if 0 <= user < model.user_count else model.user_count].events
    summarize_user(tables, buffers.workspace[0], events[START], get_stop(events))
    score_catalogue(tables, buffers, model.average_parameters)
    return events[START], get_stop(events)


@kernel_helper
def _exclude_items(
    weights: Float32Array,
    events: IndexArray,
    item_count: int,
    allowed: Mask,
    duplicates: IndexArray,
) -> None:
    """Make the weight of each item that must not be listed 0, or −1 if it is the user's own."""
    for item in range(item_count, len(weights)):
        weights[item] = 0
    for item in range(len(allowed)):
        weights[item] *= np.float32(allowed[item])
    for index in range(len(events)):
        weights[events[index, KEY]] = -1
    start = 0
    while start < len(duplicates):
        stop, best, has_own = start, duplicates[start, 1], False
        while stop < len(duplicates) and duplicates[stop, 0] == duplicates[start, 0]:
            item = duplicates[stop, 1]
            has_own |= weights[item] < 0
            best = item if weights[item] > weights[best] else best
            stop += 1
        for index in range(start, stop):
            if has_own or duplicates[index, 1] != best:
                weights[duplicates[index, 1]] = 0
        start = stop


@kernel
def select_largest(values: Float32Array, count: int) -> IndexArray:
    """Return the indices of the `count` largest positive values, in order. Ties go by index."""
    threshold = np.float32(find_threshold(values, len(values) // VECTOR_WIDTH, count, count // 8))
    bits = values.view(np.int32)
    keys, key_count = np.empty(len(values), np.int64), 0
    for index in range(len(values)):
        if values[index] > threshold:
            keys[key_count] = index - (np.int64(bits[index]) << 32)
            key_count += 1
    indices = np.empty(min(count, key_count), np.int32)
    if key_count <= _MAX_KEYS_TO_RANK_BY_COUNTING:
        for index in range(key_count):
            rank = 0
            for other in range(key_count):
                rank += keys[other] < keys[index]
            if rank < count:
                indices[rank] = keys[index] & 0xFFFFFFFF
    else:
        keys[:key_count].sort()
        for index in range(len(indices)):
            indices[index] = keys[index] & 0xFFFFFFFF
    return indices


@kernel_helper
def _score_items(tables: Tables, buffers: Buffers, items: IndexArray, scores: FloatArray) -> None:
    model, work = tables.model[0], buffers.workspace[0]
    for start in range(0, len(items), BATCH_SIZE):
        batch = items[start : start + BATCH_SIZE]
        compute_features(tables, buffers, batch)
        score_candidates(model, work, model.average_parameters, len(batch))
        for index in range(len(batch)):
            is_unseen = get_statistic(tables, min(batch[index], model.item_count), COUNT) == 0
            scores[start + index] = work.scores[index] - UNSEEN_PENALTY * is_unseen


@kernel
def select_within_window(scores: FloatArray, window: int, order: Offsets) -> None:
    """Fill `order`: entry r is the index of the best unselected score among the first r + window.

    So a shorter list is a prefix of a longer one, although it had fewer scores to choose from.
    """
    open_indices, open_count = np.empty(window, np.int64), min(window, len(scores))
    open_scores = np.empty(window)
    for index in range(open_count):
        open_indices[index], open_scores[index] = index, scores[index]
    for rank in range(len(order)):
        best, best_score = 0, open_scores[0]
        for index in range(1, open_count):
            if open_scores[index] > best_score:
                best, best_score = index, open_scores[index]
        order[rank] = open_indices[best]
        if window + rank < len(scores):
            open_indices[best], open_scores[best] = window + rank, scores[window + rank]
        else:
            open_count -= 1
            open_indices[best], open_scores[best] = (
                open_indices[open_count],
                open_scores[open_count],
            )


@kernel
def rerank_shortlists(
    scores: FloatArray,
    predictions: FloatArray,
    middle: float,
    slope: float,
    offsets: Offsets,
    window: int,
    n: int,
) -> tuple[Offsets, FloatArray, Offsets]:
    """Return the result of `Ranker.rerank` for `scores + slope * (predictions - middle)`."""
    if len(predictions) != len(scores):
        raise InputError("expected one prediction for each row of the shortlists")
    rows, list_offsets = np.empty(len(scores), np.int64), np.zeros(len(offsets), np.int64)
    totals, list_scores = np.empty(len(scores)), np.empty(len(scores))
    for row in range(len(scores)):
        totals[row] = scores[row] + slope * (predictions[row] - middle)
    stop = 0
    for index in range(len(offsets) - 1):
        start, shortlist = stop, totals[offsets[index] : offsets[index + 1]]
        stop = start + min(n, len(shortlist))
        select_within_window(shortlist, window, rows[start:stop])
        ceiling = np.inf
        for row in range(start, stop):
            # An item that enters the window late can outscore one that is already listed.
            ceiling = min(ceiling, shortlist[rows[row]])
            rows[row], list_scores[row] = rows[row] + offsets[index], ceiling
        list_offsets[index + 1] = stop
    return rows[:stop], list_scores[:stop], list_offsets


@kernel
def score_items(tables: Tables, user: int, items: IndexArray) -> FloatArray:
    """Return the network's score of each of `items`."""
    item_count = tables.model[0].item_count
    buffers, scores = allocate_buffers(item_count + 1), np.empty(len(items))
    _score_catalogue_for_user(tables, buffers, user)
    _score_items(tables, buffers, np.minimum(items, np.int32(item_count)), scores)
    return scores


@kernel
def compute_contributions(tables: Tables, user: int, item: int) -> tuple[IndexArray, FloatArray]:
    """Return the item of each of the user's latest events, newest first, and its contribution."""
    model, pool = tables.model[0], tables.pool
    item = min(item, model.item_count)
    buffers = allocate_buffers(model.item_count + 1)
    start, stop = _score_catalogue_for_user(tables, buffers, user)
    work, target = buffers.workspace[0], tables.items[item]
    length = min(stop - start, model.profile_length)
    items, parts = np.empty(length, np.int32), np.zeros((3, length))
    for age in range(length):
        items[age], attributes = pool[stop - 1 - age, KEY], pool[stop - 1 - age, VALUE]
        source, weight = tables.items[items[age]], model.profile_weights[get_level(attributes)]
        if age < work.context_length:
            for index in range(source.neighbours[START], get_stop(source.neighbours)):
                if pool[index, KEY] == item:
                    parts[0, age] = work.retrieval_weights[age] * get_retrieval_affinity(
                        pool[index, VALUE]
                    )
        product = 0.0
        for dimension in range(RETRIEVAL_EMBEDDING_SIZE):
            filtered = source.embedding[dimension] * model.spectral_filter[dimension]
            product += filtered * target.embedding[dimension]
        parts[1, age] = weight * max(product, 0)
        if source.head_slot and target.head_slot:
            parts[2, age] = weight * max(
                model.head_weights[source.head_slot - 1, target.head_slot - 1], 0
            )

    coefficients = model.average_parameters[RETRIEVAL_ROW, VECTOR_WIDTH:]
    count = get_statistic(tables, item, COUNT)
    popularity = count / (count + compute_typical_count(model))
    slope = coefficients[NEIGHBOUR_FEATURE] + popularity * coefficients[POPULAR_NEIGHBOUR_FEATURE]
    terms = (
        slope * math.log2(buffers.neighbour_scores[item]),
        coefficients[EMBEDDING_FEATURE] * math.log2(buffers.embedding_scores[item]),
        coefficients[HEAD_FEATURE] * math.log2(buffers.head_lifts[item]),
    )
    contributions = np.zeros(length)
    for term in range(3):
        total = parts[term].sum()
        for age in range(length if total > 0 else 0):
            contributions[age] += max(terms[term], 0) * parts[term, age] / total
    return items, contributions


@kernel
def find_similar_items(
    models: RecordArray,
    users: RecordArray,
    items: RecordArray,
    blocks: Float32Array,
    accumulators: Float32Array,
    pool: IndexArray,
    item: int,
    n: int,
    allowed: Mask,
) -> tuple[IndexArray, FloatArray]:
    """Return the result of `Ranker.find_similar_items`. An empty `allowed` allows all items."""
    tables, model = Tables(models, users, items, blocks, accumulators, pool), models[0]
    item = min(item, model.item_count)
    similarities = np.zeros(VECTOR_WIDTH * count_vectors(model.item_count + 1), np.float32)
    _compute_similarities(
        tables, item, similarities, np.empty((2, VECTOR_WIDTH, VECTOR_WIDTH), np.float32)
    )
    similarities[item] = 0
    for other in range(model.item_count if len(allowed) else 0):
        similarities[other] *= other < len(allowed) and allowed[other]
    best = select_largest(similarities, min(n, model.item_count))
    scores = np.empty(len(best))
    for rank in range(len(best)):
        scores[rank] = min(similarities[best[rank]], 1)
    return best, scores


@kernel_helper
def _compute_similarities(
    tables: Tables, item: int, similarities: Float32Array, products: Float32Array
) -> None:
    """Write a weighted mean of two embedding cosines, shrunk for rare items, and the affinity."""
    model, record = tables.model[0], tables.items[item]
    for index in range(record.neighbours[START], get_stop(record.neighbours)):
        root = (tables.pool[index, VALUE] >> 24 & 255) / 255
        similarities[tables.pool[index, KEY]] = _AFFINITY_SHARE * root

    rating_query = load_vector(record.rating_embedding, 0) * load_vector(model.rating_filter, 0)
    rating_query = rating_query * (_RATING_SHARE * record.rating_inverse_norm)
    scale = record.inverse_norm * (
        1 - _AFFINITY_SHARE - _RATING_SHARE * (record.rating_inverse_norm > 0)
    )
    query = products[1]
    for part in range(EMBEDDING_VECTORS):
        filtered = load_vector(record.embedding, part) * load_vector(model.spectral_filter, part)
        store_vector(query, part, filtered * scale)
    for block in range(count_vectors(model.item_count)):
        for lane in range(VECTOR_WIDTH):
            other = tables.items[VECTOR_WIDTH * block + lane]
            total = load_vector(query, 0) * load_vector(other.embedding, 0)
            for part in range(1, EMBEDDING_VECTORS):
                total = total + load_vector(query, part) * load_vector(other.embedding, part)
            ratings = rating_query * load_vector(other.rating_embedding, 0)
            store_vector(
                products, lane, total * other.inverse_norm + ratings * other.rating_inverse_norm
            )
        counts = load_vector(tables.blocks[block], COUNT)
        cosines = sum_rows(products, 0) * counts / (counts + _HALF_TRUSTED_COUNT)
        affinities = load_vector(similarities, block) * compare_less(0, counts)
        store_vector(similarities, block, cosines + affinities)
