"""The Replay page."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import get_args

import streamlit as st

from recsys.errors import InputError
from recsys.evaluation.hindsight import require_comparator
from recsys.evaluation.reports import format_rules
from recsys.forecasters.registry import DEFAULT_FORECASTERS, FORECASTERS, resolve_spec
from recsys.game import Game
from recsys.settings import Options, OracleName, Rules

from .. import widgets
from ..computations.replay import ReplayRequest, compute_replay
from ..data_panel import SLICE_SETTINGS, load_dataset
from ..jobs import JobSpec
from ..markup import build_caption
from ..session import Session
from ..sources import Dataset

_MAX_RATINGS_FOR_DEFAULT_EXTRAS = 2_000_000
_GAME_SETTINGS = ("forecasters", "oracle", "playouts", *(field.name for field in fields(Rules)))
_PAPER_SETTINGS = {
    "forecasters": "r2,biases",
    "oracle": "cvxpy",
    "radius": "0.5",
    "offset": "none",
    "box": "true",
}
_PAPER_SLICE = dict(zip(SLICE_SETTINGS, ("10", "10", "100"), strict=True))
# The prefix of the settings that hold the user's own slice while the preset's is in use.
_SAVED_PREFIX = "saved_"


def show_page(session: Session) -> JobSpec | None:
    session.show_heading("Replay")
    dataset = load_dataset(session)
    with st.sidebar:
        forecasters, rules, options = _GamePanel(dataset).show_controls()
    if dataset is None:
        return None
    session.show_heading("Replay", _describe_game(dataset, rules))
    if not forecasters:
        session.show_notice("Choose at least one forecaster in the sidebar.")
        return None
    with st.sidebar:
        is_small = len(dataset.played_ratings) <= _MAX_RATINGS_FOR_DEFAULT_EXTRAS
        includes_extras = is_small or widgets.show_toggle(
            "Checkpoints and baseline",
            "extras",
            help="At this size they take several times the replay's time and memory.",
        )
    request = ReplayRequest(dataset, forecasters, rules, options, includes_extras)
    return request, partial(compute_replay, request)


def _describe_game(dataset: Dataset, rules: Rules) -> str:
    ratings = dataset.played_ratings
    scale_text = f"scale {ratings.scale}"
    if rules.binary:
        scale_text = f"played as +1 above {ratings.scale.middle:g}, else −1"
    return (
        f"{ratings.name}: {len(ratings):,} ratings, {ratings.shape[0]:,} users, "
        f"{ratings.shape[1]:,} items, {scale_text} · {format_rules(dataset.create_game(rules))}"
    )


class _GamePanel:
    """The controls of the game. A choice that `dataset` rules out is disabled, unless selected."""

    def __init__(self, dataset: Dataset | None) -> None:
        self._dataset = dataset if dataset and dataset.has_ratings else None

    def show_controls(self) -> tuple[tuple[str, ...], Rules, Options]:
        st.header("Game", anchor=False)
        with st.container(horizontal=True, gap="xsmall"):
            st.button(
                "Paper's algorithm",
                on_click=_apply_paper_preset,
                width="stretch",
                help="R² with sampled playouts on cvxpy, on the 10 most active users and items.",
            )
            st.button("Defaults", on_click=_restore_defaults)
        forecaster_container = st.container(key="forecasters")
        oracle_container = st.container()
        radius_column, playouts_column = st.columns(2)
        with radius_column:
            radius = widgets.show_radius("radius", Rules.radius)
        rules = self._show_rules(radius)

        oracle = widgets.load_choice("oracle", get_args(OracleName), Options.oracle)
        options = Options(oracle=oracle, seed=self._dataset.options.seed if self._dataset else 0)
        selected_names = self._read_forecasters()
        with playouts_column:
            uses_playouts = any(
                resolve_spec(name).get_capabilities(options).uses_playouts
                for name in selected_names
            )
            playout_count = widgets.show_number_input(
                "Playouts",
                "playouts",
                Options.playouts,
                1,
                disabled=not uses_playouts,
                help=None if uses_playouts else "No selected forecaster samples playouts.",
            )
        if uses_playouts and playout_count:
            options = replace(options, playouts=playout_count)
        with forecaster_container:
            self._show_forecasters(selected_names, rules, options)
        with oracle_container:
            self._show_oracles(rules, options)
        return selected_names, rules, options

    def _show_rules(self, radius: float | None) -> Rules:
        loss, offset = widgets.show_loss("loss"), widgets.show_offset("offset")
        reason = self._find_error(Rules(box=True), lambda game, _: require_comparator(game))
        is_disabled = bool(reason) and not widgets.load_choice("box", (True,), False)
        box = widgets.show_toggle(
            "Box", "box", disabled=is_disabled, help=reason or widgets.BOX_HELP
        )
        binary = widgets.show_toggle(
            "Binary", "binary", help="Play +1 for a rating above the scale's middle, else −1."
        )
        transductive = widgets.show_toggle(
            "Transductive", "transductive", help="Reveal the coming cells, but not their ratings."
        )
        return Rules(
            loss=loss,
            radius=radius,
            box=box,
            offset=offset,
            binary=binary,
            transductive=transductive,
        )

    def _read_forecasters(self) -> tuple[str, ...]:
        """Return the selected names, from the checkboxes' latest values or else the settings."""
        text = widgets.get_settings().get("forecasters")
        stored_names = DEFAULT_FORECASTERS if text is None else text.split(",")
        names = [
            name
            for name in _list_forecasters()
            if st.session_state.get(_get_checkbox_key(name), name in stored_names)
        ]
        return widgets.store_setting("forecasters", tuple(names), DEFAULT_FORECASTERS)

    def _show_forecasters(
        self, selected_names: tuple[str, ...], rules: Rules, options: Options
    ) -> None:
        st.markdown(":small[Forecasters]")
        columns, names = st.columns(2, gap="xsmall", wrap=False), _list_forecasters()
        for index, name in enumerate(names):
            reason = self._find_forecaster_error(name, rules, options)
            columns[2 * index // len(names)].checkbox(
                name,
                name in selected_names,
                key=_get_checkbox_key(name),
                disabled=bool(reason) and name not in selected_names,
                help=reason,
            )

    def _show_oracles(self, rules: Rules, options: Options) -> None:
        # Buttons, because Streamlit's selection controls cannot disable one of their choices.
        st.markdown(
            ":small[Oracle]",
            help="The form of R². closed-form is exact at any size and has a proved bound. limit "
            "has none. native and cvxpy sample playouts, as in the paper, on a small slice.",
        )
        unavailable_oracles = []
        with st.container(key="oracles", horizontal=True, gap="xxsmall"):
            for oracle in get_args(OracleName):
                is_selected = oracle == options.oracle
                reason = None
                if (candidate := replace(options, oracle=oracle)).samples_playouts:
                    reason = self._find_forecaster_error("r2", rules, candidate)
                unavailable_oracles += [oracle] if reason else []
                st.button(
                    oracle,
                    key=f"oracle-{oracle}",
                    type="primary" if is_selected else "secondary",
                    size="small",
                    disabled=bool(reason) and not is_selected,
                    help=reason,
                    on_click=widgets.store_setting,
                    args=("oracle", oracle, Options.oracle),
                )
        if unavailable_oracles:
            text = f"Too large for {' and '.join(unavailable_oracles)}: take a small slice."
            st.html(build_caption(text))

    def _find_forecaster_error(self, name: str, rules: Rules, options: Options) -> str | None:
        spec = resolve_spec(name)
        return self._find_error(rules, lambda game, count: spec.validate_game(game, options, count))

    def _find_error(self, rules: Rules, validate: Callable[[Game, int], None]) -> str | None:
        """Return why `validate` refuses the game and its round count, or `None`."""
        try:
            if self._dataset:
                validate(self._dataset.create_game(rules), len(self._dataset.played_ratings))
        except InputError as error:
            return f"Unavailable: {error}"
        return None


def _list_forecasters() -> list[str]:
    return list(dict.fromkeys([*DEFAULT_FORECASTERS, *FORECASTERS]))


def _get_checkbox_key(name: str) -> str:
    return f"{widgets.get_widget_key('forecasters')}-{name}"


def _apply_paper_preset() -> None:
    settings = widgets.get_settings()
    saved_slice = {
        _SAVED_PREFIX + name: settings.get(name, "default")
        for name, text in _PAPER_SLICE.items()
        if _SAVED_PREFIX + name not in settings or settings.get(name) != text
    }
    defaults = dict.fromkeys(_GAME_SETTINGS)
    widgets.update_settings(defaults | _PAPER_SETTINGS | _PAPER_SLICE | saved_slice)


def _restore_defaults() -> None:
    """Reset the game. Undo the preset's slice, but keep any value that the user typed."""
    settings = widgets.get_settings()
    changes: dict[str, str | None] = dict.fromkeys(_GAME_SETTINGS)
    for name, text in _PAPER_SLICE.items():
        saved_text = settings.pop(_SAVED_PREFIX + name, None)
        if saved_text is not None and settings.get(name) == text:
            changes[name] = None if saved_text == "default" else saved_text
    widgets.update_settings(changes)
