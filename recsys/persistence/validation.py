"""Consistency checks for a loaded history and game. Each forecaster validates its own state."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._utils.state import require_index_range, require_shape, require_state
from recsys.game import Game
from recsys.persistence.model import Model
from recsys.ratings.scale import UNIT_SCALE
from recsys.ratings.table import Ratings

_MAX_DIMENSION = np.iinfo(np.int32).max


def validate_history(history: Ratings, file_ends: tuple[int, ...]) -> None:
    """Raise `InputError` unless the columns, ids, titles and `file_ends` are consistent."""
    columns: dict[str, tuple[NDArray[Any] | None, type]] = {
        "users": (history.users, np.int32),
        "items": (history.items, np.int32),
        "values": (history.values, np.float64),
        "times": (history.times, np.float64),
    }
    for key, (column, dtype) in columns.items():
        if column is not None:
            require_shape(key, column, history.values.size)
            require_state(column.dtype == dtype, f"{key!r} has dtype {column.dtype}")
    for key, ids in (("users", history.user_ids), ("items", history.item_ids)):
        require_state(
            isinstance(ids, list) and _are_strings(ids) and len(set(ids)) == len(ids),
            f"the ids of the {key} are not distinct strings",
        )
        require_index_range(key, getattr(history, key), len(ids))
    history.scale.validate_ratings(history.values[~np.isnan(history.values)])
    require_state(history.times is None or not np.isinf(history.times).any(), "a time is infinite")
    require_state(_are_strings(history.titles.values()), "a title is not a string")
    require_state(all(map(_are_strings, history.genres.values())), "a genre is not a string")
    require_state(
        all(type(end) is int and 0 <= end <= len(history) for end in file_ends),
        "'file_ends' contains a value out of range",
    )


def validate_game(game: Game, history: Ratings) -> None:
    """Raise `InputError` unless the game's shape, scale and cells are consistent."""
    require_state(
        len(game.shape) == 2
        and all(type(size) is int and 0 < size < _MAX_DIMENSION for size in game.shape),
        f"the game's shape is {game.shape}",
    )
    require_state(
        game.scale == (UNIT_SCALE if game.binary else history.scale),
        f"the game's scale is {game.scale}, and the history's is {history.scale}",
    )
    require_state(
        (game.cells is not None) == game.transductive,
        "expected 'game.cells' in a transductive game, and only there",
    )
    if game.cells is not None:
        for indices, size in zip(game.cells, game.shape, strict=True):
            require_shape("game.cells", indices, None)
            require_state(indices.dtype == np.int32, f"'game.cells' has dtype {indices.dtype}")
            require_index_range("game.cells", indices, size)


def validate_event_counts(model: Model) -> None:
    """Raise `InputError` unless the ranker and the forecasters have learned the whole history."""
    event_count = len(model.history)
    require_state(
        model.ranker is not None and model.ranker.event_count == event_count,
        f"the ranker's event count is not the history's, {event_count}",
    )
    rating_count = event_count - model.history.count_events()
    for label, forecaster in model.forecasters.items():
        # The rounds of a forecaster that unlearns may include removed ratings.
        supports_removal = forecaster.get_capabilities(forecaster.options).supports_removal
        require_state(
            forecaster.rounds >= rating_count
            and (supports_removal or forecaster.rounds == rating_count),
            f"{label} has {forecaster.rounds} rounds, and the history has {rating_count} ratings",
        )


def _are_strings(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= {str}
