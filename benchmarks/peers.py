"""Other online recommenders, each with settings that were tuned on a public rating set."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys.ratings.table import Ratings

TimedModel = Callable[[Ratings], tuple[FloatArray, float]]
"""Predicts each rating, then learns it. Returns the predictions and the seconds taken."""

REFERENCE_PEER = "River BiasedMF, tuned on ml-100k"


def list_rows(ratings: Ratings) -> list[tuple[str, str, float, float | None]]:
    """Return (user id, item id, rating, time) rows as Python objects."""
    users = [ratings.user_ids[user] for user in ratings.users.tolist()]
    items = [ratings.item_ids[item] for item in ratings.items.tolist()]
    times = [None] * len(ratings) if ratings.times is None else ratings.times.tolist()
    return list(zip(users, items, ratings.values.tolist(), times, strict=True))


def _run_river(
    ratings: Ratings,
    l2_bias: float,
    latent_optimizer: str,
    learning_rate: float,
    l2_latent: float,
    sigma: float,
) -> tuple[FloatArray, float]:
    from river import optim, reco

    model: Any = reco.BiasedMF(
        n_factors=100,
        bias_optimizer=optim.AdaGrad(0.3),
        latent_optimizer=getattr(optim, latent_optimizer)(learning_rate),
        l2_bias=l2_bias,
        l2_latent=l2_latent,
        latent_initializer=optim.initializers.Normal(sigma=sigma, seed=0),
        seed=0,
    )
    rows, predictions = list_rows(ratings), []
    start_time = time.perf_counter()
    for user, item, rating, _ in rows:
        predictions.append(model.predict_one(user, item))
        model.learn_one(user, item, rating)
    seconds = time.perf_counter() - start_time
    return np.clip(predictions, ratings.scale.low, ratings.scale.high), seconds


def _run_vowpal_wabbit(ratings: Ratings, settings: str) -> tuple[FloatArray, float]:
    """Run its fastest path, a whole file in its own format. Writing that file is not timed."""
    from vowpalwabbit import Workspace

    middle, half_width = ratings.scale.middle, ratings.scale.half_width
    rows = zip(ratings.users.tolist(), ratings.items.tolist(), ratings.values.tolist(), strict=True)
    with tempfile.TemporaryDirectory() as directory:
        data, output = Path(directory, "data"), Path(directory, "predictions")
        data.write_text("".join(f"{y - middle} |u {i} |i {j}\n" for i, j, y in rows))
        # Without a stated range, it widens its range with the label that it is about to predict.
        limits = [f"--min_prediction={-half_width}", f"--max_prediction={half_width}"]
        files = ["-d", str(data), "-p", str(output)]
        start_time = time.perf_counter()
        Workspace(arg_list=[*settings.split(), *limits, *files, "--quiet"]).finish()
        seconds = time.perf_counter() - start_time
        return middle + np.loadtxt(output, ndmin=1), seconds


PEERS: dict[str, TimedModel] = {
    REFERENCE_PEER: partial(
        _run_river,
        l2_bias=0.1,
        latent_optimizer="AdaGrad",
        learning_rate=0.05,
        l2_latent=0.1,
        sigma=0.01,
    ),
    "River BiasedMF, tuned on ml-latest-small": partial(
        _run_river,
        l2_bias=0.2,
        latent_optimizer="SGD",
        learning_rate=0.07,
        l2_latent=0.01,
        sigma=0.03,
    ),
    "Vowpal Wabbit, tuned on ml-100k": partial(
        _run_vowpal_wabbit, settings="-b 22 --lrq ui5 --ftrl --ftrl_alpha 0.2 --ftrl_beta 1 --l2 3"
    ),
    "Vowpal Wabbit, tuned on MovieTweetings": partial(
        _run_vowpal_wabbit, settings="-b 22 --ftrl --ftrl_alpha 0.55 --ftrl_beta 1"
    ),
}
