"""The script that Streamlit runs: the navigation and the selected page."""

from functools import partial
from pathlib import Path

import streamlit as st

from recsys._utils.option_names import use_option_style
from recsys.errors import RecsysError

from .option_labels import format_control_option
from .pages import batch, inside, recommend, replay, tastes
from .session import Session
from .state import AppState

_STYLE_SHEET = (Path(__file__).parent / "static" / "style.css").read_text(encoding="utf-8")

# By URL path: the page's function, title and icon.
_PAGES = {
    "replay": (replay.show_page, "Replay", "play_circle"),
    "inside": (inside.show_page, "Inside R²", "casino"),
    "tastes": (tastes.show_page, "Changing tastes", "swap_horiz"),
    "batch": (batch.show_page, "Batch comparison", "stacked_line_chart"),
    "recommend": (recommend.show_page, "Recommend", "star"),
}


def show_app(state: AppState) -> None:
    # A Material icon here would be fetched from Google.
    st.set_page_config("R² recommender", "🎬", layout="wide", initial_sidebar_state=290)
    st.html(f"<style>{_STYLE_SHEET}</style>")
    pages = [
        st.Page(
            partial(show_page, state, path), title=title, icon=f":material/{icon}:", url_path=path
        )
        for path, (_, title, icon) in _PAGES.items()
    ]
    st.navigation(pages, position="top").run()


def show_page(state: AppState, path: str) -> None:
    """Show the page at `path`. A page without a result releases its previous job."""
    st.session_state["is_new_page"] = st.session_state.get("page") != path
    st.session_state["page"] = path
    session = Session(state)
    with use_option_style(format_control_option):
        try:
            job = _PAGES[path][0](session)
        except RecsysError as error:
            session.show_error(str(error))
            job = None
        if job:
            session.show_job(path, *job)
        else:
            session.release_job(path)
    session.update_address()
