"""Plots of results. Each function draws on a matplotlib `Axes` and returns it.

Without `ax`, a function creates a pyplot figure that is one journal column wide.
"""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from recsys._utils.arrays import FloatArray
from recsys._utils.colors import assign_colors
from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.evaluation.compare.results import METRICS, Comparison, Summary
from recsys.evaluation.curves import Curves
from recsys.evaluation.holdout_result import Evaluation
from recsys.evaluation.result import Replay
from recsys.evaluation.stretches import DEFAULT_PREFIX_COUNT, prefix_regrets

COLUMN_FIGURE_SIZE = (3.4, 2.4)
"""Width and height in inches of a figure in a two-column paper."""

_FONT_SIZE = 8
# Legend sizes, in characters: the width of a column, and that of a line sample.
_COLUMN_CHARACTERS = 52
_HANDLE_CHARACTERS = 7
_MAX_INSIDE_LABELS = 5
# Line styles keep the series distinguishable in grayscale.
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>"
# The RMSE of the first rounds is large, and would set the range of the axis.
_WARM_UP_FRACTION = 0.025
_METRIC_LABELS = {"rmse": "RMSE", "mae": "MAE", "regret_high": "regret (upper end)"}


def plot_regret(
    result: Comparison | Replay,
    ax: Axes | None = None,
    *,
    file: str | None = None,
    radius: float | None = None,
    prefixes: int = DEFAULT_PREFIX_COUNT,
) -> Axes:
    """Draw each forecaster's regret against the best matrix so far.

    A marker is the middle of a certified interval, averaged over seeds. The band covers the
    intervals of all seeds.

    Args:
        result: A comparison or a replay.
        ax: The axes to draw on.
        file: Which data set of a comparison, if it has several.
        radius: Which comparator radius of a comparison, if it has several.
        prefixes: The number of checkpoints for a replay, each of which needs one solve.

    Raises:
        InputError: `file` or `radius` selects no single game, or the comparison has no regret.
    """
    series: dict[str, tuple[FloatArray, FloatArray, FloatArray]] = {}
    if isinstance(result, Replay):
        checkpoints = prefix_regrets(result, prefixes)
        rounds = np.array([checkpoint.last for checkpoint in checkpoints], np.float64)
        for label in result.runs if checkpoints else ():
            lows, highs = np.transpose([checkpoint.regret[label] for checkpoint in checkpoints])
            series[label] = rounds, lows[None], highs[None]
    else:
        for summary in _select_summaries(result, file, radius):
            rounds, lows = summary.stack_curves("regret_low")
            if len(rounds):
                series[summary.label] = rounds, lows, summary.stack_curves("regret_high")[1]
    if not series:
        raise InputError("there is no regret to plot")
    ax, lines = ax or _create_axes(), []
    for style, curves in zip(_create_styles(series), series.values(), strict=True):
        rounds, lows, highs = (np.insert(curve, 0, 0, axis=-1) for curve in curves)
        middles = (lows + highs).mean(axis=0) / 2
        lines += ax.plot(rounds, middles, markevery=slice(1, None), **style)
        _draw_band(ax, rounds, lows.min(axis=0), highs.max(axis=0), style["color"])
    if max(map(abs, ax.get_ylim())) >= 10_000:
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    _label_round_axis(ax, "regret vs. best matrix so far")
    return _add_legend(ax, lines, series)


def plot_rmse(
    result: Comparison | Replay,
    ax: Axes | None = None,
    *,
    file: str | None = None,
    radius: float | None = None,
) -> Axes:
    """Draw each forecaster's RMSE so far, after the first 2.5% of the rounds.

    A line is the mean over seeds, and the band is their range. The arguments and errors are those
    of `plot_regret`.
    """
    if isinstance(result, Replay):
        curves = Curves.from_replay(result)
        series = {
            label: (curves.checkpoints * 1.0, np.sqrt(totals / curves.checkpoints)[None])
            for label, totals in curves.squared_errors.items()
        }
    else:
        summaries = _select_summaries(result, file, radius)
        series = {summary.label: summary.stack_curves("rmse") for summary in summaries}
    ax, lines = ax or _create_axes(), []
    for style, (rounds, errors) in zip(_create_styles(series), series.values(), strict=True):
        is_shown = rounds >= _WARM_UP_FRACTION * rounds[-1]
        rounds, errors = rounds[is_shown], errors[:, is_shown]
        del style["marker"]
        lines += ax.plot(rounds, errors.mean(axis=0), **style)
        _draw_band(ax, rounds, errors.min(axis=0), errors.max(axis=0), style["color"])
    _label_round_axis(ax, "RMSE so far")
    return _add_legend(ax, lines, series)


def plot_sweep(
    comparison: Comparison,
    parameter: str,
    ax: Axes | None = None,
    *,
    metric: str = "rmse",
    file: str | None = None,
    radius: float | None = None,
) -> Axes:
    """Draw a metric against a swept parameter, as mean ± standard deviation over seeds.

    Args:
        comparison: A comparison with a sweep.
        parameter: A key of its `sweep`, or `forecaster_radius`.
        ax: The axes to draw on.
        metric: `rmse`, `mae`, `loss`, `regret_low`, `regret_high`, `bound` or `seconds`.
        file: Which data set, if there are several.
        radius: Which comparator radius, if there are several.

    Raises:
        InputError: No single game is selected, or it has no such parameter or metric.
    """
    series: dict[str, list[tuple[Any, float, float]]] = {}
    for summary in _select_summaries(comparison, file, radius):
        values = summary.swept_values
        mean, deviation = summary.compute_statistics(metric)
        if parameter in values and mean is not None:
            others = [f"{name}={value}" for name, value in values.items() if name != parameter]
            points = series.setdefault(", ".join([summary.name, *others]), [])
            points.append((values[parameter], mean, deviation or 0.0))
    if not series:
        raise InputError(
            f"expected a swept parameter and one of the metrics {', '.join(METRICS)}; "
            f"got {parameter!r} and {metric!r}"
        )
    ticks = list(dict.fromkeys(point[0] for points in series.values() for point in points))
    is_numeric = all(isinstance(tick, int | float | np.number) for tick in ticks)
    ax, handles = ax or _create_axes(), []
    for style, points in zip(_create_styles(series), series.values(), strict=True):
        rows = sorted((x if is_numeric else ticks.index(x), *rest) for x, *rest in points)
        handles.append(ax.errorbar(*np.transpose(rows), capsize=2, **style)[0])
    if is_numeric and 0 < 10 * min(ticks) <= max(ticks):
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    tick_labels = [f"{tick:.3g}" if isinstance(tick, float) else str(tick) for tick in ticks]
    ax.set_xticks(ticks if is_numeric else range(len(ticks)), tick_labels, parse_math=False)
    ax.set(xlabel=parameter.replace("_", " "), ylabel=_METRIC_LABELS.get(metric, metric))
    return _add_legend(ax, handles, series)


def plot_holdout_rmse(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Draw each model's frozen test RMSE, as mean ± standard deviation over folds.

    Raises:
        InputError: The evaluation has no rating errors.
    """
    if not (scores := evaluation.rating):
        raise InputError("there are no rating errors to plot")
    ax = ax or _create_axes()
    for row, (model, color) in enumerate(assign_colors(scores).items()):
        deviation = evaluation.compute_standard_deviation(model, "rmse")
        ax.errorbar(scores[model].rmse, row, xerr=deviation, fmt="o", ms=4, capsize=2, color=color)
    ax.set_yticks(range(len(scores)), list(scores), parse_math=False)
    ax.set(xlabel="test RMSE", ylim=(len(scores) - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(5))
    return ax


def style_column_axes(ax: Axes) -> Axes:
    """Give `ax` a light grid, and fonts that are legible at `COLUMN_FIGURE_SIZE`."""
    ax.tick_params(labelsize=_FONT_SIZE)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(_FONT_SIZE)
        axis.get_offset_text().set_fontsize(_FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def _create_axes() -> Axes:
    from matplotlib import pyplot

    return style_column_axes(pyplot.subplots(figsize=COLUMN_FIGURE_SIZE, layout="constrained")[1])


def _select_summaries(
    comparison: Comparison, file: str | None, radius: float | None
) -> list[Summary]:
    """Return the successful summaries of one data set and one comparator radius."""
    summaries = [summary for summary in comparison.summaries if summary.trials]
    for name, expected in (("file", file), ("radius", radius)):
        choices = list(dict.fromkeys(getattr(summary, name) for summary in summaries))
        if expected not in choices and not (expected is None and len(choices) == 1):
            raise InputError(f"{format_option(name)} must be one of {choices}; got {expected!r}")
        summaries = [row for row in summaries if expected in (None, getattr(row, name))]
    return summaries


def _create_styles(labels: Iterable[str]) -> list[dict[str, Any]]:
    variations = zip(assign_colors(labels).values(), cycle(_LINE_STYLES), cycle(_MARKERS))
    return [
        {"color": color, "linestyle": line, "marker": marker, "linewidth": 1.2, "markersize": 2.5}
        for color, line, marker in variations
    ]


def _draw_band(ax: Axes, x: FloatArray, lows: FloatArray, highs: FloatArray, color: str) -> None:
    ax.fill_between(x, lows, highs, color=color, alpha=0.12, linewidth=0)


def _label_round_axis(ax: Axes, y_label: str) -> None:
    ax.set(xlabel="ratings played", ylabel=y_label, xlim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def _add_legend(ax: Axes, handles: Sequence[Artist], labels: Iterable[str]) -> Axes:
    """Add a legend, above the axes if it is too large for them. Labels are not parsed as math."""
    labels = list(labels)
    label_length = max(map(len, labels), default=0)
    position: dict[str, Any] = {"loc": "best"}
    if len(labels) > _MAX_INSIDE_LABELS or label_length > _COLUMN_CHARACTERS / 2:
        column_count = max(_COLUMN_CHARACTERS // (label_length + _HANDLE_CHARACTERS), 1)
        position = {"loc": "lower center", "bbox_to_anchor": (0.45, 1), "ncols": column_count}
    legend = ax.legend(
        handles,
        ["label"] * len(labels),  # matplotlib omits a label that starts with an underscore.
        fontsize=float(ax.xaxis.label.get_fontsize()) - 1,
        frameon=False,
        columnspacing=1,
        labelspacing=0.3,
        **position,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return ax
