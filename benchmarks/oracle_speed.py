"""The speed of `NativeBox` against cvxpy + SCS, on the same playouts and one thread each."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from recsys._utils.arrays import FloatArray
from recsys._utils.parallel import limit_blas_threads
from recsys._utils.random import create_keyed_generator
from recsys.game import Game
from recsys.oracles.base import Pair
from recsys.oracles.cvxpy_ball import CvxpyBall
from recsys.oracles.native_box import NativeBox
from recsys.ratings.slices import top
from recsys.ratings.synthetic import low_rank
from recsys.ratings.table import Ratings
from recsys.settings import Rules

_PLAYED_FRACTIONS = (0.0, 0.3, 0.6, 0.9)

_Labels = tuple[FloatArray, FloatArray]


def _draw_playout(game: Game, played: Ratings, round_count: int) -> _Labels:
    """Return Z₊ and Z₋ for the next cell of a binary game, after `round_count` rounds."""
    plus = create_keyed_generator(0, "benchmark", round_count).choice([-1.0, 1.0], game.shape)
    plus[played.users[:round_count], played.items[:round_count]] = played.values[:round_count]
    minus, cell = plus.copy(), (played.users[round_count], played.items[round_count])
    plus[cell], minus[cell] = 1, -1
    return plus, minus


def _measure_solver(
    solve: Callable[[FloatArray, FloatArray], Pair], playouts: list[_Labels]
) -> tuple[list[Pair], float]:
    """Return the solutions, and the mean CPU time of a pair in milliseconds."""
    start_time = time.process_time()
    pairs = [solve(*labels) for labels in playouts]
    return pairs, 1000 * (time.process_time() - start_time) / len(playouts)


def _solve_pair_warm(oracle: CvxpyBall, plus: FloatArray, minus: FloatArray) -> Pair:
    return Pair(oracle.solve(plus, warm_start=True), oracle.solve(minus, warm_start=True))


def measure_oracle_speed(
    ratings: Ratings | None = None, side: int = 50, radius: float = 1.0, pair_count: int = 3
) -> pd.DataFrame:
    """Return a row for each stage of a game on the densest slice, or on a synthetic stream.

    Compilation is excluded. SCS is always warm-start_time, and uses cvxpy's default tolerance.
    """
    ratings = low_rank(side, side, side * side) if ratings is None else top(ratings, side, side)
    game = Game.of(ratings, Rules(radius=radius, binary=True))
    played = game.transform_ratings(ratings)
    native = NativeBox(game.shape, game.unit_trace_bound)
    reference = CvxpyBall(game.shape, game.unit_trace_bound, box=True)
    rows = []
    with limit_blas_threads():
        for oracle in (native, reference):
            oracle.solve(_draw_playout(game, played, len(played) // 10)[0])
        for fraction in _PLAYED_FRACTIONS:
            start = int(fraction * (len(played) - pair_count))
            playouts = [
                _draw_playout(game, played, round_count)
                for round_count in range(start, start + pair_count)
            ]
            native_pairs, native_time = _measure_solver(native.solve_pair, playouts)
            reference_pairs, reference_time = _measure_solver(
                partial(_solve_pair_warm, reference), playouts
            )
            half_differences = np.array(
                [
                    [pair.half_difference for pair in pairs]
                    for pairs in (native_pairs, reference_pairs)
                ]
            )
            rows.append(
                {
                    "fraction played": fraction,
                    "native, ms a pair": native_time,
                    "cvxpy + SCS, ms a pair": reference_time,
                    "times faster": reference_time / native_time,
                    "certified error": max(pair.error for pair in native_pairs),
                    "largest disagreement": np.ptp(half_differences, axis=0).max(),
                }
            )
    return pd.DataFrame(rows)
