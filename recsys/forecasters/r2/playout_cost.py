"""The running time of sampled playouts, and the rejection of games that exceed its limits."""

import math

from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.game import Game
from recsys.settings import Options, Rules

_MAX_RUN_SECONDS = 600.0
_MAX_ROUND_SECONDS = 60.0
# Suggestions are far below the limit, to allow for slower machines and repeated cells.
_SUGGESTED_RUN_SECONDS = 45.0
_MAX_CELL_COUNT = 10_000_000


def estimate_playout_seconds(shape: tuple[int, int], rules: Rules, oracle: str) -> float:
    """Return the approximate time of one playout on one core.

    The formula is fitted to measurements, so every machine accepts the same requests.
    """
    short_side, long_side = sorted(shape)
    if oracle == "cvxpy":
        return 0.005 + 1e-6 * (short_side + long_side) ** 3
    if rules.box:
        return 5e-4 + 4e-6 * short_side * long_side + 4e-8 * short_side**2 * long_side
    return 2e-4 + 5e-8 * short_side * long_side + 1e-10 * short_side**2 * long_side


def validate_playout_cost(game: Game, options: Options, round_count: int) -> None:
    """Raise `InputError`, with smaller settings, if the estimated time exceeds a limit."""
    round_seconds = _estimate_round_seconds(game.shape, game, options)
    if round_seconds <= _MAX_ROUND_SECONDS and round_count * round_seconds <= _MAX_RUN_SECONDS:
        return
    user_count, item_count = game.shape
    oracle = "cvxpy" if options.oracle == "cvxpy" else "native"
    raise InputError(
        f"too large for the {oracle} oracle: {user_count:,} users x {item_count:,} items, "
        f"ratings: {round_count:,}, playouts: {options.playouts:,}. "
        f"Try {_format_suggestions(game, options, round_count)}"
    )


def _estimate_round_seconds(shape: tuple[int, int], rules: Rules, options: Options) -> float:
    if shape[0] * shape[1] > _MAX_CELL_COUNT:
        return math.inf
    return options.playouts * estimate_playout_seconds(shape, rules, options.oracle)


def _format_suggestions(game: Game, options: Options, round_count: int) -> str:
    suggestions = []
    if shape := _find_largest_slice(game, options):
        suggestions.append(format_option("top", shape))
        # If cells repeat, the slice's shape does not limit its number of ratings.
        if round_count > math.prod(game.shape):
            suggestions[0] += f" {format_option('limit', math.prod(shape))}"
    if limit := int(_SUGGESTED_RUN_SECONDS / _estimate_round_seconds(game.shape, game, options)):
        suggestions.append(format_option("limit", limit))
    return " or ".join(suggestions) or f"a lower {format_option('playouts')}"


def _find_largest_slice(game: Game, options: Options) -> tuple[int, int] | None:
    """Return the largest near-square shape whose cells can all be played in the suggested time."""
    largest_shape = None
    for side in range(2, max(game.shape)):
        shape = min(side, game.shape[0]), min(side, game.shape[1])
        run_seconds = math.prod(shape) * _estimate_round_seconds(shape, game, options)
        if run_seconds > _SUGGESTED_RUN_SECONDS:
            break
        largest_shape = shape
    return largest_shape
