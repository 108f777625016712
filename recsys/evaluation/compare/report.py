"""A comparison as files: CSV and LaTeX tables, PDF and SVG figures, and one HTML page."""

import html
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recsys._utils.atomic_write import open_atomic
from recsys.evaluation import plots
from recsys.evaluation.compare.results import Comparison, Summary
from recsys.evaluation.provenance import format_provenance
from recsys.evaluation.tables import render_html
from recsys.io.csv_writer import write_csv

OUTPUT_PATTERNS = (
    *("summary.csv", "trials.csv", "curves.csv", "summary.tex", "report.html"),
    *(f"{kind}-*.{suffix}" for kind in ("regret", "rmse", "sweep") for suffix in ("pdf", "svg")),
)
"""Glob patterns of the files that `write_report` may replace."""

# TrueType fonts, which publishers require, and no random ids or dates, so that files reproduce.
_EXPORT_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "recsys"}
_EMPTY_METADATA = {
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
}
_MAX_SLUG_LENGTH = 60

_PAGE_HEADER = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>r2-recsys comparison</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; white-space: nowrap }
svg { width: 32rem; max-width: 100%; height: auto }
</style>
<h1>Comparison of online forecasters</h1>
<p>Each rating is predicted, then learned. Values are means ± standard deviations over seeds.
Regret is a certified interval: the forecaster's loss minus that of the best trace-norm matrix in
hindsight. A regret bound is a proved worst case. In the figures, regret is certified at the
markers, against the best matrix so far, and a band covers all seeds. Lower is better.</p>"""


def write_report(comparison: Comparison, output_directory: str | os.PathLike[str]) -> None:
    """Write the tables, the curves, the figures and `report.html`, which loads no other file.

    Args:
        comparison: The result of `compare`.
        output_directory: Created if needed. Files that match `OUTPUT_PATTERNS` may be replaced.
    """
    directory, summaries = Path(output_directory), comparison.summaries
    directory.mkdir(parents=True, exist_ok=True)
    curve_records = [row for trial in comparison.trials for row in trial.list_curve_records()]
    _write_records(directory / "summary.csv", [summary.record() for summary in summaries])
    _write_records(directory / "trials.csv", [trial.record() for trial in comparison.trials])
    _write_records(directory / "curves.csv", curve_records)
    provenance = format_provenance(*comparison.data_hashes)
    _write_bytes(directory / "summary.tex", f"% {provenance}\n{comparison.to_latex()}".encode())

    page = [_PAGE_HEADER, render_html(comparison.describe())]
    if comparison.failures:
        page += ["<h2>Failed cells</h2>", render_html(comparison.failures)]
    games: dict[tuple[str, float], list[Summary]] = {}
    for summary in filter(lambda summary: summary.trials, summaries):
        games.setdefault((summary.file, summary.radius), []).append(summary)
    slugs: list[str] = []
    for (file, radius), group in games.items():
        slug = f"{_create_slug(Path(file).name)}-radius-{radius:.4g}"
        slugs.append(f"{slug}-{len(slugs) + 1}" if slug in slugs else slug)
        page.append(f"<h2>{html.escape(file)}, radius {radius:.4g}</h2>")
        for name, axes in _draw_figures(comparison, group):
            images = _render_figure(axes)
            for suffix, image in images.items():
                _write_bytes(directory / f"{name}-{slugs[-1]}.{suffix}", image)
            page.append(images["svg"][images["svg"].index(b"<svg") :].decode())
    _write_bytes(directory / "report.html", "\n".join([*page, "</html>\n"]).encode())


def _draw_figures(comparison: Comparison, group: Sequence[Summary]) -> Iterator[tuple[str, Axes]]:
    """Yield the name and the axes of each figure of one data set and comparator radius."""
    game: dict[str, Any] = {"file": group[0].file, "radius": group[0].radius}

    def create_axes() -> Axes:
        return plots.style_column_axes(Figure(plots.COLUMN_FIGURE_SIZE, layout="constrained").gca())

    if any("regret_low" in trial.metrics for summary in group for trial in summary.trials):
        yield "regret", plots.plot_regret(comparison, create_axes(), **game)
    yield "rmse", plots.plot_rmse(comparison, create_axes(), **game)
    for parameter in dict.fromkeys(name for summary in group for name in summary.swept_values):
        axes = plots.plot_sweep(comparison, parameter, create_axes(), **game)
        yield f"sweep-{_create_slug(parameter)}", axes


def _render_figure(axes: Axes) -> dict[str, bytes]:
    """Return the figure in each format, by suffix, made taller for a legend above the axes."""
    figure, legend = axes.get_figure(), axes.get_legend()
    assert isinstance(figure, Figure) and legend
    width, height = plots.COLUMN_FIGURE_SIZE
    overhang = legend.get_window_extent().y1 - axes.get_window_extent().y1
    figure.set_size_inches(width, height + max(overhang, 0) / figure.dpi)
    images = {suffix: io.BytesIO() for suffix in _EMPTY_METADATA}
    with matplotlib.rc_context(_EXPORT_SETTINGS):
        for suffix, image in images.items():
            figure.savefig(image, format=suffix, metadata=_EMPTY_METADATA[suffix])
    return {suffix: image.getvalue() for suffix, image in images.items()}


def _create_slug(text: str) -> str:
    """Return `text` reduced to characters that are safe in a file name and in LaTeX."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:_MAX_SLUG_LENGTH].strip("-") or "data"


def _write_records(path: Path, records: Sequence[dict[str, Any]]) -> None:
    headings = records[0] if records else ["file"]
    with open_atomic(path, private=False) as file:
        write_csv(file, {heading: [record[heading] for record in records] for heading in headings})


def _write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path, private=False) as file:
        file.write(content)
