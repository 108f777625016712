"""`recsys predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from recsys._utils.atomic_write import validate_output_paths
from recsys.cli.data_options import add_read_options
from recsys.cli.options import JsonOption
from recsys.cli.recommend import (
    AllowImportOption,
    ModelArgument,
    SavedForecasterOption,
    load_recommender,
)
from recsys.cli.terminal import print_json, print_notice
from recsys.errors import InputError
from recsys.ratings.options import ReadOptions


@add_read_options(exclude=["scale", "order", "top", "implicit"])
def run_predict(
    model: ModelArgument,
    pairs: Annotated[
        str, Argument(metavar="PAIRS", help="A table of users, items and optional times.")
    ],
    *,
    output: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write the CSV here, not to standard output.")
    ] = None,
    forecaster: SavedForecasterOption = None,
    allow_import: AllowImportOption = False,
    read_options: ReadOptions,
    json: JsonOption = False,
) -> None:
    """Predict a rating for each (user, item) row of a file, as CSV in the same order."""
    from recsys.io.csv_writer import Labels, write_csv
    from recsys.ratings.read import read_pairs

    if json and output:
        raise InputError("--json prints to standard output, and --output writes CSV: choose one")
    table = read_pairs(pairs, read_options)
    validate_output_paths({"output": output}, [model, pairs, *table.source.paths])
    recommender = load_recommender(model, forecaster, allow_import)
    frame = recommender.predict_many(table).rename(columns={"rating": "prediction"})
    for notice in table.notices:
        print_notice(notice)
    if unknown_count := int((~(frame.user_known & frame.item_known)).sum()):
        print_notice(f"{unknown_count:,} of {len(frame):,} rows have an unknown user or item.")
    if json:
        frame.insert(0, "user", [table.user_ids[user] for user in table.user_indices.tolist()])
        frame.insert(1, "item", [table.item_ids[item] for item in table.item_indices.tolist()])
        records = frame.to_dict("records")
        print_json({"forecaster": recommender.forecaster_name, "predictions": records})
        return
    write_csv(
        output or sys.stdout.buffer,
        {
            "user": Labels(table.user_ids, table.user_indices),
            "item": Labels(table.item_ids, table.item_indices),
            **{name: frame[name].to_numpy(float) for name in ("prediction", "low", "high")},
            **{name: frame[name].to_numpy() for name in ("user_known", "item_known")},
        },
    )
