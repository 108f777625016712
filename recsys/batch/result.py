"""The result of a batch fit: its certificate, predictions and scores."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.batch.model_selection import ValidationTrial
from recsys.batch.offsets import ColdStartRule, OffsetFunction
from recsys.batch.problem import Solution
from recsys.errors import InputError
from recsys.game import Game
from recsys.losses import compute_mae, compute_rmse
from recsys.ratings.ids import IdIndex, normalize_id
from recsys.ratings.read import RatingsLike, read_pairs, read_ratings
from recsys.ratings.table import Ratings

if TYPE_CHECKING:
    import pandas as pd

MAX_COMPLETED_CELLS = 250_000_000
"""The size limit of `BatchFit.complete`: 2 GB of float64."""

_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class BatchScore:
    """The errors of a fit's clipped predictions, and of its offset alone.

    Attributes:
        rmse: The root mean squared error over all ratings.
        mae: The mean absolute error.
        ratings: The number of ratings.
        unknown_users: The number of ratings whose user has no training rating.
        unknown_items: The number of ratings whose item has no training rating.
        offset_rmse: The RMSE of the offset alone.
        offset_mae: The MAE of the offset alone.
    """

    rmse: float
    mae: float
    ratings: int
    unknown_users: int
    unknown_items: int
    offset_rmse: float
    offset_mae: float

    @property
    def matrix_gain(self) -> float:
        """The decrease in RMSE that is due to the matrix."""
        return self.offset_rmse - self.rmse

    def to_dict(self) -> dict[str, float]:
        """Return the attributes and `matrix_gain`."""
        return asdict(self) | {"matrix_gain": self.matrix_gain}

    def to_frame(self) -> "pd.DataFrame":
        """Return `to_dict()` as a table with one row."""
        import pandas as pd

        return pd.DataFrame([self.to_dict()])

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BatchFit(Solution):
    """A `Solution` that predicts clip(offset + gain · W[i,j]), with W = 0 for an unknown id.

    Attributes:
        game: The shape, scale, loss, box and offset. Its radius applies only without a penalty.
        penalty: The penalty, or `None` if the fit has a radius.
        radius_binds: Whether the bound on the norm is active. If False, W is the minimiser of
            least trace norm. `None` with a penalty, or if an unconverged solve cannot decide it.
        weighted: Whether the trace norm is weighted.
        gain: The factor of W in the predictions.
        trials: The settings that validation evaluated, if it selected the penalty.
        cold_start: The rules for the biases of unknown users and of unknown items, or `None` if
            the offset is shared or has no biases.
        shared_offset: Whether the offset is a frozen online forecaster.
        seconds: The time for the offset, validation, fit and certificate.
        offset: The offset as a function of user and item indices.
        training: The ratings that were fitted.
    """

    game: Game
    penalty: float | None
    radius_binds: bool | None
    weighted: bool
    gain: float
    trials: list[ValidationTrial]
    cold_start: tuple[ColdStartRule, ColdStartRule] | None
    shared_offset: bool
    seconds: float
    offset: OffsetFunction
    training: Ratings

    @property
    def rank(self) -> int:
        """The rank of W."""
        return self.fit.rank

    @property
    def trace_norm(self) -> float:
        """The trace norm of W, weighted if the fit is."""
        return self.fit.trace_norm

    @property
    def singular_values(self) -> FloatArray:
        """The singular values of W, or of the weighted W, in descending order."""
        return self.fit.singular_values

    @property
    def matrix_ids(self) -> tuple[Sequence[object], Sequence[object]]:
        """The ids of the rows and of the columns of `complete()`."""
        return self.training.source.matrix_ids or (self.training.user_ids, self.training.item_ids)

    def predict(self, users: object, items: object, *, offset_only: bool = False) -> FloatArray:
        """Predict the rating of each pair of ids.

        Args:
            users: User ids, of length n, or one id to pair with every item.
            items: Item ids, of length n, or one id to pair with every user.
            offset_only: Omit the matrix.

        Returns:
            The predictions, of shape (n,).

        Raises:
            InputError: An id is invalid, or the lengths differ.
        """
        rows, columns = self._find_indices(_normalize_ids(users), _normalize_ids(items))
        if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
            raise InputError(f"cannot pair {len(rows):,} users with {len(columns):,} items")
        return self._predict_cells(*np.broadcast_arrays(rows, columns), offset_only=offset_only)

    def predict_ratings(self, ratings: RatingsLike, *, offset_only: bool = False) -> FloatArray:
        """Predict each row of `ratings`, in its order. No rating column is needed."""
        pairs = read_pairs(ratings)
        rows, columns = self._find_indices(pairs.user_ids, pairs.item_ids)
        cells = rows[pairs.user_indices], columns[pairs.item_indices]
        return self._predict_cells(*cells, offset_only=offset_only)

    def score(self, ratings: RatingsLike) -> BatchScore:
        """Score the fit and its offset on any source that `read_ratings` accepts, matched by id.

        Raises:
            InputError: `ratings` cannot be read or has no rating.
        """
        ratings = read_ratings(ratings).select_rated()
        if len(ratings) == 0:
            raise InputError("there are no ratings to score")
        rows, columns = self._find_indices(ratings.user_ids, ratings.item_ids)
        rows, columns = rows[ratings.users], columns[ratings.items]
        # Binarisation uses the middle of the training scale, whatever the range of `ratings` is.
        values = self.game.transform_ratings(replace(ratings, scale=self.training.scale)).values
        predictions = self._predict_cells(rows, columns)
        offsets = self._predict_cells(rows, columns, offset_only=True)
        return BatchScore(
            rmse=compute_rmse(predictions, values),
            mae=compute_mae(predictions, values),
            ratings=len(ratings),
            unknown_users=int(np.count_nonzero(rows == self.game.shape[0])),
            unknown_items=int(np.count_nonzero(columns == self.game.shape[1])),
            offset_rmse=compute_rmse(offsets, values),
            offset_mae=compute_mae(offsets, values),
        )

    def complete(self, *, keep_observed: bool = True) -> FloatArray:
        """Return the dense matrix of predictions, with the rows and columns of `matrix_ids`.

        If the fit's input was a matrix, the result has its shape and order.

        Args:
            keep_observed: Keep the rating in each rated cell, or the mean of repeated ratings.

        Raises:
            InputError: The matrix has more than `MAX_COMPLETED_CELLS` cells.
        """
        user_ids, item_ids = self.matrix_ids
        if len(user_ids) * len(item_ids) > MAX_COMPLETED_CELLS:
            raise InputError(
                f"complete() returns at most {MAX_COMPLETED_CELLS:,} cells; got "
                f"{len(user_ids):,} × {len(item_ids):,}. Use predict() for selected cells"
            )
        rows, columns = self._find_indices(_normalize_ids(user_ids), _normalize_ids(item_ids))
        matrix = np.empty((len(rows), len(columns)))
        block_rows = max(1, _BLOCK_CELLS // len(columns))
        for start in range(0, len(rows), block_rows):
            block = slice(start, start + block_rows)
            cells = np.repeat(rows[block], len(columns)), np.tile(columns, len(rows[block]))
            matrix[block] = self._predict_cells(*cells).reshape(-1, len(columns))
        if keep_observed:
            ratings = self.game.transform_ratings(self.training)
            row_positions, column_positions = (np.full(n + 1, -1) for n in self.game.shape)
            row_positions[rows], column_positions[columns] = map(np.arange, matrix.shape)
            keys = row_positions[ratings.users] * len(columns) + column_positions[ratings.items]
            keys, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
            matrix.flat[keys] = np.bincount(groups, ratings.values) / counts
        return matrix

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and settings as JSON-compatible values."""
        user_rule, item_rule = self.cold_start or (None, None)
        figures = ("objective", "lower_bound", "gap", "converged", "rank", "trace_norm", "seconds")
        settings = ("method", "proved", "penalty", "weighted", "gain", "shared_offset")
        return {name: getattr(self, name) for name in (*figures, *settings)} | {
            "radius": None if self.penalty else self.game.radius,
            "trace_bound": None if self.penalty else self.game.trace_bound,
            "radius_binds": self.radius_binds,
            **{name: getattr(self.game, name) for name in ("loss", "box", "offset", "binary")},
            "cold_start_user": user_rule,
            "cold_start_item": item_rule,
            "singular_values": self.singular_values.tolist(),
            "trials": [asdict(trial) for trial in self.trials],
        }

    def to_frame(self) -> "pd.DataFrame":
        """Return the scalar entries of `to_dict()` as a table with one row."""
        import pandas as pd

        entries = self.to_dict().items()
        return pd.DataFrame([{key: value for key, value in entries if not isinstance(value, list)}])

    def __repr__(self) -> str:
        form = f"penalty={self.penalty:.6g}" if self.penalty else f"radius={self.game.radius:.6g}"
        return (
            f"BatchFit({form}, rank={self.rank}, objective={self.objective:.8g}, "
            f"lower_bound={self.lower_bound:.8g}, converged={self.converged})"
        )

    def _repr_html_(self) -> str:
        return self.to_frame().dropna(axis="columns").T.to_html(header=False)

    @cached_property
    def _id_maps(self) -> list[tuple[IdIndex, IndexArray]]:
        """For each side, the ids, and a map that makes each index without a rating unknown."""
        training, maps = self.training, []
        for ids, rated in (
            (training.user_ids, training.users),
            (training.item_ids, training.items),
        ):
            index_map = np.full(len(ids) + 1, len(ids), np.int32)
            index_map[rated] = rated
            maps.append((IdIndex(ids), index_map))
        return maps

    def _find_indices(self, user_ids: Iterable[str], item_ids: Iterable[str]) -> list[IndexArray]:
        """Return the indices of the ids. An unknown id gets the size of its side."""
        sides = zip(self._id_maps, (user_ids, item_ids), strict=True)
        return [index_map[index.find_all(ids)] for (index, index_map), ids in sides]

    def _predict_cells(
        self, rows: IndexArray, columns: IndexArray, *, offset_only: bool = False
    ) -> FloatArray:
        predictions = self.offset(rows, columns)
        if not offset_only:
            predictions = predictions + self.gain * self.fit.get_entries(rows, columns)
        return np.clip(predictions, self.game.scale.low, self.game.scale.high)


def _normalize_ids(ids: object) -> list[str]:
    is_sequence = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [normalize_id(value) for value in (ids if is_sequence else [ids])]  # type: ignore[attr-defined]
