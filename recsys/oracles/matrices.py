"""Selection of the oracle for a game's class of matrices."""

from recsys import oracles
from recsys.game import Game, compute_trace_bound
from recsys.oracles.base import Oracle
from recsys.settings import OracleName


def create_matrix_oracle(shape: tuple[int, int], game: Game, name: OracleName = "native") -> Oracle:
    """Return the unit-scale oracle for `shape`. Every name but `cvxpy` selects a native one."""
    trace_bound = compute_trace_bound(game.radius, shape)
    # The package exports lazily: importing cvxpy takes about a second.
    if name == "cvxpy":
        return oracles.CvxpyBall(shape, trace_bound, box=game.box)
    return (oracles.NativeBox if game.box else oracles.NativeBall)(shape, trace_bound)
