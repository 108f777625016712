"""Results as lines of text and tables, which the terminal prints and a notebook renders."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from recsys._utils.formatting import (
    format_deviation,
    format_error,
    format_interval,
    format_number,
)
from recsys.evaluation.provenance import compute_data_hash, format_provenance
from recsys.evaluation.result import Replay, Score
from recsys.evaluation.stretches import StretchRegret
from recsys.evaluation.tables import Table
from recsys.ratings.table import Ratings
from recsys.settings import Rules

if TYPE_CHECKING:
    from recsys.batch.result import BatchFit
    from recsys.evaluation.holdout_result import Evaluation
    from recsys.evaluation.ranking_metrics import RankingMetrics

Report = list[str | Table]

_BOUND_HEADINGS = {"expected_bound": "expected-regret bound", "bound": "regret bound"}
_RATING_HEADINGS = {"rmse": "RMSE", "mae": "MAE", "gain": "gain", "learning_rmse": "RMSE, learning"}
_COMPARATOR_NAMES = {
    "prefix": "the best matrix so far",
    "shifting": "the best matrix for each segment",
    "interval": "the best matrix for the window",
}


def describe_replay(result: Replay, stretches: Sequence[StretchRegret] = ()) -> Report:
    """Return the report of `recsys replay`."""
    game, hindsight = result.game, result.hindsight
    report: Report = [*describe_data(result.events or result.ratings)]
    if len(result.ratings) or not result.unrated_count:
        trace_bound = format_number(game.trace_bound)
        report.append(f"Game: {format_rules(game)}, trace norm ≤ {trace_bound}")
    if len(result.ratings):
        scores = result.scores
        report.append(_create_score_table(result, scores))
        if hindsight:
            report.append(
                "Best matrix in hindsight: loss "
                f"{format_interval(hindsight.lower_bound, hindsight.loss)}"
                f"{'' if hindsight.converged else ', not converged'} "
                f"({hindsight.method}; {hindsight.seconds:.2f} s)"
            )
        for label, score in scores.items():
            report.append(f"{label}: {score.method}. {score.guarantee}")
            report += [f"  {sentence}" for sentence in explain_bounds(score)]
    if stretches:
        report.append(_create_stretch_table(stretches))
    if result.ranking:
        report.append(create_ranking_table("prequential top-10", result.ranking))
    return [*report, format_provenance(result.provenance["data_hash"])]


def describe_evaluation(evaluation: "Evaluation") -> Report:
    """Return the report of `recsys evaluate`."""
    report: Report = [*describe_data(evaluation.ratings), _describe_split(evaluation)]
    if rating := evaluation.rating:
        report += [
            _describe_game(evaluation),
            _create_rating_table(evaluation),
            "RMSE, MAE: frozen after training. Forecasters are told each test row's time, if any.",
            "Gain: the RMSE of that side's offset alone, minus the model's.",
            "Learning: each test rating is learned after it is predicted.",
        ]
        report += [
            f"{model}: {score.method}"
            for model, score in rating.items()
            if score.gain is not None and score.learning_rmse is not None
        ]
        report += dict.fromkeys(map(_describe_batch_fit, evaluation.batch_fits))
    title = f"top-{evaluation.list_length}"
    if evaluation.ranking:
        report.append(create_ranking_table(f"held-out {title}", evaluation.ranking, evaluation))
        if evaluation.split["interleaved"]:
            report.append(
                "These test rows are not the users' next events, so the recommender learned the "
                "training rows shuffled and without times."
            )
    elif evaluation.prequential_ranking:
        report.append("No held-out list was scored: no test event is relevant and new to its user.")
    if evaluation.prequential_ranking:
        report.append(create_ranking_table(f"prequential {title}", evaluation.prequential_ranking))
    data_hashes = [compute_data_hash(evaluation.ratings), evaluation.split.get("test_hash")]
    return [*report, format_provenance(*filter(None, data_hashes))]


def describe_data(ratings: Ratings) -> list[str]:
    """Return a report's heading: the size and scale of `ratings`, and any assumed column roles."""
    unrated_count = ratings.count_events()
    rated_count = len(ratings) - unrated_count
    parts = [
        f"{rated_count:,} ratings" if rated_count or not unrated_count else "",
        f"{unrated_count:,} events without a rating" if unrated_count else "",
        f"{ratings.shape[0]:,} users, {ratings.shape[1]:,} items",
        f"scale {ratings.scale}" if rated_count else "",
    ]
    roles = ratings.source.assumed_roles
    heading = f"{ratings.name}: {', '.join(filter(None, parts))}"
    return [heading, f"Columns assumed: {roles}"] if roles else [heading]


def format_rules(rules: Rules, *, include_radius: bool = True) -> str:
    """Format rules as in "absolute loss, radius 0.5, offset biases, box"."""
    flags = [name for name in ("box", "binary", "transductive") if getattr(rules, name)]
    radius = [f"radius {rules.radius:g}"] if include_radius and rules.radius else []
    return ", ".join([f"{rules.loss} loss", *radius, f"offset {rules.offset}", *flags])


def explain_bounds(score: Score) -> list[str]:
    """Return sentences that relate the bounds of `score` to its measured regret."""
    sentences = []
    if score.bound and score.regret:
        regret, bound = score.regret[1], f"the worst-case bound of {format_number(score.bound)}"
        if regret <= 0:
            sentences.append(f"The measured regret is at most 0, against {bound}.")
        else:
            sentences.append(
                f"The measured regret is at most {regret / score.bound:.1%} of {bound}."
            )
    if score.reference_bound is not None:
        sentences.append(
            "For comparison, Theorem 5's figure for the paper's form of R² is "
            f"{format_number(score.reference_bound)}; it is not proved for this run."
        )
    return sentences


def create_ranking_table(
    title: str, metrics: Mapping[str, "RankingMetrics"], evaluation: "Evaluation | None" = None
) -> Table:
    """Return top-N metrics by model, with the standard deviation over the folds of `evaluation`."""
    return Table.from_records(
        {
            title: model,
            "nDCG": f"{value.ndcg:.4f}" + _format_fold_deviation(evaluation, model, "ndcg", 1.0),
            "recall": f"{value.recall:.4f}"
            + _format_fold_deviation(evaluation, model, "recall", 1.0),
            "coverage": f"{value.coverage:.1%}",
            "lists": f"{value.list_count:,}",
        }
        for model, value in metrics.items()
    )


def _format_fold_deviation(
    evaluation: "Evaluation | None", model: str, metric: str, reference: float
) -> str:
    deviation = evaluation.compute_standard_deviation(model, metric) if evaluation else None
    return format_deviation(deviation, reference)


def _describe_split(evaluation: "Evaluation") -> str:
    split, folds = evaluation.split, evaluation.folds
    kind = f"test file {split['test']}" if split["kind"] == "given" else split["kind"]
    seed = f", seed {split['seed']}" if split["kind"] == "random" else ""
    size = (
        f"{evaluation.training_count:,} training and"
        if len(folds) == 1
        else f"mean ± standard deviation over {len(folds)} folds,"
    )
    return (
        f"Split: {kind}{seed}; {size} {evaluation.test_count:,} test rows "
        f"({sum(fold.unknown_user_count for fold in folds):,} with an unknown user, "
        f"{sum(fold.unknown_item_count for fold in folds):,} with an unknown item)"
    )


def _describe_game(evaluation: "Evaluation") -> str:
    rules = format_rules(evaluation.folds[0].game, include_radius=False)
    # The default radius follows each fold's training size.
    radii = " / ".join(dict.fromkeys(f"{fold.game.radius:.4g}" for fold in evaluation.folds))
    shared = "; the batch fit shares this offset" if evaluation.shared_offset else ""
    return f"Forecasters' game: {rules}, radius {radii}{shared}"


def _describe_batch_fit(fit: "BatchFit") -> str:
    form = f"penalty {fit.penalty:.4g}" if fit.penalty else f"radius {fit.game.radius:g}"
    details = [
        f"{fit.game.loss} loss",
        form + (", which does not bind" if fit.radius_binds is False else ""),
        "weighted trace norm" if fit.weighted else "",
        f"matrix scaled by {fit.gain:.4g}" if fit.gain != 1 else "",
        "chosen by validation" if fit.trials else "",
    ]
    status = "" if fit.converged else ", not converged"
    certificate = f"rank {fit.rank}, gap {fit.gap:.2%}{status}"
    return f"batch: {', '.join(filter(None, details))}; {certificate} ({fit.method})"


def _create_rating_table(evaluation: "Evaluation") -> Table:
    records = []
    for model, score in evaluation.rating.items():
        record = {"model": model}
        for metric, heading in _RATING_HEADINGS.items():
            value = getattr(score, metric)
            record[heading] = "" if value is None else format_error(value, score.rmse)
            record[heading] += _format_fold_deviation(evaluation, model, metric, score.rmse)
        records.append(record | {"seconds": f"{score.seconds:.2f}" if score.seconds else ""})
    return Table.from_records(records)


def _create_score_table(result: Replay, scores: Mapping[str, Score]) -> Table:
    scores, offset = dict(scores), result.game.offset
    if offset not in scores:
        offset_name = "middle of the scale" if offset == "none" else offset
        scores[f"{offset_name} (offset alone)"] = result.compute_score(result.offset)
    return Table.from_records(_format_score(label, score) for label, score in scores.items())


def _format_score(label: str, score: Score) -> dict[str, str]:
    cells = {
        "forecaster": label,
        "RMSE": format_error(score.rmse or 0.0),
        "MAE": format_error(score.mae or 0.0),
        "loss": format_number(score.loss),
        "regret": format_interval(*score.regret) if score.regret else "",
    }
    for key, heading in _BOUND_HEADINGS.items():
        bound, suffix = getattr(score, key), " (vacuous)" if key in score.vacuous else ""
        cells[heading] = "" if bound is None else format_number(bound) + suffix
    return cells | {"seconds": f"{score.seconds:.2f}"}


def _create_stretch_table(stretches: Sequence[StretchRegret]) -> Table:
    records = []
    for stretch in stretches:
        suffix = "" if stretch.converged else " (not converged)"
        record = {
            "regret against": _COMPARATOR_NAMES[stretch.kind] + suffix,
            "ratings": f"{stretch.first:,} to {stretch.last:,}",
        }
        for label, regret in stretch.regret.items():
            bound = stretch.bound.get(label)
            record[label] = format_interval(*regret)
            record[f"{label} bound"] = "" if bound is None else format_number(bound)
        records.append(record)
    return Table.from_records(records)
