"""`recsys inspect`: summarise a ratings file and how it was read."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from recsys.cli import options
from recsys.cli.data_options import add_read_options, load_ratings
from recsys.cli.terminal import print_json, print_table
from recsys.ratings.options import ReadOptions

if TYPE_CHECKING:
    from recsys.ratings.table import Ratings

# 1971 to 2100. Times outside this range are printed as numbers.
_MIN_CALENDAR_SECONDS, _MAX_CALENDAR_SECONDS = 3.2e7, 4.1e9


@add_read_options(exclude=["order"])
def run_inspect(
    file: options.OptionalFileArgument = None,
    *,
    read_options: ReadOptions,
    json: options.JsonOption = False,
) -> None:
    """Summarise a ratings file and how it was read."""
    summary = _summarize_ratings(load_ratings(file, read_options))
    if json:
        print_json(summary)
    else:
        print_table(["file", summary["file"]], _format_rows(summary))


def _summarize_ratings(ratings: "Ratings") -> dict[str, Any]:
    user_count, item_count = ratings.shape
    source, times, rated = ratings.source, ratings.times, ratings.select_rated()
    repeat_count = ratings.count_repeats()
    return {
        "file": source.label,
        "format": source.format,
        "columns": source.columns,
        "assumed_roles": source.assumed_roles,
        "ratings": len(rated),
        "events": len(ratings) - len(rated),
        "users": user_count,
        "items": item_count,
        "scale": [ratings.scale.low, ratings.scale.high] if len(rated) else None,
        "mean": float(rated.values.mean()) if len(rated) else None,
        "time_span": None if times is None else [float(times.min()), float(times.max())],
        "density": (len(ratings) - repeat_count) / (user_count * item_count),
        "repeats": repeat_count,
        "skipped": source.skipped_count,
        "titles": sum(item in ratings.titles for item in ratings.item_ids),
        "titles_file": source.titles_file,
        "notices": ratings.notices,
    }


def _format_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("format", summary["format"])]
    rows += [(f"{role} column", repr(name)[1:-1]) for role, name in summary["columns"].items()]
    if summary["assumed_roles"]:
        rows.append(("assumed roles", summary["assumed_roles"]))
    counts = ("ratings", "events", "users", "items")
    rows += [(name, f"{summary[name]:,}") for name in counts if summary[name]]
    if summary["ratings"]:
        rows.append(("scale", "{:g} to {:g}".format(*summary["scale"])))
        rows.append(("mean rating", f"{summary['mean']:.4g}"))
    titles = f"{summary['titles']:,} of the items, from {summary['titles_file']}"
    return [
        *rows,
        ("time span", _format_time_span(summary["time_span"])),
        ("density", f"{100 * summary['density']:.3g}% of users × items"),
        ("repeats", f"{summary['repeats']:,}"),
        ("skipped rows", f"{summary['skipped']:,}"),
        ("titles", titles if summary["titles_file"] else "none"),
    ]


def _format_time_span(span: list[float] | None) -> str:
    if span is None:
        return "no times: rows are replayed in file order"
    if span[0] < _MIN_CALENDAR_SECONDS or span[1] > _MAX_CALENDAR_SECONDS:
        return "{:.15g} to {:.15g}".format(*span)
    first, last = (datetime(1970, 1, 1) + timedelta(seconds=int(seconds)) for seconds in span)
    return f"{first} to {last} UTC"
