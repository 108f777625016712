"""Prequential error and speed of the forecasters and their peers on one stream."""

import time
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.peers import PEERS, REFERENCE_PEER, TimedModel, list_rows
from recsys import Recommender, replay
from recsys._utils.arrays import FloatArray
from recsys._utils.colors import get_forecaster_color
from recsys.losses import compute_rmse
from recsys.ratings.table import Ratings

_WARM_UP_ROUNDS = 2000


def _run_replay(name: str, ratings: Ratings) -> tuple[FloatArray, float]:
    run = replay(ratings, name, regret=False, jobs=1).runs[name]
    return run.predictions, run.seconds


def _run_learn_many(ratings: Ratings) -> tuple[FloatArray, float]:
    recommender = Recommender(scale=ratings.scale)
    start_time = time.perf_counter()
    predictions = recommender.learn_many(ratings)
    return predictions, time.perf_counter() - start_time


def _run_single_calls(ratings: Ratings) -> tuple[FloatArray, float]:
    recommender, rows, predictions = Recommender(scale=ratings.scale), list_rows(ratings), []
    start_time = time.perf_counter()
    for user, item, rating, timestamp in rows:
        predictions.append(recommender.predict(user, item, timestamp).rating)
        recommender.learn(user, item, rating, timestamp)
    return np.array(predictions), time.perf_counter() - start_time


_FORECASTER_NAMES = ("r2", "tmd", "kalman", "blend", "refit", "biases")
_MODELS: dict[str, TimedModel] = {
    **{name: partial(_run_replay, name) for name in _FORECASTER_NAMES},
    "kalman, with ranking, learn_many": _run_learn_many,
    "kalman, with ranking, predict and learn": _run_single_calls,
    **PEERS,
}


def measure_online_models(ratings: Ratings, repeats: int) -> pd.DataFrame:
    """Return each model's RMSE and fastest time. Runs are interleaved, to share system noise."""
    for run_model in _MODELS.values():
        run_model(ratings[:_WARM_UP_ROUNDS])
    trials = [[run_model(ratings) for run_model in _MODELS.values()] for _ in range(repeats)]
    table = pd.DataFrame(
        {
            "model": name,
            "RMSE": compute_rmse(runs[0][0], ratings.values),
            "seconds": min(seconds for _, seconds in runs),
        }
        for name, runs in zip(_MODELS, zip(*trials, strict=True), strict=True)
    )
    table["ratings per second"] = (len(ratings) / table.seconds).astype(int)
    table["× River"] = table.seconds[table.model == REFERENCE_PEER].item() / table.seconds
    return table


def plot_speed_against_error(table: pd.DataFrame, title: str) -> Figure:
    """Return a scatter plot of the result of `measure_online_models`."""
    figure = Figure(figsize=(8.5, 3.6), layout="constrained")
    axes = figure.subplots()
    rows = zip(table.model, table["ratings per second"], table.RMSE, cycle("os^DvP*"))
    for name, speed, rmse, marker in rows:
        color = "black" if name in PEERS else get_forecaster_color(name.split(",")[0])
        axes.scatter(speed, rmse, color=color, marker=marker, label=name)
    axes.set(title=title, xscale="log", xlabel="Ratings per second", ylabel="RMSE")
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure
