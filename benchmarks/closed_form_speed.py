"""The time and memory of the closed form by shape: `python -m benchmarks.closed_form_speed`."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from recsys.forecasters.r2 import ClosedFormR2
from recsys.game import Game
from recsys.ratings.synthetic import movielens_like
from recsys.ratings.table import Ratings


def _generate_long_tailed(rating_count: int) -> Ratings:
    """Return ratings with the proportions of MovieLens 25M."""
    return movielens_like(rating_count, rating_count * 162 // 25_000, rating_count * 59 // 25_000)


def _generate_heavy_user(rating_count: int) -> Ratings:
    """Return ratings of which one user has a tenth, all on different items."""
    ratings = movielens_like(rating_count, rating_count // 2, rating_count // 8)
    users, items = ratings.users.copy(), ratings.items.copy()
    heavy_items = np.random.default_rng(0).permutation(ratings.shape[1])
    users[::10], items[::10] = 0, np.resize(heavy_items, len(users[::10]))
    return replace(ratings, users=users, items=items)


def _generate_uniform(user_count: int, item_count: int) -> Ratings:
    """Return ratings in which every user and item appears."""
    rating_count = max(user_count, item_count)
    ratings, generator = movielens_like(rating_count, 100, 100), np.random.default_rng(0)
    users, items = (
        generator.permutation(rating_count).astype(np.int32) % count
        for count in (user_count, item_count)
    )
    return replace(ratings, users=users, items=items)


# Each case maps a size to ratings. A case whose name starts with "growing" is played in a
# game that starts at the shape 1×1, as a `Recommender` does.
_CASES: dict[str, Callable[[int], Ratings]] = {
    "long-tailed": lambda size: _generate_long_tailed(25 * size),
    "heavy-user": _generate_heavy_user,
    "tall": lambda size: movielens_like(size, size // 5, 100),
    "wide": lambda size: movielens_like(size, 100, size // 5),
    "growing-users": lambda size: _generate_uniform(size, 1000),
    "growing-items": lambda size: _generate_uniform(1000, size),
}


def measure_case(name: str, size: int) -> dict[str, object]:
    """Return the CPU time of one case without compilation, and the process's peak memory."""
    ratings = _CASES[name](size)
    game = Game.of(ratings)
    if name.startswith("growing"):
        game = Game(shape=(1, 1), scale=ratings.scale, growing=True)
    ClosedFormR2(game).observe(ratings[:100])
    start_time = time.process_time()
    ClosedFormR2(game).observe(ratings)
    seconds = time.process_time() - start_time
    max_rss_unit = 1 if sys.platform == "darwin" else 1024
    return {
        "case": name,
        "ratings": len(ratings),
        "users": ratings.extent[0],
        "items": ratings.extent[1],
        "seconds": seconds,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * max_rss_unit / 1e9,
    }


def main(
    case: Annotated[list[str] | None, typer.Option(help=f"Default: {', '.join(_CASES)}.")] = None,
    size: Annotated[
        int, typer.Option(min=1000, help="The number of ratings. long-tailed has 25 times as many.")
    ] = 1_000_000,
) -> None:
    """Run each case at a tenth of its size and at its full size, each in a new process."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        rows = [
            executor.submit(measure_case, name, each_size).result()
            for name in case or _CASES
            for each_size in (size // 10, size)
        ]
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    typer.run(main)
