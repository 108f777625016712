"""Terminal output: results go to standard output, progress and notices to standard error."""

import codecs
import io
import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from recsys._utils.progress import ProgressCallback

if TYPE_CHECKING:
    from recsys.evaluation.tables import Table

_PROGRESS_DELAY_SECONDS = 1.0
_STALE_STAGE_SECONDS = 5.0
# Tables never wrap, because a truncated number would be misread.
_UNLIMITED_WIDTH = 10_000
_TRANSLITERATIONS = {
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "±": "+/-",
    "−": "-",
    "–": "-",
    "─": "-",
    "×": "x",
    "·": "*",
    "√": "sqrt",
    "Σ": "sum ",
    "‖": "||",
    "½": "1/2 ",
    "²": "^2",
}


def configure_output_encoding() -> None:
    """Transliterate characters that the standard streams cannot encode, as under cp1252."""
    codecs.register_error("recsys.transliterate", _transliterate)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="recsys.transliterate")


def print_notice(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)


def print_json(result: object) -> None:
    """Print `result` as indented ASCII JSON."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()
) -> None:
    """Print text cells without interpreting markup. Columns in `numeric` are right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numeric else "left")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH).print(table)


def print_report(parts: "Sequence[str | Table]") -> None:
    """Print lines and tables, with a blank line between a table and its neighbors."""
    for index, part in enumerate(parts):
        if index and not (isinstance(part, str) and isinstance(parts[index - 1], str)):
            print()
        if isinstance(part, str):
            print(part)
        else:
            print_table(part.headings, part.rows, part.numeric)


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that shows a transient bar for each running stage, after one second."""
    if not sys.stderr.isatty():
        yield lambda stage, fraction: None
        return
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    show_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
    task_ids: dict[str, progress.TaskID] = {}

    def report_progress(stage: str, fraction: float) -> None:
        now = time.monotonic()
        if stage not in task_ids:
            task_ids[stage] = bars.add_task(stage, total=1.0)
        bars.update(task_ids[stage], completed=fraction, update_time=now)
        for task in bars.tasks:
            is_stale = now - task.fields.get("update_time", now) > _STALE_STAGE_SECONDS
            bars.update(task.id, visible=task.completed < 1 and not is_stale)
        if now > show_time:
            bars.start()

    try:
        yield report_progress
    finally:
        bars.stop()


def _transliterate(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    # An id or a title must stay identifiable, so other characters are escaped, not dropped.
    replacement = _TRANSLITERATIONS.get(character, character)
    return replacement.encode("ascii", "backslashreplace").decode(), error.start + 1
