"""A recommender with the visitors' stored ratings applied to it."""

import heapq
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from recsys._utils.progress import ProgressCallback, create_subtask_progress
from recsys.errors import InputError
from recsys.ratings.ids import normalize_id
from recsys.ratings.table import Ratings
from recsys.recommender import Recommender
from recsys.settings import Options

from ..rating_store import Cell, RatingStore
from ..sources import Dataset, Upload
from .title_search import TitleIndex
from .warm_up import warm_up_recommender

_GUEST_PATTERN = re.compile(r"guest ([1-9]\d{0,5})")
_LISTED_USER_COUNT = 200
_MAX_LEVEL_COUNT = 21
_LEVEL_SAMPLE_SIZE = 1_000_000


@dataclass(frozen=True)
class ListQuery:
    """What the page lists. Each count is the maximum length of one list.

    Attributes:
        user: `None` selects the latest guest.
        similar_to: List the items that are similar to this one, instead of search results.
    """

    user: str | None = None
    genre: str | None = None
    search: str = ""
    similar_to: str | None = None
    match_count: int = 7
    rated_count: int = 5
    recommendation_count: int = 10


class RecommenderSession:
    """Keeps `recommender` equal to its initial state plus the changes in `store`.

    The store is the source of truth, so every tab, forecaster and slice sees the same ratings.

    Args:
        recommender: The trained or loaded model.
        dataset_id: The key of the visitors' ratings in the store.
        origin: Where the model came from, as in "trained on ml-100k".
        all_ratings: The unsliced ratings, which determine the rating levels.

    Attributes:
        levels: The ratings that can be given. Empty if any number on the scale can.
        is_implicit: The data has no ratings, so a visitor's only level records an interaction.
        active_users: The users with the most events.
    """

    def __init__(
        self, recommender: Recommender, dataset_id: str, origin: str, all_ratings: Ratings
    ) -> None:
        self.recommender, self.origin = recommender, origin
        self.store = RatingStore(dataset_id)
        self.is_implicit = 0 < len(all_ratings) == all_ratings.count_events()
        self.levels = [recommender.scale.high] if self.is_implicit else infer_levels(all_ratings)
        user_counts, self.item_counts = recommender.get_user_counts(), recommender.get_item_counts()
        self.active_users = heapq.nlargest(
            _LISTED_USER_COUNT, user_counts, key=user_counts.__getitem__
        )
        items = sorted(self.item_counts, key=self.item_counts.__getitem__, reverse=True)
        self.title_index = TitleIndex({item: self.get_title(item) for item in items})
        self._model_guests = list(filter(_GUEST_PATTERN.fullmatch, user_counts))
        self._stored_changes: dict[Cell, float | None] = {}
        self._initial_ratings: dict[Cell, float | None] = {}
        self._lock = threading.Lock()

    @property
    def stored_count(self) -> int:
        """The number of stored changes."""
        return len(self._stored_changes)

    def get_title(self, item: str) -> str:
        return self.recommender.titles.get(item, item)

    def get_user_ratings(self, user: str) -> dict[str, float]:
        """Return the user's ratings by item id, oldest first."""
        ratings = self.recommender.get_user_ratings(user)
        if self.is_implicit:
            return dict.fromkeys(ratings, self.levels[0])
        return {item: rating for item, rating in ratings.items() if rating is not None}

    def list_guests(self) -> list[str]:
        """Return the guests who have rated something, in order of their latest rating."""
        users = [*self._model_guests, *(user for user, _ in self._stored_changes)]
        return list(filter(_GUEST_PATTERN.fullmatch, dict.fromkeys(reversed(users))))[::-1]

    def count_off_scale_ratings(self) -> int:
        """Return the number of stored ratings that the model's scale excludes."""
        return sum(not self._is_on_scale(rating) for rating in self._stored_changes.values())

    def store_ratings(self, changes: Sequence[tuple[Cell, float | None]]) -> None:
        """Store ratings, or removals for `None`. The model learns them at its next use.

        Raises:
            InputError: An id is invalid, or a rating is off the scale. Nothing is stored.
        """
        for _, rating in changes:
            if not self._is_on_scale(rating):
                raise InputError(f"expected a rating from {self.recommender.scale}; got {rating}")
        self.store.write_changes(
            [((normalize_id(user), normalize_id(item)), rating) for (user, item), rating in changes]
        )

    def delete_stored_ratings(self) -> None:
        """Erase every stored change to this data set."""
        self.store.delete_changes()

    def save_model(self, file: BinaryIO) -> None:
        with self.lock_model():
            self.recommender.save(file)

    @contextmanager
    def lock_model(self) -> Iterator[None]:
        """Bring the model up to date with the store, and keep it unchanged during the block."""
        with self._lock:
            changes = self.store.read_changes()
            for cell in self._stored_changes.keys() - changes.keys():
                self._set_rating(cell, self._initial_ratings.pop(cell))
                del self._stored_changes[cell]
            for cell, rating in changes.items():
                if cell not in self._initial_ratings:
                    self._initial_ratings[cell] = self.get_user_ratings(cell[0]).get(cell[1])
                elif self._stored_changes.get(cell, np.nan) == rating:
                    continue
                self._set_rating(cell, rating)
                self._stored_changes[cell] = rating
            self._stored_changes = changes
            yield

    def _set_rating(self, cell: Cell, rating: float | None) -> None:
        user, item = cell
        if not self._is_on_scale(rating) or self.get_user_ratings(user).get(item) == rating:
            return
        if rating is None:
            self.recommender.remove_rating(user, item)
        elif self.is_implicit:
            self.recommender.learn_interaction(user, item)
        else:
            self.recommender.learn(user, item, rating)

    def _is_on_scale(self, rating: float | None) -> bool:
        scale = self.recommender.scale
        return rating is None or scale.low <= rating <= scale.high


def choose_next_guest(users: Sequence[str]) -> str:
    """Return the guest whose number follows all those in `users`."""
    numbers = [int(match[1]) for user in users if (match := _GUEST_PATTERN.fullmatch(user))]
    return f"guest {max(numbers, default=0) + 1}"


def infer_levels(ratings: Ratings) -> list[float]:
    """Return every step of the scale, or an empty list if there are too many to show."""
    scale, stride = ratings.scale, len(ratings) // _LEVEL_SAMPLE_SIZE + 1
    values = np.unique(np.append(ratings.values[::stride], [scale.low, scale.high]))
    values = values[~np.isnan(values)]
    for step in (1.0, 0.5, float(np.diff(values).min())):
        step_counts = (values - scale.low) / step
        is_grid = np.allclose(step_counts, step_counts.round(), rtol=0, atol=1e-6)
        if is_grid and 1 <= round(step_counts[-1]) < _MAX_LEVEL_COUNT:
            grid = np.linspace(scale.low, scale.high, round(step_counts[-1]) + 1)
            grid[step_counts.round().astype(int)] = values
            return grid.tolist()
    return []


def train_recommender(
    dataset: Dataset, forecaster: str, progress: ProgressCallback
) -> Iterator[RecommenderSession]:
    """Yield one session, trained on `dataset`. Its scale is that of the unsliced ratings."""
    all_ratings = dataset.unsliced_ratings
    options = Options(seed=dataset.options.seed)
    recommender = Recommender(forecaster, scale=all_ratings.scale, options=options)
    learning_progress = create_subtask_progress(progress, "Learning the ratings")
    recommender.learn_many(dataset.ratings[: dataset.limit], progress=learning_progress)
    origin = f"trained on {all_ratings.name}"
    yield _prepare_session(RecommenderSession(recommender, dataset.source.id, origin, all_ratings))


def load_recommender(upload: Upload, progress: ProgressCallback) -> Iterator[RecommenderSession]:
    """Yield one session for an uploaded model file."""
    recommender = Recommender.load(upload.open(), progress=progress)
    dataset_id, origin = f"model:{upload.id}", f"loaded from {upload.name}"
    yield _prepare_session(RecommenderSession(recommender, dataset_id, origin, recommender.ratings))


def _prepare_session(session: RecommenderSession) -> RecommenderSession:
    """Load the kernels that a visitor's first click needs, and apply the stored ratings."""
    if spec := session.recommender.forecaster.spec:
        warm_up_recommender(spec)
    with session.lock_model():
        return session
