"""Subsets and orderings of ratings."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.random import create_keyed_generator
from recsys.errors import InputError
from recsys.ratings.ids import renumber_by_first_appearance
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings

_SORT_BLOCK_ROWS = 2**16


def top(ratings: Ratings, users: int, items: int, *, scale: Scale | None = None) -> Ratings:
    """Keep the most rated items, then the users with most ratings of them.

    Ties go to the id that appears first. An item that no selected user rated is dropped.

    Args:
        ratings: The ratings to slice.
        users: The maximum number of users.
        items: The maximum number of items.
        scale: The scale of the slice. Default: the range of its ratings.

    Returns:
        The slice, with indices renumbered from 0.

    Raises:
        InputError: `users` or `items` is below 1.
    """
    if users < 1 or items < 1:
        raise InputError(f"a slice needs at least one user and one item; got {users}x{items}")
    is_selected = np.isin(ratings.items, select_most_frequent(ratings.items, items))
    raters = ratings.users[is_selected]
    is_selected[is_selected] = np.isin(raters, select_most_frequent(raters, users))
    subset = renumber_ids(ratings[is_selected])
    return replace(subset, scale=scale or Scale.from_values(subset.values))


def shuffle_ratings(ratings: Ratings, seed: int) -> Ratings:
    """Return `ratings` in a random order drawn from `seed`, with renumbered indices."""
    return renumber_ids(ratings[draw_permutation(len(ratings), seed)])


def draw_permutation(row_count: int, seed: int) -> NDArray[np.int64]:
    """Return the row order of `order="shuffle"`."""
    return create_keyed_generator(seed, "replay order").permutation(row_count)


def select_most_frequent(indices: IndexArray, count: int) -> IndexArray:
    """Return the `count` most frequent of `indices`, ascending. The lower index wins a tie."""
    frequencies = np.bincount(indices)
    selected = np.argsort(-frequencies, kind="stable")[:count]
    return np.sort(selected[frequencies[selected] > 0]).astype(np.int32)


def renumber_ids(ratings: Ratings) -> Ratings:
    """Return the same rows with indices in order of first appearance and no unused ids."""
    users, old_users = renumber_by_first_appearance(ratings.users)
    items, old_items = renumber_by_first_appearance(ratings.items)
    return replace(
        ratings,
        users=users,
        items=items,
        user_ids=[ratings.user_ids[user] for user in old_users.tolist()],
        item_ids=[ratings.item_ids[item] for item in old_items.tolist()],
    )


def argsort_times(times: FloatArray) -> NDArray[np.int64]:
    """Return `np.argsort(times, kind="stable")`, several times faster.

    NumPy sorts integers much faster than it argsorts, so each key packs a quantised time into its
    high bits and the row into its low bits. A second pass runs only if quantisation lost bits.
    """
    row_bits = len(times).bit_length()
    low = times.min()
    span = max(times.max() - low, 1.0)
    keys = np.empty(len(times), np.int64)
    is_exact = True
    # A power of two scales without rounding.
    factor = 2.0 ** (62 - row_bits - int(np.ceil(np.log2(span))))
    for start in range(0, len(times), _SORT_BLOCK_ROWS):
        block = times[start : start + _SORT_BLOCK_ROWS]
        quantised = ((block - low) * factor).astype(np.int64)
        is_exact = is_exact and bool(np.all(quantised / factor + low == block))
        keys[start : start + len(block)] = quantised << row_bits | start + np.arange(len(block))
    keys.sort()
    keys &= 2**row_bits - 1
    return keys if is_exact else keys[np.argsort(times[keys], kind="stable")]
