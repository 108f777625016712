"""The Batch comparison page."""

from functools import partial
from itertools import combinations_with_replacement
from typing import get_args

import streamlit as st

from recsys.settings import Rules, SplitName

from .. import widgets
from ..computations.batch import BatchRequest, compute_comparison
from ..data_panel import load_dataset
from ..jobs import JobSpec
from ..session import Session

_RADII = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 4.0)
_DEFAULT_RADIUS_RANGE = (0.05, 1.0)
_TEST_FRACTIONS = [percent / 100 for percent in range(5, 51, 5)]
_SPLIT_LABELS = {
    "random": "random ratings",
    "time": "the latest ratings",
    "user-time": "each user's latest ratings",
    "last": "each user's last rating",
}


def show_page(session: Session) -> JobSpec | None:
    session.show_heading(
        "Batch comparison",
        "A larger radius lowers the training loss until it stops binding. It can overfit.",
    )
    dataset = load_dataset(session)
    with st.sidebar:
        st.header("Comparison", anchor=False)
        radii = _show_radii()
        loss = widgets.show_loss("batch_loss", "squared")
        rules = Rules(loss=loss, offset=widgets.show_offset("batch_offset"))
        split: SplitName = widgets.show_select(
            "Split", "split", get_args(SplitName), "random", format_func=_SPLIT_LABELS.__getitem__
        )
        test_fraction = widgets.show_slider(
            "Held out",
            "test_fraction",
            _TEST_FRACTIONS,
            0.2,
            format_func="{:.0%}".format,
            disabled=split == "last",
            help="This split holds out one rating for each user." if split == "last" else None,
        )
        is_weighted = widgets.show_toggle(
            "Weighted trace norm",
            "weighted",
            help="Scale the batch fit's rows and columns by how often they are rated.",
        )
        shares_offset = widgets.show_toggle(
            "Shared offset",
            "shared_offset",
            help="Give the batch fit the online offset, so that only the matrices differ.",
        )
        keeps_learning = widgets.show_toggle(
            "Online keeps learning",
            "learning",
            help="Learn each held-out rating after predicting it. A batch fit cannot.",
        )
    if dataset is None:
        return None
    request = BatchRequest(
        dataset, radii, rules, split, test_fraction, is_weighted, shares_offset, keeps_learning
    )
    return request, partial(compute_comparison, request)


def _show_radii() -> tuple[float, ...]:
    ranges = list(combinations_with_replacement(_RADII, 2))
    radius_range = st.select_slider(
        "Radii",
        _RADII,
        widgets.load_choice("radii", ranges, _DEFAULT_RADIUS_RANGE),
        format_func="{:g}".format,
        key=widgets.get_widget_key("radii"),
    )
    low, high = widgets.store_setting("radii", tuple(radius_range), _DEFAULT_RADIUS_RANGE)
    return tuple(radius for radius in _RADII if low <= radius <= high)
