"""The reading options that the library, the commands and the app share."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from recsys._utils.option_names import format_option
from recsys._utils.validation import require_choice, require_seed
from recsys.errors import InputError

if TYPE_CHECKING:  # The commands import this module at start-up, before NumPy is needed.
    from recsys.ratings.scale import Scale

OrderName = Literal["time", "file", "shuffle"]
DateOrder = Literal["day-first", "month-first", "year-first"]
LayoutName = Literal["long", "wide"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a source of ratings is read. Instances are validated, hashable and picklable.

    Each field also accepts its command-line text, such as `scale="1:5"` or `top="12x12"`.

    Args:
        scale: The lowest and highest rating, as a `Scale` or a pair. Default: the observed range.
        order: Replay order: by `time` (ties and rows without times keep the source's order), as
            in the `file`, or a `shuffle` drawn from `seed`.
        seed: The seed of `order="shuffle"`.
        top: `(users, items)`: keep the most rated items, then the users with most ratings of
            them. The slice is taken before any shuffle.
        columns: The user, item, rating and optional time column, by name or by position from 1.
            Omit the user with `user`; the rating may be omitted with `implicit`.
        dates: The field order of dates such as 03/04/20, where the data does not determine it.
        missing: One or more rating values that mean "not rated", such as 0, 99 or "?".
        encoding: The text encoding of the file, such as "cp1250". Default: detected.
        layout: `long` for one rating in each row, `wide` for a user × item table. Default:
            detected.
        user: The id of the only user, for a table that has no user column.
        implicit: Read rows without a rating as events, whose value is NaN. A rating column
            without blanks is ignored.

    Raises:
        InputError: A value is invalid.
    """

    scale: "Scale | None" = None
    order: OrderName = "time"
    seed: int = 0
    top: tuple[int, int] | None = None
    columns: tuple[str, ...] | None = None
    dates: DateOrder | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    layout: LayoutName | None = None
    user: str | None = None
    implicit: bool = False

    def __post_init__(self) -> None:
        require_choice("order", self.order, OrderName)
        require_seed(self.seed)
        if self.dates is not None:
            require_choice("dates", self.dates, DateOrder)
        if self.layout is not None:
            require_choice("layout", self.layout, LayoutName)
        for name, parse in _PARSERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, parse(value))
        object.__setattr__(self, "missing", _parse_missing(self.missing))

    def to_arguments(self) -> list[str]:
        """Return the command-line arguments that give these options, without the defaults."""
        arguments = []
        for field in fields(self):
            flag, value = f"--{field.name}", getattr(self, field.name)
            if value == field.default:
                continue
            if field.name == "implicit":
                arguments.append(flag)
                continue
            for text in _format_values(field.name, value):
                arguments += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return arguments


def _format_values(name: str, value: Any) -> Iterable[str]:
    if name == "missing":
        return value
    if name == "scale":
        return [":".join(repr(float(end)).removesuffix(".0") for end in (value.low, value.high))]
    if isinstance(value, tuple):
        return [("x" if name == "top" else ",").join(map(str, value))]
    return [str(value)]


def _parse_scale(value: Any) -> "Scale":
    from recsys.ratings.scale import Scale

    if isinstance(value, Scale):
        return value
    try:
        low, high = map(float, value.split(":") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        raise InputError(
            f"expected the lowest and highest rating, as in {format_option('scale', (1, 5))}; "
            f"got {value!r}"
        ) from None
    return Scale(low, high)


def _parse_top(value: Any) -> tuple[int, int]:
    counts = value
    if isinstance(value, str):
        match = re.fullmatch(r"\s*(\d{1,18})\s*[xX×]\s*(\d{1,18})\s*", value)
        counts = match and (int(match[1]), int(match[2]))
    match counts:
        case (Integral() as users, Integral() as items) if int(users) > 0 and int(items) > 0:
            return int(users), int(items)
    raise InputError(
        f"expected positive user and item counts, as in {format_option('top', (12, 12))}; "
        f"got {value!r}"
    )


def _parse_columns(value: Any) -> tuple[str, ...]:
    columns = value if _is_collection(value) else str(value).split(",")
    return tuple(str(column).strip() for column in columns)


def _parse_missing(value: Any) -> tuple[str, ...]:
    codes = () if value is None else value if _is_collection(value) else [value]
    return tuple(str(code).strip() for code in codes)


def _parse_encoding(value: Any) -> str:
    try:
        b"\0\0\0\0".decode(value)  # Rejects codecs that are not text encodings, such as "zip".
        codecs.getincrementaldecoder(value)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{format_option('encoding')} must be a text encoding such as cp1250; got {value!r}"
        ) from None
    return str(value)


def _parse_user(value: object) -> str:
    from recsys.ratings.ids import normalize_id

    return normalize_id(value)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


_PARSERS = {
    "scale": _parse_scale,
    "top": _parse_top,
    "columns": _parse_columns,
    "encoding": _parse_encoding,
    "user": _parse_user,
}
