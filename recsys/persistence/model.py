"""The contents of a model file, and how further events are indexed and learned."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from recsys._utils.arrays import IndexArray
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys.forecasters.base import Forecaster
from recsys.game import Game
from recsys.ranking.ranker import Ranker
from recsys.ratings.ids import renumber_by_first_appearance
from recsys.ratings.table import Ratings
from recsys.settings import Options

_PROGRESS_STEP_COUNT = 100
_MIN_CHUNK_ROWS = 16


@dataclass(frozen=True)
class Model:
    """Forecasters with the events that they learned, from a replay or a `Recommender`.

    Attributes:
        game: The rules, shape and scale with which the forecasters were constructed.
        options: The seed and solver options.
        forecasters: The forecasters by label. They have learned the rated events of `history`.
        history: The events in the order learned, on their own scale. An unknown time is NaN, and
            so is the value of an event with no rating.
        file_ends: The history index at which each replayed file ended, for overlap detection.
        ranker: The top-N model, which has learned a prefix of `history`. `save_model` creates it
            or makes it learn the rest.
        is_scale_given: If false, a `Recommender` clips predictions to the range of the history.
    """

    game: Game
    options: Options
    forecasters: dict[str, Forecaster]
    history: Ratings
    file_ends: tuple[int, ...] = ()
    ranker: Ranker | None = None
    is_scale_given: bool = True


def convert_indices(
    indices: IndexArray, ids: Sequence[str], look_up: Callable[[list[str]], Iterable[int]]
) -> IndexArray:
    """Convert indices into `ids` to another numbering, in time independent of `len(ids)`.

    Args:
        indices: Shape (rows,).
        ids: The id of each index.
        look_up: Gives the new index of each id. It gets those used, in order of first appearance.
    """
    if len(ids) > len(indices):
        distinct, ranks = np.unique(indices, return_inverse=True)
        codes, order = renumber_by_first_appearance(ranks)
        used = distinct[order]
    else:
        codes, used = renumber_by_first_appearance(indices)
    return np.fromiter(look_up([ids[index] for index in used.tolist()]), np.int32)[codes]


def train_forecaster(
    forecaster: Forecaster,
    game: Game,
    events: Ratings,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Make `forecaster` learn the rated `events` in order."""
    label = forecaster.spec.label if forecaster.spec else type(forecaster).__name__
    rounds = game.transform_ratings(events.select_rated())
    for chunk in _iterate_chunks(rounds, f"retraining {label}", progress):
        forecaster.observe(chunk)


def train_ranker(
    ranker: Ranker | None,
    history: Ratings,
    options: Options,
    progress: ProgressCallback = ignore_progress,
) -> Ranker:
    """Return `ranker`, or a new one, after it has learned the rest of `history`."""
    if ranker is None:
        ranker = Ranker(history.scale, options.seed)
    for chunk in _iterate_chunks(history[ranker.event_count :], "training the ranker", progress):
        ranker.learn(chunk.users, chunk.items, chunk.values, chunk.times)
    return ranker


def _iterate_chunks(events: Ratings, stage: str, progress: ProgressCallback) -> Iterator[Ratings]:
    chunk_rows = max(len(events) // _PROGRESS_STEP_COUNT, _MIN_CHUNK_ROWS)
    for start in range(0, len(events), chunk_rows):
        yield events[start : start + chunk_rows]
        progress(stage, min((start + chunk_rows) / len(events), 1.0))
