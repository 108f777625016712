"""Seeded synthetic streams with a known structure, for demonstrations, tests and benchmarks."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray
from recsys._utils.random import create_keyed_generator
from recsys._utils.validation import require_positive
from recsys.ratings.ids import renumber_by_first_appearance
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Ratings

STARS = Scale(1.0, 5.0)
_START_TIME = 1_600_000_000.0
_BLOCK_ROWS = 1 << 20

_Indices = NDArray[np.integer]


def low_rank(
    users: int = 200,
    items: int = 200,
    count: int = 20_000,
    *,
    rank: int = 2,
    noise: float = 0.4,
    seed: int = 0,
) -> Ratings:
    """Generate whole stars from 1 to 5: round(3 + bᵤ + bᵢ + pᵤ·qᵢ / √rank + noise).

    No cell repeats until every cell has been drawn.

    Args:
        users: The number of users.
        items: The number of items.
        count: The number of ratings.
        rank: The dimension of the Gaussian factors p and q.
        noise: The standard deviation of the Gaussian noise.
        seed: The random seed.

    Raises:
        InputError: `users`, `items` or `count` is not positive.
    """
    rng = create_keyed_generator(seed, "low rank")
    rows, columns = _draw_distinct_cells(rng, users, items, count)
    user_factors, item_factors = rng.normal(size=(users, rank)), rng.normal(size=(items, rank))
    biases = rng.normal(0, 0.3, users)[rows] + rng.normal(0, 0.3, items)[columns]
    stars = 3 + biases + _compute_entries(user_factors, item_factors, rows, columns) / np.sqrt(rank)
    stars += rng.normal(0, noise, count)
    return build_ratings("synthetic: low rank", rows, columns, stars.round(), STARS)


def switching(
    users: int = 20,
    items: int = 20,
    count: int = 12_000,
    *,
    switches: int = 3,
    rank: int = 2,
    noise: float = 0.2,
    seed: int = 0,
) -> Ratings:
    """Generate ratings on [−1, 1] from a low-rank matrix that is redrawn for each segment.

    Args:
        users: The number of users.
        items: The number of items.
        count: The number of ratings. Cells are drawn uniformly, with replacement.
        switches: The number of redraws, which gives `switches + 1` equal segments.
        rank: The dimension of the ±1 factors.
        noise: The standard deviation of the Gaussian noise.
        seed: The random seed.

    Raises:
        InputError: `users`, `items` or `count` is not positive.
    """
    rng = create_keyed_generator(seed, "switching")
    rows, columns = _draw_uniform_cells(rng, users, items, count)
    segments = np.arange(count) * (switches + 1) // count
    user_factors = rng.choice([-1.0, 1.0], ((switches + 1) * users, rank))
    item_factors = rng.choice([-1.0, 1.0], ((switches + 1) * items, rank))
    entries = _compute_entries(
        user_factors, item_factors, segments * users + rows, segments * items + columns
    )
    values = 0.8 / rank * entries + rng.normal(0, noise, count)
    return build_ratings("synthetic: switching", rows, columns, values, UNIT_SCALE)


def drifting(
    users: int = 20,
    items: int = 20,
    count: int = 12_000,
    *,
    turns: float = 1.0,
    rank: int = 2,
    noise: float = 0.2,
    seed: int = 0,
) -> Ratings:
    """Generate ratings on [−1, 1] from user factors that rotate: pᵤ(θ) = cos θ aᵤ + sin θ bᵤ.

    Args:
        users: The number of users.
        items: The number of items.
        count: The number of ratings. Cells are drawn uniformly, with replacement.
        turns: The number of full rotations over the stream.
        rank: The dimension of the ±1 factors.
        noise: The standard deviation of the Gaussian noise.
        seed: The random seed.

    Raises:
        InputError: `users`, `items` or `count` is not positive.
    """
    rng = create_keyed_generator(seed, "drifting")
    rows, columns = _draw_uniform_cells(rng, users, items, count)
    cosine_factors, sine_factors = rng.choice([-1.0, 1.0], (2, users, rank))
    item_factors = rng.choice([-1.0, 1.0], (items, rank))
    angles = 2 * np.pi * turns * np.arange(count) / count
    entries = np.cos(angles) * _compute_entries(cosine_factors, item_factors, rows, columns)
    entries += np.sin(angles) * _compute_entries(sine_factors, item_factors, rows, columns)
    values = 0.8 / rank * entries + rng.normal(0, noise, count)
    return build_ratings("synthetic: drifting", rows, columns, values, UNIT_SCALE)


def movielens_like(count: int, users: int, items: int, seed: int = 0) -> Ratings:
    """Generate timed half stars in sessions, with long-tailed activity and popularity.

    Args:
        count: The number of ratings. Cells may repeat.
        users: The number of users.
        items: The number of items.
        seed: The random seed.

    Raises:
        InputError: `users`, `items` or `count` is not positive.
    """
    rng = create_keyed_generator(seed, "MovieLens-like")
    _require_sizes(users, items, count)
    session_count = max(users, count // 20)
    session_users = _draw_weighted(rng, rng.lognormal(0, 1.0, users), session_count)
    session_users[:users] = np.arange(users)
    rng.shuffle(session_users)
    sessions = np.sort(rng.integers(session_count, size=count, dtype=np.int32))
    rows = session_users[sessions]
    columns = _draw_weighted(rng, 1 / (np.arange(items) + 1 + items / 200) ** 1.3, count)

    factor_scales = 0.33 / np.arange(1, 9) ** 0.7
    user_factors = rng.normal(size=(users, len(factor_scales))) * factor_scales
    item_factors = rng.normal(size=(items, len(factor_scales)))
    stars = _compute_entries(user_factors, item_factors, rows, columns)
    stars += rng.normal(3.4, 0.4, users)[rows]
    stars += rng.normal(0, 0.4, items)[columns]
    stars += rng.normal(0, 0.15, session_count)[sessions]
    stars += rng.normal(0, 0.7, count)
    np.round(np.multiply(stars, 2, out=stars), out=stars)
    stars /= 2
    times = _START_TIME + 600 * sessions.astype(np.float64) + np.arange(count)
    return build_ratings("synthetic: MovieLens-like", rows, columns, stars, Scale(0.5, 5.0), times)


class _OnlinePredictor(Protocol):
    """The part of `Forecaster` that the adversary uses."""

    def predict_one(self, user: int, item: int, /) -> tuple[float, float | None, float | None]: ...

    def observe_one(self, user: int, item: int, value: float, /) -> float: ...


def adversary(
    forecaster: _OnlinePredictor,
    users: int,
    items: int,
    count: int,
    scale: Scale = UNIT_SCALE,
    seed: int = 0,
) -> Ratings:
    """Generate the stream whose every rating is the end of the scale farthest from the prediction.

    The regret bounds assume that the adversary cannot see a round's randomness, so replay the
    stream against a forecaster with another seed.

    Args:
        forecaster: The forecaster to play against. It learns the stream.
        users: The number of users.
        items: The number of items.
        count: The number of ratings.
        scale: The rating scale.
        seed: The seed of the order of cells.

    Raises:
        InputError: `users`, `items` or `count` is not positive.
    """
    cells = _draw_distinct_cells(create_keyed_generator(seed, "adversary"), users, items, count)
    stream = build_ratings("synthetic: adversary", *cells, np.zeros(count), scale)
    pairs = zip(stream.users.tolist(), stream.items.tolist(), strict=True)
    for index, (user, item) in enumerate(pairs):
        is_above_middle = forecaster.predict_one(user, item)[0] > scale.middle
        stream.values[index] = scale.low if is_above_middle else scale.high
        forecaster.observe_one(user, item, stream.values[index])
    return stream


def build_ratings(
    name: str,
    rows: _Indices,
    columns: _Indices,
    values: FloatArray,
    scale: Scale,
    times: FloatArray | None = None,
) -> Ratings:
    """Build ratings, clipped to `scale`, whose ids are the row and column numbers from 1."""
    users, user_codes = renumber_by_first_appearance(rows)
    items, item_codes = renumber_by_first_appearance(columns)
    return Ratings(
        users,
        items,
        np.clip(values, scale.low, scale.high),
        times,
        user_ids=[str(code + 1) for code in user_codes.tolist()],
        item_ids=[str(code + 1) for code in item_codes.tolist()],
        scale=scale,
        name=name,
    )


def _require_sizes(users: int, items: int, count: int) -> None:
    for name, size in (("users", users), ("items", items), ("count", count)):
        require_positive(name, size)


def _draw_distinct_cells(
    rng: np.random.Generator, users: int, items: int, count: int
) -> tuple[_Indices, _Indices]:
    _require_sizes(users, items, count)
    cell_count = users * items
    passes = [
        rng.choice(cell_count, min(cell_count, count - start), replace=False)
        for start in range(0, count, cell_count)
    ]
    return np.divmod(np.concatenate(passes), items)


def _draw_uniform_cells(
    rng: np.random.Generator, users: int, items: int, count: int
) -> tuple[_Indices, _Indices]:
    _require_sizes(users, items, count)
    return rng.integers(users, size=count), rng.integers(items, size=count)


def _draw_weighted(rng: np.random.Generator, weights: FloatArray, count: int) -> _Indices:
    counts = rng.multinomial(count, weights / weights.sum())
    indices = np.repeat(np.arange(len(weights), dtype=np.int32), counts)
    rng.shuffle(indices)
    return indices


def _compute_entries(
    left: FloatArray, right: FloatArray, rows: _Indices, columns: _Indices
) -> FloatArray:
    """Return (left · rightᵀ)[rows, columns], in blocks to bound the memory."""
    entries = np.empty(len(rows))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        entries[block] = np.einsum("tk,tk->t", left[rows[block]], right[columns[block]])
    return entries
