"""Every command on synthetic files of many sizes and shapes: `python -m benchmarks.sweep`."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import psutil
import typer

from benchmarks import RESULTS
from recsys.io.csv_writer import Labels, write_csv
from recsys.ratings import synthetic
from recsys.ratings.table import Ratings

STREAMS: dict[str, Callable[[], Ratings]] = {
    "10k": lambda: synthetic.movielens_like(10_000, 200, 500),
    "1m": lambda: synthetic.movielens_like(1_000_000, 6_480, 2_360),
    "sparse": lambda: synthetic.movielens_like(1_000_000, 300_000, 200_000),
    "dense": lambda: synthetic.low_rank(1_000, 1_000, 1_000_000, rank=5),
    "tall": lambda: synthetic.movielens_like(1_000_000, 200_000, 100),
    "wide": lambda: synthetic.movielens_like(1_000_000, 100, 200_000),
    "2.5m": lambda: synthetic.movielens_like(2_500_000, 16_200, 5_900),
    "25m": lambda: synthetic.movielens_like(25_000_000, 162_000, 59_000),
}
_FORECASTERS = ("mean", "biases", "r2", "tmd", "kalman", "blend", "refit")
JOBS = {
    "inspect": "inspect FILE",
    **{name: f"replay FILE --no-regret --forecaster {name}" for name in _FORECASTERS},
    "replay": "replay FILE",
    "batch": "batch FILE --radius 0.1 --loss squared",
    "compare": "compare FILE --forecaster r2 --seeds 2 --no-regret",
    "save": "replay FILE --no-regret --forecaster kalman --save model",
    "recommend": "recommend model 1",
    "evaluate": "evaluate FILE --split user-time --forecaster kalman",
}


def write_stream(ratings: Ratings, path: Path) -> None:
    users, items = Labels(ratings.user_ids, ratings.users), Labels(ratings.item_ids, ratings.items)
    times = {} if ratings.times is None else {"timestamp": ratings.times.astype(int)}
    write_csv(path, {"userId": users, "movieId": items, "rating": ratings.values, **times})


def measure_command(arguments: list[str], directory: str) -> dict[str, Any]:
    """Run a command in a new process. Return its wall time, peak memory and reported figures."""
    command, peak_bytes = [sys.executable, "-m", "recsys", *arguments, "--json"], 0
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start_time = time.perf_counter()
        process = psutil.Popen(command, cwd=directory, stdout=output, stderr=errors)
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01)
        row = {"wall s": time.perf_counter() - start_time, "peak GB": peak_bytes / 1e9}
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{arguments}: {errors.read().decode()}")
        return row | _extract_figures(json.load(output))


def _extract_figures(report: dict[str, Any]) -> dict[str, Any]:
    if solver_report := report.get("hindsight") or ("objective" in report and report):
        interval = {
            "low": solver_report["lower_bound"],
            "high": solver_report.get("objective", solver_report.get("loss")),
        }
        return {
            "library s": solver_report["seconds"],
            **interval,
            "converged": solver_report["converged"],
        }
    if "forecasters" in report:
        (score,) = report["forecasters"].values()
        return {"library s": score["seconds"], "RMSE": score["rmse"]}
    return {}


def _iter_measurements(
    streams: list[str], jobs: list[str], data_directory: Path
) -> Iterator[dict[str, Any]]:
    for stream in streams:
        path = data_directory.resolve() / f"{stream}.csv"
        if not path.exists():
            write_stream(STREAMS[stream](), path)
        with tempfile.TemporaryDirectory() as directory:
            for job in jobs:
                arguments = [
                    str(path) if argument == "FILE" else argument for argument in JOBS[job].split()
                ]
                row = {"stream": stream, "job": job} | measure_command(arguments, directory)
                print(row, file=sys.stderr)
                yield row


def main(
    stream: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(STREAMS)}.")] = None,
    job: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(JOBS)}.")] = None,
    output_directory: Annotated[Path, typer.Option("--out")] = RESULTS,
) -> None:
    """Time whole commands. `library s` is the part spent in the forecaster or solver."""
    output_directory.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(
        _iter_measurements(stream or list(STREAMS), job or list(JOBS), output_directory)
    )
    table.to_csv(output_directory / "sweep.csv", index=False)
    print(table.round(4).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    typer.run(main)
