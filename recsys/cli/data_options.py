"""The reading options of every command, declared once."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from recsys.cli.terminal import print_notice
from recsys.ratings.options import DateOrder, LayoutName, OrderName, ReadOptions

if TYPE_CHECKING:
    from recsys.ratings.table import Ratings

_Command = Callable[..., None]

LimitOption = Annotated[int | None, Option(metavar="N", min=1, help="Stop after N ratings.")]

# One entry for each field of `ReadOptions` except `seed`, which belongs to the command.
_ANNOTATIONS: dict[str, Any] = {
    "scale": Annotated[
        str | None,
        Option(metavar="LO:HI", help="The lowest and highest rating. Default: the file's range."),
    ],
    "order": Annotated[OrderName, Option(help="Replay order. Ties in time keep the file's order.")],
    "top": Annotated[
        str | None,
        Option(
            metavar="USERSxITEMS",
            help="Keep the most rated items, then the users with most ratings of them.",
        ),
    ],
    "columns": Annotated[
        str | None,
        Option(
            metavar="USER,ITEM,RATING[,TIME]",
            help="The columns to read, by name or by position from 1. Default: detected.",
        ),
    ],
    "dates": Annotated[
        DateOrder | None, Option(help="The field order of ambiguous dates such as 03/04/20.")
    ],
    "missing": Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="A rating value that means 'not rated'; may be repeated."),
    ],
    "encoding": Annotated[
        str | None,
        Option(metavar="NAME", help="The text encoding, such as cp1250. Default: detected."),
    ],
    "layout": Annotated[
        LayoutName | None,
        Option(help="One rating per row (long) or a user x item table (wide). Default: detected."),
    ],
    "user": Annotated[
        str | None,
        Option(metavar="ID", help="The id of the only user, for a file without a user column."),
    ],
    "implicit": Annotated[
        bool,
        Option("--implicit", help="Read rows as events without ratings: clicks, plays, purchases."),
    ],
}


def add_read_options(*, exclude: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Decorate a command so that its parameter `read_options` is built from command-line options.

    The options take the position of that parameter in `--help`. If the command has a parameter
    `seed`, it becomes `read_options.seed`.

    Args:
        exclude: The fields of `ReadOptions` that the command does not offer.
    """
    names = [name for name in _ANNOTATIONS if name not in exclude]
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    option_parameters = [
        inspect.Parameter(
            name,
            keyword_only,
            default=None if name == "missing" else getattr(ReadOptions, name),
            annotation=_ANNOTATIONS[name],
        )
        for name in names
    ]

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in names}
            seed = arguments.get("seed") or 0
            command(**arguments, read_options=ReadOptions(**values, seed=seed))

        parameters = []
        for name, parameter in inspect.signature(command).parameters.items():
            is_placeholder = name == "read_options"
            parameters += (
                option_parameters if is_placeholder else [parameter.replace(kind=keyword_only)]
            )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate


def load_ratings(file: str | None, read_options: ReadOptions) -> "Ratings":
    """Read `file`, or the bundled sample if it is None, and print the reader's notices."""
    from recsys._utils.resources import sample_path
    from recsys.ratings.read import read_ratings

    ratings = read_ratings(sample_path() if file is None else file, read_options)
    for notice in ratings.notices:
        print_notice(notice)
    return ratings
