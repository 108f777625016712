"""The blocks of a view, as JSON for `static/main.js` and `static/charts.js`.

A view has a `layout`, which is HTML with named slots, and a block for each slot. A block is HTML
and may have a `chart`, which the browser draws in the block's `.plot` element.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray
from recsys._utils.formatting import format_number
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings

from ..markup import Html, build_caption, build_element, build_series_label, build_tile, join_html
from ..sources import STREAM_FILE_NAME, Dataset

Json = dict[str, Any]

SEQUENTIAL_COLORS = ("#440154", "#3B528B", "#21918C", "#5EC962", "#FDE725")
# Brown to teal, which is safe for color vision deficiencies, through a grey visible in both themes.
DIVERGING_COLORS = ("#8C510A", "#D8B365", "#DDDDDD", "#5AB4AC", "#01665E")
NEUTRAL_COLOR = "#8C8C8C"


@dataclass(frozen=True)
class Series:
    """A curve. If `y` is shorter than `x`, the curve ends early.

    Attributes:
        low: The lower ends of intervals whose upper ends are `y`.
        point_radius: The radius of a marker at each point, in pixels, or 0 for none.
    """

    label: str
    color: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    style: Literal["solid", "dashed", "dotted", "points", "area"] = "solid"
    point_radius: float = 0


@dataclass(frozen=True)
class Axes:
    """The axes of a line chart.

    Attributes:
        y_includes: Values that the y axis covers besides the data.
        x_ticks: Default: round numbers.
        x_markers: Where to draw vertical dashed lines.
        has_cursor: x is the round, and the chart follows the playhead.
    """

    x_title: str
    y_title: str
    x_range: tuple[float, float]
    y_includes: Sequence[float] = (0,)
    x_ticks: Sequence[float] | None = None
    x_markers: Sequence[float] = ()
    is_log_x: bool = False
    has_integer_y: bool = False
    has_cursor: bool = False


@dataclass(frozen=True)
class ColorScale:
    title: str
    low: float
    high: float
    colors: Sequence[str] = SEQUENTIAL_COLORS


def build_slot(key: str, class_: str = "") -> Html:
    return build_element("div", data_slot=key, class_=class_)


def build_grid(class_: str, *children: Html) -> Html:
    """Return a grid. `class_` may hold `three` or `four`, its column count on a wide screen."""
    return build_element("div", *children, class_=f"grid {class_}")


def build_stack(*children: str) -> Html:
    return build_element("div", *children, class_="stack")


def build_block(*children: str) -> Json:
    return {"html": join_html(*children)}


def build_figure(title: str, caption: str, *body: Html) -> Json:
    parts = build_element("h3", title), *body, build_caption(caption)
    return build_block(build_element("div", *parts, class_="figure"))


def build_placeholder(title: str, reason: str) -> Json:
    """Return a block that reserves the space of a figure that is not available."""
    return build_figure(title, "", build_element("div", reason, class_="placeholder"))


def build_line_chart(title: str, caption: str, axes: Axes, series: Sequence[Series]) -> Json:
    """Return a figure with a legend. The first series is drawn on top."""
    labels = (build_series_label(each.label, each.color, each.style) for each in series)
    plot = build_element("div", class_="plot", role="img", aria_label=title)
    chart = {
        "type": "lines",
        "xTitle": axes.x_title,
        "yTitle": axes.y_title,
        "xRange": axes.x_range,
        "yIncludes": axes.y_includes,
        "xTicks": axes.x_ticks,
        "xMarkers": axes.x_markers,
        "isLogX": axes.is_log_x,
        "hasIntegerY": axes.has_integer_y,
        "hasCursor": axes.has_cursor,
        "series": list(map(_encode_series, series)),
    }
    legend = build_element("div", *labels, class_="legend")
    return build_figure(title, caption, plot, legend) | {"chart": chart}


def build_heatmap(
    title: str,
    caption: str,
    matrix: FloatArray,
    color_scale: ColorScale,
    users: Sequence[str],
    items: Sequence[str],
    highlight: tuple[int, int] | None = None,
) -> Json:
    """Return a figure of `matrix`, of shape (users, items). NaN leaves a cell blank."""
    chart = {
        "type": "heatmap",
        "values": [[None if math.isnan(x) else x for x in row] for row in matrix.tolist()],
        "users": list(users),
        "items": list(items),
        "highlight": highlight,
        "colorScale": vars(color_scale),
    }
    plot = build_element("div", class_="plot heatmap", role="img", aria_label=title)
    return build_figure(title, caption, plot) | {"chart": chart}


def build_choice_buttons(parameter: str, label: str, choices: Mapping[str, str]) -> Html:
    """Return a button for each value and text in `choices`. It sets a frame's `parameter`."""
    buttons = (
        build_element("button", text, data_parameter=parameter, data_value=value)
        for value, text in choices.items()
    )
    return build_element(
        "div", build_caption(label), *buttons, class_="button-row", role="group", aria_label=label
    )


def build_download_buttons(dataset: Dataset, file_names: Sequence[str] = ()) -> Html:
    """Return a button for each of the job's files, and for a stream that a command needs."""
    names = [*file_names, STREAM_FILE_NAME] if dataset.source.is_generated else file_names
    buttons = (build_element("button", f"Download {name}", data_file=name) for name in names)
    return build_element("div", *buttons, class_="button-row")


def build_query_tile(ratings: Ratings, round_number: int) -> Html:
    """Return the tile with the user and the title of a round, counted from 1."""
    title = ratings.get_title(ratings.items[round_number - 1])
    user = ratings.user_ids[ratings.users[round_number - 1]]
    return build_tile(
        f"Rating {round_number:,} of {len(ratings):,}", title, f"User {user}", "query"
    )


def build_tiles(*tiles: Html) -> Json:
    return build_block(build_element("div", *tiles, class_="tiles"))


def format_prediction(value: float, scale: Scale) -> str:
    """Format a value on `scale` to between a hundredth and a thousandth of its width."""
    decimals = 3 - math.ceil(math.log10(scale.high - scale.low))
    if not -6 <= decimals <= 8:
        return format_number(value)
    return f"{value:z,.{max(decimals, 0)}f}"


def format_rating(value: float) -> str:
    return f"{value:,.10g}"


def _encode_series(series: Series) -> Json:
    y = np.asarray(series.y).tolist()
    return {
        "label": series.label,
        "color": series.color,
        "x": np.asarray(series.x)[: len(y)].tolist(),
        "y": y,
        "low": None if series.low is None else np.asarray(series.low).tolist(),
        "style": series.style,
        "pointRadius": series.point_radius,
    }
