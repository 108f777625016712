"""`recsys replay`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from recsys._utils.atomic_write import validate_output_paths
from recsys._utils.option_names import format_option
from recsys.cli import options as shared
from recsys.cli.data_options import LimitOption, add_read_options, load_ratings
from recsys.cli.terminal import print_json, print_notice, print_report, show_progress_bar
from recsys.errors import InputError
from recsys.ratings.options import ReadOptions
from recsys.settings import Options, Rules

if TYPE_CHECKING:
    from recsys.persistence.model import Model


@add_read_options()
def run_replay(
    context: Context,
    file: shared.OptionalFileArgument = None,
    *,
    forecaster: shared.ForecastersOption = None,
    loss: shared.LossOption = Rules.loss,
    radius: shared.RadiusOption = Rules.radius,
    box: shared.BoxOption = False,
    offset: shared.OffsetOption = Rules.offset,
    binary: shared.BinaryOption = False,
    transductive: shared.TransductiveOption = False,
    read_options: ReadOptions,
    limit: LimitOption = None,
    oracle: shared.OracleOption = Options.oracle,
    playouts: shared.PlayoutsOption = Options.playouts,
    seed: shared.SeedOption = Options.seed,
    no_regret: shared.NoRegretOption = False,
    prefixes: Annotated[
        int | None,
        Option(metavar="K", help="Add regret against the best matrix so far, at K checkpoints."),
    ] = None,
    segments: Annotated[
        int | None,
        Option(metavar="K", help="Add shifting regret, against one matrix for each of K segments."),
    ] = None,
    window: Annotated[
        tuple[int, int] | None,
        Option(metavar="FIRST LAST", help="Add interval regret on these rounds, counted from 1."),
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write every prediction beside its rating.")
    ] = None,
    save: Annotated[Path | None, Option(metavar="MODEL", help="Write a model file.")] = None,
    resume: Annotated[
        Path | None, Option(metavar="MODEL", help="Continue a saved model, with its settings.")
    ] = None,
    allow_import: Annotated[
        bool,
        Option("--allow-import", help="Import the classes that MODEL names. This runs their code."),
    ] = False,
    jobs: shared.ThreadsOption = None,
    json: shared.JsonOption = False,
) -> None:
    """Predict and then learn each rating; report errors and regret."""
    from recsys.evaluation import replay_runner, stretches
    from recsys.evaluation.curves import compute_checkpoints
    from recsys.evaluation.reports import describe_replay
    from recsys.persistence.model_file import load_model

    rules = Rules(
        loss=loss, radius=radius, box=box, offset=offset, binary=binary, transductive=transductive
    )
    options = Options(oracle=oracle, playouts=playouts, seed=seed)
    specs = shared.resolve_forecaster_options(forecaster)
    for name, count in (("prefixes", prefixes), ("segments", segments)):
        if count is not None:
            stretches.require_part_count(name, count)
    _validate_outputs(predictions, save, resume, [Path(file)] if file else [])
    model = None
    if resume:
        if allow_import:
            shared.allow_local_imports()
        with show_progress_bar() as progress:
            model = load_model(resume, allow_import=allow_import, progress=progress)
        _require_saved_settings(context, model)
        read_options = replace(read_options, seed=model.options.seed)
    ratings = load_ratings(file, read_options)
    _validate_outputs(predictions, save, resume, ratings.source.paths)
    round_count = len(ratings[:limit]) - ratings[:limit].count_events()
    if window and model:
        from recsys.persistence.continuation import extend_history

        new_events = extend_history(model, ratings[:limit])[len(model.history) :]
        round_count = len(new_events.select_rated())
    if window:
        stretches.require_window(*window, round_count)

    with show_progress_bar() as progress:
        if model:
            result = replay_runner.resume(
                model,
                ratings,
                limit=limit,
                regret=not no_regret,
                save=save,
                jobs=jobs,
                progress=progress,
            )
        else:
            result = replay_runner.replay(
                ratings,
                specs,
                rules,
                options,
                limit=limit,
                regret=not no_regret,
                save=save,
                jobs=jobs,
                progress=progress,
                checkpoints=compute_checkpoints(round_count, prefixes or 0).tolist(),
            )
        if predictions:
            from recsys.ratings.export import write_predictions

            write_predictions(predictions, result.ratings, result.predictions)
        regrets = stretches.prefix_regrets(result, prefixes, progress) if prefixes else []
        if segments and len(result.ratings):
            regrets.append(stretches.shifting_regret(result, segments, progress))
        if window:
            regrets.append(stretches.interval_regret(result, *window, progress))
    if result.skipped:
        print_notice(f"Skipped {result.skipped:,} ratings that the model had already learned.")
    if json:
        print_json(result.to_dict() | {"stretches": [asdict(regret) for regret in regrets]})
    else:
        print_report(describe_replay(result, regrets))


def _validate_outputs(
    predictions: Path | None, save: Path | None, resume: Path | None, input_paths: Iterable[Path]
) -> None:
    """Raise `InputError` if an output would replace an input. `save` may replace `resume`."""
    validate_output_paths({"predictions": predictions, "save": save}, input_paths)
    validate_output_paths({"predictions": predictions}, [resume])


def _require_saved_settings(context: Context, model: "Model") -> None:
    """Raise `InputError` if an option on the command line differs from the model's setting."""
    for name, value in (asdict(model.game.rules) | asdict(model.options)).items():
        source = context.get_parameter_source(name)
        if source and source.name == "COMMANDLINE" and context.params[name] != value:
            raise InputError(f"the model was saved with {name} {value}: omit {format_option(name)}")
    labels: Sequence[str] | None = context.params["forecaster"]
    if labels and set(labels) != set(model.forecasters):
        raise InputError(f"the model holds {', '.join(model.forecasters)}: omit --forecaster")
