"""The Changing tastes page."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.colors import get_forecaster_color

from ..computations.tastes import BLEND_LABEL, FIXED_SHARE_LABEL, NO_SHARE_LABEL, TastesResult
from ..markup import build_heading, build_series_label
from .blocks import Axes, Json, Series, build_block, build_grid, build_line_chart, build_slot
from .score_table import build_score_row, build_score_table

_COLORS = {
    FIXED_SHARE_LABEL: get_forecaster_color("tmd"),
    NO_SHARE_LABEL: get_forecaster_color(NO_SHARE_LABEL),
    BLEND_LABEL: get_forecaster_color(BLEND_LABEL),
}
_CHART_KEYS = "error", "regret", "bound", "weights"
_LAYOUT = build_grid("two", *map(build_slot, _CHART_KEYS)) + build_slot("totals", "stack")


def build_view(result: TastesResult, is_running: bool) -> Json:
    request, curves = result.request, result.curves
    create_axes = partial(
        Axes, "Ratings seen", x_range=(0, request.round_count), x_markers=request.boundaries
    )

    def create_series(values: Mapping[str, FloatArray]) -> list[Series]:
        labels = FIXED_SHARE_LABEL, NO_SHARE_LABEL
        return [
            Series(label, _COLORS[label], curves.checkpoints, values[label]) for label in labels
        ]

    regret_series = create_series(result.regret_curves)
    bound_series = Series(
        "its bound",
        _COLORS[FIXED_SHARE_LABEL],
        curves.checkpoints,
        result.bound_curve,
        None,
        "dashed",
    )
    tops = np.cumsum(list(result.weights.values()), axis=0).clip(max=1)
    weight_series = [
        Series(name, get_forecaster_color(name), curves.checkpoints, top, top - weights, "area")
        for (name, weights), top in zip(result.weights.items(), tops, strict=True)
    ]
    rows = [
        build_score_row(build_series_label(label, _COLORS[label], "points"), score)
        for label, score in result.scores.items()
    ]
    subtitle = "Regret is against the best matrix for each segment."
    if not result.is_converged:
        subtitle += " A fit did not converge, so the intervals are wider."
    view_blocks = {
        "error": build_line_chart(
            "Rolling error",
            f"RMSE over the latest {curves.window_size:,} ratings. A narrow peak is a quick "
            "recovery.",
            create_axes("RMSE"),
            create_series(curves.compute_rolling_rmse()),
        ),
        "regret": build_line_chart(
            "Shifting regret",
            "Loss minus that of a matrix fitted to each segment.",
            create_axes("Regret"),
            regret_series,
        ),
        "bound": build_line_chart(
            "Shifting regret and its bound",
            "The bound holds against every sequence of the game's matrices with as many switches "
            "as so far. Without a share, none is proved once the comparator switches.",
            create_axes("Regret"),
            [regret_series[0], bound_series],
        ),
        "weights": build_line_chart(
            "The blend's weights",
            "Fixed share over forecasters at their defaults. The thickest band has most weight.",
            create_axes("Weight", y_includes=(0, 1)),
            weight_series,
        ),
        "totals": build_block(build_heading("Totals", subtitle), build_score_table(rows)),
    }
    return {"layout": _LAYOUT, "blocks": view_blocks}
