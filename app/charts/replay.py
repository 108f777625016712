"""The Replay page: its view of the whole stream, and its frame for one round."""

from collections.abc import Mapping

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.colors import get_forecaster_color
from recsys._utils.formatting import format_number
from recsys.evaluation.curves import compute_rolling_rmse, compute_window_size
from recsys.evaluation.reports import explain_bounds
from recsys.forecasters.base import Guarantee

from ..commands import format_command
from ..computations.replay import CLOSED_FORM_SPEC, ReplayResult
from ..markup import (
    Html,
    build_caption,
    build_command,
    build_element,
    build_heading,
    build_notice,
    build_series_label,
    build_tile,
)
from . import blocks
from .blocks import Axes, ColorScale, Json, Series, build_block, build_grid, build_slot
from .score_table import build_hindsight_row, build_score_row, build_score_table

_FINAL_REGRET_TITLE = "Regret against the final matrix"
_CERTIFIED_REGRET_TITLE = "Regret against the best matrix so far"
_BOUND_TITLE = "Regret and its bound"
_COMPARATOR_TITLE = "Best matrix in hindsight"

_LAYOUT = (
    build_slot("playouts")
    + build_slot("playhead")
    + build_slot("tiles")
    + build_grid("three", *map(build_slot, ("error", "certified", "bound")))
    + build_grid(
        "three heatmaps",
        build_slot("revealed"),
        blocks.build_stack(build_slot("predicted"), build_slot("heatmap-choice")),
        build_slot("comparator"),
    )
    + build_grid(
        "three",
        build_slot("regret"),
        build_element(
            "div", build_slot("guarantees"), build_slot("current-bounds"), class_="wide prose"
        ),
    )
    + build_slot("leaderboard", "stack")
    + build_slot("export", "stack")
)


def build_view(result: ReplayResult, is_running: bool) -> Json:
    pending_text = "Not computed."
    if is_running:
        pending_text = "Solving…" if result.replay else "Solved when the replay has finished."
    heatmap_choices = {label: _get_name(label) for label in result.labels}
    view_blocks = {
        "playouts": _explain_playouts(result),
        "error": _build_error_chart(result),
        "certified": _build_certified_regret_chart(result, pending_text),
        "bound": _build_bound_chart(result),
        "regret": _build_final_regret_chart(result, pending_text),
        "heatmap-choice": build_block(
            blocks.build_choice_buttons("heatmap", "Show", heatmap_choices)
            if len(heatmap_choices) > 1
            else ""
        ),
        "comparator": _build_comparator_heatmap(result, pending_text),
        "guarantees": _explain_guarantees(result),
        "leaderboard": _build_leaderboard(result),
        "export": _build_export(result),
    }
    dataset = result.request.dataset
    playhead = {
        "streamId": hash((dataset.source, dataset.options, dataset.limit)),
        "roundCount": len(result.ratings),
        "computedCount": max(track.round_count for track in result.tracks.values()),
    }
    return {"layout": _LAYOUT, "blocks": view_blocks, "playhead": playhead}


def build_frame(result: ReplayResult, round_number: int, parameters: Mapping[str, str]) -> Json:
    """Return the blocks that depend on the round. The parameter `heatmap` names a forecaster."""
    round_number = min(round_number, len(result.ratings))
    label = parameters.get("heatmap", "")
    if label not in result.labels:
        label = next(label for label in result.labels if label in result.tracks)
    user_count, item_count = result.submatrix.shape
    scope = "all" if result.submatrix.shape == result.game.shape else "the most active"
    caption = f"So far, among {scope} {user_count} users and {item_count} items. Blank is unrated."
    revealed = result.submatrix.select_latest_values(result.ratings.values, round_number)
    frame_blocks = {
        "tiles": _build_round_tiles(result, round_number),
        "revealed": _build_heatmap(result, "Revealed ratings", caption, revealed, round_number),
        "predicted": _build_prediction_heatmap(result, label, round_number),
        "current-bounds": _describe_current_bounds(result, round_number),
    }
    return {"blocks": frame_blocks, "selection": {"heatmap": label}}


def _get_name(label: str) -> str:
    return "r2, closed form" if label == CLOSED_FORM_SPEC else label


def _build_label(label: str) -> Html:
    return build_series_label(_get_name(label), get_forecaster_color(label), "points")


def _create_axes(result: ReplayResult, y_title: str, includes_zero: bool = True) -> Axes:
    x_range, y_includes = (0, len(result.ratings)), [0] if includes_zero else []
    return Axes("Ratings seen", y_title, x_range, y_includes, has_cursor=True)


def _build_round_tiles(result: ReplayResult, round_number: int) -> Json:
    tiles = [blocks.build_query_tile(result.ratings, round_number)]
    for label in result.labels:
        track = result.tracks.get(label)
        if track is None or track.round_count < round_number:
            tiles.append(build_tile(_build_label(label), "…", "not computed yet"))
            continue
        prediction = track.curves.result.runs[label].predictions[round_number - 1]
        loss = format_number(track.curves.compute_prefix_loss(label, round_number))
        text = blocks.format_prediction(prediction, result.game.scale)
        tiles.append(build_tile(_build_label(label), text, f"loss so far {loss}"))
    rating = blocks.format_rating(result.ratings.values[round_number - 1])
    return blocks.build_tiles(*tiles, build_tile("True rating", rating, "then learned", "outcome"))


def _build_error_chart(result: ReplayResult) -> Json:
    series = [
        Series(
            _get_name(label),
            get_forecaster_color(label),
            result.checkpoints,
            compute_rolling_rmse(result.checkpoints, track.curves.squared_errors[label]),
        )
        for label in result.labels
        if (track := result.tracks.get(label))
    ]
    window_size = compute_window_size(result.checkpoints)
    caption = f"RMSE over the latest {window_size:,} ratings. Faint lines lie after the cursor."
    axes = _create_axes(result, "RMSE", includes_zero=False)
    return blocks.build_line_chart("Rolling error", caption, axes, series)


def _build_final_regret_chart(result: ReplayResult, pending_text: str) -> Json:
    if result.comparator is None:
        return blocks.build_placeholder(_FINAL_REGRET_TITLE, pending_text)
    curves = result.comparator.regret_curves
    series = [
        Series(_get_name(label), get_forecaster_color(label), result.checkpoints, curves[label])
        for label in result.labels
    ]
    caption = "Loss minus that of one matrix fitted to the whole stream. Flat means keeping up."
    axes = _create_axes(result, "Regret")
    return blocks.build_line_chart(_FINAL_REGRET_TITLE, caption, axes, series)


def _create_regret_series(result: ReplayResult, label: str, name: str) -> Series:
    low, high = zip(*(prefix.regret[label] for prefix in result.prefixes), strict=True)
    rounds = [prefix.last for prefix in result.prefixes]
    return Series(name, get_forecaster_color(label), rounds, high, low, point_radius=3)


def _build_certified_regret_chart(result: ReplayResult, pending_text: str) -> Json:
    if not result.prefixes:
        return blocks.build_placeholder(_CERTIFIED_REGRET_TITLE, pending_text)
    series = [_create_regret_series(result, label, _get_name(label)) for label in result.labels]
    caption = "The matrix is refitted at each marker, and regret is certified only there."
    if not all(prefix.converged for prefix in result.prefixes):
        caption += " A fit that did not converge widens its interval."
    axes = _create_axes(result, "Regret")
    return blocks.build_line_chart(_CERTIFIED_REGRET_TITLE, caption, axes, series)


def _get_guarantees(result: ReplayResult) -> dict[str, Mapping[int, Guarantee]]:
    """Return each forecaster's guarantees by round count, at the checkpoints that it passed."""
    return {
        label: track.curves.result.runs[label].guarantees
        for label in result.labels
        if (track := result.tracks.get(label))
    }


def _build_bound_chart(result: ReplayResult) -> Json:
    scale, round_count = result.game.scale, len(result.ratings)
    max_regret = round_count * result.game.losses(np.array(scale.low), np.array(scale.high))
    series: list[Series] = []
    reference_bound = None
    for label, guarantees in _get_guarantees(result).items():
        name, latest = _get_name(label), guarantees[max(guarantees)]
        reference_bound = reference_bound or latest.reference_bound
        label_series: list[Series] = []
        for key, suffix in (("bound", "bound"), ("expected_bound", "expected-regret bound")):
            bounds = {
                count: bound
                for count, guarantee in guarantees.items()
                if (bound := getattr(guarantee, key)) is not None
            }
            if bounds and bounds[max(bounds)] <= max_regret and not label_series:
                color, points = get_forecaster_color(label), (list(bounds), list(bounds.values()))
                label_series.append(Series(f"{name} {suffix}", color, *points, style="dashed"))
        if label_series and result.prefixes:
            label_series.append(_create_regret_series(result, label, f"{name} regret"))
        series += label_series
    if not series:
        reason = "No forecaster so far has a proved bound below the largest possible regret."
        return blocks.build_placeholder(_BOUND_TITLE, reason)
    caption = "Dashed: a worst-case bound, on the terms that the leaderboard states."
    if reference_bound is not None:
        points = [0, round_count], [reference_bound] * 2
        name = "Theorem 5, paper's form (not proved here)"
        series.append(Series(name, blocks.NEUTRAL_COLOR, *points, style="dotted"))
    return blocks.build_line_chart(_BOUND_TITLE, caption, _create_axes(result, "Regret"), series)


def _explain_guarantees(result: ReplayResult) -> Json:
    paragraphs = [
        build_element(
            "p",
            "Regret is a forecaster's total loss minus that of the best matrix in hindsight, "
            "which is fitted after seeing the ratings, within the trace-norm radius.",
        )
    ]
    for label, score in result.scores.items():
        if sentences := explain_bounds(score):
            if "bound" in score.vacuous:
                sentences.insert(1, "That bound is vacuous: no regret can be as large.")
            name = build_element("b", f"{_get_name(label)}. ")
            paragraphs.append(build_element("p", name, " ".join(sentences)))
    return build_block(build_element("h3", "What the bounds say"), *paragraphs)


def _describe_current_bounds(result: ReplayResult, round_number: int) -> Json:
    sentences = []
    for label, guarantees in _get_guarantees(result).items():
        count = max((count for count in guarantees if count <= round_number), default=0)
        if count and (bound := guarantees[count].bound) is not None:
            sentences.append(
                f"After {count:,} ratings, the bound of {_get_name(label)} is "
                f"{format_number(bound)}."
            )
    text = " ".join(sentences)
    return build_block(text and build_element("p", build_element("b", "At the cursor. "), text))


def _explain_playouts(result: ReplayResult) -> Json:
    if CLOSED_FORM_SPEC not in result.labels:
        return build_block()
    count = result.request.options.playouts
    return build_block(
        build_notice(
            f"Each prediction averages only {count} random playout{'s' * (count > 1)}, so it is "
            "noisy. A small slice has little to learn, and that noise can cost more than learning "
            "gains: the forecaster can lose to a constant guess (“offset alone” with Offset "
            "“none”). More playouts reduce the noise. The closed form, shown beside it, averages "
            "over all playouts of a penalised fit exactly, and so has none."
        )
    )


def _build_heatmap(
    result: ReplayResult, title: str, caption: str, matrix: FloatArray, round_number: int = 0
) -> Json:
    """Outline the cell of the round `round_number`, if that is in the submatrix."""
    submatrix, ratings, scale = result.submatrix, result.ratings, result.game.scale
    rows, columns = result.comparator.order if result.comparator else map(np.arange, matrix.shape)
    users, items = submatrix.users[rows].tolist(), submatrix.items[columns].tolist()
    user, item = ratings.users[round_number - 1], ratings.items[round_number - 1]
    has_highlight = round_number and user in users and item in items
    return blocks.build_heatmap(
        title,
        caption,
        matrix[np.ix_(rows, columns)],
        ColorScale("Rating", scale.low, scale.high),
        [ratings.user_ids[user] for user in users],
        [ratings.get_title(item) for item in items],
        (users.index(user), items.index(item)) if has_highlight else None,
    )


def _build_prediction_heatmap(result: ReplayResult, label: str, round_number: int) -> Json:
    title, track = f"Predictions of {_get_name(label)}", result.tracks.get(label)
    if track is None:
        return blocks.build_placeholder(title, "Not computed yet.")
    if track.snapshots:
        passed_count = int(np.searchsorted(result.checkpoints, round_number, side="right"))
        index = min(passed_count, len(track.snapshots) - 1)
        matrix, count = track.snapshots[index], result.checkpoints[index - 1] if index else 0
        caption = f"What it would predict for each of those cells after {count:,} ratings."
    else:
        predictions = track.curves.result.runs[label].predictions
        matrix = result.submatrix.select_latest_values(predictions, round_number)
        caption = "What it predicted when each cell was rated. Other cells would need playouts."
    return _build_heatmap(result, title, caption, matrix, round_number)


def _build_comparator_heatmap(result: ReplayResult, pending_text: str) -> Json:
    if result.comparator is None or not (result.replay and result.replay.hindsight):
        return blocks.build_placeholder(_COMPARATOR_TITLE, pending_text)
    caption = "The final offset plus the matrix that is fitted to all of the ratings."
    if not result.replay.hindsight.converged:
        caption += " The fit did not converge."
    return _build_heatmap(result, _COMPARATOR_TITLE, caption, result.comparator.matrix)


def _build_leaderboard(result: ReplayResult) -> Json:
    if result.replay is None or result.offset_score is None:
        return build_block()
    scores = [(_build_label(label), score) for label, score in result.scores.items()]
    scores.append((Html("offset alone"), result.offset_score))
    rows = [build_score_row(*entry) for entry in sorted(scores, key=lambda entry: entry[1].loss)]
    if result.replay.hindsight:
        rows.append(build_hindsight_row(result.replay.hindsight))
    subtitle = f"After all {len(result.ratings):,} ratings, lowest loss first."
    return build_block(build_heading("Leaderboard", subtitle), build_score_table(rows))


def _build_export(result: ReplayResult) -> Json:
    if result.replay is None:
        return build_block()
    request = result.request
    return build_block(
        build_heading("Reproduce it"),
        build_caption("This command prints every row of the leaderboard. Only the seconds differ."),
        build_command(
            format_command("replay", request.dataset, result.scores, request.rules, request.options)
        ),
        blocks.build_download_buttons(request.dataset, ["predictions.csv"]),
    )
