"""Ratings in memory, in replay order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.ratings.scale import Scale


@dataclass(frozen=True, eq=False)
class Rounds:
    """Consecutive rounds: in round t, user `users[t]` gives item `items[t]` `values[t]`.

    The arrays are contiguous and writable, so that each kernel is compiled only once.

    Attributes:
        users: User indices, int32 of shape (T,).
        items: Item indices, int32 of shape (T,).
        values: Ratings, float64 of shape (T,). NaN marks an event without a rating.
        times: Seconds since 1970, float64 of shape (T,), or None.
    """

    users: IndexArray
    items: IndexArray
    values: FloatArray
    times: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rounds: slice | NDArray[Any]) -> Self:
        """Select rounds by slice, mask or indices. Ids, shape and scale do not change."""
        times = None if self.times is None else np.ascontiguousarray(self.times[rounds])
        return replace(
            self,
            users=np.ascontiguousarray(self.users[rounds]),
            items=np.ascontiguousarray(self.items[rounds]),
            values=np.ascontiguousarray(self.values[rounds]),
            times=times,
        )

    @property
    def extent(self) -> tuple[int, int]:
        """The smallest matrix shape that contains every index."""
        return int(self.users.max(initial=-1)) + 1, int(self.items.max(initial=-1)) + 1

    @property
    def times_or_nan(self) -> FloatArray:
        """`times`, or an array of NaN if there are none."""
        return np.full(len(self), np.nan) if self.times is None else self.times

    def count_events(self) -> int:
        """Return the number of rows without a rating."""
        return int(np.count_nonzero(np.isnan(self.values)))

    def select_rated(self) -> Self:
        """Return the rows that have a rating: `self`, without a copy, if all of them do."""
        is_event = np.isnan(self.values)
        return self[~is_event] if is_event.any() else self

    def pack_pairs(self) -> NDArray[np.int64]:
        """Return one integer key for each (user, item) pair, of shape (rounds,)."""
        return self.users.astype(np.int64) << 32 | self.items

    def count_repeats(self) -> int:
        """Return the number of rows whose (user, item) pair occurs in an earlier row."""
        keys = self.pack_pairs()
        keys.sort()
        return int(np.count_nonzero(keys[1:] == keys[:-1]))


@dataclass(frozen=True, kw_only=True)
class SourceInfo:
    """Where ratings came from and how they were read. Generated ratings have the defaults.

    Attributes:
        label: The table's name in messages, such as "ml-100k/u.data" or "DataFrame".
        format: A description of the format and the encoding.
        columns: The heading of the column that was used for each role.
        assumed_roles: The roles that were assigned without a heading that names them, such as
            "user = column 1, item = column 2, rating = column 3". None if there are none.
        paths: The absolute path of each file that was read, titles included.
        titles_file: The name of the file that supplied the titles.
        skipped_count: The number of rows that were skipped for lack of a rating.
        matrix_ids: For a matrix or a wide table, the ids of its rows and of its columns in the
            source's order, including those without a rating.
    """

    label: str = ""
    format: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    assumed_roles: str | None = None
    paths: tuple[Path, ...] = ()
    titles_file: str | None = None
    skipped_count: int = 0
    matrix_ids: tuple[Sequence[object], Sequence[object]] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ratings(Rounds):
    """Rounds with their external ids and their scale. Indices follow first appearance.

    Attributes:
        user_ids: The id of each user index.
        item_ids: The id of each item index.
        scale: The lowest and highest possible rating.
        titles: Titles by item id. Any item may lack one.
        genres: Genres by item id.
        name: The name of the data set in reports.
        notices: Messages for the user about the reading, such as the count of skipped rows.
        source: The files, format and columns that were read.
    """

    user_ids: Sequence[str] = field(repr=False)
    item_ids: Sequence[str] = field(repr=False)
    scale: Scale
    titles: Mapping[str, str] = field(default_factory=dict, repr=False)
    genres: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    name: str = "ratings"
    notices: tuple[str, ...] = ()
    source: SourceInfo = field(default_factory=SourceInfo, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of users and the number of items."""
        return len(self.user_ids), len(self.item_ids)

    def get_title(self, item: int) -> str:
        """Return the title of the item with index `item`, or its id if it has none."""
        item_id = self.item_ids[item]
        return self.titles.get(item_id, item_id)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairs:
    """(user, item) pairs to predict, one for each row of the source and in its order.

    Attributes:
        user_indices: Indices into `user_ids`, int32 of shape (T,).
        item_indices: Indices into `item_ids`, int32 of shape (T,).
        times: Seconds since 1970, float64 of shape (T,), or None.
        user_ids: The distinct user ids.
        item_ids: The distinct item ids.
        notices: Messages for the user about the reading.
        source: The files, format and columns that were read.
    """

    user_indices: IndexArray
    item_indices: IndexArray
    times: FloatArray | None = None
    user_ids: Sequence[str] = field(repr=False)
    item_ids: Sequence[str] = field(repr=False)
    notices: tuple[str, ...] = ()
    source: SourceInfo = field(default_factory=SourceInfo, repr=False)

    def __len__(self) -> int:
        return len(self.user_indices)


def is_mixed_feedback(values: FloatArray) -> bool:
    """Return whether `values` has both NaN and varied ratings, which `implicit=True` keeps."""
    return bool(np.isnan(values).any() and np.fmin.reduce(values) < np.fmax.reduce(values))
