"""The items of a recommender: ids, titles and genres, and the filters that use them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import IndexArray
from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.ratings.ids import IdIndex, normalize_id

Genres = Mapping[str, tuple[str, ...]]


class Catalog:
    """Item ids with their metadata. A title or genre may be given before its item is added.

    Attributes:
        index: The items that can be recommended.
        titles: Titles by item id.
        genres: Genres by item id.
    """

    def __init__(self, ids: Iterable[str], titles: Mapping[str, str], genres: Genres) -> None:
        self.titles, self.genres = dict(titles), dict(genres)
        self.reset_ids(ids)

    def reset_ids(self, ids: Iterable[str]) -> None:
        """Replace the items, and rebuild the look-ups by title and by genre."""
        self.index = IdIndex(ids)
        self._items_by_title: dict[str, list[int]] = {}
        self._items_by_genre: dict[str, list[int]] = {}
        self._title_groups: list[int] = []
        self._duplicates: IndexArray | None = None
        for item, item_id in enumerate(self.index.ids):
            self._register_item(item, item_id)

    def add_item(self, item_id: str) -> int:
        """Return the index of `item_id`, which is added if it is new."""
        item = self.index.find(item_id)
        if item is None:
            item = self.index.add(item_id)
            self._register_item(item, item_id)
        return item

    def update_metadata(self, titles: Mapping[str, str], genres: Genres) -> None:
        """Add or replace titles and genres."""
        is_known_item_changed = any(
            item_id in self.index.indices and current.get(item_id) != value
            for current, updates in ((self.titles, titles), (self.genres, genres))
            for item_id, value in updates.items()
        )
        self.titles.update(titles)
        self.genres.update(genres)
        if is_known_item_changed:
            self.reset_ids(self.index.ids)

    def get_duplicates(self) -> IndexArray:
        """Return rows of (group, item), sorted by group, for the items that share a title."""
        if self._duplicates is None:
            groups = [items for items in self._items_by_title.values() if len(items) > 1]
            rows = [(group, item) for group, items in enumerate(groups) for item in items]
            self._duplicates = np.array(rows, np.int32).reshape(-1, 2)
        return self._duplicates

    def get_title_group(self, item: int) -> int:
        """Return the first item that has the title of `item`."""
        return self._title_groups[item]

    def list_genres(self) -> list[str]:
        """Return the genres of the items, sorted."""
        return sorted({genre for key in self.index.ids for genre in self.genres.get(key, ())})

    def build_filter(
        self, candidates: list[str] | None, exclude: list[str] | None, genres: list[str] | None
    ) -> NDArray[np.bool_] | None:
        """Return which items pass the filters of `Recommender.recommend`; None if there are none.

        Raises:
            InputError: No item has one of `genres`.
        """
        if candidates is None and exclude is None and genres is None:
            return None
        is_allowed = np.ones(len(self.index), bool)
        if candidates is not None:
            is_allowed &= self._mark_items(self.index.find_all(candidates))
        if exclude is not None:
            is_allowed &= ~self._mark_items(self.index.find_all(exclude))
        if genres is not None:
            members = [item for genre in genres for item in self._find_genre(genre)]
            is_allowed &= self._mark_items(members)
        return is_allowed

    def _find_genre(self, genre: str) -> list[int]:
        if (items := self._items_by_genre.get(genre.casefold())) is None:
            known_genres = ", ".join(self.list_genres()) or "none"
            raise InputError(
                f"no item matches {format_option('genres', genre)}. "
                f"The model's genres are: {known_genres}"
            )
        return items

    def _mark_items(self, items: IndexArray | list[int]) -> NDArray[np.bool_]:
        is_marked = np.zeros(len(self.index) + 1, bool)  # The last entry absorbs unknown ids.
        is_marked[items] = True
        return is_marked[:-1]

    def _register_item(self, item: int, item_id: str) -> None:
        title = str(self.titles.get(item_id) or "").strip().casefold()
        group = self._items_by_title.setdefault(title, []) if title else []
        group.append(item)
        self._title_groups.append(group[0])
        if len(group) > 1:
            self._duplicates = None
        for genre in self.genres.get(item_id, ()):
            self._items_by_genre.setdefault(genre.casefold(), []).append(item)


def normalize_ids(ids: object) -> list[str]:
    """Return the canonical text of each id. One id, such as "196", counts as a list of one."""
    return list(map(normalize_id, _list_values(ids)))


def normalize_titles(titles: Any, ids: list[str]) -> dict[str, str]:
    """Return titles by id, from a mapping or from one title for each of `ids`."""
    return {item_id: str(title) for item_id, title in _pair_with_ids("titles", titles, ids)}


def normalize_genres(genres: Any, ids: list[str]) -> Genres:
    """Return genres by id. Each value is a sequence of genres, or text such as "Drama|War"."""
    normalized = {}
    for item_id, value in _pair_with_ids("genres", genres, ids):
        names = value.split("|") if isinstance(value, str) else _list_values(value)
        normalized[item_id] = tuple(filter(None, (str(name).strip() for name in names)))
    return normalized


def _pair_with_ids(name: str, values: Any, ids: list[str]) -> list[tuple[str, Any]]:
    """Return (id, value) pairs without the values that are None or NaN."""
    if values is None:
        return []
    if isinstance(values, Mapping):
        ids, values = normalize_ids(values.keys()), values.values()
    values = _list_values(values)
    if len(values) != len(ids):
        raise InputError(
            f"expected {format_option(name)} to be a mapping from ids, or one value for each of "
            f"{len(ids)} ids; got {len(values)} values"
        )
    return [pair for pair in zip(ids, values, strict=True) if not _is_missing(pair[1])]


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def _list_values(values: object) -> list[Any]:
    if isinstance(values, np.ndarray):
        return values.ravel().tolist()
    is_scalar = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    return [values] if is_scalar else list(values)  # type: ignore[call-overload]
