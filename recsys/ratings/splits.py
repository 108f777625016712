"""Train/test splits. Each part keeps the order, indices, shape and scale of the whole."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from recsys._utils.option_names import format_option
from recsys._utils.random import create_keyed_generator
from recsys._utils.validation import require_choice
from recsys.errors import InputError
from recsys.ratings.table import Rounds
from recsys.settings import SplitName

Mask = NDArray[np.bool_]
_Rounds = TypeVar("_Rounds", bound=Rounds)


def create_test_mask(
    ratings: Rounds,
    split: SplitName,
    test_fraction: float = 0.2,
    seed: int = 0,
    purpose: str = "held out",
) -> Mask:
    """Return a mask of shape (len(ratings),) that is true for the test rows.

    Args:
        ratings: The rows to split. They are ordered by time, with ties in row order, or by row
            order alone if any time is unknown.
        split: `random`; `time`, the latest rows; `user-time`, all but each user's first
            ⌈1 − test_fraction⌉ of rows; or `last`, the last row of each user who has two or more.
        test_fraction: The fraction of rows to hold out. `last` ignores it.
        seed: The seed of a random split.
        purpose: Random splits with different purposes are independent.

    Raises:
        InputError: `split` or `test_fraction` is invalid. A mask may be all true or all false.
    """
    require_choice("split", split, SplitName)
    if not 0 < test_fraction < 1:
        name = format_option("test_fraction")
        raise InputError(f"{name} must be between 0 and 1; got {test_fraction}")
    positions, group_sizes = _compute_positions(ratings, split, seed, purpose)
    if split == "last":
        return (positions == group_sizes - 1) & (positions > 0)
    if split == "user-time":
        # The tolerance keeps a product such as 0.29 * 100 from falling below a whole number.
        return positions >= np.maximum(
            group_sizes - np.floor(test_fraction * group_sizes + 1e-9), 1
        )
    return positions >= len(ratings) - round(test_fraction * len(ratings))


def split_ratings(
    ratings: _Rounds, split: SplitName, test_fraction: float = 0.2, seed: int = 0
) -> tuple[_Rounds, _Rounds]:
    """Return the training and test parts. The arguments are those of `create_test_mask`.

    Raises:
        InputError: An argument is invalid, or a part would be empty.
    """
    is_test = create_test_mask(ratings, split, test_fraction, seed)
    _require_both_parts(~is_test, is_test, split)
    return ratings[~is_test], ratings[is_test]


def create_fold_masks(
    ratings: Rounds, split: SplitName, folds: int, seed: int = 0
) -> Iterator[tuple[Mask, Mask]]:
    """Yield the training mask and the test mask of each of `folds` folds.

    The test parts are disjoint. `random` gives k-fold cross-validation. The other splits never
    train on rows after the test rows: `time` and `user-time` cut the rows, or each user's rows,
    into `folds` + 1 blocks and test each block but the first; `last` tests each user's last
    `folds` rows in turn.

    Raises:
        InputError: An argument is invalid, or a part would be empty.
    """
    require_choice("split", split, SplitName)
    if not 2 <= folds <= len(ratings):
        name = format_option("folds")
        raise InputError(f"{name} must be from 2 to {len(ratings):,}; got {folds}")
    positions, group_sizes = _compute_positions(ratings, split, seed, "held out")
    if split == "random":
        blocks = positions * folds // group_sizes + 1
    elif split == "last":
        blocks = np.where(positions > 0, positions - group_sizes + folds + 1, 0)
    else:
        blocks = positions * (folds + 1) // group_sizes
    for fold in range(1, folds + 1):
        is_training, is_test = (
            blocks != fold if split == "random" else blocks < fold,
            blocks == fold,
        )
        _require_both_parts(is_training, is_test, split)
        yield is_training, is_test


def _compute_positions(
    ratings: Rounds, split: SplitName, seed: int, purpose: str
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each row's position in its group, and the group's size.

    A group is one user's rows in `user-time` and `last`, and all rows otherwise.
    """
    row_count, times = len(ratings), ratings.times
    if split == "random":
        permutation = create_keyed_generator(seed, purpose).permutation(row_count)
        return permutation, np.array(row_count)
    has_times = times is not None and not np.isnan(times).any()
    order = np.argsort(ratings.times_or_nan, kind="stable") if has_times else np.arange(row_count)
    positions = np.empty(row_count, np.int64)
    if split == "time":
        positions[order] = np.arange(row_count)
        return positions, np.array(row_count)
    counts = np.bincount(ratings.users)
    positions[order[np.argsort(ratings.users[order], kind="stable")]] = np.arange(row_count)
    return positions - (np.cumsum(counts) - counts)[ratings.users], counts[ratings.users]


def _require_both_parts(is_training: Mask, is_test: Mask, split: SplitName) -> None:
    for part, mask in (("training", is_training), ("test", is_test)):
        if not mask.any():
            raise InputError(
                f"{format_option('split', split)} leaves the {part} part of "
                f"{len(mask):,} ratings empty"
            )
