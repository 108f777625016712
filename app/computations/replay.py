"""A live replay: the forecasters, then the comparator, the checkpoints and the baseline."""

import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.progress import ProgressCallback, create_subtask_progress
from recsys.errors import InputError
from recsys.evaluation.curves import Checkpoints, Curves, compute_checkpoints
from recsys.evaluation.hindsight import best_in_hindsight, require_comparator
from recsys.evaluation.replay_runner import ReplayRunner
from recsys.evaluation.result import Replay, Score
from recsys.evaluation.stretches import StretchRegret, compute_stretch_regret
from recsys.forecasters.registry import ForecasterSpec, resolve_spec, resolve_specs
from recsys.game import Game
from recsys.ratings.export import write_predictions
from recsys.ratings.table import Ratings
from recsys.settings import Options, Rules

from ..sources import Dataset
from .heatmap_submatrix import HeatmapSubmatrix, sort_by_singular_vectors
from .warm_up import start_warm_up

CLOSED_FORM_SPEC = "recsys.forecasters.r2:ClosedFormR2"
BASELINE_SPEC = "refit"
PREFIX_COUNT = 8

# The forecasters that are ready within this time start together.
_WARM_UP_TIMEOUT_SECONDS = 1.5
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class ReplayRequest:
    """The settings of a replay.

    Attributes:
        includes_extras: Also certify regret at checkpoints, and run `BASELINE_SPEC`.
    """

    dataset: Dataset
    forecasters: tuple[str, ...]
    rules: Rules
    options: Options
    includes_extras: bool = True

    @property
    def uses_playouts(self) -> bool:
        specs = resolve_specs(self.forecasters).values()
        return any(spec.get_capabilities(self.options).uses_playouts for spec in specs)

    @property
    def labels(self) -> tuple[str, ...]:
        """The chosen forecasters, and the closed form if any of them samples playouts."""
        return (*self.forecasters, CLOSED_FORM_SPEC) if self.uses_playouts else self.forecasters


@dataclass(frozen=True)
class Track:
    """One forecaster's progress.

    Attributes:
        curves: Its totals at the checkpoints that it has passed.
        snapshots: Its predictions for the submatrix at round 0 and at each of those checkpoints.
            Empty if each prediction needs playouts.
    """

    curves: Curves
    snapshots: tuple[FloatArray, ...]

    @property
    def round_count(self) -> int:
        return len(self.curves.result.ratings)


@dataclass(frozen=True)
class Comparator:
    """The best matrix in hindsight.

    Attributes:
        regret_curves: Each forecaster's regret against it, at every checkpoint.
        matrix: Its values on the submatrix.
        order: The order in which the submatrix's rows and columns are drawn.
    """

    regret_curves: dict[str, FloatArray]
    matrix: FloatArray
    order: tuple[IndexArray, IndexArray]


@dataclass(frozen=True)
class ReplayResult:
    """A replay so far. The fields after `tracks` are empty until they have been computed.

    Attributes:
        ratings: All rounds, as the forecasters see them.
        tracks: The forecasters that have played at least one round.
        replay: The finished replay of `labels`.
        scores: The leaderboard's forecasters, which may include the baseline.
        prefixes: The certified regrets, by increasing round.
    """

    request: ReplayRequest
    labels: tuple[str, ...]
    game: Game
    ratings: Ratings
    checkpoints: Checkpoints
    submatrix: HeatmapSubmatrix
    tracks: dict[str, Track] = field(default_factory=dict)
    replay: Replay | None = None
    scores: dict[str, Score] = field(default_factory=dict)
    offset_score: Score | None = None
    comparator: Comparator | None = None
    prefixes: tuple[StretchRegret, ...] = ()

    def write_predictions(self, file: BinaryIO) -> None:
        """Write the ratings and each forecaster's predictions as CSV."""
        if self.replay is None:
            raise InputError("the predictions are available once the replay has finished")
        write_predictions(file, self.ratings, self.replay.predictions)


def compute_replay(request: ReplayRequest, progress: ProgressCallback) -> Iterator[ReplayResult]:
    """Yield the result at each checkpoint, and then after each solve.

    Raises:
        InputError: A forecaster or the comparator cannot play the game.
    """
    dataset, specs = request.dataset, resolve_specs(request.labels)
    played_ratings = dataset.played_ratings
    game = dataset.create_game(request.rules)
    require_comparator(game)
    for spec in specs.values():
        spec.validate_game(game, request.options, len(played_ratings))
    ready_events = start_warm_up(specs, request.rules, request.options)
    ratings = game.transform_ratings(played_ratings)
    checkpoints, submatrix = compute_checkpoints(len(ratings)), HeatmapSubmatrix(ratings)
    result = ReplayResult(request, tuple(specs), game, ratings, checkpoints, submatrix)
    for tracks in _advance_forecasters(result, specs, ready_events, progress):
        yield (result := replace(result, tracks=result.tracks | tracks))

    replays = {label: result.tracks[label].curves.result for label in specs}
    runs = {label: replay.runs[label] for label, replay in replays.items()}
    replay = replace(replays[result.labels[0]], runs=runs)
    yield (result := _attach_scores(result, replay))
    hindsight = best_in_hindsight(game, ratings, replay.offset.predictions, progress=progress)
    replay = replace(replay, hindsight=hindsight)
    matrix = submatrix.compute_comparator(game, ratings, hindsight)
    regret_curves = {
        label: track.curves.compute_regret(hindsight.round_losses)[label]
        for label, track in result.tracks.items()
    }
    yield (
        result := replace(
            _attach_scores(result, replay),
            comparator=Comparator(regret_curves, matrix, sort_by_singular_vectors(matrix)),
            prefixes=(compute_stretch_regret(replay, "prefix", 0, len(ratings), [hindsight]),),
        )
    )
    if not request.includes_extras:
        return
    for prefix in _certify_prefixes(replay, progress):
        *earlier, final = result.prefixes
        yield (result := replace(result, prefixes=(*earlier, prefix, final)))
    if BASELINE_SPEC not in specs:
        baseline = {BASELINE_SPEC: resolve_spec(BASELINE_SPEC)}
        runner = _create_runner(result, baseline)
        baseline_progress = create_subtask_progress(progress, "Replaying the batch baseline")
        run = runner.run_to_end(progress=baseline_progress).runs[BASELINE_SPEC]
        yield replace(result, scores=result.scores | {BASELINE_SPEC: replay.compute_score(run)})


def _attach_scores(result: ReplayResult, replay: Replay) -> ReplayResult:
    offset_score = replay.compute_score(replay.offset)
    return replace(result, replay=replay, scores=replay.scores, offset_score=offset_score)


def _create_runner(result: ReplayResult, specs: Mapping[str, ForecasterSpec]) -> ReplayRunner:
    game, options = result.game, result.request.options
    forecasters = {label: spec.create_forecaster(game, options) for label, spec in specs.items()}
    return ReplayRunner(game, options, result.ratings, forecasters, regret=False)


def _advance_forecasters(
    result: ReplayResult,
    specs: Mapping[str, ForecasterSpec],
    ready_events: Mapping[str, threading.Event],
    progress: ProgressCallback,
) -> Iterator[dict[str, Track]]:
    """Advance the forecasters together. Those that were still compiling join later and catch up."""
    waiting_specs = dict(specs)
    round_counts: dict[Iterator[dict[str, Track]], int] = {}
    deadline = time.monotonic() + _WARM_UP_TIMEOUT_SECONDS

    def report_progress(*_: object) -> None:
        fraction = min(round_counts.values(), default=0) / len(result.ratings)
        if waiting_specs and time.monotonic() > deadline:
            progress(f"Compiling {', '.join(waiting_specs)} (first run only)", fraction)
        else:
            progress("Replaying", fraction)

    with ExitStack() as stack:
        while waiting_specs or round_counts:
            report_progress()
            ready_labels = [label for label in waiting_specs if ready_events[label].is_set()]
            are_all_ready = len(ready_labels) == len(waiting_specs)
            if ready_labels and (are_all_ready or time.monotonic() > deadline):
                group_specs = {label: waiting_specs.pop(label) for label in ready_labels}
                new_group = _play_group(result, group_specs, report_progress)
                round_counts[stack.enter_context(closing(new_group))] = 0
            if not round_counts:
                time.sleep(_POLL_SECONDS)
                continue
            group = min(round_counts, key=round_counts.__getitem__)
            if tracks := next(group, None):
                round_counts[group] = next(iter(tracks.values())).round_count
                yield tracks
            else:
                del round_counts[group]


def _play_group(
    result: ReplayResult, specs: Mapping[str, ForecasterSpec], progress: ProgressCallback
) -> Generator[dict[str, Track], None, None]:
    """Yield the tracks of `specs` at each checkpoint."""
    runner = _create_runner(result, specs)
    squared_errors: dict[str, list[float]] = {label: [] for label in specs}
    losses: dict[str, list[float]] = {label: [] for label in specs}
    snapshots: dict[str, list[FloatArray]] = {label: [] for label in specs}
    start = 0
    with closing(runner.run([0, *result.checkpoints.tolist()], progress)) as replays:
        for replay in replays:
            for label, forecaster in runner.forecasters.items():
                if not forecaster.get_capabilities(runner.options).uses_playouts:
                    snapshots[label].append(result.submatrix.predict_cells(forecaster))
            if len(replay.ratings) == 0:
                continue
            values = replay.ratings.values[start:]
            for label, run in replay.runs.items():
                squared_errors[label].append(np.square(run.predictions[start:] - values).sum())
                losses[label].append(result.game.losses(run.predictions[start:], values).sum())
            start = len(replay.ratings)
            curves = Curves(
                replay,
                result.checkpoints,
                {label: np.cumsum(sums) for label, sums in squared_errors.items()},
                {label: np.cumsum(sums) for label, sums in losses.items()},
            )
            yield {label: Track(curves, tuple(snapshots[label])) for label in specs}


def _certify_prefixes(replay: Replay, progress: ProgressCallback) -> Iterator[StretchRegret]:
    """Yield the regret at each of `PREFIX_COUNT` evenly spaced rounds, except the last."""
    stops = compute_checkpoints(len(replay.ratings), PREFIX_COUNT)[:-1].tolist()
    previous_fit = None
    for index, stop in enumerate(stops):
        hindsight = best_in_hindsight(
            replay.game,
            replay.ratings[:stop],
            replay.offset.predictions[:stop],
            progress=create_subtask_progress(
                progress, "Certifying regret at checkpoints", index / len(stops), 1 / len(stops)
            ),
            start=previous_fit,
        )
        previous_fit = hindsight.fit
        yield compute_stretch_regret(replay, "prefix", 0, stop, [hindsight])
