"""Forecaster colors shared by all charts."""

from collections.abc import Iterable
from itertools import cycle

# Okabe and Ito's palette, which is distinguishable under common color vision deficiencies.
_FORECASTER_COLORS = {
    "r2": "#0072B2",
    "tmd": "#E69F00",
    "kalman": "#009E73",
    "blend": "#CC79A7",
    "refit": "#D55E00",
    "minimax": "#56B4E9",
    "biases": "#8C8C8C",
    "mean": "#B8A900",
}
_OTHER_COLORS = ("#8A6FD1", "#882255", "#332288", "#44AA99", "#661100", "#000000")


def get_forecaster_color(forecaster: str) -> str:
    """Return a registered forecaster's color, or one default color for any other label."""
    return _FORECASTER_COLORS.get(forecaster, _OTHER_COLORS[0])


def assign_colors(labels: Iterable[str]) -> dict[str, str]:
    """Return a color for each label: a registered forecaster's own, else the next unused one."""
    labels = list(dict.fromkeys(labels))
    unused = [color for name, color in _FORECASTER_COLORS.items() if name not in labels]
    other_colors = cycle([*_OTHER_COLORS[:2], *unused, *_OTHER_COLORS[2:]])
    return {label: _FORECASTER_COLORS.get(label) or next(other_colors) for label in labels}
