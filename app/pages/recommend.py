"""The Recommend page."""

from functools import partial

import streamlit as st

from recsys.forecasters.registry import FORECASTERS, resolve_spec
from recsys.settings import Options

from .. import widgets
from ..computations.recommend import load_recommender, train_recommender
from ..data_panel import load_dataset
from ..jobs import JobSpec
from ..markup import build_caption
from ..session import Session
from ..sources import Upload


def show_page(session: Session) -> JobSpec | None:
    def find_error(upload: Upload) -> str | None:
        return session.wait_for_job("check model", *_create_load_job(upload), "Loading").error

    session.show_heading("Recommend", "Rate a few titles. The model learns each one at once.")
    data_container, model_container = st.sidebar.container(), st.sidebar.container()
    with model_container:
        st.header("Model", anchor=False)
        forecaster_container = st.container()
        upload = session.show_uploader("Or load a saved model", "model", find_error)
    if upload:
        return _create_load_job(upload)
    with forecaster_container:
        forecaster = _show_forecaster()
    dataset = load_dataset(session, container=data_container)
    if dataset is None:
        return None
    return ("train", dataset, forecaster), partial(train_recommender, dataset, forecaster)


def _create_load_job(upload: Upload) -> JobSpec:
    return ("load", upload), partial(load_recommender, upload)


def _show_forecaster() -> str:
    playout_names = [
        name for name in FORECASTERS if resolve_spec(name).get_capabilities(Options()).uses_playouts
    ]
    names = [name for name in FORECASTERS if name not in playout_names]
    help_text = "It predicts the ratings, which the ranking model also uses."
    forecaster = widgets.show_select("Forecaster", "recommender", names, "kalman", help=help_text)
    st.html(build_caption(f"Unavailable, since playouts are too slow: {', '.join(playout_names)}."))
    return forecaster
