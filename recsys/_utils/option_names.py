"""Option names in messages, in the caller's syntax: `columns=` or `--columns`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

OptionStyle = Callable[[str, object], str]
"""Formats an option from its Python keyword and its value. The value `None` gives the name only."""

# Command-line options whose tuple value is not comma-separated.
_TUPLE_SEPARATORS = {"scale": ":", "top": "x", "window": " "}


def format_keyword_option(name: str, value: object) -> str:
    """Format an option as a Python keyword argument."""
    return f"{name}=" if value is None else f"{name}={value!r}"


def format_command_option(name: str, value: object) -> str:
    """Format an option as command-line arguments."""
    flag = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    parts = value if isinstance(value, tuple | list) else [value]
    texts = (f"{part:.15g}" if isinstance(part, float) else str(part) for part in parts)
    return f"--{flag} {_TUPLE_SEPARATORS.get(name, ',').join(texts)}"


_style: ContextVar[OptionStyle] = ContextVar("option_style", default=format_keyword_option)


def format_option(name: str, value: object = None) -> str:
    """Format the option with the Python keyword `name` in the active style."""
    return _style.get()(name, value)


def get_option_style() -> OptionStyle:
    """Return the active style, to pass to another thread or process."""
    return _style.get()


@contextmanager
def use_option_style(style: OptionStyle) -> Iterator[None]:
    """Make `format_option` use `style` in this thread, until the block ends."""
    token = _style.set(style)
    try:
        yield
    finally:
        _style.reset(token)
