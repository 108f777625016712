"""The Inside R² page."""

from functools import partial

import streamlit as st

from recsys.settings import Rules

from .. import widgets
from ..computations.inside import InsideRequest, compute_rounds
from ..data_panel import load_dataset
from ..jobs import JobSpec
from ..session import Session


def show_page(session: Session) -> JobSpec | None:
    session.show_heading("Inside R²", "Each round of the paper's algorithm, step by step.")
    dataset = load_dataset(session, is_sliceable=False)
    with st.sidebar:
        st.header("Game", anchor=False)
        side = widgets.show_slider("Slice: users and items, each", "inside_side", range(3, 13), 7)
        playout_count = widgets.show_slider("Playouts", "inside_playouts", range(2, 25), 6)
        loss = widgets.show_loss("inside_loss", "squared")
        radius = widgets.show_radius("inside_radius", 1.0)
        box = widgets.show_toggle("Box", "inside_box", True, help=widgets.BOX_HELP)
    if dataset is None:
        return None
    rules = Rules(loss=loss, radius=radius, box=box, offset="none")
    request = InsideRequest(dataset, side, rules, playout_count)
    return request, partial(compute_rounds, request)
