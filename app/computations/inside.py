"""The paper's R² on a small slice, with the intermediate values of every round."""

from collections.abc import Iterator
from dataclasses import dataclass

from recsys._utils.progress import ProgressCallback
from recsys.forecasters.r2_playout import OpenRound, PlayoutR2
from recsys.game import Game
from recsys.ratings import slices
from recsys.ratings.table import Ratings
from recsys.settings import Options, Rules

from ..sources import Dataset


@dataclass(frozen=True)
class InsideRequest:
    """The settings of the Inside R² page. The slice has up to `side` users and `side` items."""

    dataset: Dataset
    side: int
    rules: Rules
    playout_count: int


@dataclass(frozen=True)
class InsideResult:
    """The slice, and those of its rounds that have been solved."""

    request: InsideRequest
    ratings: Ratings
    game: Game
    method: str
    rounds: tuple[OpenRound, ...]


def compute_rounds(request: InsideRequest, progress: ProgressCallback) -> Iterator[InsideResult]:
    """Yield the result after each round."""
    played_ratings, side = request.dataset.played_ratings, request.side
    sliced_ratings = slices.top(played_ratings, side, side, scale=played_ratings.scale)
    game = Game.of(sliced_ratings, request.rules)
    ratings = sliced_ratings[: side**2]  # With repeated cells, the slice can have any length.
    seed = request.dataset.options.seed
    forecaster = PlayoutR2(game, Options(oracle="cvxpy", playouts=request.playout_count, seed=seed))
    rounds = []
    for index, value in enumerate(ratings.values.tolist()):
        progress(f"Solving round {index + 1} of {len(ratings)} with cvxpy", index / len(ratings))
        user, item = int(ratings.users[index]), int(ratings.items[index])
        rounds.append(forecaster.open_round(user, item, value))
        yield InsideResult(request, ratings, game, forecaster.method, tuple(rounds))
        forecaster.observe_one(user, item, value)
