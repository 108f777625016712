"""Training of the ranker behind a history, in batches and beside the forecaster."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from recsys.ranking.ranker import Ranker
from recsys.ratings.table import Rounds
from recsys.recommender.history import History

# A larger batch is cheaper for each event, and delays the first list after it by longer.
_BATCH_ROWS = 1024

_workers: WeakSet[threading.Thread] = WeakSet()


class RankerUpdater:
    """Feeds appended events to a ranker. `get_ranker` always reflects the whole history.

    The ranker's results do not depend on batching, and it is faster on batches. Each full batch is
    learned on a short-lived thread, whose kernels release the GIL. That thread reads only a copy of
    its events.

    Args:
        history: The history. It must not change during a call.
        ranker: A ranker that has learned all of it, or None.
        retrain_ranker: Returns a new ranker that has learned the given events.
    """

    def __init__(
        self, history: History, ranker: Ranker | None, retrain_ranker: Callable[[Rounds], Ranker]
    ) -> None:
        self._history, self._retrain_ranker = history, retrain_ranker
        self._ranker = ranker  # None while it is being changed, and after a change has failed.
        self._learned_row_count = history.row_count
        self._batch: tuple[Rounds, int] | None = None
        self._appended_count = 0
        self._lock = threading.RLock()

    def get_ranker(self) -> Ranker:
        """Return the ranker once it has learned every event, retraining it if it is detached."""
        if self._learned_row_count == self._history.row_count and self._ranker is not None:
            return self._ranker
        with self._lock:
            if (ranker := self.update_ranker()) is None:
                ranker = self._retrain_ranker(self._history.get_events())
                self._learned_row_count = self._history.row_count
                self._ranker = ranker
            return ranker

    def update_ranker(self) -> Ranker | None:
        """Return the ranker once it has learned every event, or None if it is detached."""
        with self._lock:
            self._prepare_batch()
            self._learn_batch()
            return self._ranker

    def detach_ranker(self, update: bool = True) -> Ranker | None:
        """Take the ranker out for a removal. It is retrained unless `attach_ranker` follows."""
        with self._lock:
            ranker = self.update_ranker() if update else None
            self._ranker = self._batch = None
            return ranker

    def attach_ranker(self, ranker: Ranker | None) -> None:
        """Restore the result of `detach_ranker`, after the same removal from the history."""
        self._ranker = ranker

    def record_appends(self, event_count: int) -> None:
        """Count appended events, and start learning them in the background if they fill a batch."""
        self._appended_count += event_count
        if self._appended_count >= _BATCH_ROWS:
            with self._lock:
                self._prepare_batch()
            if self._batch is not None:
                worker = threading.Thread(target=self._learn_in_background, name="recsys-ranker")
                _workers.add(worker)
                worker.start()

    def _prepare_batch(self) -> None:
        self._learn_batch()
        self._appended_count, row_count = 0, self._history.row_count
        if self._ranker is not None and self._learned_row_count < row_count:
            self._batch = self._history.get_events(self._learned_row_count), row_count

    def _learn_batch(self) -> None:
        if self._batch is not None:
            ranker, (events, row_count) = self._ranker, self._batch
            self._ranker = self._batch = None
            if ranker is not None:
                ranker.learn(events.users, events.items, events.values, events.times)
                self._learned_row_count = row_count
                self._ranker = ranker

    def _learn_in_background(self) -> None:
        # A failure leaves the ranker detached, and retraining then raises it to a caller.
        with self._lock, suppress(Exception):
            self._learn_batch()


def _join_workers() -> None:
    """Wait for the workers, so that a forked child inherits no lock that is held."""
    for worker in list(_workers):
        if worker.is_alive():
            worker.join()


if sys.platform != "win32":
    os.register_at_fork(before=_join_workers)
