"""The Kalman factor model as a forecaster."""

import math
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray, IndexArray, allocate_aligned_zeros
from recsys._utils.state import State
from recsys.forecasters.base import Capabilities, Forecaster
from recsys.forecasters.kalman import kernels
from recsys.forecasters.kalman.layout import (
    ACTIVITY_LANE,
    EXAMPLE,
    FIRST_FACTOR,
    ITEM_SNAPSHOT,
    ITEMS,
    Table,
    Tables,
)
from recsys.forecasters.kalman.removal import ALL_ITEMS, remove_ratings
from recsys.forecasters.kalman.snapshots import MAX_LOG_ENTRIES_PER_ROUND
from recsys.forecasters.kalman.state import (
    create_tables,
    export_state,
    import_state,
    reserve_capacity,
    validate_shape,
)
from recsys.game import Game
from recsys.ratings.table import Rounds
from recsys.settings import Options

_PIPELINE_BATCH_SIZE = 1024
_PIPELINE_DEPTH = 3


class Kalman(Forecaster):
    """A Bayesian factor model with a learned correction. No regret bound covers it.

        standardised rating = x·z + session bias + correction + noise

    The user's vector x and the item's vector z have Gaussian posteriors. Each rating is one
    extended Kalman step on both, and a variational pass refits all vectors from the stored ratings
    at a bounded cost per round. The model predicts the mean under either loss, and ignores the
    game's radius, box and offset. `docs/kalman.md` has the equations.

    Args:
        game: The shape and scale.
        options: Only the seed is used.

    Raises:
        InputError: The game has more than 5,000,000 users and items in total.
    """

    capabilities = Capabilities(uses_radius=False, has_intervals=True, supports_removal=True)

    def __init__(self, game: Game, options: Options | None = None) -> None:
        super().__init__(game, options)
        self.tables = reserve_capacity(create_tables(game.scale, self.options.seed), game.shape, 0)

    def __getstate__(self) -> dict[str, Any]:
        # NumPy would pickle the padding of a record as uninitialised memory.
        return vars(self) | {"tables": export_state(self.tables)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.tables = import_state(attributes["tables"], self.game.scale, self.options.seed)

    @classmethod
    def validate_game(cls, game: Game, options: Options, round_count: int) -> None:
        """Raise `InputError` if `game` has more users and items than the model can hold."""
        validate_shape(game.shape)

    @property
    def method(self) -> str:
        """A short description of the algorithm."""
        return "Kalman factor model with a learned correction"

    def remove_rating(self, user: int, item: int) -> None:
        """Unlearn every rating of this cell. A cell without ratings is ignored."""
        if 0 <= item < len(self.tables.items) - 1:
            self._remove_ratings(user, int(item) + 1)

    def remove_user(self, user: int) -> None:
        """Unlearn all of a user's ratings. A user without ratings is ignored."""
        self._remove_ratings(user, ALL_ITEMS)

    def item_vectors(self) -> FloatArray:
        """Return each item's factors and audience direction, of shape (items, 60)."""
        items = self.tables.items[1 : self.tables.model["row_counts"][0, ITEMS]]
        # The audience is more informative for an item with few ratings, and the factors otherwise.
        parts = items["mean"][:, FIRST_FACTOR:], items["direction"][:, ACTIVITY_LANE + 1 :]
        return np.hstack(parts, dtype=np.float64)

    def state(self) -> State:
        """Return a copy of the learned state, as numeric arrays by key."""
        return super().state() | export_state(self.tables)

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Load a `state()`, or raise `InputError` if its arrays are inconsistent."""
        tables = import_state(state, self.game.scale, self.options.seed)
        super().restore(state)
        self.tables = tables

    def _remove_ratings(self, user: int, item_row: int) -> None:
        if 0 <= user < len(self.tables.users) - 1:
            self.rounds -= remove_ratings(self.tables, int(user) + 1, item_row)

    def _observe(self, chunk: Rounds) -> FloatArray:
        self.tables = reserve_capacity(self.tables, chunk.extent, len(chunk))
        times = np.full(len(chunk), np.nan) if chunk.times is None else chunk.times
        # Any other array type would compile the kernel again.
        columns = [
            np.require(column, dtype, ["C", "W"])
            for column, dtype in zip(
                (chunk.users, chunk.items, chunk.values, times), "iidd", strict=True
            )
        ]
        predictions = np.empty(len(chunk))
        if len(chunk) > _PIPELINE_BATCH_SIZE:
            _run_pipeline(self.tables, columns, predictions)
        else:
            buffers = _allocate_buffers(len(chunk))
            _update_factors(self.tables, columns, slice(None), buffers)
            kernels.update_corrections(self.tables, *buffers, predictions)
        return predictions

    def _observe_one(self, user: int, item: int, value: float, time: float | None) -> float:
        seconds = math.nan if time is None else float(time)
        prediction = kernels.load_observe_cell()(
            self.tables, int(user), int(item), float(value), seconds
        )
        if prediction is None:
            self.tables = reserve_capacity(self.tables, (int(user) + 1, int(item) + 1), 1)
            return self._observe_one(user, item, value, time)
        self.rounds += 1
        return prediction

    def _predict_one(self, user: int, item: int, time: float | None) -> tuple[float, float, float]:
        seconds = math.nan if time is None else float(time)
        return kernels.load_predict_cell()(self.tables, int(user), int(item), seconds)

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        return self._predict_with_intervals(users, items, times)[0]

    def _predict_with_intervals(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        times = np.full(len(users), np.nan) if times is None else times
        results = kernels.predict_cells(self.tables, users, items, times)
        return results[0], results[1], results[2]


def _allocate_buffers(round_count: int) -> tuple[Table, Table]:
    """Return the examples and the snapshot log, which pass from the first stage to the second."""
    log = allocate_aligned_zeros(round_count * MAX_LOG_ENTRIES_PER_ROUND, ITEM_SNAPSHOT)
    return allocate_aligned_zeros(round_count, EXAMPLE), log


def _update_factors(
    tables: Tables, columns: list[NDArray[Any]], rows: slice, buffers: tuple[Table, Table]
) -> None:
    users, items, ratings, times = (column[rows] for column in columns)
    kernels.update_factors(tables, users, items, ratings, times, *buffers)


def _run_pipeline(tables: Tables, columns: list[NDArray[Any]], predictions: FloatArray) -> None:
    """Update the factor model on this thread, while another runs the correction model behind it.

    The two stages write to different tables, so the results are those of one thread.
    """
    ring = [_allocate_buffers(_PIPELINE_BATCH_SIZE) for _ in range(_PIPELINE_DEPTH)]
    pending: deque[Future[None]] = deque()
    # The shared pool could deadlock, because a caller may itself be running on it.
    with ThreadPoolExecutor(1, thread_name_prefix="recsys-kalman") as executor:
        for batch, start in enumerate(range(0, len(predictions), _PIPELINE_BATCH_SIZE)):
            if len(pending) == _PIPELINE_DEPTH:
                pending.popleft().result()
            rows = slice(start, start + _PIPELINE_BATCH_SIZE)
            buffers = ring[batch % _PIPELINE_DEPTH]
            _update_factors(tables, columns, rows, buffers)
            pending.append(
                executor.submit(kernels.update_corrections, tables, *buffers, predictions[rows])
            )
        for future in pending:
            future.result()
