"""`kalman` beside myFM on a random 10% holdout: `python -m benchmarks.holdout_accuracy FILE`."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import typer
from scipy import sparse

from recsys import Game, read_ratings
from recsys._utils.arrays import FloatArray
from recsys.forecasters import make_forecaster
from recsys.losses import compute_rmse
from recsys.ratings.splits import split_ratings
from recsys.ratings.table import Ratings

_SECONDS_PER_DAY = 86_400
_MYFM_RANK = 16
_MYFM_BURN_IN = 10


def predict_with_kalman(training: Ratings, test: Ratings, use_times: bool) -> FloatArray:
    """Learn `training` in one pass, then predict `test` without learning."""
    forecaster = make_forecaster("kalman", Game.of(training))
    forecaster.observe(training)
    return forecaster.predict(test.users, test.items, test.times if use_times else None)


def _build_side_features(rated: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return, for each row, its one-hot index and its set of columns scaled by 1/√size."""
    scaling = sparse.diags(1 / np.sqrt(np.maximum(np.diff(rated.indptr), 1)))
    return sparse.hstack([sparse.identity(rated.shape[0]), scaling @ rated], format="csr")


def predict_with_myfm(training: Ratings, test: Ratings, iteration_count: int) -> FloatArray:
    """Sample a factorization machine on user, item, day, the user's items and the item's users."""
    import myfm

    user_count, item_count = training.shape
    cells = training.users, training.items
    rated = sparse.csr_matrix((np.ones(len(training)), cells), training.shape)
    user_features, item_features = (
        _build_side_features(rated),
        _build_side_features(rated.T.tocsr()),
    )
    times = [np.zeros(len(part)) if part.times is None else part.times for part in (training, test)]
    days, day_indices = np.unique(np.concatenate(times) // _SECONDS_PER_DAY, return_inverse=True)
    day_features = sparse.identity(len(days), format="csr")[day_indices]

    def build_relations(part: Ratings) -> list[Any]:
        return [
            myfm.RelationBlock(part.users.tolist(), user_features),
            myfm.RelationBlock(part.items.tolist(), item_features),
        ]

    model = myfm.MyFMRegressor(rank=_MYFM_RANK, random_seed=0).fit(
        day_features[: len(training)],
        training.values,
        X_rel=build_relations(training),
        n_iter=iteration_count,
        n_kept_samples=max(iteration_count - _MYFM_BURN_IN, 1),
        group_shapes=[len(days), user_count, item_count, item_count, user_count],
    )
    predictions = model.predict(day_features[len(training) :], X_rel=build_relations(test))
    return np.clip(predictions, training.scale.low, training.scale.high)


def main(
    file: str,
    iterations: Annotated[int, typer.Option(min=0, help="myFM's iterations; 0 skips it.")] = 120,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the split.")] = 0,
) -> None:
    """Print each model's held-out RMSE, and its CPU time for training and predicting."""
    training, test = split_ratings(read_ratings(file), "random", 0.1, seed)
    predict_with_kalman(training[:2000], test[:1], True)  # Loads the kernels.
    models: dict[str, Callable[[], FloatArray]] = {
        "kalman": lambda: predict_with_kalman(training, test, True),
        "kalman, test times withheld": lambda: predict_with_kalman(training, test, False),
    }
    if iterations:
        models["myFM"] = lambda: predict_with_myfm(training, test, iterations)
    for name, predict in models.items():
        start_time = time.process_time()
        rmse = compute_rmse(predict(), test.values)
        print(
            f"{name:30} RMSE {rmse:.4f}  {time.process_time() - start_time:6.1f} CPU s", flush=True
        )


if __name__ == "__main__":
    typer.run(main)
