"""Run the benchmarks against the peers: `python -m benchmarks FILE...`."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks import RESULTS, batch_speed, online, oracle_speed
from recsys import read_ratings, sample_path
from recsys._utils.parallel import CPU_COUNT

_PACKAGES = ("r2-recsys", "river", "vowpalwabbit", "scikit-surprise", "cvxpy", "scs")


def main(
    files: Annotated[list[str] | None, typer.Argument(help="Default: the sample.")] = None,
    split: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="TRAIN TEST", help="Default: a random 20% of each file is held out."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Runs of each online model.")] = 3,
    online_only: Annotated[bool, typer.Option(help="Skip the batch solvers and oracles.")] = False,
    output_directory: Annotated[Path, typer.Option("--out")] = RESULTS,
) -> None:
    """Write `results.md`, and for each file a chart of speed against error."""
    output_directory.mkdir(parents=True, exist_ok=True)
    versions = ", ".join(f"{package} {version(package)}" for package in _PACKAGES)
    sections = [f"# Benchmarks\n\n{platform.platform()}, {CPU_COUNT} cores; {versions}\n"]

    def add_section(title: str, table: pd.DataFrame) -> None:
        text = table.round(4).to_string(index=False, na_rep="")
        sections.append(f"## {title}\n\n```\n{text}\n```\n")
        print(sections[-1], flush=True)
        (output_directory / "results.md").write_text("\n".join(sections), "utf-8")

    for number, file in enumerate(files or [str(sample_path())], start=1):
        ratings, label = read_ratings(file), "/".join(Path(file).parts[-2:])
        table = online.measure_online_models(ratings, repeats)
        add_section(f"{label}: online", table)
        figure = online.plot_speed_against_error(table, label)
        figure.savefig(output_directory / f"speed-against-error-{number}.svg")
        if online_only:
            continue
        for title, measure in (
            ("Soft-Impute at penalty 15", batch_speed.compare_with_soft_impute),
            ("absolute loss with the box, at 60 × 60", batch_speed.compare_with_cvxpy),
            ("R²'s oracle with the box, at 50 × 50", oracle_speed.measure_oracle_speed),
        ):
            add_section(f"{label}: {title}", measure(ratings))
        if not split:
            shuffled, test_count = read_ratings(file, order="shuffle"), len(ratings) // 5
            table = batch_speed.compare_with_surprise(shuffled[test_count:], shuffled[:test_count])
            add_section(f"{label}: held out", table)
    if split:
        train, test = map(read_ratings, split)
        add_section(f"{train.name} to {test.name}", batch_speed.compare_with_surprise(train, test))


typer.run(main)
