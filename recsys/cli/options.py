"""Options that several commands share. Reading options are in `data_options`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from recsys.forecasters.registry import (
    DEFAULT_FORECASTERS,
    FORECASTERS,
    ForecasterSpec,
    resolve_specs,
)
from recsys.settings import LossName, OffsetName, OracleName

FILE_HELP = "A ratings file, a directory or archive of them, or a name from `recsys fetch`."
RADIUS_HELP = "Bound the trace norm by C * half the scale's width * sqrt(users * items)."
DEFAULT_RADIUS_HELP = "Default: 0.5, or less on sparse data."

FileArgument = Annotated[str, Argument(metavar="FILE", help=FILE_HELP)]
OptionalFileArgument = Annotated[
    str | None, Argument(metavar="[FILE]", help=f"{FILE_HELP} Default: the synthetic sample.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
SeedOption = Annotated[int, Option(metavar="N", help="The seed of every random draw.")]
ThreadsOption = Annotated[
    int | None,
    Option(metavar="N", min=1, help="How many models run at once. Default: one for each core."),
]

LossOption = Annotated[LossName, Option(help="|p-y| or (p-y)^2, summed in rating units.")]
RadiusOption = Annotated[
    float | None, Option(metavar="C", help=f"{RADIUS_HELP} {DEFAULT_RADIUS_HELP}")
]
BoxOption = Annotated[
    bool, Option("--box", help="Also bound each matrix entry by half the scale's width.")
]
OffsetOption = Annotated[
    OffsetName, Option(help="The baseline prediction to which the matrix is added.")
]
BinaryOption = Annotated[
    bool, Option("--binary", help="Map ratings above the scale's middle to +1, others to -1.")
]
TransductiveOption = Annotated[
    bool, Option("--transductive", help="Reveal all (user, item) pairs in advance.")
]

OracleOption = Annotated[
    OracleName,
    Option(help="The form of r2. native and cvxpy solve sampled playouts, on small games only."),
]
PlayoutsOption = Annotated[
    int, Option(metavar="K", help="Playouts per round, with the native or cvxpy oracle.")
]
ForecastersOption = Annotated[
    list[str] | None,
    Option(
        metavar="SPEC",
        help=f"One of {', '.join(FORECASTERS)}, or package.module:Class, with optional "
        "parameters as in tmd:step=0.3,share=0. May be repeated. "
        f"Default: {', '.join(DEFAULT_FORECASTERS)}.",
    ),
]
NoRegretOption = Annotated[
    bool, Option("--no-regret", help="Do not solve for the best matrix in hindsight.")
]


def resolve_forecaster_options(texts: list[str] | None) -> list[ForecasterSpec]:
    """Parse the `--forecaster` values, and make any module that they name importable."""
    specs = list(resolve_specs(texts or DEFAULT_FORECASTERS).values())
    if not all(spec.is_registered for spec in specs):
        allow_local_imports()
    return specs


def allow_local_imports() -> None:
    """Make modules in the working directory importable. They shadow no installed module."""
    if (directory := str(Path.cwd())) not in sys.path:
        sys.path.append(directory)
