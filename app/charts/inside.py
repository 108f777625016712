"""The Inside R² page: the steps of one round."""

import math
from collections.abc import Mapping

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.colors import get_forecaster_color
from recsys.evaluation.reports import format_rules
from recsys.forecasters.r2_playout import OpenRound
from recsys.losses import LOSSES
from recsys.playout.rounding import Rounding

from ..computations.inside import InsideResult
from ..markup import build_caption, build_element, build_tile
from . import blocks
from .blocks import DIVERGING_COLORS, Axes, ColorScale, Json, Series, build_grid, build_slot

_LABEL_SCALE = ColorScale("Label", -1, 1, DIVERGING_COLORS)
_HIGHLIGHT_COLOR = "#E0218A"
_FIRST_ROW = "labels", "playout", "plus", "minus"
_SECOND_ROW = "difference", "average", "coin"

_LAYOUT = (
    build_slot("playhead")
    + build_slot("playout-choice")
    + build_slot("tiles")
    + build_grid("four", *map(build_slot, _FIRST_ROW))
    + build_grid("three", *map(build_slot, _SECOND_ROW))
    + build_slot("method")
)


def build_view(result: InsideResult, is_running: bool) -> Json:
    request = result.request
    choices = {str(number): str(number) for number in range(1, len(result.rounds[0].playouts) + 1)}
    method = (
        f"{result.method}; {format_rules(result.game)}. The scale "
        f"{result.ratings.scale} is mapped to [−1, 1]. h is the largest sum of label × entry "
        "over the game's matrices, as solved by SCS."
    )
    view_blocks = {
        "playout-choice": blocks.build_block(
            blocks.build_choice_buttons("playout", "Playout", choices)
        ),
        "method": blocks.build_block(build_caption(method)),
    }
    playhead = {
        "streamId": hash((request.dataset.source, request.dataset.options, request.side)),
        "roundCount": len(result.ratings),
        "computedCount": len(result.rounds),
    }
    return {"layout": _LAYOUT, "blocks": view_blocks, "playhead": playhead}


def build_frame(result: InsideResult, round_number: int, parameters: Mapping[str, str]) -> Json:
    """Return the steps of a round. The parameter `playout` selects one, counted from 1."""
    ratings, round_number = result.ratings, min(round_number, len(result.ratings))
    query_tile = blocks.build_query_tile(ratings, round_number)
    if round_number > len(result.rounds):
        note = f"{len(result.rounds)} rounds are solved"
        tiles = blocks.build_tiles(query_tile, build_tile("Prediction", "Not solved yet", note))
        empty_blocks = dict.fromkeys(_FIRST_ROW + _SECOND_ROW, blocks.build_block())
        return {"blocks": empty_blocks | {"tiles": tiles}, "selection": {}}

    opened = result.rounds[round_number - 1]
    assert opened.rounding
    numbers = [str(number) for number in range(1, len(opened.playouts) + 1)]
    index = numbers.index(text) if (text := parameters.get("playout", "")) in numbers else 0
    prediction = blocks.format_prediction(opened.prediction, ratings.scale)
    rating = blocks.format_rating(ratings.values[round_number - 1])
    frame_blocks = _build_heatmaps(result, round_number, index) | {
        "tiles": blocks.build_tiles(
            query_tile,
            build_tile("Mean vote", _format_signed(opened.average), "before clipping"),
            build_tile("Prediction", prediction, "clipped, rescaled"),
            build_tile("True rating", rating, "sets the slope", "outcome"),
            build_tile("Label", _format_signed(opened.rounding.label, 0), "from the slope"),
        ),
        "average": _build_average_chart(opened, index),
        "coin": _build_coin_figure(opened.rounding, LOSSES[result.game.loss].lipschitz),
    }
    return {"blocks": frame_blocks, "selection": {"playout": numbers[index]}}


def _format_signed(value: float, decimals: int = 3) -> str:
    return f"{value:+z.{decimals}f}".replace("-", "−")


def _build_heatmaps(result: InsideResult, round_number: int, playout_index: int) -> dict[str, Json]:
    ratings, opened = result.ratings, result.rounds[round_number - 1]
    playout = opened.playouts[playout_index]
    cell = int(ratings.users[round_number - 1]), int(ratings.items[round_number - 1])
    titles = [ratings.get_title(item) for item in range(ratings.shape[1])]

    def build_matrix(title: str, caption: str, matrix: FloatArray, scale: ColorScale) -> Json:
        return blocks.build_heatmap(title, caption, matrix, scale, ratings.user_ids, titles, cell)

    def build_labels(title: str, caption: str, labels: FloatArray) -> Json:
        return build_matrix(title, caption, np.where(labels == 0, np.nan, labels), _LABEL_SCALE)

    # Without the box, an entry can exceed 1.
    plus, minus = playout.plus, playout.minus
    limit = max(1, math.ceil(round(np.abs([plus.expert, minus.expert]).max(), 2)))
    entry_scale = ColorScale("Entry", -limit, limit, DIVERGING_COLORS)
    fit_caption = "The ERM fit to the labels, the playout and {} in that cell. h({}) is {:.3f}."
    return {
        "labels": build_labels(
            "1. Labels so far",
            "Each earlier round left a label of ±1. The outlined cell is the one to predict.",
            opened.labels,
        ),
        "playout": build_labels(
            "2. A random playout",
            "Fair coins stand in for the other cells that have no label yet.",
            playout.signs,
        ),
        "plus": build_matrix(
            "3. Best matrix if +1",
            fit_caption.format("+1", "+1", plus.value),
            plus.expert,
            entry_scale,
        ),
        "minus": build_matrix(
            "4. Best matrix if −1",
            fit_caption.format("−1", "−1", minus.value),
            minus.expert,
            entry_scale,
        ),
        "difference": build_matrix(
            "5. Their difference",
            "One label moves the whole fit. This playout's vote is (h(+1) − h(−1))/2 = "
            f"{_format_signed(playout.half_difference)}.",
            plus.expert - minus.expert,
            ColorScale("Change", -2 * limit, 2 * limit, DIVERGING_COLORS),
        ),
    }


def _build_average_chart(opened: OpenRound, playout_index: int) -> Json:
    votes = [playout.half_difference for playout in opened.playouts]
    numbers, color = list(range(1, len(votes) + 1)), get_forecaster_color("r2")
    x_range = 0.5, len(votes) + 0.5
    selected_point = [numbers[playout_index]], [votes[playout_index]]
    series = [
        Series("playout shown", _HIGHLIGHT_COLOR, *selected_point, style="points", point_radius=6),
        Series("vote", color, numbers, votes, style="points", point_radius=4.5),
        Series("mean", color, x_range, [opened.average] * 2),
    ]
    caption = (
        f"The prediction p is the mean vote, {_format_signed(opened.average)}, clipped to [−1, 1]."
    )
    axes = Axes("Playout", "Vote", x_range, (-1, 1), numbers)
    return blocks.build_line_chart("6. The mean over playouts", caption, axes, series)


def _build_coin_figure(rounding: Rounding, lipschitz: float) -> Json:
    probability = rounding.probability
    sides = (
        build_element("div", label, style=f"width:{width:.1%};background:{color}")
        for label, width, color in (
            ("+1", probability, DIVERGING_COLORS[-2]),
            ("−1", 1 - probability, DIVERGING_COLORS[1]),
        )
    )
    marker = build_element("span", style=f"left:{rounding.coin:.1%}")
    ticks = (build_element("span", text) for text in ("0", "The coin, uniform", "1"))
    caption = (
        "The loss's slope ℓ′ at p is rounded at random: the label is +1 with probability "
        f"(1 − ℓ′/ρ)/2. Here ℓ′ = {_format_signed(lipschitz * (1 - 2 * probability), 2)} and the "
        f"largest slope is ρ = {lipschitz:g}, which gives {probability:.2f}. The coin fell at "
        f"{rounding.coin:.2f}, so the label is {_format_signed(rounding.label, 0)}."
    )
    return blocks.build_figure(
        "7. Rounding the slope",
        caption,
        build_element("div", *sides, marker, class_="coin"),
        build_element("div", *ticks, class_="coin-axis"),
    )
