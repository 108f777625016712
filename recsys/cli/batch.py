"""`recsys batch`: fit one trace-norm matrix to a file."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from recsys._utils.formatting import format_error
from recsys.cli import options
from recsys.cli.data_options import LimitOption, add_read_options, load_ratings
from recsys.cli.terminal import print_json, print_notice, print_report, show_progress_bar
from recsys.evaluation.tables import Table
from recsys.ratings.options import ReadOptions
from recsys.settings import LossName, Options, Rules, SplitName

if TYPE_CHECKING:
    from recsys.batch.result import BatchFit, BatchScore


@add_read_options(exclude=["implicit"])
def run_batch(
    file: options.FileArgument,
    *,
    test: Annotated[
        str | None,
        Option(metavar="FILE", help="Held-out ratings to score. Their values affect no setting."),
    ] = None,
    penalty: Annotated[
        float | None,
        Option(metavar="L", help="Add L * the trace norm to the loss. Default: validated."),
    ] = None,
    radius: Annotated[
        float | None, Option(metavar="C", help=f"{options.RADIUS_HELP} Excludes --penalty.")
    ] = None,
    loss: Annotated[
        LossName | None,
        Option(help="|w-y| or (w-y)^2 / 2. Default: absolute with --radius, otherwise squared."),
    ] = None,
    box: options.BoxOption = False,
    offset: options.OffsetOption = Rules.offset,
    shared_offset: Annotated[
        bool,
        Option("--shared-offset", help="Use the online forecasters' offset, trained and frozen."),
    ] = False,
    cold_start_split: Annotated[
        SplitName | None,
        Option(
            help="The split on which the biases of unknown users and items are validated. "
            "Default: inferred from the ids of --test, otherwise time."
        ),
    ] = None,
    weighted: Annotated[
        bool | None,
        Option(
            "--weighted/--plain",
            help="Weight the trace norm by the counts of ratings. Default: plain, or validated.",
        ),
    ] = None,
    gain: Annotated[
        float | None,
        Option(metavar="G", help="Predict offset + G * the matrix. Default: 1, or validated."),
    ] = None,
    binary: options.BinaryOption = False,
    transductive: Annotated[
        bool, Option("--transductive", help="No effect: a batch fit knows all its cells.")
    ] = False,
    read_options: ReadOptions,
    limit: LimitOption = None,
    solver: Annotated[
        Literal["native", "cvxpy"], Option(help="cvxpy is a reference for small matrices.")
    ] = "native",
    tolerance: Annotated[
        float | None,
        Option(metavar="T", help="The gap to certify. Default: 0.002 squared, 0.01 absolute."),
    ] = None,
    seed: options.SeedOption = Options.seed,
    json: options.JsonOption = False,
) -> None:
    """Fit one trace-norm matrix to a whole file, with a lower bound on the optimum."""
    from recsys.batch.baseline import fit_batch
    from recsys.batch.offsets import infer_split
    from recsys.evaluation.provenance import compute_data_hash, create_provenance, format_provenance
    from recsys.evaluation.reports import describe_data
    from recsys.forecasters.offset import make_offset

    training = load_ratings(file, read_options)[:limit]
    parts = {"train": training}
    if test is not None:
        parts["test"] = load_ratings(test, replace(read_options, order="file", top=None))
        cold_start_split = cold_start_split or infer_split(training, parts["test"])
    with show_progress_bar() as progress:
        fit = fit_batch(
            training,
            penalty=penalty,
            radius=radius,
            loss=loss,
            offset=offset,
            offset_forecaster=make_offset if shared_offset else None,
            cold_start_split=cold_start_split or "time",
            box=box,
            weighted=weighted,
            gain=gain,
            binary=binary,
            solver=solver,
            tolerance=tolerance,
            seed=seed,
            progress=progress,
        )
    scores = {name: fit.score(ratings) for name, ratings in parts.items()}
    if not fit.converged:
        suffix = ", and the least trace norm is not certified" if fit.radius_binds is False else ""
        print_notice(f"Not converged: the solver stopped at a gap of {fit.gap:.2%}{suffix}.")
    if json:
        figures = {
            f"{name}_{key}": value
            for name, score in scores.items()
            for key, value in score.to_dict().items()
            if name == "test" or not key.startswith("unknown")
        }
        test_hash = None if test is None else compute_data_hash(parts["test"])
        provenance = create_provenance(training) | {"test_data_hash": test_hash}
        print_json(fit.to_dict() | {"test_rmse": None} | figures | provenance)
    else:
        tables = _create_solution_table(fit), _create_score_table(scores)
        footer = format_provenance(*map(compute_data_hash, parts.values()))
        print_report([*describe_data(training), *_describe_fit(fit), *tables, footer])


def _describe_fit(fit: "BatchFit") -> list[str]:
    game, norm = fit.game, _get_norm_name(fit)
    loss = "Σ|w−y|" if game.loss == "absolute" else "½Σ(w−y)²"
    form = f"with {norm} ≤ {game.trace_bound:,.6g}"
    if fit.penalty:
        form = f"+ {fit.penalty:.6g} · {norm}"
    box = f", |w| ≤ {game.scale.half_width:g}" if game.box else ""
    lines = [f"Problem: minimise {loss} {form}{box}"]
    if fit.radius_binds is False:
        lines.append("The radius does not bind: this is the minimiser of least trace norm.")
    offset = (
        f"Offset: {game.offset}, {'learned online' if fit.shared_offset else 'fitted in batch'}"
    )
    if fit.cold_start:
        offset += "; bias of an unknown user: {}; of an unknown item: {}".format(*fit.cold_start)
    lines.append(offset)
    if fit.gain != 1:
        lines.append(f"Predictions: offset + {fit.gain:.4g} · w")
    if fit.trials:
        lines.append(
            f"Best of {len(fit.trials)} validation trials within this file: --penalty "
            f"{fit.penalty:.6g} --{'weighted' if fit.weighted else 'plain'} --gain {fit.gain:.4g}"
        )
    return [*lines, f"Method: {fit.method}"]


def _get_norm_name(fit: "BatchFit") -> str:
    return "weighted trace norm" if fit.weighted else "trace norm"


def _create_solution_table(fit: "BatchFit") -> Table:
    record = {
        "objective": f"{fit.objective:,.8g}",
        "lower bound": f"{fit.lower_bound:,.8g}",
        "gap": f"{fit.gap:.3%}",
        "converged": "yes" if fit.converged else "no",
        "rank": str(fit.rank),
        _get_norm_name(fit): f"{fit.trace_norm:,.6g}",
        "seconds": f"{fit.seconds:.2f}",
    }
    return Table.from_records([record], text_columns=0)


def _create_score_table(scores: "dict[str, BatchScore]") -> Table:
    return Table.from_records(
        {
            "": name,
            "ratings": f"{score.ratings:,}",
            "RMSE": format_error(score.rmse, score.offset_rmse),
            "MAE": format_error(score.mae, score.offset_mae),
            "offset RMSE": format_error(score.offset_rmse),
            "matrix gain": format_error(score.matrix_gain, score.offset_rmse),
            "with unknown user": f"{score.unknown_users:,}",
            "with unknown item": f"{score.unknown_items:,}",
        }
        for name, score in scores.items()
    )
