"""Compares the reader with pandas on CSV and JSON Lines: `python -m benchmarks.reader_speed`."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import typer

from benchmarks import RESULTS
from recsys.io.csv_writer import Labels, write_csv
from recsys.ratings.read import read_ratings

_Readers = dict[str, tuple[Any, ...]]
"""A function and its arguments, by name. The first entry is the reference."""


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


def write_delimited_files(csv_path: Path, dat_path: Path, count: int) -> None:
    """Write ratings like the large MovieLens editions: sorted by user, with skewed popularity."""
    rng = np.random.default_rng(0)
    stars = [f"{half / 2:.1f}" for half in range(1, 11)]
    write_csv(
        csv_path,
        {
            "userId": np.sort(rng.random(count) ** 2 * (count // 154)).astype(np.int32) + 1,
            "movieId": (rng.random(count) ** 5 * (count // 424)).astype(np.int32) * 3 + 1,
            "rating": Labels(stars, rng.integers(len(stars), size=count, dtype=np.int32)),
            "timestamp": rng.integers(800_000_000, 1_570_000_000, count),
        },
    )
    with csv_path.open("rb") as source, dat_path.open("wb") as target:
        source.readline()
        while block := source.read(2**24):
            target.write(block.replace(b",", b"::"))


def write_json_lines(path: Path, count: int) -> None:
    """Write ratings with the keys and text ids of Amazon's reviews, without the review text."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(count // 10, size=count), rng.integers(count // 40, size=count)
    stars, times = rng.integers(1, 6, count), rng.integers(10**9, 15 * 10**8, count)
    with path.open("w", encoding="ascii") as file:
        file.writelines(
            f'{{"reviewerID": "A{user:012X}", "asin": "B{item:09X}", "overall": {rating}.0, '
            f'"unixReviewTime": {seconds}}}\n'
            for user, item, rating, seconds in zip(users, items, stars, times, strict=True)
        )


def read_csv_with_pandas(path: Path, sort_kind: Any = "stable") -> None:
    frame = pd.read_csv(path)
    for column in ("userId", "movieId"):
        frame[column] = pd.factorize(frame[column])[0]
    frame.sort_values("timestamp", kind=sort_kind)


def read_json_with_pandas(path: Path) -> None:
    """Parse only: unlike the reader, this neither encodes the ids nor sorts by time."""
    pd.read_json(path, lines=True)


def measure_call(function: Callable[..., object], *arguments: object) -> Measurement:
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    function(*arguments)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return Measurement(
        time.perf_counter() - start_time, time.process_time() - start_cpu_time, peak_bytes / 1e9
    )


def run_in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_comparison(readers: _Readers, repeats: int) -> None:
    runs = [
        [run_in_new_process(measure_call, *reader) for reader in readers.values()]
        for _ in range(repeats)
    ]
    fastest = [min(measurements) for measurements in zip(*runs, strict=True)]
    for name, (seconds, cpu_seconds, peak_gb) in zip(readers, fastest, strict=True):
        speedup = fastest[0].seconds / seconds
        print(f"{name:28}{seconds:9.2f}{cpu_seconds:8.2f}{peak_gb:9.2f}{speedup:7.1f}×")


def main(
    ratings: Annotated[int, typer.Option(help="Rows of CSV; 0 to skip.")] = 25_000_000,
    json_ratings: Annotated[int, typer.Option(help="Rows of JSON Lines; 0 to skip.")] = 5_000_000,
    repeats: Annotated[int, typer.Option(min=1, help="The fastest run is reported.")] = 3,
    out: Annotated[Path, typer.Option(help="The directory that caches the files.")] = RESULTS,
) -> None:
    """Measure wall time, CPU time and peak memory, with each read in a new process."""
    out.mkdir(parents=True, exist_ok=True)
    print(f"{'':28}{'seconds':>9}{'CPU':>8}{'peak GB':>9}{'speed':>8}")
    if ratings:
        csv_path, dat_path = (out / f"ratings-{ratings}.{suffix}" for suffix in ("csv", "dat"))
        if not dat_path.exists():
            run_in_new_process(write_delimited_files, csv_path, dat_path, ratings)
        readers: _Readers = {
            "pandas, ties in file order": (read_csv_with_pandas, csv_path),
            "pandas, ties in any order": (read_csv_with_pandas, csv_path, "quicksort"),
            "recsys, commas": (read_ratings, csv_path),
            "recsys, ::": (read_ratings, dat_path),
        }
        print_comparison(readers, repeats)
    if json_ratings:
        json_path = out / f"ratings-{json_ratings}.jsonl"
        if not json_path.exists():
            run_in_new_process(write_json_lines, json_path, json_ratings)
        readers = {
            "pandas.read_json": (read_json_with_pandas, json_path),
            "recsys, JSON Lines": (read_ratings, json_path),
        }
        print_comparison(readers, repeats)


if __name__ == "__main__":
    typer.run(main)
