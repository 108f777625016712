"""Replay a stream through forecasters, and measure regret against the best matrix in hindsight."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from recsys._utils.atomic_write import PathOrFile
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.validation import require_positive
from recsys.evaluation.hindsight import Hindsight, best_in_hindsight, require_comparator
from recsys.evaluation.prequential import (
    CheckpointCallback,
    ForecasterRun,
    ForecasterRunner,
    group_by_thread,
    run_forecaster,
)
from recsys.evaluation.result import Replay
from recsys.evaluation.scheduling import TaskGroup, choose_job_count
from recsys.forecasters.base import Forecaster, Guarantee
from recsys.forecasters.offset import make_offset
from recsys.forecasters.registry import DEFAULT_FORECASTERS, ForecastersLike, resolve_specs
from recsys.game import Game
from recsys.persistence.model import Model
from recsys.persistence.model_file import load_model, save_model
from recsys.ratings.read import RatingsLike, read_ratings
from recsys.ratings.table import Ratings
from recsys.settings import Options, Rules

_RESUMED_GUARANTEE = Guarantee(
    "No regret bound is shown: the bounds cover a whole game, and a resumed run is a part of one."
)


class ReplayRunner:
    """A replay that advances its forecasters together from checkpoint to checkpoint.

    Independent forecasters and the comparator run concurrently. The results do not depend on the
    checkpoints or on `jobs`.

    Args:
        game: The rules, shape and scale.
        options: The seed and solver options.
        ratings: The rounds to play, as `game.transform_ratings` gives them.
        forecasters: The forecasters by label.
        regret: Also solve for the best matrix in hindsight.
        jobs: The maximum number of threads. Default: one for each core.
        offset: The game's offset, if it has learned earlier rounds.

    Attributes:
        runners: Each forecaster's runner, by label.
        offset_run: The offset's predictions for all rounds.

    Raises:
        InputError: `regret` is true and the game exceeds the comparator's limits.
    """

    def __init__(
        self,
        game: Game,
        options: Options,
        ratings: Ratings,
        forecasters: Mapping[str, Forecaster],
        *,
        regret: bool = True,
        jobs: int | None = None,
        offset: Forecaster | None = None,
    ) -> None:
        if regret:
            require_comparator(game)
        self.game, self.options, self.ratings = game, options, ratings
        self.runners = {
            label: ForecasterRunner(label, forecaster, ratings)
            for label, forecaster in forecasters.items()
        }
        self.offset_run = run_forecaster("offset", offset or make_offset(game), ratings)
        self._groups = group_by_thread(forecasters)
        self._has_comparator = regret and len(ratings) > 0
        task_count = max(len(self._groups) + self._has_comparator, 1)
        self._jobs = min(choose_job_count(jobs, len(ratings)), task_count)

    @classmethod
    def from_ratings(
        cls,
        ratings: Ratings,
        forecasters: ForecastersLike = DEFAULT_FORECASTERS,
        rules: Rules | None = None,
        options: Options | None = None,
        *,
        limit: int | None = None,
        regret: bool = True,
        jobs: int | None = None,
    ) -> "ReplayRunner":
        """Validate the arguments, which are those of `replay`, and create the forecasters."""
        game, options = Game.of(ratings.select_rated(), rules), options or Options()
        played = game.transform_ratings(_apply_limit(ratings, limit).select_rated())
        specs = resolve_specs(forecasters)
        for spec in specs.values():
            spec.validate_game(game, options, len(played))
        instances = {label: spec.create_forecaster(game, options) for label, spec in specs.items()}
        return cls(game, options, played, instances, regret=regret, jobs=jobs)

    @property
    def forecasters(self) -> dict[str, Forecaster]:
        """The forecasters by label. They are idle while `run` is suspended."""
        return {label: runner.forecaster for label, runner in self.runners.items()}

    def run(
        self, checkpoints: Iterable[int] = (), progress: ProgressCallback = ignore_progress
    ) -> Generator[Replay, None, None]:
        """Yield the replay so far at each checkpoint, at the end, and then with its comparator.

        Args:
            checkpoints: Increasing round counts, consumed one at a time.
            progress: Called on the caller's thread. Raising from it stops all threads, and so
                does closing the generator.
        """
        with TaskGroup(self._jobs, progress) as tasks:
            comparators = [tasks.submit(self._solve_comparator)] if self._has_comparator else []
            for stop in _limit_checkpoints(checkpoints, len(self.ratings)):
                steps = [partial(self._advance_group, group, [stop]) for group in self._groups]
                tasks.wait([tasks.submit(step) for step in steps])
                runs = {label: runner.get_run() for label, runner in self.runners.items()}
                yield (result := self._create_result(runs, stop))
            hindsights = tasks.wait(comparators)
        if hindsights:
            yield replace(result, hindsight=hindsights[0])

    def run_to_end(
        self, checkpoints: Iterable[int] = (), progress: ProgressCallback = ignore_progress
    ) -> Replay:
        """Return the last result of `run`, discarding each forecaster as soon as it finishes.

        At full size a forecaster holds gigabytes, so this lowers the peak memory.
        """
        stops = list(_limit_checkpoints(checkpoints, len(self.ratings)))
        labels, runs = list(self.runners), {}

        def finish_group(group: Sequence[str], report: ProgressCallback) -> None:
            for label in group:
                self._advance_group([label], stops, report)
                runs[label] = self.runners.pop(label).get_run()

        with TaskGroup(self._jobs, progress) as tasks:
            comparators = [tasks.submit(self._solve_comparator)] if self._has_comparator else []
            tasks.wait([tasks.submit(partial(finish_group, group)) for group in self._groups])
            hindsights = tasks.wait(comparators)
        result = self._create_result({label: runs[label] for label in labels}, stops[-1])
        return replace(result, hindsight=hindsights[0]) if hindsights else result

    def _advance_group(
        self, group: Sequence[str], stops: Sequence[int], progress: ProgressCallback
    ) -> None:
        for label in group:
            for stop in stops:
                self.runners[label].advance(stop, progress)

    def _solve_comparator(self, progress: ProgressCallback) -> Hindsight:
        offsets = self.offset_run.predictions
        return best_in_hindsight(self.game, self.ratings, offsets, progress=progress)

    def _create_result(self, runs: dict[str, ForecasterRun], stop: int) -> Replay:
        offset = replace(self.offset_run, predictions=self.offset_run.predictions[:stop])
        return Replay(self.game, self.options, self.ratings[:stop], runs, offset, None)


def replay(
    ratings: RatingsLike,
    forecasters: ForecastersLike = DEFAULT_FORECASTERS,
    rules: Rules | None = None,
    options: Options | None = None,
    *,
    limit: int | None = None,
    regret: bool = True,
    save: PathOrFile | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
    checkpoints: Iterable[int] = (),
    at_checkpoint: CheckpointCallback | None = None,
) -> Replay:
    """Predict and then learn each rating, and measure the errors and the regret.

    Args:
        ratings: `Ratings`, or any source that `read_ratings` accepts. Events without a rating
            are saved but not played; if no event has one, the result holds top-N accuracy.
        forecasters: Names (`"tmd:step=0.3"`), classes or factories, or a mapping from labels.
        rules: The loss and the comparator class.
        options: The seed and solver options.
        limit: Stop after this many rows. The game takes its shape and scale from all rows.
        regret: Solve for the best matrix in hindsight.
        save: Write a model file, from which `resume` continues.
        jobs: The maximum number of threads. Default: one for each core.
        progress: Called with a stage's name and its completed fraction. Raising stops the work.
        checkpoints: Round counts at which the regret bounds are recorded.
        at_checkpoint: Called with each label, forecaster and predictions so far, at each
            checkpoint and at the end. Both callbacks run on the caller's thread.

    Returns:
        The predictions, scores and comparator.

    Raises:
        InputError: An argument is invalid, or a forecaster or the comparator cannot play the game.
    """
    ratings = read_ratings(ratings)
    runner = ReplayRunner.from_ratings(
        ratings, forecasters, rules, options, limit=limit, regret=regret, jobs=jobs
    )
    history, model = ratings[:limit], None
    if save is not None:
        model = Model(runner.game, runner.options, runner.forecasters, history, (len(history),))
    result = _run_and_save(runner, model, save, progress, checkpoints, at_checkpoint)
    result = replace(result, events=history)
    if len(result.ratings) or len(history) == 0:
        return result
    from recsys.evaluation.ranking_metrics import evaluate_prequential_ranking

    ranking = evaluate_prequential_ranking(history, seed=runner.options.seed, progress=progress)
    return replace(result, ranking=ranking)


def resume(
    model: Model | PathOrFile,
    ratings: RatingsLike,
    *,
    limit: int | None = None,
    regret: bool = True,
    save: PathOrFile | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Replay:
    """Continue a saved model on the ratings that it has not learned.

    Args:
        model: A model file, or the result of `load_model`, which is updated in place. It supplies
            the rules, the options and the forecasters.
        ratings: Any source that `read_ratings` accepts. It may overlap the model's history.
        limit: Use only the first `limit` rows of `ratings`.
        regret: Solve for the best matrix in hindsight on the new ratings.
        save: Write the updated model.
        jobs: The maximum number of threads. Default: one for each core.
        progress: Called with a stage's name and its completed fraction. Raising stops the work.

    Returns:
        The result on the new ratings only. It has no regret bounds.

    Raises:
        InputError: The model is invalid, or `ratings` conflicts with its scale or history.
    """
    from recsys.persistence.continuation import extend_history

    model = model if isinstance(model, Model) else load_model(model, progress=progress)
    offered, learned_count = _apply_limit(read_ratings(ratings), limit), len(model.history)
    history = extend_history(model, offered)
    learned, played = (
        model.game.transform_ratings(events.select_rated())
        for events in (history[:learned_count], history[learned_count:])
    )
    user_count, item_count = map(max, model.game.shape, history.extent)
    game = replace(model.game, shape=(user_count, item_count))
    for forecaster in model.forecasters.values():
        (forecaster.spec or forecaster).validate_game(game, model.options, len(played))
    offset = make_offset(model.game)
    offset.observe(learned)
    runner = ReplayRunner(
        game, model.options, played, model.forecasters, regret=regret, jobs=jobs, offset=offset
    )
    file_ends = tuple(sorted({*model.file_ends, learned_count, len(history)}))
    updated = replace(model, history=history, file_ends=file_ends)
    result = _run_and_save(runner, updated, save, progress)
    runs = {label: _remove_bounds(run) for label, run in result.runs.items()}
    events = history[learned_count:]
    skipped_count = len(offered) - len(events)
    return replace(result, runs=runs, skipped=skipped_count, events=events)


def _run_and_save(
    runner: ReplayRunner,
    model: Model | None,
    save: PathOrFile | None,
    progress: ProgressCallback,
    checkpoints: Iterable[int] = (),
    at_checkpoint: CheckpointCallback | None = None,
) -> Replay:
    """Run to the end. The model is saved as soon as the forecasters finish."""
    stops = sorted(set(checkpoints))
    if save is None and at_checkpoint is None:
        return runner.run_to_end(stops, progress)
    with closing(runner.run(stops, progress)) as results:
        for result in results:
            if result.hindsight:
                break
            if at_checkpoint:
                for label, forecaster in runner.forecasters.items():
                    at_checkpoint(label, forecaster, result.runs[label].predictions)
            if model and save is not None and len(result.ratings) == len(runner.ratings):
                save_model(model, save, progress=progress)
    return result


def _apply_limit(ratings: Ratings, limit: int | None) -> Ratings:
    if limit is not None:
        require_positive("limit", limit)
    return ratings[:limit]


def _limit_checkpoints(checkpoints: Iterable[int], round_count: int) -> Iterator[int]:
    """Yield the increasing checkpoints below `round_count`, then `round_count`."""
    previous = -1
    for checkpoint in checkpoints:
        if checkpoint >= round_count:
            break
        if checkpoint > previous:
            yield (previous := int(checkpoint))
    yield round_count


def _remove_bounds(run: ForecasterRun) -> ForecasterRun:
    has_bounds = run.guarantee != Guarantee(run.guarantee.note)
    return replace(run, guarantee=_RESUMED_GUARANTEE, guarantees={}) if has_bounds else run
