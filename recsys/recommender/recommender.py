"""The live recommender: external ids, input validation and thread safety over a `LiveModel`."""

import copy
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from numbers import Integral
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.atomic_write import PathOrFile
from recsys._utils.option_names import format_option
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.state import State
from recsys._utils.validation import require_choice
from recsys.errors import InputError
from recsys.forecasters.base import Forecaster
from recsys.forecasters.registry import ForecasterLike, resolve_spec
from recsys.game import Game
from recsys.io.timestamps import parse_timestamp
from recsys.persistence.model import Model, convert_indices, train_ranker
from recsys.persistence.model_file import encode_model, load_model, write_model
from recsys.ratings.ids import IdIndex, normalize_id
from recsys.ratings.options import OrderName, ReadOptions
from recsys.ratings.read import RatingsLike, read_pairs, read_ratings
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Pairs, Ratings, Rounds
from recsys.recommender.catalog import Catalog, normalize_genres, normalize_ids, normalize_titles
from recsys.recommender.lists import Lists, RankBy, rank_by_rating, rank_by_relevance
from recsys.recommender.live_model import BatchPlan, LiveModel
from recsys.recommender.locking import ReadWriteLocked, defer_interrupt, read_locked, write_locked
from recsys.recommender.results import Contribution, Prediction, Recommendation, SimilarItem
from recsys.settings import Options, Rules

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_FORECASTER = "kalman"
_DEFAULT_SCALE = Scale(0.5, 5.0)
# The target duration of one chunk of a batch. Readers and Ctrl-C wait for one chunk.
_CHUNK_SECONDS = 0.1
_MIN_CHUNK_ROWS = 16
_MAX_CHUNK_GROWTH = 4


class Recommender(ReadWriteLocked):
    """An online recommender that predicts ratings and ranks items. It is thread-safe.

    Users and items may arrive at any time. Ids are compared as text, so 196 and "196" are one id.
    A time is a number, a date, a datetime or date text. A call that raises `InputError` for its
    arguments changes nothing.

    Args:
        forecaster: What predicts the ratings: a name, a name with parameters (`tmd:step=0.3`),
            `package.module:Class`, a `Forecaster` subclass or a factory.
        scale: The lowest and highest rating. Without it, ratings from 0.5 to 5 are accepted and
            predictions stay within the range of the ratings learned.
        titles: Titles by item id.
        genres: Genres by item id.
        rules: The loss, radius and offset of the forecaster.
        options: The seed and solver options.

    Raises:
        InputError: An argument is invalid.

    Example:
        >>> recommender = Recommender(scale=(1, 5))
        >>> recommender.learn("ada", "Alien", 5)
        >>> [row.item for row in recommender.recommend("bob")]
        ['Alien']
    """

    def __init__(
        self,
        forecaster: ForecasterLike = _DEFAULT_FORECASTER,
        *,
        scale: tuple[float, float] | Scale | None = None,
        titles: Mapping[Any, str] | None = None,
        genres: Mapping[Any, Iterable[str]] | None = None,
        rules: Rules | None = None,
        options: Options | None = None,
    ) -> None:
        spec, rules, options = resolve_spec(forecaster), rules or Rules(), options or Options()
        if rules.transductive:
            raise InputError(
                f"{format_option('transductive', True)} needs the future cells, "
                "which a Recommender cannot know"
            )
        rating_scale = ReadOptions(scale=scale).scale or _DEFAULT_SCALE  # type: ignore[arg-type]
        game_scale = UNIT_SCALE if rules.binary else rating_scale
        game = Game(**vars(rules), shape=(1, 1), scale=game_scale, growing=True)
        history = Ratings(
            np.zeros(0, np.int32),
            np.zeros(0, np.int32),
            np.zeros(0),
            user_ids=[],
            item_ids=[],
            scale=rating_scale,
            titles=normalize_titles(None if titles is None else dict(titles), []),
            genres=normalize_genres(None if genres is None else dict(genres), []),
        )
        model = Model(
            game,
            options,
            {spec.label: spec.create_forecaster(game, options)},
            history,
            ranker=train_ranker(None, history, options),
            is_scale_given=scale is not None,
        )
        self.__setstate__((model, spec.label))

    @classmethod
    def load(
        cls,
        source: PathOrFile,
        forecaster: str | type[Forecaster] | None = None,
        *,
        allow_import: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Open a model that `save` or `recsys replay --save` wrote.

        Args:
            source: A path or an open binary file.
            forecaster: Which saved forecaster answers: its label, or its class, which also allows
                that class. Default: `kalman` if it was saved, else the first.
            allow_import: Import any class that the file names, which runs its module's code.
            progress: Called while a format-1 model is retrained.

        Raises:
            InputError: The file is unreadable or corrupt, names a class that is not allowed, or
                lacks `forecaster`.
        """
        classes = [forecaster] if isinstance(forecaster, type) else []
        model = load_model(source, classes=classes, allow_import=allow_import, progress=progress)
        labels = [
            label
            for label, instance in model.forecasters.items()
            if forecaster in (None, label, type(instance))
        ]
        if not labels:
            raise InputError(
                f"expected {format_option('forecaster')} to be one that the model holds "
                f"({', '.join(model.forecasters)}); got {forecaster!r}"
            )
        recommender = cls.__new__(cls)
        label = _DEFAULT_FORECASTER if _DEFAULT_FORECASTER in labels else labels[0]
        recommender.__setstate__((model, label))
        return recommender

    def save(self, target: PathOrFile) -> None:
        """Write the model to an open binary file, or atomically to a path.

        Raises:
            InputError: The forecaster has a parameter that JSON cannot represent.
            OSError: The write failed. An existing file is unchanged.
        """
        write_model(self._encode_model(), target)

    @read_locked
    def __getstate__(self) -> tuple[Model, str]:
        model = self._export_model()
        forecasters, ranker = copy.deepcopy((model.forecasters, model.ranker))
        return replace(model, forecasters=forecasters, ranker=ranker), self._model.label

    def __setstate__(self, state: tuple[Model, str]) -> None:
        super().__init__()
        history = state[0].history
        self._model = LiveModel(*state)
        self._reset_users(history.user_ids)
        self._catalog = Catalog(history.item_ids, history.titles, history.genres)
        self._merged_metadata: tuple[object, object] = (None, None)

    @read_locked
    def __len__(self) -> int:
        """Return the number of ratings and interactions that the model holds."""
        return len(self._model.history)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Recommender {self.forecaster_name}: {len(self):,} events, scale {self.scale}>"

    @property
    def scale(self) -> Scale:
        """The range of ratings that the model accepts."""
        return self._model.scale

    @property
    def forecaster_name(self) -> str:
        """The label of the forecaster that predicts the ratings."""
        return self._model.label

    @property
    @read_locked
    def forecaster(self) -> Forecaster:
        """That forecaster, for inspection. Calls on it are outside this object's lock."""
        return self._model.get_forecaster()

    @property
    def titles(self) -> Mapping[str, str]:
        """Titles by item id. `add_items` changes them."""
        return self._catalog.titles

    @property
    def genres(self) -> Mapping[str, tuple[str, ...]]:
        """Genres by item id. `add_items` changes them."""
        return self._catalog.genres

    @property
    @read_locked
    def ratings(self) -> Ratings:
        """A copy of the events, in the order learned. An interaction's value is NaN."""
        events = self._export_history()
        has_events = self._count_user_events() > 0
        new_indices = np.cumsum(has_events, dtype=np.int32) - 1
        user_ids = [events.user_ids[user] for user in np.flatnonzero(has_events).tolist()]
        return replace(events, users=new_indices[events.users], user_ids=user_ids)

    @read_locked
    def knows_user(self, user: object) -> bool:
        """Return whether the user has a rating or an interaction."""
        return _find_id(self._users, user) is not None

    @read_locked
    def get_user_ratings(self, user: object) -> dict[str, float | None]:
        """Return a user's ratings by item id, oldest first. Only interactions give None."""
        item_ids = self._catalog.index.ids
        ratings = self._collect_user_ratings(self._find_user(user))
        return {item_ids[item]: rating for item, rating in ratings.items()}

    @read_locked
    def get_user_counts(self) -> dict[str, int]:
        """Return each user's number of events."""
        counts = zip(self._users.ids, self._count_user_events().tolist(), strict=True)
        return {user_id: count for user_id, count in counts if count}

    @read_locked
    def get_item_counts(self) -> dict[str, int]:
        """Return each item's number of events, which may be 0."""
        return dict(zip(self._catalog.index.ids, self._count_item_events().tolist(), strict=True))

    @read_locked
    def count_ratings(self) -> int:
        """Return the number of ratings: `len(self)` without the interactions."""
        return int(self._model.history.count_item_ratings(len(self._catalog.index)).sum())

    @read_locked
    def list_genres(self) -> list[str]:
        """Return the genres that `recommend` can filter by, sorted."""
        return self._catalog.list_genres()

    def learn(self, user: object, item: object, rating: float, time: object = None) -> None:
        """Learn a rating. It replaces the user's earlier rating of the item.

        Raises:
            InputError: An id or the time is invalid, or the rating is NaN or outside `scale`.
        """
        try:
            value, scale = float(rating), self._model.scale
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"rating must be a number; got {rating!r}") from None
        if not scale.low <= value <= scale.high:
            self._validate_ratings(np.array([value]))
        self._learn_event(user, item, value, parse_timestamp(time))

    def learn_interaction(self, user: object, item: object, time: object = None) -> None:
        """Learn an event with no rating, such as a click, a play or a purchase.

        It affects lists and no predicted rating. Each repeat is a further event.

        Raises:
            InputError: An id or the time is invalid.
        """
        self._learn_event(user, item, math.nan, parse_timestamp(time))

    def learn_many(
        self,
        ratings: "RatingsLike",
        *,
        order: OrderName | None = None,
        progress: ProgressCallback = ignore_progress,
        **reading: Any,
    ) -> FloatArray:
        """Learn each row in turn. After an interrupt or an error, a prefix of them is learned.

        Args:
            ratings: Anything that `read_ratings` accepts.
            order: As in `read_ratings`. Default: `time` for a file, else the order given.
            progress: Called with a stage's name and the fraction done. Raising stops the work.
            **reading: Other options of `read_ratings`.

        Returns:
            The prediction made before each row was learned, of shape (rows,). It is NaN for an
            interaction.

        Raises:
            InputError: The data cannot be read, or a rating is outside `scale` or missing from a
                table in memory. Nothing is learned.
        """
        events = self._read_events(ratings, order, reading)
        return np.empty(0) if events is None else self._learn_batch(events, progress)

    def learn_interactions(
        self,
        frame: "RatingsLike",
        *,
        order: OrderName | None = None,
        progress: ProgressCallback = ignore_progress,
        **reading: Any,
    ) -> None:
        """Learn each row as an interaction. The arguments and errors are those of `learn_many`.

        A rating column with blanks gives a mix of ratings and interactions. One without blanks is
        ignored.
        """
        self.learn_many(frame, order=order, progress=progress, **reading | {"implicit": True})

    @write_locked
    def remove_rating(self, user: object, item: object) -> bool:
        """Remove the user's rating of the item and any interactions with it.

        Returns:
            Whether there was an event to remove.
        """
        user_index, item_index = self._find_user(user), self._find_item(item)
        is_pair = self._model.history.get_user_events(user_index).items == item_index
        if not is_pair.any():
            return False
        if is_pair.all():
            self.remove_user(user)
        else:
            self._model.remove_pair(user_index, item_index)
        return True

    @write_locked
    def remove_user(self, user: object) -> int:
        """Remove a user's id, ratings and interactions. No file saved later contains them.

        Returns:
            The number of events removed; 0 for an unknown user.
        """
        user_index, event_count = self._find_user(user), len(self)
        if user_index < len(self._users):
            with defer_interrupt():
                self._model.remove_user(user_index)
                self._erase_user_id(user_index)
        return event_count - len(self)

    @write_locked
    def add_items(self, ids: object, titles: Any = None, genres: Any = None) -> None:
        """Add items that can be recommended before any event, or update titles and genres.

        Args:
            ids: Item ids.
            titles: A title for each id, or a mapping from ids.
            genres: The genres of each id, or a mapping from ids. "Drama|War" is two genres.

        Raises:
            InputError: An id is invalid, or `titles` or `genres` differs from `ids` in length.
        """
        item_ids = normalize_ids(ids)
        metadata = normalize_titles(titles, item_ids), normalize_genres(genres, item_ids)
        self._merged_metadata = (None, None)
        try:
            self._catalog.update_metadata(*metadata)
            for item_id in item_ids:
                self._catalog.add_item(item_id)
        except BaseException:
            self._catalog.reset_ids(self._catalog.index.ids)
            raise

    @read_locked
    def predict(self, user: object, item: object, time: object = None) -> Prediction:
        """Predict a rating, also for an unknown user or item. Learns nothing.

        Raises:
            InputError: An id or the time is invalid.
        """
        users, items = self._users, self._catalog.index
        user_index, item_index = _find_id(users, user), _find_id(items, item)
        rating, low, high = self._model.predict_one(
            len(users.ids) if user_index is None else user_index,
            len(items.ids) if item_index is None else item_index,
            parse_timestamp(time),
        )
        fields = rating, low, high, user_index is not None, item_index is not None
        return tuple.__new__(Prediction, fields)  # Twice as fast as the generated constructor.

    def predict_many(self, frame: "RatingsLike | Pairs", **reading: Any) -> "pd.DataFrame":
        """Predict the rating of each row.

        Args:
            frame: Users, items and optional times, in any form that `read_ratings` accepts.
            **reading: Options of `read_ratings`.

        Returns:
            The fields of `Prediction`, with a row for each input row. A pandas input keeps its
            index.

        Raises:
            InputError: The data cannot be read.
        """
        import pandas as pd

        columns = self._predict_pairs(read_pairs(frame, **reading))
        index = frame.index if isinstance(frame, pd.DataFrame) else None
        if index is not None and len(index) != len(columns[0]):  # A wide table.
            index = None
        return pd.DataFrame(dict(zip(Prediction._fields, columns, strict=True)), index=index)

    def recommend(
        self,
        user: object,
        n: int = 10,
        *,
        candidates: object = None,
        exclude: object = None,
        genres: str | Iterable[str] | None = None,
        rank_by: RankBy = "relevance",
    ) -> list[Recommendation]:
        """Return the best `n` items that the user has no event with; fewer if no more qualify.

        Of several ids with one title at most one is listed, and none if the user has one of them.
        The filters apply before the list is cut to `n`.

        Args:
            user: The user's id. An unknown user gets a list that is not personal.
            n: The maximum length of the list.
            candidates: List only these item ids. Ids that the model lacks are ignored.
            exclude: Never list these item ids.
            genres: List only items with at least one of these genres, in any letter case.
            rank_by: `relevance`: what the user is likely to pick next and like. `rating`: the
                predicted rating less a standard error.

        Raises:
            InputError: An argument is invalid, or no item has one of `genres`.
        """
        filters = _normalize_filters(candidates, exclude, genres)
        lists, item_ids, titles, supports = self._compute_lists([user], n, filters, rank_by)
        predictions = _pad_predictions(lists.predictions.tolist(), repeat(None))
        columns = item_ids, titles, *predictions, supports.tolist(), lists.scores.tolist()
        return list(map(tuple.__new__, repeat(Recommendation), zip(*columns, strict=False)))

    def recommend_many(
        self,
        users: object,
        n: int = 10,
        *,
        candidates: object = None,
        exclude: object = None,
        genres: str | Iterable[str] | None = None,
        rank_by: RankBy = "relevance",
    ) -> "pd.DataFrame":
        """Compute `recommend` for one user id or several, in one batch.

        Returns:
            The columns `user`, `rank` (from 1) and the fields of `Recommendation`.
        """
        import pandas as pd

        user_ids, filters = normalize_ids(users), _normalize_filters(candidates, exclude, genres)
        lists, item_ids, titles, supports = self._compute_lists(user_ids, n, filters, rank_by)
        columns = [np.array(item_ids, object), np.array(titles, object)]
        columns += [*_pad_predictions(lists.predictions), supports.astype(np.int64), lists.scores]
        offsets = lists.offsets
        lengths = np.diff(offsets)
        keys = {
            "user": np.repeat(np.array(user_ids, object), lengths),
            "rank": np.arange(1, offsets[-1] + 1) - np.repeat(offsets[:-1], lengths),
        }
        return pd.DataFrame(keys | dict(zip(Recommendation._fields, columns, strict=True)))

    @read_locked
    def explain_recommendation(self, user: object, item: object, n: int = 5) -> list[Contribution]:
        """Return up to `n` of the user's items that add most to the relevance of `item`.

        The list is empty for an unknown user or item, and if only popularity supports the item.
        """
        user_index, item_index = self._find_user(user), self._find_item(item)
        n = self._validate_list_length(n)
        if user_index == len(self._users) or item_index == len(self._catalog.index):
            return []
        items, weights = self._model.get_ranker().explain(user_index, item_index, n)
        ratings = map(self._collect_user_ratings(user_index).get, items.tolist())
        return list(map(Contribution, *self._describe_items(items), ratings, weights.tolist()))

    @read_locked
    def similar_items(self, item: object, n: int = 10) -> list[SimilarItem]:
        """Return up to `n` items with other titles that the same users pick, most similar first.

        An unknown item has none.
        """
        catalog, item_index, n = self._catalog, self._find_item(item), self._validate_list_length(n)
        if item_index == len(catalog.index):
            return []
        ranker = self._model.get_ranker()
        items, similarities = ranker.find_similar_items(item_index, n)
        if len(set(map(catalog.get_title_group, [item_index, *items.tolist()]))) <= len(items):
            extended_n = n + len(catalog.get_duplicates())
            items, similarities = ranker.find_similar_items(item_index, extended_n)
            groups = list(map(catalog.get_title_group, [item_index, *items.tolist()]))
            rows = np.sort(np.unique(groups, return_index=True)[1])[1 : n + 1] - 1
            items, similarities = items[rows], similarities[rows]
        columns = similarities.tolist(), self._count_item_events()[items].tolist()
        return list(map(SimilarItem, *self._describe_items(items), *columns))

    def score_items(self, user: object, items: object) -> FloatArray:
        """Return the relevance of each item id, of shape (items,). An unknown item scores −∞.

        Unlike `recommend`, this also scores the items that the user has events with.
        """
        return self._score_items(user, normalize_ids(items))

    @read_locked
    def _score_items(self, user: object, item_ids: list[str]) -> FloatArray:
        model, user_index = self._model, self._find_user(user)
        items = self._catalog.index.find_all(item_ids)
        is_known = items < len(self._catalog.index)
        items = items[is_known]
        ratings = model.get_forecaster().predict(np.full_like(items, user_index), items)
        scores = np.full(len(item_ids), -np.inf)
        scores[is_known] = model.get_ranker().score_items(
            user_index, items, model.convert_to_rating_scale(ratings)
        )
        return scores

    def _find_user(self, user: object) -> int:
        """Return a user's index, or for an unknown one the index that the next new user gets."""
        index = _find_id(self._users, user)
        return len(self._users) if index is None else index

    def _find_item(self, item: object) -> int:
        index = _find_id(self._catalog.index, item)
        return len(self._catalog.index) if index is None else index

    def _count_user_events(self) -> IndexArray:
        return self._model.history.count_user_events(len(self._users.ids))

    def _count_item_events(self) -> IndexArray:
        return self._model.history.count_item_events(len(self._catalog.index.ids))

    def _describe_items(self, items: IndexArray) -> tuple[list[str], list[str | None]]:
        item_ids = list(map(self._catalog.index.ids.__getitem__, items.tolist()))
        return item_ids, list(map(self._catalog.titles.get, item_ids))

    def _collect_user_ratings(self, user: int) -> dict[int, float | None]:
        events = self._model.history.get_user_events(user)
        ratings: dict[int, float | None] = {}
        for item, value in zip(events.items.tolist(), events.values.tolist(), strict=True):
            earlier_rating = ratings.pop(item, None)
            ratings[item] = earlier_rating if math.isnan(value) else value
        return ratings

    def _validate_list_length(self, n: int) -> int:
        """Return `n`, reduced to the size of the catalogue."""
        if not isinstance(n, int | Integral) or n < 0:
            raise InputError(f"n must be an integer of 0 or more; got {n!r}")
        return min(int(n), len(self._catalog.index.ids))

    def _validate_ratings(self, values: FloatArray) -> None:
        try:
            self.scale.validate_ratings(values)
        except InputError as error:
            if self._model.is_scale_given or np.isnan(values).any():
                raise
            raise InputError(f"{error}. Create the Recommender with scale=(low, high)") from None

    def _read_events(
        self, source: "RatingsLike", order: OrderName | None, reading: dict[str, Any]
    ) -> Ratings | None:
        """Return the validated events of `source`, or None if it is an empty table."""
        if isinstance(source, Ratings):
            source = read_ratings(source, order=order or "file", **reading)
        else:
            if getattr(source, "shape", (None,))[:1] == (0,):
                return None
            is_file = isinstance(source, str | os.PathLike) or hasattr(source, "read")
            defaults = ReadOptions(scale=self.scale, order=order or ("time" if is_file else "file"))
            source = read_ratings(source, defaults, **reading)
            skipped_count = source.source.skipped_count
            if skipped_count and is_file:
                logging.getLogger("recsys").warning(
                    "Skipped %d rows with no rating.", skipped_count
                )
            elif skipped_count and not reading.get("missing"):
                raise InputError(
                    f"the rating is NaN or blank in {skipped_count:,} of the "
                    f"{skipped_count + len(source):,} rows: drop them, or pass "
                    f"{format_option('implicit', True)} to learn them as interactions"
                )
        self._validate_ratings(source.select_rated().values)
        if source.times is not None and np.isinf(source.times).any():
            raise InputError("a time must be finite, or NaN if it is unknown; got infinity")
        return source

    @write_locked
    def _learn_event(self, user: object, item: object, value: float, time: float | None) -> None:
        users, catalog = self._users, self._catalog
        user_index, item_index = _find_id(users, user), _find_id(catalog.index, item)
        if user_index is not None and item_index is not None:
            self._model.learn_event(user_index, item_index, value, time)
            return
        user_id, item_id = normalize_id(user), normalize_id(item)
        user_count, item_count = len(users.ids), len(catalog.index.ids)
        try:
            self._model.learn_event(users.add(user_id), catalog.add_item(item_id), value, time)
        except BaseException:
            self._discard_unused_ids(user_count, item_count)
            raise

    def _learn_batch(self, events: Ratings, progress: ProgressCallback) -> FloatArray:
        if self._needs_plan(events):
            predictions = self._learn_planned_batch(events, progress)
        else:
            predictions = self._learn_chunks(events, None, progress)
        self._update_ranker()
        return predictions

    @read_locked
    def _update_ranker(self) -> None:
        self._model.ranker_updater.update_ranker()

    @read_locked
    def _needs_plan(self, events: Ratings) -> bool:
        return self._model.needs_plan(events, len(self._select_corrections(events)))

    @write_locked
    def _learn_planned_batch(self, events: Ratings, progress: ProgressCallback) -> FloatArray:
        plan = self._model.create_plan(self._select_corrections(events), len(events))
        return self._learn_chunks(events, plan, progress)

    def _select_corrections(self, events: Ratings) -> Rounds:
        """Return the events that replace a rating, in the model's indices."""
        if len(self._model.history) == 0:
            events = events[:0]
        users = convert_indices(events.users, events.user_ids, self._users.find_all)
        items = convert_indices(events.items, events.item_ids, self._catalog.index.find_all)
        rounds = Rounds(users, items, events.values)
        return rounds[self._model.history.find_rated_pairs(rounds)]

    def _learn_chunks(
        self, events: Ratings, plan: BatchPlan | None, progress: ProgressCallback
    ) -> FloatArray:
        predictions = np.empty(len(events))
        start, chunk_rows = 0, _MIN_CHUNK_ROWS
        while start < len(events):
            rows, start_time = slice(start, start + chunk_rows), perf_counter()
            predictions[rows] = self._learn_chunk(events[rows], plan)
            start += chunk_rows
            seconds = max(perf_counter() - start_time, _CHUNK_SECONDS / _MAX_CHUNK_GROWTH)
            chunk_rows = max(int(chunk_rows * _CHUNK_SECONDS / seconds), _MIN_CHUNK_ROWS)
            progress("learning", min(start / len(events), 1.0))
        return predictions

    @write_locked
    def _learn_chunk(self, events: Ratings, plan: BatchPlan | None) -> FloatArray:
        catalog = self._catalog
        user_count, item_count = len(self._users), len(catalog.index)
        with defer_interrupt():
            try:
                # Slices of one `Ratings` share its mappings, which are then merged only once.
                merged_titles, merged_genres = self._merged_metadata
                if events.titles is not merged_titles or events.genres is not merged_genres:
                    catalog.update_metadata(events.titles, events.genres)
                    self._merged_metadata = events.titles, events.genres
                users = convert_indices(
                    events.users, events.user_ids, partial(map, self._users.add)
                )
                items = convert_indices(
                    events.items, events.item_ids, partial(map, catalog.add_item)
                )
                values = np.asarray(events.values, np.float64)
                times = None if events.times is None else np.asarray(events.times, np.float64)
                return self._model.learn_chunk(Rounds(users, items, values, times), plan)
            except BaseException:
                self._discard_unused_ids(user_count, item_count)
                raise

    def _reset_users(self, user_ids: Sequence[str]) -> None:
        """Index `user_ids`. Those with no event, as in a slice of a file, count as removed."""
        self._users = IdIndex(user_ids)
        for user in np.flatnonzero(self._count_user_events() == 0).tolist():
            self._erase_user_id(user)

    def _erase_user_id(self, user: int) -> None:
        del self._users.indices[self._users.ids[user]]
        # No normalised id starts with a space, so this placeholder matches none.
        self._users.ids[user] = f" removed {user}"

    def _discard_unused_ids(self, user_count: int, item_count: int) -> None:
        """Remove the ids beyond these counts whose first event a failed update did not learn."""
        user_count += int(np.count_nonzero(self._count_user_events()[user_count:]))
        item_count += int(np.count_nonzero(self._count_item_events()[item_count:]))
        self._reset_users(self._users.ids[:user_count])
        self._catalog.reset_ids(self._catalog.index.ids[:item_count])

    @read_locked
    def _predict_pairs(self, pairs: Pairs) -> list[Any]:
        model, item_index = self._model, self._catalog.index
        users = convert_indices(pairs.user_indices, pairs.user_ids, self._users.find_all)
        items = convert_indices(pairs.item_indices, pairs.item_ids, item_index.find_all)
        predictions = model.clip_ratings(model.predict_columns(users, items, pairs.times))
        return [*_pad_predictions(predictions), users < len(self._users), items < len(item_index)]

    @read_locked
    def _compute_lists(
        self, users: Sequence[object], n: int, filters: list[list[str] | None], rank_by: RankBy
    ) -> tuple[Lists, list[str], list[str | None], IndexArray]:
        """Return the lists, and the id, title and support of each of their rows."""
        rank_items = rank_by_relevance
        if rank_by != "relevance":
            require_choice("rank_by", rank_by, RankBy)
            rank_items = rank_by_rating
        model, catalog = self._model, self._catalog
        lists = rank_items(
            model,
            np.fromiter(map(self._find_user, users), np.int32),
            self._validate_list_length(n),
            len(catalog.index.ids),
            catalog.build_filter(*filters),
            catalog.get_duplicates(),
        )
        supports = self._count_item_events()[lists.items]
        return lists, *self._describe_items(lists.items), supports

    def _export_history(self) -> Ratings:
        return Ratings(
            **vars(self._model.history.get_events()),
            user_ids=list(self._users.ids),
            item_ids=list(self._catalog.index.ids),
            scale=self.scale,
            titles=dict(self.titles),
            genres=dict(self.genres),
        )

    def _export_model(self) -> Model:
        return self._model.export_model(self._export_history())

    @read_locked
    def _encode_model(self) -> State:
        return encode_model(self._export_model())


def _find_id(id_index: IdIndex, value: object) -> int | None:
    """Return the index of an id. Text that is stored as given needs no normalisation."""
    text = str(value) if type(value) is int else value
    index = id_index.indices.get(text) if type(text) is str else None
    return id_index.find(normalize_id(value)) if index is None else index


def _pad_predictions(predictions: Any, missing: object = None) -> list[Any]:
    """Return the ratings and both ends of their intervals, which are `missing` if absent."""
    return [*predictions, missing, missing][:3]


def _normalize_filters(*filters: object) -> list[list[str] | None]:
    return [None if values is None else normalize_ids(values) for values in filters]
