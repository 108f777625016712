"""The forecaster interface: input validation, parameters, capabilities and guarantees."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.state import Stateful, require_state
from recsys.errors import InputError
from recsys.game import Game
from recsys.ratings.table import Rounds
from recsys.settings import Options

if TYPE_CHECKING:
    from recsys.forecasters.registry import ForecasterSpec

_MAX_INDEX = np.iinfo(np.int32).max - 1

PredictionsWithIntervals = tuple[FloatArray, FloatArray | None, FloatArray | None]


@dataclass(frozen=True)
class Guarantee:
    """The regret bounds that are proved for the rounds played so far, in rating units.

    Attributes:
        note: Which theorem gives the bounds, or why none applies.
        expected_bound: A bound on the expected regret, or `None`.
        bound: A bound on the regret, always or with the probability that `note` states.
        reference_bound: Theorem 5's figure for the paper's form of R², for comparison only. It is
            not proved for this run.
    """

    note: str
    expected_bound: float | None = None
    bound: float | None = None
    reference_bound: float | None = None


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a forecaster uses and provides. Callers test these, never a forecaster's name.

    Attributes:
        uses_playouts: It solves ERM problems in every round, so a prediction is expensive.
        uses_radius: Its predictions depend on the game's radius.
        uses_seed: Its predictions may depend on `Options.seed`.
        has_intervals: `predict_with_intervals` returns intervals.
        supports_removal: It implements `remove_rating` and `remove_user`. Any other forecaster
            is retrained on the remaining ratings.
    """

    uses_playouts: bool = False
    uses_radius: bool = True
    uses_seed: bool = True
    has_intervals: bool = False
    supports_removal: bool = False


class Forecaster(Stateful, ABC):
    """Predicts each rating from earlier ratings only, then learns it.

    A subclass implements `method`, `_observe` and `_predict`, and declares its mutable attributes
    in `stored`. Its parameters are the keyword arguments of its constructor. Results must not
    depend on how the stream is split into chunks. An index beyond `game.shape` gets a cold-start
    prediction, and learning it grows the model.

    Args:
        game: The rules, shape and scale.
        options: The seed and solver options. Default: `Options()`.

    Attributes:
        rounds: The number of ratings learned.
        parameters: The constructor's arguments after `game` and `options`, by name.
        spec: The specification that created this forecaster, or `None`.
    """

    stored: ClassVar[Mapping[str, str] | tuple[str, ...]] = {"round_count": "rounds"}
    capabilities: ClassVar[Capabilities] = Capabilities()
    parameters: dict[str, Any]
    spec: "ForecasterSpec | None" = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        forecaster = super().__new__(cls)
        if len(arguments) > 2:
            names = inspect.getfullargspec(cls.__init__).args[3:]
            keywords |= dict(zip(names, arguments[2:], strict=False))
        forecaster.parameters = {
            name: value for name, value in keywords.items() if name not in ("game", "options")
        }
        return forecaster

    def __init__(self, game: Game, options: Options | None = None) -> None:
        self.game = game
        self.options = options or Options()
        self.rounds = 0

    @classmethod
    def select_class(cls, options: Options) -> "type[Forecaster]":
        """Return the class to instantiate. A family of forms overrides this to choose one."""
        return cls

    @classmethod
    def get_capabilities(cls, options: Options) -> Capabilities:
        """Return `capabilities`. Override this if they depend on `options`."""
        return cls.capabilities

    @classmethod
    def validate_game(cls, game: Game, options: Options, round_count: int) -> None:
        """Raise `InputError` if this forecaster cannot play `round_count` rounds of `game`."""

    @property
    @abstractmethod
    def method(self) -> str:
        """A short description of the form of the algorithm that runs."""

    def observe(self, chunk: Rounds) -> FloatArray:
        """Predict and then learn each rating of `chunk`, in order.

        Returns:
            The predictions, of shape (len(chunk),), each made before its rating was learned.

        Raises:
            InputError: The columns differ in length, an index is negative, or a rating is not
                finite. Nothing is learned.
        """
        _validate_cells(chunk.users, chunk.items, chunk.times, len(chunk))
        if len(chunk) == 0:
            return np.empty(0)
        if not (is_finite := np.isfinite(chunk.values)).all():
            raise InputError(f"a rating must be a finite number; got {chunk.values[~is_finite][0]}")
        predictions = self._observe(chunk)
        self.rounds += len(chunk)
        return predictions

    def predict(
        self, users: ArrayLike, items: ArrayLike, times: ArrayLike | None = None
    ) -> FloatArray:
        """Return, for each cell, what `observe` would predict if it came next. Learns nothing.

        Args:
            users: User indices, of shape (n,).
            items: Item indices, of shape (n,).
            times: Seconds since 1970, of shape (n,). NaN is an unknown time.

        Returns:
            The predictions in rating units, of shape (n,).

        Raises:
            InputError: The arguments differ in length, or an index is negative.
        """
        return self._predict(*_convert_cells(users, items, times))

    def predict_with_intervals(
        self, users: ArrayLike, items: ArrayLike, times: ArrayLike | None = None
    ) -> PredictionsWithIntervals:
        """Return `predict`'s result and the ends of each 90% interval, which may be `None`.

        The arguments and errors are those of `predict`; each result has shape (n,).
        """
        return self._predict_with_intervals(*_convert_cells(users, items, times))

    def observe_one(self, user: int, item: int, value: float, time: float | None = None) -> float:
        """Return `observe`'s prediction for one rating, and learn the rating."""
        _validate_cell(user, item)
        if not math.isfinite(value):
            raise InputError(f"a rating must be a finite number; got {value}")
        return self._observe_one(user, item, value, time)

    def predict_one(
        self, user: int, item: int, time: float | None = None
    ) -> tuple[float, float | None, float | None]:
        """Return one prediction and the ends of its 90% interval, which may be `None`."""
        _validate_cell(user, item)
        return self._predict_one(user, item, time)

    def remove_rating(self, user: int, item: int) -> None:
        """Unlearn every rating of this cell, if `Capabilities.supports_removal`."""
        raise NotImplementedError(f"{type(self).__name__} does not support removal")

    def remove_user(self, user: int) -> None:
        """Unlearn all of a user's ratings, if `Capabilities.supports_removal`."""
        raise NotImplementedError(f"{type(self).__name__} does not support removal")

    def item_vectors(self) -> FloatArray | None:
        """Return item embeddings, of shape (items, dimensions), or `None` if there are none."""
        return None

    def guarantee(self) -> Guarantee:
        """Return the regret bounds that are proved for the rounds played so far."""
        return Guarantee("No regret bound is proved for this method.")

    @abstractmethod
    def _observe(self, chunk: Rounds) -> FloatArray:
        """Implement `observe` for a valid, non-empty chunk. `self.rounds` excludes the chunk."""

    @abstractmethod
    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        """Implement `predict` for valid arguments."""

    def _predict_with_intervals(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> PredictionsWithIntervals:
        return self._predict(users, items, times), None, None

    def _observe_one(self, user: int, item: int, value: float, time: float | None) -> float:
        """Implement `observe_one` for valid arguments. An override must increment `rounds`."""
        users, items = np.array([user], np.int32), np.array([item], np.int32)
        times = None if time is None else np.array([time], np.float64)
        prediction = self._observe(Rounds(users, items, np.array([value], np.float64), times))[0]
        self.rounds += 1
        return float(prediction)

    def _predict_one(
        self, user: int, item: int, time: float | None
    ) -> tuple[float, float | None, float | None]:
        return float(self.predict(user, item, time)[0]), None, None

    def _validate_state(self) -> None:
        require_state(self.rounds >= 0, f"the round count is {self.rounds}")


def _validate_cell(user: int, item: int) -> None:
    if not (0 <= user <= _MAX_INDEX and 0 <= item <= _MAX_INDEX):
        raise InputError(f"expected indices from 0 to {_MAX_INDEX}; got user={user}, item={item}")


def _validate_cells(
    users: IndexArray, items: IndexArray, times: FloatArray | None, row_count: int
) -> None:
    for name, column in (("users", users), ("items", items), ("times", times)):
        if column is not None and column.shape != (row_count,):
            raise InputError(f"expected {name} of shape ({row_count},); got {column.shape}")
    # The OR of two indices is negative if either is. `argmin` has less overhead than `min`.
    if row_count and (combined := users | items)[combined.argmin()] < 0:
        lowest = min(users.min(), items.min())
        raise InputError(f"user and item indices must be 0 or more; got {lowest}")


def _convert_cells(
    users: ArrayLike, items: ArrayLike, times: ArrayLike | None
) -> tuple[IndexArray, IndexArray, FloatArray | None]:
    cells = (
        np.array(users, np.int32, ndmin=1),
        np.array(items, np.int32, ndmin=1),
        None if times is None else np.array(times, np.float64, ndmin=1),
    )
    _validate_cells(*cells, len(cells[0]))
    return cells
