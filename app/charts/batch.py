"""The Batch comparison page: errors against the radius, the fits' spectra and the table."""

from collections.abc import Callable
from dataclasses import replace

from recsys._utils.colors import get_forecaster_color
from recsys._utils.formatting import format_error
from recsys.evaluation.holdout_result import BATCH, BATCH_OFFSET, ONLINE_OFFSET, RatingScore

from ..computations.batch import BatchResult
from ..markup import build_caption, build_command, build_heading, build_series_label, build_table
from . import blocks
from .blocks import Axes, Json, Series, build_block, build_grid, build_line_chart, build_slot

_MAX_SINGULAR_VALUES = 40
# One for each radius, in order: purple to yellow, visible in both themes.
_RADIUS_COLORS = (
    *("#7E2FC4", "#9527B3", "#A92A9F", "#B83289", "#CC4778", "#DB5C68"),
    *("#E97158", "#F48849", "#FBA238", "#FEBD2A", "#E6C922", "#C9CE21"),
)
_NUMERIC_COLUMNS = "Radius", "Training RMSE", "Test RMSE", "Test MAE", "Gain", "Rank", "Gap"
_CHART_KEYS = "training", "test", "rank", "spectrum"
_LAYOUT = (
    build_grid("two", *map(build_slot, _CHART_KEYS))
    + build_slot("comparison", "stack")
    + build_slot("export", "stack")
)


def build_view(result: BatchResult, is_running: bool) -> Json:
    request, radius_results = result.request, result.radius_results
    x_range = request.radii[0] / 1.15, request.radii[-1] * 1.15
    axes = Axes("Radius", "RMSE", x_range, (), request.radii, is_log_x=True)
    ranks = [len(each.singular_values) for each in radius_results]
    learning_text = (
        "The online forecasters learn each after predicting it."
        if request.keeps_learning
        else "No method learns them."
    )
    best_radius = min(radius_results, key=lambda each: each.scores[BATCH].rmse).radius
    view_blocks = {
        "training": build_line_chart(
            "Training error",
            f"On {result.training_count:,} ratings. The batch fit has seen them all; the online "
            "forecasters predicted each before learning it.",
            axes,
            _create_error_series(result, axes, lambda score: score.training_rmse),
        ),
        "test": build_line_chart(
            "Test error",
            f"On {result.test_count:,} held-out ratings. {learning_text} Broken lines do not "
            "depend on the radius.",
            axes,
            _create_error_series(result, axes, lambda score: _get_test_errors(result, score)[0]),
        ),
        "rank": build_line_chart(
            "Rank",
            "The rank of the batch fit, as solved to its tolerance.",
            replace(axes, y_title="Rank", y_includes=(0,), has_integer_y=True),
            [Series(BATCH, _get_color(BATCH), request.radii, ranks, point_radius=3.5)],
        ),
        "spectrum": _build_spectrum_chart(result),
        "comparison": _build_comparison_table(result),
        "export": build_block(
            build_heading("Reproduce it"),
            build_caption(
                f"This command prints the rows of radius {best_radius:g} and the rows without a "
                "radius. Give it another radius for that radius's rows."
            ),
            build_command(request.format_command(best_radius)),
            blocks.build_download_buttons(request.dataset),
        ),
    }
    return {"layout": _LAYOUT, "blocks": view_blocks}


def _get_color(label: str) -> str:
    return get_forecaster_color("biases" if label == ONLINE_OFFSET else label)


def _get_test_errors(result: BatchResult, score: RatingScore) -> tuple[float, float]:
    """Return the RMSE and MAE on the test ratings, frozen or learning as requested."""
    rmse, mae = score.learning_rmse, score.learning_mae
    if result.request.keeps_learning and rmse is not None and mae is not None:
        return rmse, mae
    return score.rmse, score.mae


def _create_error_series(
    result: BatchResult, axes: Axes, get_error: Callable[[RatingScore], float]
) -> list[Series]:
    """The constant lines come first, so that no curve hides them."""
    series = [
        Series(
            label,
            _get_color(label),
            axes.x_range,
            [get_error(score)] * 2,
            style="dotted" if label in (BATCH_OFFSET, ONLINE_OFFSET) else "dashed",
        )
        for label, score in result.fixed_scores.items()
    ]
    for label in result.radius_results[0].scores:
        errors = [get_error(each.scores[label]) for each in result.radius_results]
        series.append(
            Series(label, _get_color(label), result.request.radii, errors, point_radius=3)
        )
    return series


def _build_spectrum_chart(result: BatchResult) -> Json:
    series, last_index = [], max(len(result.request.radii) - 1, 1)
    for index, each in enumerate(result.radius_results):
        color = _RADIUS_COLORS[index * (len(_RADIUS_COLORS) - 1) // last_index]
        indices, values = range(1, _MAX_SINGULAR_VALUES + 1), each.singular_values
        label = f"radius {each.radius:g}" if index == 0 else f"{each.radius:g}"
        series.append(Series(label, color, indices, values[:_MAX_SINGULAR_VALUES], point_radius=2))
    max_rank = max(len(each.singular_values) for each in result.radius_results)
    axes = Axes("Index", "Singular value", (0, min(max_rank, _MAX_SINGULAR_VALUES) + 1))
    caption = f"The largest {_MAX_SINGULAR_VALUES} or fewer of each batch fit."
    return build_line_chart("Singular values", caption, axes, series)


def _build_comparison_table(result: BatchResult) -> Json:
    def build_row(label: str, score: RatingScore) -> dict[str, str]:
        rmse, mae = _get_test_errors(result, score)
        row = {
            "Method": build_series_label(label, _get_color(label), "points"),
            "Training RMSE": format_error(score.training_rmse),
            "Test RMSE": format_error(rmse),
            "Test MAE": format_error(mae),
        }
        if score.gain is not None:
            offset_label = BATCH_OFFSET if label == BATCH else ONLINE_OFFSET
            offset_rmse = _get_test_errors(result, result.fixed_scores[offset_label])[0]
            row["Gain"] = format_error(offset_rmse - rmse, rmse)
        return row

    rows = [build_row(label, score) for label, score in result.fixed_scores.items()]
    for label in result.radius_results[0].scores:
        for each in result.radius_results:
            rows.append(build_row(label, each.scores[label]) | {"Radius": f"{each.radius:g}"})
            if label == BATCH:
                notes = ["radius does not bind"] * (each.radius_binds is False)
                notes += ["not converged"] * (not each.is_converged)
                rows[-1] |= {"Rank": str(len(each.singular_values)), "Gap": f"{each.gap:.2%}"}
                rows[-1] |= {"Note": "; ".join(notes)} if notes else {}
    scores = result.radius_results[-1].scores | result.fixed_scores
    methods = "; ".join(f"{label}: {score.method}" for label, score in scores.items())
    return build_block(
        build_heading("All rows", "Gain is the test RMSE of that side's offset minus the row's."),
        build_table(rows, ("Method", *_NUMERIC_COLUMNS, "Note"), _NUMERIC_COLUMNS),
        build_caption(
            "The gap bounds how far a batch fit's loss is above the optimum. Where the radius does "
            "not bind, the fit is the one of least trace norm, and a larger radius changes "
            f"nothing. No regret bound applies to test error. Methods: {methods}."
        ),
    )
