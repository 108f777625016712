"""`recsys compare`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from recsys._utils.atomic_write import validate_output_paths
from recsys._utils.validation import require_positive
from recsys.cli import options as shared
from recsys.cli.data_options import LimitOption, add_read_options, load_ratings
from recsys.cli.terminal import print_json, print_notice, print_report, show_progress_bar
from recsys.errors import InputError
from recsys.forecasters.registry import parse_parameter_value
from recsys.ratings.options import ReadOptions
from recsys.settings import Options, Rules

if TYPE_CHECKING:
    from recsys.ratings.table import Ratings


@add_read_options()
def run_compare(
    files: Annotated[list[str], Argument(metavar="FILE...", help=shared.FILE_HELP)],
    *,
    forecaster: shared.ForecastersOption = None,
    radius: Annotated[
        list[float] | None,
        Option(
            metavar="C", help=f"{shared.RADIUS_HELP} May be repeated. {shared.DEFAULT_RADIUS_HELP}"
        ),
    ] = None,
    forecaster_radius: Annotated[
        list[float] | None,
        Option(metavar="C", help="The forecasters' radius, if not --radius. May be repeated."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=V1,V2",
            help="Run each forecaster that has this parameter with each value. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", min=1, help="Run the seeds 0 to N - 1.")] = 1,
    prefixes: Annotated[
        int | None,
        Option(metavar="K", help="Checkpoints of the regret curve, one solve each. Default: 8."),
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Local processes. Default: one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="The directory for tables, figures and cached cells.")
    ] = Path("comparison"),
    loss: shared.LossOption = Rules.loss,
    box: shared.BoxOption = False,
    offset: shared.OffsetOption = Rules.offset,
    binary: shared.BinaryOption = False,
    transductive: shared.TransductiveOption = False,
    read_options: ReadOptions,
    limit: LimitOption = None,
    oracle: shared.OracleOption = Options.oracle,
    playouts: shared.PlayoutsOption = Options.playouts,
    no_regret: shared.NoRegretOption = False,
    json: shared.JsonOption = False,
) -> None:
    """Replay a grid of files, forecasters, parameters and seeds; write tables and figures."""
    from recsys._utils.parallel import CPU_COUNT
    from recsys.evaluation.compare import grid, report
    from recsys.evaluation.stretches import DEFAULT_PREFIX_COUNT
    from recsys.ratings.read import read_ratings

    for name, values in (("radius", radius), ("forecaster_radius", forecaster_radius)):
        for value in values or ():
            require_positive(name, value)
    specs, swept_values = shared.resolve_forecaster_options(forecaster), _parse_sweep(sweep or [])
    if out.exists() and not out.is_dir():
        raise InputError(f"cannot write --out {out}: it is not a directory")
    existing_outputs = [path for pattern in report.OUTPUT_PATTERNS for path in out.glob(pattern)]
    first_readings = {file: load_ratings(file, read_options) for file in files}
    input_paths = [path for ratings in first_readings.values() for path in ratings.source.paths]
    for path in existing_outputs:
        validate_output_paths({"out": path}, [*files, *input_paths])

    def read_shuffled(file: str, seed: int) -> "Ratings":
        return (
            read_ratings(file, replace(read_options, seed=seed)) if seed else first_readings[file]
        )

    is_shuffled = read_options.order == "shuffle"
    with show_progress_bar() as progress:
        comparison = grid.compare(
            {file: partial(read_shuffled, file) for file in files}
            if is_shuffled
            else first_readings,
            specs,
            radius or (),
            seeds,
            Rules(loss=loss, box=box, offset=offset, binary=binary, transductive=transductive),
            Options(oracle=oracle, playouts=playouts),
            sweep=swept_values,
            forecaster_radii=forecaster_radius or (),
            limit=limit,
            regret=not no_regret,
            prefixes=DEFAULT_PREFIX_COUNT if prefixes is None else prefixes,
            jobs=jobs or CPU_COUNT,
            scheduler=scheduler,
            cache=out / "cells",
            progress=progress,
        )
    report.write_report(comparison, out)  # Before printing, which a closed pipe interrupts.
    if json:
        print_json(comparison.to_dict())
    else:
        print_report(comparison.describe())
    for failure in comparison.failures:
        print_notice(f"Failed: {failure}")
    print_notice(
        f"{comparison.computed} cells computed, {comparison.reused} reused. "
        f"Report: {out / 'report.html'}"
    )
    if comparison.failures:
        raise Exit(1)


def _parse_sweep(assignments: list[str]) -> dict[str, list[Any]]:
    sweep: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, _, values = map(str.strip, assignment.partition("="))
        texts = [text.strip() for text in values.split(",")]
        if not (name.isidentifier() and all(texts)):
            raise InputError(f"expected --sweep NAME=V1,V2,...; got {assignment!r}")
        if name == "radius":
            raise InputError("to sweep a radius, repeat --radius or --forecaster-radius")
        sweep.setdefault(name, []).extend(map(parse_parameter_value, texts))
    return sweep
