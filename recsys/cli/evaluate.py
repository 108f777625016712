"""`recsys evaluate`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from recsys.cli import options as shared
from recsys.cli.data_options import LimitOption, add_read_options, load_ratings
from recsys.cli.terminal import print_json, print_notice, print_report, show_progress_bar
from recsys.ratings.options import ReadOptions
from recsys.settings import Options, Rules, SplitName


@add_read_options()
def run_evaluate(
    file: shared.OptionalFileArgument = None,
    *,
    split: Annotated[
        SplitName | None,
        Option(
            help="Hold out random rows (the default), the latest rows, each user's latest rows, "
            "or each user's last row."
        ),
    ] = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Test ratings, matched by id, instead of a split.")
    ] = None,
    test_fraction: Annotated[
        float | None, Option(metavar="F", help="The fraction to hold out. Default: 0.2.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="K", help="Average over K folds of the split.")
    ] = None,
    forecaster: shared.ForecastersOption = None,
    loss: shared.LossOption = Rules.loss,
    radius: Annotated[
        float | None,
        Option(
            metavar="C",
            help=f"{shared.RADIUS_HELP} If given, the batch fit also has this radius and --loss.",
        ),
    ] = None,
    box: shared.BoxOption = False,
    offset: shared.OffsetOption = Rules.offset,
    binary: shared.BinaryOption = False,
    penalty: Annotated[
        float | None,
        Option(metavar="L", help="The batch fit's trace-norm penalty. Default: by validation."),
    ] = None,
    weighted: Annotated[
        bool | None,
        Option(
            "--weighted/--plain",
            help="Whether the batch fit's trace norm is frequency-weighted. "
            "Default: plain, or by validation.",
        ),
    ] = None,
    shared_offset: Annotated[
        bool, Option("--shared-offset", help="Give the batch fit the forecasters' offset.")
    ] = False,
    no_batch: Annotated[bool, Option("--no-batch", help="Omit the batch fit.")] = False,
    no_ranking: Annotated[bool, Option("--no-ranking", help="Do not score top-N lists.")] = False,
    n: Annotated[int, Option("-n", metavar="N", min=1, max=1000, help="The list length.")] = 10,
    read_options: ReadOptions,
    limit: LimitOption = None,
    oracle: shared.OracleOption = Options.oracle,
    playouts: shared.PlayoutsOption = Options.playouts,
    seed: shared.SeedOption = Options.seed,
    jobs: shared.ThreadsOption = None,
    json: shared.JsonOption = False,
) -> None:
    """Score forecasters, the batch fit and top-N lists on held-out ratings."""
    from recsys.evaluation.holdout import evaluate
    from recsys.evaluation.reports import describe_evaluation

    rules = Rules(loss=loss, radius=radius, box=box, offset=offset, binary=binary)
    options = Options(oracle=oracle, playouts=playouts, seed=seed)
    specs = shared.resolve_forecaster_options(forecaster)
    ratings = load_ratings(file, read_options)[:limit]
    test_ratings = None if test is None else load_ratings(test, replace(read_options, top=None))
    if test_ratings and (roles := test_ratings.source.assumed_roles):
        print_notice(f"{test_ratings.name}: columns assumed: {roles}")
    with show_progress_bar() as progress:
        evaluation = evaluate(
            ratings,
            specs,
            rules,
            options,
            split=split,
            test=test_ratings,
            test_fraction=test_fraction,
            folds=folds,
            batch=not no_batch,
            penalty=penalty,
            weighted=weighted,
            shared_offset=shared_offset,
            ranking=not no_ranking,
            n=n,
            jobs=jobs,
            progress=progress,
        )
    if json:
        print_json(evaluation.to_dict())
    else:
        print_report(describe_evaluation(evaluation))
