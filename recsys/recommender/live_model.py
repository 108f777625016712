"""A history with the forecaster and the ranker that are derived from it, on indices."""

import math
import threading
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.forecasters.base import Forecaster
from recsys.forecasters.registry import ForecasterSpec
from recsys.game import binarize_ratings
from recsys.persistence.model import Model, train_forecaster, train_ranker
from recsys.ranking.ranker import Ranker
from recsys.ratings.table import Ratings, Rounds
from recsys.recommender.history import History
from recsys.recommender.ranker_updater import RankerUpdater

# One native correction costs about as much as retraining on this many events.
_EVENTS_PER_CORRECTION = 50
_MIN_CORRECTIONS_TO_RETRAIN = 100


@dataclass(frozen=True)
class BatchPlan:
    """A forecaster that lacks the ratings which a batch will replace.

    Attributes:
        forecaster: It observes the batch in place of the model's own forecaster.
        updates_ranker: Whether the ranker unlearns those ratings; else it is retrained.
        final_row_count: The history's `row_count` after the batch.
        final_removed_count: Its `removed_count` if no row of the batch replaces another.
    """

    forecaster: Forecaster
    updates_ranker: bool
    final_row_count: int
    final_removed_count: int


class LiveModel:
    """Keeps a forecaster and a ranker consistent with a history through updates and failures.

    The history is the source of truth. An update detaches the forecaster, changes it and the
    history, and attaches it again; a removal does the same with the ranker. One that stays
    detached, after an exception or because it cannot unlearn, is retrained from the history when it
    is next needed.

    Updates need exclusive access. The other methods may run concurrently.

    Args:
        model: The initial state, whose forecasters and ranker this object takes over.
        label: The forecaster that answers. The others are updated only by `export_model`.
    """

    def __init__(self, model: Model, label: str) -> None:
        self.history = History(model.history)
        self.scale = model.history.scale
        self.is_scale_given = model.is_scale_given
        self.label = label
        no_events = replace(
            model.history[np.zeros(0, int)], user_ids=[], item_ids=[], titles={}, genres={}
        )
        self._template = replace(model, forecasters={}, ranker=None, history=no_events)
        self._specs: dict[str, ForecasterSpec] = {
            name: forecaster.spec
            for name, forecaster in model.forecasters.items()
            if forecaster.spec
        }
        self._forecaster: Forecaster | None = model.forecasters[label]
        self.ranker_updater = RankerUpdater(self.history, model.ranker, self._retrain_ranker)
        self._other_forecasters = {
            name: (forecaster, self.history.row_count, 0)
            for name, forecaster in model.forecasters.items()
            if name != label
        }
        capabilities = self._forecaster.get_capabilities(self._forecaster.options)
        self._supports_removal = capabilities.supports_removal
        self._uses_playouts = capabilities.uses_playouts
        self._is_binary = model.game.binary
        self._clips_predictions = not (model.is_scale_given or model.game.binary)
        self._retraining_lock = threading.RLock()

    def get_forecaster(self) -> Forecaster:
        """Return the forecaster, retrained first if it is detached."""
        if self._forecaster is None:
            with self._retraining_lock:
                if self._forecaster is None:
                    self._forecaster = self._retrain_forecaster(
                        self.label, self.history.get_events()
                    )
        return self._forecaster

    def get_ranker(self) -> Ranker:
        """Return the ranker, which has learned the whole history."""
        return self.ranker_updater.get_ranker()

    def export_model(self, history: Ratings) -> Model:
        """Return a model with `history`, which adds ids to this one's, and the live learners."""
        with self._retraining_lock:
            forecasters = {
                label: self.get_forecaster() if label == self.label else self._update_other(label)
                for label in self._specs
            }
        return replace(
            self._template,
            forecasters=forecasters,
            ranker=self.get_ranker(),
            history=history,
            file_ends=self.history.convert_rows_to_indices(self._template.file_ends),
        )

    def predict_one(
        self, user: int, item: int, time: float | None
    ) -> tuple[float, float | None, float | None]:
        """Return one prediction and the ends of its interval, which may be None."""
        rating, low, high = self.get_forecaster().predict_one(user, item, time)
        if self._clips_predictions:
            lowest, highest = self.history.rating_range
            if lowest <= highest:
                rating = lowest if rating < lowest else highest if rating > highest else rating
                if low is not None and high is not None:
                    low = lowest if low < lowest else highest if low > highest else low
                    high = lowest if high < lowest else highest if high > highest else high
        return rating, low, high

    def predict_columns(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None = None
    ) -> FloatArray:
        """Return unclipped ratings and the ends of their intervals, if any: shape (3 or 1, n)."""
        ratings, low, high = self.get_forecaster().predict_with_intervals(users, items, times)
        return np.array([ratings] if low is None else [ratings, low, high])

    def clip_ratings(self, ratings: FloatArray) -> FloatArray:
        """Clip predictions to the range of the ratings learned, if no scale was given."""
        if self._clips_predictions:
            lowest, highest = self.history.rating_range
            if lowest <= highest:
                return np.minimum(np.maximum(ratings, lowest), highest)
        return ratings

    def convert_to_rating_scale(self, predictions: FloatArray) -> FloatArray:
        """Map a binary game's predictions from ±1 to `scale`, which the ranker expects."""
        return self.scale.from_unit(predictions) if self._is_binary else predictions

    def learn_event(self, user: int, item: int, value: float, time: float | None) -> None:
        """Learn a rating, which replaces the pair's earlier one, or an interaction (NaN)."""
        is_rating = not math.isnan(value)
        is_correction = is_rating and self.history.has_rating(user, item)
        if self._uses_playouts and is_rating and not is_correction:
            self.get_forecaster()  # It limits the shape, so it must be able to refuse a new id.
        forecaster, self._forecaster = self._forecaster, None
        if is_correction:
            forecaster = self._remove_from_forecaster(forecaster, user, item)
        if is_rating and forecaster is not None:
            played_value = binarize_ratings(value, self.scale) if self._is_binary else value
            forecaster.observe_one(user, item, played_value, time)
        ranker = self._detach_ranker_without_rating(user, item) if is_correction else None
        self.history.append(user, item, value, math.nan if time is None else time)
        self._forecaster = forecaster
        if ranker is not None:
            self.ranker_updater.attach_ranker(ranker)
        self.ranker_updater.record_appends(1)

    def needs_plan(self, batch: Rounds, correction_count: int) -> bool:
        """Return whether to retrain for `batch`, which replaces `correction_count` ratings."""
        if self._supports_removal:
            return self._is_retraining_faster(correction_count)
        return correction_count > 0 or batch.select_rated().count_repeats() > 0

    def create_plan(self, corrections: Rounds, row_count: int) -> BatchPlan:
        """Prepare for a batch of `row_count` events, among which are `corrections`.

        The history is unchanged, so a batch that fails loses no rating that it did not reach.
        """
        replaced_count = 0
        if len(corrections):
            events = self.history.get_events()
            is_replaced = np.isin(events.pack_pairs(), corrections.pack_pairs())
            is_replaced &= ~np.isnan(events.values)
            replaced_count = int(np.count_nonzero(is_replaced))
            forecaster = self._retrain_forecaster(self.label, events[~is_replaced])
        else:
            forecaster = self.get_forecaster()
        updates_ranker = not self._is_retraining_faster(len(corrections))
        history = self.history
        return BatchPlan(
            forecaster,
            updates_ranker,
            history.row_count + row_count,
            history.removed_count + replaced_count,
        )

    def learn_chunk(self, chunk: Rounds, plan: BatchPlan | None) -> FloatArray:
        """Learn events as `learn_event` would, and return the prediction before each rating."""
        forecaster = self.get_forecaster() if plan is None else plan.forecaster
        is_consistent = plan is None
        if plan is None or plan.updates_ranker:
            correction_rows = self._find_corrections(chunk)
        else:
            correction_rows = set()
            self.ranker_updater.detach_ranker(update=False)
        predictions = np.full(len(chunk), np.nan)
        for start, stop in pairwise(sorted({0, *correction_rows, len(chunk)})):
            events, output = self._attach_scale(chunk[start:stop]), predictions[start:stop]
            user, item = int(events.users[0]), int(events.items[0])
            is_correction = start in correction_rows
            is_consistent = is_consistent and (self._supports_removal or not is_correction)
            self._forecaster = None
            if is_correction and is_consistent:
                time = None if events.times is None else float(events.times[0])
                first_prediction = forecaster.predict_one(user, item, time)[0]
                forecaster.remove_rating(user, item)
            rounds = self._template.game.transform_ratings(events.select_rated())
            output[~np.isnan(events.values)] = forecaster.observe(rounds)
            if is_correction and is_consistent:
                output[0] = first_prediction
            ranker = self._detach_ranker_without_rating(user, item) if is_correction else None
            self.history.extend(events, output if self._clips_predictions else np.empty(0))
            self._forecaster = forecaster if is_consistent else None
            if ranker is not None:
                self.ranker_updater.attach_ranker(ranker)
            self.ranker_updater.record_appends(len(events))
        counts = self.history.row_count, self.history.removed_count
        if plan is not None and counts == (plan.final_row_count, plan.final_removed_count):
            self._forecaster = forecaster
        return predictions

    def remove_pair(self, user: int, item: int) -> None:
        """Remove the events of a pair that has some."""
        ranker = self.ranker_updater.detach_ranker()
        forecaster, self._forecaster = self._forecaster, None
        if self.history.has_rating(user, item):
            forecaster = self._remove_from_forecaster(forecaster, user, item)
        if ranker is not None:
            ranker.remove_event(user, item)
        self.history.remove_events(user, item)
        self._forecaster = forecaster
        self.ranker_updater.attach_ranker(ranker)

    def remove_user(self, user: int) -> None:
        """Remove the events of a user who has some."""
        ranker = self.ranker_updater.detach_ranker()
        forecaster, self._forecaster = self._forecaster if self._supports_removal else None, None
        for learner in (forecaster, ranker):
            if learner is not None:
                learner.remove_user(user)
        self.history.remove_events(user)
        self._forecaster = forecaster
        self.ranker_updater.attach_ranker(ranker)

    def _remove_from_forecaster(
        self, forecaster: Forecaster | None, user: int, item: int
    ) -> Forecaster | None:
        if forecaster is None or not self._supports_removal:
            return None
        forecaster.remove_rating(user, item)
        return forecaster

    def _detach_ranker_without_rating(self, user: int, item: int) -> Ranker | None:
        ranker = self.ranker_updater.detach_ranker()
        if ranker is not None:
            ranker.remove_event(user, item, rated_only=True)
        return ranker

    def _find_corrections(self, chunk: Rounds) -> set[int]:
        """Return the rows that replace a rating of the history or of an earlier row."""
        is_correction = self.history.find_rated_pairs(chunk)
        if chunk.count_repeats():
            rated_rows = np.flatnonzero(~np.isnan(chunk.values))
            first_rows = np.unique(chunk.pack_pairs()[rated_rows], return_index=True)[1]
            is_correction[np.delete(rated_rows, first_rows)] = True
        return set(np.flatnonzero(is_correction).tolist())

    def _is_retraining_faster(self, correction_count: int) -> bool:
        break_even_count = len(self.history) / _EVENTS_PER_CORRECTION
        return correction_count >= max(_MIN_CORRECTIONS_TO_RETRAIN, break_even_count)

    def _retrain_forecaster(self, label: str, events: Rounds) -> Forecaster:
        game = self._template.game
        forecaster = self._specs[label].create_forecaster(game, self._template.options)
        train_forecaster(forecaster, game, self._attach_scale(events))
        return forecaster

    def _retrain_ranker(self, events: Rounds) -> Ranker:
        return train_ranker(None, self._attach_scale(events), self._template.options)

    def _update_other(self, label: str) -> Forecaster:
        """Bring a forecaster that was loaded beside the answering one up to date."""
        history = self.history
        forecaster, row_count, removed_count = self._other_forecasters.pop(label, (None, 0, 0))
        if forecaster is None or removed_count != history.removed_count:
            forecaster = self._retrain_forecaster(label, history.get_events())
        else:
            events = self._attach_scale(history.get_events(row_count))
            train_forecaster(forecaster, self._template.game, events)
        self._other_forecasters[label] = forecaster, history.row_count, history.removed_count
        return forecaster

    def _attach_scale(self, events: Rounds) -> Ratings:
        columns: dict[str, Any] = vars(events)
        return replace(self._template.history, **columns)
