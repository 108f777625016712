"""`recsys recommend`, and the model options that it shares with `recsys predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from recsys.cli.options import JsonOption, allow_local_imports
from recsys.cli.terminal import print_json, print_notice, print_table, show_progress_bar

if TYPE_CHECKING:
    from recsys.recommender.recommender import Recommender
    from recsys.recommender.results import Recommendation

ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A file from `replay --save` or `Recommender.save`.")
]
SavedForecasterOption = Annotated[
    str | None,
    Option(metavar="NAME", help="The saved forecaster to use. Default: kalman, else the first."),
]
AllowImportOption = Annotated[
    bool,
    Option("--allow-import", help="Import the forecaster classes that the model file names."),
]


def run_recommend(
    model: ModelArgument,
    user: Annotated[str, Argument(metavar="USER", help="The id, as in the ratings file.")],
    n: Annotated[int, Option("-n", min=0, help="The maximum number of items.")] = 10,
    rank_by: Annotated[
        Literal["relevance", "rating"],
        Option(help="Sort by what the user is likely to pick and like, or by predicted rating."),
    ] = "relevance",
    genres: Annotated[
        list[str] | None,
        Option("--genres", metavar="GENRE", help="List only this genre; may be repeated."),
    ] = None,
    candidates: Annotated[
        list[str] | None,
        Option("--candidates", metavar="ITEM", help="List only this item; may be repeated."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option("--exclude", metavar="ITEM", help="Never list this item; may be repeated."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Name the user's items that contributed most to each row.")
    ] = False,
    forecaster: SavedForecasterOption = None,
    allow_import: AllowImportOption = False,
    json: JsonOption = False,
) -> None:
    """List the best items that a user has not rated."""
    recommender = load_recommender(model, forecaster, allow_import)
    is_known = recommender.knows_user(user)
    rows = recommender.recommend(
        user, n, candidates=candidates, exclude=exclude, genres=genres, rank_by=rank_by
    )
    explanations = [
        recommender.explain_recommendation(user, row.item, 3) for row in rows if explain
    ]
    if not is_known:
        print_notice(f"The model has no rating by user {user}, so this list is not personal.")
    if json:
        records = [row._asdict() for row in rows]
        for record, contributions in zip(records, explanations, strict=False):
            record["explanation"] = [contribution._asdict() for contribution in contributions]
        summary = {"user": user, "user_known": is_known, "forecaster": recommender.forecaster_name}
        print_json(summary | {"rank_by": rank_by, "recommendations": records})
    elif rows:
        # A model of interactions alone has only its prior as a predicted rating.
        columns = _format_columns(rows, recommender.count_ratings() > 0)
        if explain:
            columns["because of"] = [
                "; ".join(contribution.title or contribution.item for contribution in contributions)
                for contributions in explanations
            ]
        numeric = [name for name in columns if name not in ("item", "title", "because of")]
        print_table(list(columns), list(zip(*columns.values(), strict=True)), numeric=numeric)
    elif n and (genres or candidates or exclude):
        print_notice(f"No item that user {user} has not rated passes the filters.")
    elif n:
        print_notice(f"User {user} has rated every item that the model knows.")


def load_recommender(model: Path, forecaster: str | None, allow_import: bool) -> "Recommender":
    """Load `model`, with a progress bar if it must be migrated."""
    from recsys.recommender.recommender import Recommender

    if allow_import:
        allow_local_imports()
    with show_progress_bar() as progress:
        return Recommender.load(model, forecaster, allow_import=allow_import, progress=progress)


def _format_columns(rows: "list[Recommendation]", has_ratings: bool) -> dict[str, list[str]]:
    columns = {"item": [row.item for row in rows], "title": [row.title or "" for row in rows]}
    if has_ratings:
        largest = max(abs(row.rating) for row in rows)
        digits = ".3g" if 0 < largest < 0.1 else ".2f"
        columns["predicted"] = [f"{row.rating:{digits}}" for row in rows]
        columns["90% interval"] = [
            "" if row.low is None else f"{row.low:{digits}} to {row.high:{digits}}" for row in rows
        ]
    columns["ratings" if has_ratings else "events"] = [f"{row.support:,}" for row in rows]
    columns["score"] = [
        f"{row.score:.3g}" if abs(row.score) < 0.1 else f"{row.score:.2f}" for row in rows
    ]
    return columns
