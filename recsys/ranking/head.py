"""A full-rank item-to-item regression among the most frequent items, which form the head.

It is EASE (Steck, 2019): with G the Gram matrix and P = (G + λI)⁻¹, item a predicts item b with
weight −P_ab / P_bb. The head has a fixed size, so memory does not grow with the catalogue. G is
accumulated in the embeddings' sweep. An item's slot is 1 + its index in the head, or 0.
"""

import numpy as np

from recsys._jit.compile import kernel_helper
from recsys._jit.simd import VECTOR_WIDTH, broadcast_scalar, load_vector, store_vector
from recsys._utils.arrays import Float32Array
from recsys.ranking.layout import HEAD_SIZE, KEY, LENGTH, VALUE, Record, Tables
from recsys.ranking.simd import count_vectors
from recsys.ranking.storage import get_level

_ROW_VECTORS = HEAD_SIZE // VECTOR_WIDTH


@kernel_helper
def add_to_gram(tables: Tables, start: int, stop: int, row: Float32Array) -> None:
    """Add the user's term to the lower triangle of G. `row` is scratch of `HEAD_SIZE` values."""
    model, pool, total = tables.model[0], tables.pool, 1.0
    for part in range(_ROW_VECTORS):
        store_vector(row, part, broadcast_scalar(0))
    for index in range(start, stop):
        slot = tables.items[pool[index, KEY]].sweep_slot
        if slot > 0:
            weight = model.profile_weights[get_level(pool[index, VALUE])]
            row[slot - 1] += weight
            total += weight
    user_weight = np.float32(1 / np.sqrt(total))
    for index in range(start, stop):
        slot = tables.items[pool[index, KEY]].sweep_slot
        if slot > 0:
            weight = user_weight * model.profile_weights[get_level(pool[index, VALUE])]
            for part in range(count_vectors(slot)):
                target = _ROW_VECTORS * (slot - 1) + part
                sums = load_vector(model.head_gram, target) + weight * load_vector(row, part)
                store_vector(model.head_gram, target, sums)


def solve_head(tables: Tables) -> None:
    """Fit the weights to the finished sweep's G, and choose the head for the next sweep."""
    from scipy.linalg import lapack

    model = tables.model[0]
    size = int(model["sweep_head_size"])
    gram = model["head_gram"][:size, :size]
    model["head_size"], model["head_weights"], model["head_priors"] = 0, 0, 0
    if size and (mean := gram.trace() / size) > 0:
        system = gram / mean + model["head_penalty"] * np.eye(size, dtype=np.float32)
        factor, error_code = lapack.spotrf(system, lower=True)
        if error_code == 0:  # Only a damaged model file has a matrix that is not positive definite.
            triangle = lapack.spotri(factor, lower=True)[0]
            weights = (triangle + triangle.T) / -triangle.diagonal()
            np.fill_diagonal(weights, 0)
            model["head_weights"][:size, :size] = weights
            model["head_priors"][:size] = gram.diagonal() / mean + 0.01
            model["head_size"], model["head_items"] = size, model["sweep_head_items"]

    counts = tables.items["occurrences"][: model["item_count"], LENGTH]
    head = np.argsort(-counts, kind="stable")[: min(HEAD_SIZE, int(np.count_nonzero(counts)))]
    model["sweep_head_size"], model["sweep_head_items"], model["head_gram"] = len(head), 0, 0
    model["sweep_head_items"][: len(head)] = head
    assign_slots(tables)


def assign_slots(tables: Tables) -> None:
    """Write each item's slot in the fitted head and in the sweep's head."""
    model = tables.model[0]
    for field, head in (("head_slot", "head"), ("sweep_slot", "sweep_head")):
        slots, size = tables.items[field][: model["item_count"]], model[f"{head}_size"]
        slots[:] = 0
        slots[model[f"{head}_items"][:size]] = np.arange(1, size + 1)


@kernel_helper
def compute_head_lifts(tables: Tables, work: Record, start: int, stop: int) -> None:
    """Write each head item's predicted value for the events, relative to its popularity.

    The lifts are scaled so that 1, which all other items get, is neutral.
    """
    model, pool, lifts, is_open = tables.model[0], tables.pool, work.head_lifts, work.head_mask
    for part in range(_ROW_VECTORS):
        store_vector(lifts, part, broadcast_scalar(0))
        store_vector(is_open, part, broadcast_scalar(1))
    for index in range(start, stop):
        slot = tables.items[pool[index, KEY]].head_slot
        if slot > 0:
            is_open[slot - 1] = 0
            weight = model.profile_weights[get_level(pool[index, VALUE])]
            for part in range(_ROW_VECTORS):
                weights = load_vector(model.head_weights, _ROW_VECTORS * (slot - 1) + part)
                store_vector(lifts, part, load_vector(lifts, part) + weight * weights)
    value_sum = prior_sum = np.float32(1e-6)
    for index in range(model.head_size):
        lifts[index] = max(lifts[index], np.float32(0))
        value_sum += is_open[index] * lifts[index]
        prior_sum += is_open[index] * model.head_priors[index]
    # Without events in the head, `smoothing` dominates and every lift is 1.
    mean = value_sum / prior_sum
    smoothing = model.head_smoothing * mean + np.float32(1e-4)
    for index in range(model.head_size):
        lifts[index] = (lifts[index] / model.head_priors[index] + smoothing) / (mean + smoothing)
