"""Batch top-N recommenders to compare with: EASE and implicit's ALS, each over a grid."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import linalg, sparse

from recsys._utils.arrays import IndexArray
from recsys.evaluation.ranking_metrics import ListFunction, find_relevant_events
from recsys.ratings.table import Ratings

Grid = Iterator[tuple[str, ListFunction]]
"""Each setting's description, and the model that was fitted with it."""

# The weight of an event that is not relevant; a relevant one has weight 1.
_DISLIKE_WEIGHTS = (1.0, 0.3, 0.0)
_EASE_PENALTIES = (30, 100, 300, 1000, 3000)
_EASE_MAX_ITEMS = 4000
_ALS_FACTORS = (32, 64)
_ALS_PENALTIES = (10, 30, 100)
_ALS_CONFIDENCE = 6.0


def create_event_matrix(train: Ratings, dislike_weight: float = 1.0) -> Any:
    """Return the sparse users × items matrix of event weights."""
    weights = np.where(find_relevant_events(train), 1, dislike_weight).astype(np.float32)
    matrix = sparse.csr_matrix((weights, (train.users, train.items)), train.shape)
    matrix.eliminate_zeros()
    return matrix


def fit_als(matrix: Any, factors: int = 64, penalty: float = 30, iterations: int = 15) -> Any:
    """Return implicit's ALS model of `matrix`, on one thread."""
    model = AlternatingLeastSquares(
        factors, penalty, _ALS_CONFIDENCE, iterations=iterations, num_threads=1, random_state=0
    )
    model.fit(matrix, show_progress=False)
    return model


def iter_als_models(train: Ratings) -> Grid:
    """Fit ALS (Hu, Koren and Volinsky, 2008) at each setting."""
    seen = create_event_matrix(train)
    # A confidence below 1 would count an event less than no event, so 0.3 is raised to 0.5.
    dislike_weights = [0.5 if 0 < weight < 1 else weight for weight in _get_dislike_weights(train)]
    for weight, factors, penalty in product(dislike_weights, _ALS_FACTORS, _ALS_PENALTIES):
        model = fit_als(create_event_matrix(train, weight), factors, penalty)
        yield (
            f"{factors} factors, penalty {penalty}, dislike weight {weight:g}",
            partial(_create_lists, model.user_factors, model.item_factors.T, seen, None),
        )


def iter_ease_models(train: Ratings) -> Grid:
    """Fit EASE (Steck, 2019) on the most frequent items at each setting."""
    seen = create_event_matrix(train)
    counts = seen.getnnz(axis=0)
    head = np.argsort(-counts, kind="stable")[: min(_EASE_MAX_ITEMS, np.count_nonzero(counts))]
    for weight in _get_dislike_weights(train):
        matrix = create_event_matrix(train, weight)[:, head]
        gram = (matrix.T @ matrix).toarray()
        for penalty in _EASE_PENALTIES:
            regularized = gram + penalty * np.eye(len(head), dtype=np.float32)
            inverse = linalg.inv(regularized, overwrite_a=True)
            item_weights = inverse / -np.diag(inverse)
            np.fill_diagonal(item_weights, 0)
            yield (
                f"penalty {penalty}, dislike weight {weight:g}",
                partial(_create_lists, matrix, np.ascontiguousarray(item_weights), seen, head),
            )


def _get_dislike_weights(train: Ratings) -> tuple[float, ...]:
    return (1.0,) if find_relevant_events(train).all() else _DISLIKE_WEIGHTS


def _create_lists(
    left: Any, right: Any, seen: Any, columns: Any, users: IndexArray, n: int
) -> IndexArray:
    """Return the top `n` of `left[users] @ right`, whose columns are the items `columns`."""
    columns = np.arange(right.shape[1]) if columns is None else columns
    scores = left[users] @ right
    scores[seen[users][:, columns].nonzero()] = -np.inf
    n = min(n, len(columns))
    leading = np.argpartition(-scores, n - 1)[:, :n]
    best = np.take_along_axis(leading, np.argsort(-np.take_along_axis(scores, leading, 1)), 1)
    return np.where(np.take_along_axis(scores, best, 1) > -np.inf, columns[best], -1)
