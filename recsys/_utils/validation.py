"""Argument checks that raise `InputError` with the parameter's name and value."""

import math
from numbers import Integral, Real
from typing import get_args

from recsys._utils.option_names import format_option
from recsys.errors import InputError


def require_choice(name: str, value: object, choices: object) -> None:
    """Raise `InputError` unless the `Literal` type `choices` lists `value`."""
    if value not in get_args(choices):
        expected = ", ".join(get_args(choices))
        raise InputError(f"{format_option(name)} must be one of {expected}; got {value!r}")


def require_positive(name: str, value: float) -> None:
    """Raise `InputError` unless `value` is a finite number above 0."""
    if not (isinstance(value, Real) and math.isfinite(value) and value > 0):
        raise InputError(f"{format_option(name)} must be a positive number; got {value}")


def require_seed(seed: int) -> None:
    """Raise `InputError` unless `seed` is a non-negative integer."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"{format_option('seed')} must be an integer of 0 or more; got {seed}")
