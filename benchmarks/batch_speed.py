"""Batch fits against R's softImpute, cvxpy + SCS and Surprise, measured in the same run."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from recsys.batch.baseline import fit_batch
from recsys.batch.result import BatchFit
from recsys.ratings.slices import top
from recsys.ratings.table import Ratings

_Row = dict[str, object]

# Only the fit is timed. The objective is then computed with the definition of `fit_batch`.
_SOFT_IMPUTE = """
suppressMessages(library(softImpute))
arguments <- commandArgs(trailingOnly = TRUE)
cells <- read.csv(arguments[1])
penalty <- as.numeric(arguments[2])
x <- Incomplete(cells$user, cells$item, cells$target)
set.seed(0)
seconds <- system.time(fit <- softImpute(
  x, rank.max = min(100, min(dim(x)) - 1), lambda = penalty, type = "als", thresh = 1e-7
))[["elapsed"]]
errors <- impute(fit, cells$user, cells$item) - cells$target
cat(sprintf("%.6f %d %.4f", sum(errors^2) / 2 + penalty * sum(fit$d), sum(fit$d > 0), seconds))
"""


def compare_with_soft_impute(ratings: Ratings, penalty: float = 15.0) -> pd.DataFrame:
    """Time the penalised fit to mean-centred ratings, and R's if `Rscript` has softImpute."""
    fits = [fit_batch(ratings, penalty=penalty, offset="mean") for _ in range(3)]
    fit = sorted(fits, key=lambda fit: fit.seconds)[1]
    rows = [_create_solver_row("recsys", fit)]
    if ratings.count_repeats():
        _report_skipped("softImpute", "it sums the ratings of a repeated cell")
    elif not _has_soft_impute():
        _report_skipped("softImpute", "no Rscript on the PATH has it")
    else:
        with tempfile.TemporaryDirectory() as directory:
            script, cells = Path(directory, "fit.R"), Path(directory, "cells.csv")
            script.write_text(_SOFT_IMPUTE)
            targets = ratings.values - ratings.values.mean()
            table = {"user": ratings.users + 1, "item": ratings.items + 1, "target": targets}
            pd.DataFrame(table).to_csv(cells, index=False)
            command = ["Rscript", str(script), str(cells), str(penalty)]
            # On matrices this narrow, more BLAS threads only slow R down.
            environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
            output = subprocess.check_output(command, text=True, env=environment)
        objective, rank, seconds = output.split()
        figures = {"objective": float(objective), "rank": int(rank), "seconds": float(seconds)}
        rows.append({"solver": "R softImpute", **figures})
    return _create_ratio_table(rows)


def compare_with_cvxpy(ratings: Ratings, side: int = 60) -> pd.DataFrame:
    """Time both solvers on the boxed comparator of the densest slice, at the same tolerance."""
    part = top(ratings, side, side)
    fit_batch(top(ratings, 5, 5), radius=0.5, box=True, solver="cvxpy")  # Excludes imports.
    native = fit_batch(part, radius=0.5, box=True)
    reference = fit_batch(part, radius=0.5, box=True, solver="cvxpy")
    return _create_ratio_table(
        [_create_solver_row("recsys", native), _create_solver_row("cvxpy + SCS", reference)]
    )


def compare_with_surprise(train: Ratings, test: Ratings) -> pd.DataFrame:
    """Compare test errors. Our time includes validation; Surprise's parameters are pre-tuned."""
    fit = fit_batch(train)
    rows: list[_Row] = [
        {"solver": "recsys", "test RMSE": fit.score(test).rmse, "seconds": fit.seconds}
    ]
    if importlib.util.find_spec("surprise"):
        rows.append({"solver": "Surprise SVD", **_run_surprise(train, test)})
    else:
        _report_skipped("Surprise", "it is not installed")
    return _create_ratio_table(rows)


def _run_surprise(train: Ratings, test: Ratings) -> _Row:
    import surprise

    reader = surprise.Reader(rating_scale=(train.scale.low, train.scale.high))
    trainset = surprise.Dataset.load_from_df(_convert_to_frame(train), reader).build_full_trainset()
    model = surprise.SVD(n_epochs=60, lr_all=0.01, reg_all=0.1, random_state=0)
    start_time = time.perf_counter()
    model.fit(trainset)
    seconds = time.perf_counter() - start_time
    predictions = model.test(list(_convert_to_frame(test).itertuples(index=False)))
    return {"test RMSE": surprise.accuracy.rmse(predictions, verbose=False), "seconds": seconds}


def _convert_to_frame(ratings: Ratings) -> pd.DataFrame:
    users, items = np.array(ratings.user_ids), np.array(ratings.item_ids)
    return pd.DataFrame(
        {"user": users[ratings.users], "item": items[ratings.items], "rating": ratings.values}
    )


def _has_soft_impute() -> bool:
    probe = ["Rscript", "-e", "library(softImpute)"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode
    )


def _report_skipped(peer: str, reason: str) -> None:
    print(f"Skipped {peer}: {reason}.", file=sys.stderr)


def _create_solver_row(solver: str, fit: BatchFit) -> _Row:
    figures = {"objective": fit.objective, "lower bound": fit.lower_bound, "rank": fit.rank}
    return {"solver": solver, **figures, "seconds": fit.seconds}


def _create_ratio_table(rows: list[_Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.assign(**{"times ours": table["seconds"] / table["seconds"][0]})
