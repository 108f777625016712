"""The Changing tastes page."""

from functools import partial

import streamlit as st

from recsys.settings import MAX_DEFAULT_RADIUS, Rules

from .. import widgets
from ..computations.tastes import TastesRequest, compute_tastes
from ..jobs import JobSpec
from ..session import Session

_NOISE_LEVELS = [index / 20 for index in range(17)]
_SHARES = [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1]
_STEPS = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0]


def show_page(session: Session) -> JobSpec:
    session.show_heading(
        "Changing tastes",
        "All tastes are redrawn at each vertical line. Fixed share lets mirror descent forget.",
    )
    with st.sidebar:
        st.header("Synthetic stream", anchor=False)
        side = widgets.show_slider("Users and items, each", "tastes_side", range(4, 25), 12)
        switch_count = widgets.show_slider("Switches", "tastes_switches", range(10), 4)
        segment_length = widgets.show_slider(
            "Ratings between switches", "tastes_segment", range(100, 3001, 100), 1000
        )
        noise = widgets.show_slider("Noise", "tastes_noise", _NOISE_LEVELS, 0.2)
        st.header("Mirror descent", anchor=False)
        share_help = "The fraction of the initial matrix that is mixed in after each rating."
        share = widgets.show_slider("Share α", "tastes_share", _SHARES, 1e-3, help=share_help)
        step = widgets.show_slider("Step η", "tastes_step", _STEPS, 0.5)
        loss = widgets.show_loss("tastes_loss", "squared")
        radius_column, seed_column = st.columns(2)
        with radius_column:
            radius = widgets.show_radius("tastes_radius", MAX_DEFAULT_RADIUS)
        with seed_column:
            seed = widgets.show_number_input("Seed", "tastes_seed", 0, 0) or 0
    rules = Rules(loss=loss, radius=radius, offset="none")
    request = TastesRequest(side, switch_count, segment_length, noise, step, share, rules, seed)
    return request, partial(compute_tastes, request)
