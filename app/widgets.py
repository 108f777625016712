"""Streamlit controls whose values are kept in the address.

The session's settings map names to text, and hold only values that differ from their defaults.
They are loaded from the query string when a session starts. An invalid value gives the default.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, get_args

import streamlit as st

from recsys.settings import LossName, OffsetName, Rules

from .option_labels import get_option_label

_Value = TypeVar("_Value")

BOX_HELP = "Also bound each entry of the matrix by half the scale's width."
MAX_INTEGER = 2**31 - 1


def get_settings() -> dict[str, str]:
    """Return the session's settings."""
    if "settings" not in st.session_state:
        st.session_state["settings"] = st.query_params.to_dict()
    return st.session_state["settings"]


def update_settings(changes: Mapping[str, str | None]) -> None:
    """Set the named settings and their controls. `None` restores a default."""
    settings = get_settings()
    for name, text in changes.items():
        settings.pop(name, None)
        if text is not None:
            settings[name] = text
        reset_widget(name)


def get_widget_key(name: str) -> str:
    return f"{name}-{st.session_state.get(f'version of {name}', 0)}"


def reset_widget(name: str) -> None:
    """Give the control a new key, so that it discards the value that the browser holds."""
    st.session_state[f"version of {name}"] = st.session_state.get(f"version of {name}", 0) + 1


def store_setting(name: str, value: _Value, default: object) -> _Value:
    """Record `value` in the settings, and return it."""
    if value == default:
        get_settings().pop(name, None)
    else:
        get_settings()[name] = format_setting(value)
    return value


def format_setting(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(format_setting, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def load_choice(name: str, choices: Collection[_Value], default: _Value) -> _Value:
    """Return the one of `choices` that the setting names, or else `default`."""
    text = get_settings().get(name)
    return next((choice for choice in choices if format_setting(choice) == text), default)


def show_select(
    label: str,
    name: str,
    choices: Collection[_Value],
    default: _Value,
    widget: Callable[..., Any] = st.selectbox,
    **keywords: Any,
) -> _Value:
    """Show a select box, or another `widget` that takes the index of its initial choice."""
    options = list(choices)
    index = options.index(load_choice(name, options, default))
    value = widget(label, options, index, key=get_widget_key(name), **keywords)
    return store_setting(name, value, default)


def show_segments(
    label: str, name: str, choices: Collection[_Value], default: _Value, **keywords: Any
) -> _Value:
    value: Any = st.segmented_control(
        label,
        list(choices),
        default=load_choice(name, choices, default),
        required=True,
        width="stretch",
        key=get_widget_key(name),
        **keywords,
    )
    return store_setting(name, value, default)


def show_slider(
    label: str, name: str, choices: Collection[_Value], default: _Value, **keywords: Any
) -> _Value:
    keywords.setdefault("format_func", "{:g}".format)
    initial_value = load_choice(name, choices, default)
    value = st.select_slider(
        label, list(choices), initial_value, key=get_widget_key(name), **keywords
    )
    return store_setting(name, value, default)


def show_toggle(label: str, name: str, default: bool = False, **keywords: Any) -> bool:
    initial_value = load_choice(name, (False, True), default)
    value = st.toggle(label, initial_value, key=get_widget_key(name), **keywords)
    return store_setting(name, value, default)


def show_text_input(label: str, name: str, default: str, **keywords: Any) -> str:
    initial_value = get_settings().get(name, default)
    value = st.text_input(label, initial_value, key=get_widget_key(name), **keywords)
    return store_setting(name, (value or "").strip(), default)


def show_number_input(
    label: str, name: str, default: float | None, minimum: float, **keywords: Any
) -> Any:
    """Return a number of the type of `minimum`, or `None` if the field is empty."""
    try:
        value = type(minimum)(get_settings()[name]) if get_settings()[name] else None
    except (KeyError, ValueError):
        value = default
    if value is not None and not (minimum <= value <= MAX_INTEGER and math.isfinite(value)):
        value = default
    # Only a field that is created without a value can be emptied.
    key = get_widget_key(name)
    if key not in st.session_state or st.session_state.get("is_new_page"):
        st.session_state[key] = value
    maximum = type(minimum)(MAX_INTEGER)
    value = st.number_input(label, minimum, maximum, None, key=key, **keywords)
    return store_setting(name, value, default)


def show_loss(name: str, default: LossName = Rules.loss) -> LossName:
    return show_segments(get_option_label("loss"), name, get_args(LossName), default)


def show_offset(name: str) -> OffsetName:
    help_text = "What the matrix is added to."
    return show_segments("Offset", name, get_args(OffsetName), Rules.offset, help=help_text)


def show_radius(name: str, default: float | None) -> float | None:
    help_text = (
        "The trace norm is at most radius · half the scale's width · √(users · items). "
        "If empty, it is 0.5, or less on sparse data."
    )
    return show_number_input(
        "Radius", name, default, 0.0, step=0.25, format="%g", placeholder="auto", help=help_text
    )
