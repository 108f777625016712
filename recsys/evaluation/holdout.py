"""Online forecasters, batch fits and top-N lists, scored on the same held-out ratings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from recsys._utils.option_names import format_option
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.validation import require_positive
from recsys.batch.baseline import fit_batch
from recsys.batch.offsets import infer_split
from recsys.batch.result import BatchFit
from recsys.errors import InputError
from recsys.evaluation.holdout_result import (
    BATCH,
    BATCH_OFFSET,
    ONLINE_OFFSET,
    Evaluation,
    FoldResult,
    RatingScore,
)
from recsys.evaluation.prequential import group_by_thread, run_forecaster
from recsys.evaluation.provenance import compute_data_hash
from recsys.evaluation.ranking_metrics import (
    RankingMetrics,
    evaluate_prequential_ranking,
    evaluate_ranking,
    find_relevant_events,
)
from recsys.evaluation.scheduling import TaskGroup, choose_job_count
from recsys.forecasters.base import Forecaster
from recsys.forecasters.offset import make_offset
from recsys.forecasters.registry import (
    DEFAULT_FORECASTERS,
    ForecastersLike,
    ForecasterSpec,
    resolve_specs,
)
from recsys.game import Game
from recsys.losses import compute_mae, compute_rmse
from recsys.ratings.ids import IdIndex
from recsys.ratings.read import RatingsLike, read_ratings
from recsys.ratings.slices import draw_permutation
from recsys.ratings.splits import create_fold_masks, split_ratings
from recsys.ratings.table import Ratings
from recsys.settings import Options, Rules, SplitName

DEFAULT_TEST_FRACTION = 0.2


def evaluate(
    ratings: RatingsLike,
    forecasters: ForecastersLike = DEFAULT_FORECASTERS,
    rules: Rules | None = None,
    options: Options | None = None,
    *,
    split: SplitName | None = None,
    test: "RatingsLike | None" = None,
    test_fraction: float | None = None,
    folds: int | None = None,
    batch: bool = True,
    penalty: float | None = None,
    weighted: bool | None = None,
    shared_offset: bool = False,
    ranking: bool = True,
    n: int = 10,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Train on one part of the ratings, and score predictions and lists on the other.

    Each forecaster learns the training part in one pass. It is scored frozen, as the batch fit
    is, and then while it learns each test rating after predicting it.

    Args:
        ratings: `Ratings`, or any source that `read_ratings` accepts.
        forecasters: Names (`"tmd:step=0.3"`), classes or factories, or a mapping from labels.
        rules: The loss, offset and radius. With a radius, the batch fit has that constraint and
            that loss. Without one, it is the penalised least-squares fit that validation selects.
        options: The solver options, and the seed of the split and of the models.
        split: `random` (the default), `time`, `user-time` or `last`; see `create_test_mask`.
        test: Test ratings, matched by id, instead of a split. All of `ratings` is then training.
        test_fraction: The fraction of rows to hold out. Default: 0.2.
        folds: Average over this many folds of the split; see `create_fold_masks`.
        batch: Include the batch fit.
        penalty: The batch fit's trace-norm penalty, instead of a constraint or validation.
        weighted: Whether the batch fit's trace norm is frequency-weighted; see `fit_batch`.
        shared_offset: Give the batch fit the forecasters' offset, frozen after training.
        ranking: Score top-`n` lists on the test part, and prequentially on all of `ratings`.
        n: The length of a list.
        jobs: The maximum number of threads. Default: one for each core.
        progress: Called with a stage's name and its completed fraction. Raising stops the work.

    Returns:
        The rating errors and the top-N metrics, by model.

    Raises:
        InputError: The arguments conflict, a part is empty, or a model does not support the data.
    """
    rules, options, specs = rules or Rules(), options or Options(), resolve_specs(forecasters)
    _validate_arguments(specs, rules, split, test is not None, test_fraction, folds)
    require_positive("n", n)
    ratings = read_ratings(ratings)
    parts: Iterable[tuple[Ratings, Ratings]]
    description: dict[str, Any] = {"test_fraction": None, "folds": folds or 1, "seed": options.seed}
    if test is not None:
        test = read_ratings(test)
        description |= {"kind": "given", "test": test.name, "test_hash": compute_data_hash(test)}
        test = _match_ids(test, ratings)
        parts = [(ratings, test)]
    elif folds is not None:
        description["kind"] = split = split or "random"
        parts = _iterate_folds(ratings, split, folds, options.seed)
    else:
        description["kind"] = split = split or "random"
        fraction = DEFAULT_TEST_FRACTION if test_fraction is None else test_fraction
        description["test_fraction"] = None if split == "last" else fraction
        parts = [split_ratings(ratings, split, fraction, options.seed)]
    is_interleaved = split == "random" if test is None else _is_mostly_earlier(test, ratings)
    description["interleaved"] = is_interleaved
    batch_settings = {
        "penalty": penalty,
        "weighted": weighted,
        "offset_forecaster": make_offset if shared_offset else None,
        "cold_start_split": split,
    }
    evaluate_fold = partial(
        _evaluate_fold,
        specs=specs,
        rules=rules,
        options=options,
        batch_settings=batch_settings if batch else None,
        list_length=n if ranking else None,
        ignores_test_values=split == "last",
        is_interleaved=is_interleaved,
    )

    with TaskGroup(choose_job_count(jobs, len(ratings)), progress) as tasks:
        # The longest task starts first, so that it overlaps with the folds.
        futures = []
        if ranking and find_relevant_events(ratings).any():
            futures.append(tasks.submit(partial(_rank_prequentially, ratings, n, options.seed)))
        fold_results = [evaluate_fold(training, held_out, tasks) for training, held_out in parts]
        prequential = tasks.wait(futures)[0] if futures else {}
    if not any(fold.rating or fold.ranking for fold in fold_results):
        raise InputError(
            "nothing to score: a part has no ratings, and "
            + ("no test event is relevant" if ranking else format_option("ranking", False))
        )
    return Evaluation(ratings, options, description, fold_results, prequential, n, shared_offset)


def _validate_arguments(
    specs: Mapping[str, ForecasterSpec],
    rules: Rules,
    split: SplitName | None,
    has_test: bool,
    test_fraction: float | None,
    folds: int | None,
) -> None:
    is_given = {
        "test": has_test,
        "split": split is not None,
        "test_fraction": test_fraction is not None,
        "folds": folds is not None,
    }
    for first, second in [
        *(("test", name) for name in ("split", "test_fraction", "folds")),
        ("folds", "test_fraction"),
    ]:
        if is_given[first] and is_given[second]:
            raise InputError(f"give {format_option(first)} or {format_option(second)}, not both")
    if rules.transductive:
        raise InputError(f"a held-out part cannot be scored with {format_option('transductive')}")
    if reserved := specs.keys() & {BATCH, BATCH_OFFSET, ONLINE_OFFSET}:
        raise InputError(f"the label {min(reserved)!r} is reserved for a baseline")


def _iterate_folds(
    ratings: Ratings, split: SplitName, folds: int, seed: int
) -> Iterator[tuple[Ratings, Ratings]]:
    for is_training, is_test in create_fold_masks(ratings, split, folds, seed):
        yield ratings[is_training], ratings[is_test]


def _match_ids(test: Ratings, training: Ratings) -> Ratings:
    """Return `test` with the indices and the scale of `training`. New ids get new indices."""
    user_index, item_index = IdIndex(training.user_ids), IdIndex(training.item_ids)
    users = np.fromiter(map(user_index.add, test.user_ids), np.int32)[test.users]
    items = np.fromiter(map(item_index.add, test.item_ids), np.int32)[test.items]
    return replace(
        test,
        users=users,
        items=items,
        user_ids=user_index.ids,
        item_ids=item_index.ids,
        scale=training.scale,
    )


def _is_mostly_earlier(test: Ratings, training: Ratings) -> bool:
    """Return whether most test rows of known users precede that user's last training row."""
    if test.times is None or training.times is None:
        return False
    last_times = np.full(test.shape[0], np.nan)
    np.fmax.at(last_times, training.users, training.times)
    delays = test.times - last_times[test.users]
    return bool(np.count_nonzero(delays < 0) > np.count_nonzero(delays >= 0))


def _discard_order(events: Ratings, seed: int) -> Ratings:
    """Return `events` shuffled and without times.

    From ordered events the ranker learns what a user picks next, which is the wrong target for
    test rows from any part of the user's history.
    """
    return replace(events[draw_permutation(len(events), seed)], times=None)


def _evaluate_fold(
    training: Ratings,
    test: Ratings,
    tasks: TaskGroup,
    *,
    specs: Mapping[str, ForecasterSpec],
    rules: Rules,
    options: Options,
    batch_settings: Mapping[str, Any] | None,
    list_length: int | None,
    ignores_test_values: bool,
    is_interleaved: bool,
) -> FoldResult:
    rated_parts = training.select_rated(), test.select_rated()
    game = Game.of(rated_parts[0], rules)
    forecasters: dict[str, Forecaster] = {}
    batch_tasks, ranking_tasks = [], []
    if all(map(len, rated_parts)):
        for label, spec in specs.items():
            spec.validate_game(game, options, sum(map(len, rated_parts)))
            forecasters[label] = spec.create_forecaster(game, options)
        forecasters[ONLINE_OFFSET] = make_offset(game)
        if batch_settings is not None:
            fit = partial(_score_batch_fit, *rated_parts, rules, options.seed, batch_settings)
            batch_tasks.append(tasks.submit(fit))
    if list_length is not None:
        relevant = replace(test, values=np.full(len(test), np.nan)) if ignores_test_values else test
        events = _discard_order(training, options.seed) if is_interleaved else training
        rank = partial(_score_lists, events, relevant, list_length, options.seed)
        ranking_tasks.append(tasks.submit(rank))

    played_parts = game.transform_ratings(rated_parts[0]), game.transform_ratings(rated_parts[1])
    labels, scores = list(forecasters), {}

    def score_group(group: Sequence[str], report: ProgressCallback) -> None:
        for label in group:
            scores[label] = _score_forecaster(label, forecasters.pop(label), *played_parts, report)

    tasks.wait(
        [tasks.submit(partial(score_group, group)) for group in group_by_thread(forecasters)]
    )
    rating = {label: scores[label] for label in labels}
    for label in labels[:-1]:
        rating[label] = replace(scores[label], gain=scores[ONLINE_OFFSET].rmse - scores[label].rmse)
    batch_fit = None
    if batch_tasks:
        ((batch_fit, batch_scores),) = tasks.wait(batch_tasks)
        rating |= batch_scores
    return FoldResult(
        game=game,
        training_count=len(training),
        test_count=len(test),
        unknown_user_count=int(np.count_nonzero(~np.isin(test.users, training.users))),
        unknown_item_count=int(np.count_nonzero(~np.isin(test.items, training.items))),
        rating=rating,
        ranking=tasks.wait(ranking_tasks)[0] if ranking_tasks else {},
        batch_fit=batch_fit,
    )


def _score_forecaster(
    label: str, forecaster: Forecaster, training: Ratings, test: Ratings, progress: ProgressCallback
) -> RatingScore:
    training_run = run_forecaster(label, forecaster, training, progress)
    frozen = forecaster.predict(test.users, test.items, test.times)
    learning = run_forecaster(f"{label}, test part", forecaster, test, progress).predictions
    return RatingScore(
        rmse=compute_rmse(frozen, test.values),
        mae=compute_mae(frozen, test.values),
        learning_rmse=compute_rmse(learning, test.values),
        learning_mae=compute_mae(learning, test.values),
        training_rmse=compute_rmse(training_run.predictions, training.values),
        method=training_run.method,
        seconds=training_run.seconds,
    )


def _score_batch_fit(
    training: Ratings,
    test: Ratings,
    rules: Rules,
    seed: int,
    settings: Mapping[str, Any],
    progress: ProgressCallback,
) -> tuple[BatchFit, dict[str, RatingScore]]:
    settings = dict(settings)
    settings["cold_start_split"] = settings["cold_start_split"] or infer_split(training, test)
    if rules.radius is not None and settings["penalty"] is None:
        settings |= {"radius": rules.radius, "loss": rules.loss}
    fit = fit_batch(
        training,
        offset=rules.offset,
        box=rules.box,
        binary=rules.binary,
        seed=seed,
        progress=progress,
        **settings,
    )
    score, training_score = fit.score(test), fit.score(training)
    return fit, {
        BATCH: RatingScore(
            rmse=score.rmse,
            mae=score.mae,
            training_rmse=training_score.rmse,
            gain=score.matrix_gain,
            method=fit.method,
            seconds=fit.seconds,
        ),
        BATCH_OFFSET: RatingScore(
            rmse=score.offset_rmse,
            mae=score.offset_mae,
            training_rmse=training_score.offset_rmse,
            method="the batch fit's offset alone",
        ),
    }


def _score_lists(
    training: Ratings, test: Ratings, n: int, seed: int, progress: ProgressCallback
) -> dict[str, RankingMetrics]:
    """Return the top-`n` metrics, or none if no test event is relevant and new to its user."""
    training = replace(training, user_ids=test.user_ids, item_ids=test.item_ids)
    relevant = test[find_relevant_events(test)]
    training_pairs, relevant_pairs = (part.pack_pairs() for part in (training, relevant))
    if np.isin(relevant_pairs, training_pairs).all():
        return {}
    return evaluate_ranking(training, test, n=n, seed=seed, progress=progress)


def _rank_prequentially(
    ratings: Ratings, n: int, seed: int, progress: ProgressCallback
) -> dict[str, RankingMetrics]:
    return evaluate_prequential_ranking(ratings, n=n, seed=seed, progress=progress)
