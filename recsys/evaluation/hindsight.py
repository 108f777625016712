"""The best matrix in hindsight, with a lower bound that makes regret a certified interval.

All values are in rating units. `offsets` holds the online prediction of the game's offset for each
round, and the matrix is fitted to rating − offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from recsys._jit.compile import Stopwatch
from recsys._utils.arrays import FloatArray
from recsys._utils.progress import ProgressCallback, create_subtask_progress, ignore_progress
from recsys.batch.low_rank import LowRankMatrix
from recsys.batch.native import DEFAULT_BUDGET, solve
from recsys.batch.problem import Problem, validate_box_size
from recsys.errors import InputError
from recsys.game import Game
from recsys.ratings.table import Rounds

DEFAULT_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False, kw_only=True)
class Hindsight:
    """A comparator. The least loss in the game's class is in [lower_bound, loss], converged or not.

    Attributes:
        loss: The loss Σ|e| or Σe² of offset + `fit`, without clipping.
        lower_bound: A lower bound on the loss of every matrix in the class.
        gap: loss − lower_bound, over `loss` or a tenth of the offset's loss, whichever is larger.
        converged: Whether `gap` is within the tolerance.
        method: The algorithm and the kind of lower bound.
        seconds: The time of the solve.
        round_losses: The loss in each round, of shape (T,).
        fit: The matrix. On very large problems it is a `LowRankPlusSparseMatrix`.
    """

    loss: float
    lower_bound: float
    gap: float
    converged: bool
    method: str
    seconds: float
    round_losses: FloatArray = field(repr=False)
    fit: LowRankMatrix = field(repr=False)

    def regret(self, loss: float) -> tuple[float, float]:
        """Return the interval for the regret of a forecaster with total loss `loss`."""
        return compute_regret_interval(loss, self.loss, self.lower_bound)


def compute_regret_interval(
    loss: float, comparator_loss: float, lower_bound: float
) -> tuple[float, float]:
    """Return the regret of `loss` against an optimum in [`lower_bound`, `comparator_loss`]."""
    return loss - comparator_loss, loss - lower_bound


def require_comparator(game: Game) -> None:
    """Raise `InputError` if `game` exceeds the size limits of the solver."""
    if game.box:
        validate_box_size(game.shape)


def best_in_hindsight(
    game: Game,
    rounds: Rounds,
    offsets: FloatArray,
    *,
    progress: ProgressCallback = ignore_progress,
    tolerance: float = DEFAULT_TOLERANCE,
    budget: float = DEFAULT_BUDGET,
    start: LowRankMatrix | None = None,
) -> Hindsight:
    """Minimise the loss of offset + W on `rounds`, over the matrices W in the game's class.

    Args:
        game: The loss, the radius and the box.
        rounds: The T ratings.
        offsets: The offset in each round, of shape (T,).
        progress: Called at every gradient. It may raise to cancel the solve.
        tolerance: The relative gap to certify.
        budget: The work limit, as in `recsys.batch.solve`.
        start: A warm start, such as the `fit` of a shorter prefix.

    Returns:
        The best matrix that was found, with a lower bound on the optimum.

    Raises:
        InputError: The lengths differ, or the game is too large for the box.
    """
    if len(offsets) != len(rounds):
        raise InputError(f"got {len(offsets):,} offsets for {len(rounds):,} rounds")
    stopwatch = Stopwatch()
    with stopwatch.measure():
        problem = Problem(
            rows=rounds.users,
            columns=rounds.items,
            targets=rounds.values - offsets,
            shape=game.shape,
            loss=game.loss,
            trace_bound=game.trace_bound,
            box=game.scale.half_width if game.box else None,
        )
        progress = create_subtask_progress(progress, "Best matrix in hindsight")
        solution = solve(
            problem, tolerance, start=start, budget=budget, allow_sparse=True, progress=progress
        )
        losses = game.losses(solution.fit.get_entries(rounds.users, rounds.items), problem.targets)
    loss = float(losses.sum())
    # The solver halves the squared loss.
    lower_bound = solution.lower_bound * (2 if game.loss == "squared" else 1)
    return Hindsight(
        loss=loss,
        lower_bound=min(lower_bound, loss),
        gap=solution.gap,
        converged=solution.converged,
        method=solution.method,
        seconds=stopwatch.seconds,
        round_losses=losses,
        fit=solution.fit,
    )


def best_for_prefixes(
    game: Game,
    rounds: Rounds,
    offsets: FloatArray,
    checkpoints: Sequence[int],
    progress: ProgressCallback = ignore_progress,
) -> list[Hindsight]:
    """Return the best matrix for the first n rounds, for each n in `checkpoints`.

    Each solve is warm-started from the previous one, so ascending checkpoints are fastest. The
    other arguments are those of `best_in_hindsight`.

    Raises:
        InputError: A checkpoint is not from 1 to `len(rounds)`.
    """
    windows = [(0, stop) for stop in checkpoints]
    return _solve_windows(game, rounds, offsets, windows, "Best matrix for each prefix", progress)


def best_for_segments(
    game: Game,
    rounds: Rounds,
    offsets: FloatArray,
    boundaries: Sequence[int],
    progress: ProgressCallback = ignore_progress,
) -> list[Hindsight]:
    """Return the best matrix for each segment: the comparator of shifting regret.

    `boundaries` are the rounds at which a segment starts; 0 and `len(rounds)` are implied. The
    other arguments are those of `best_in_hindsight`.

    Raises:
        InputError: A boundary is not from 0 to `len(rounds)`.
    """
    windows = list(pairwise(sorted({0, *boundaries, len(rounds)})))
    return _solve_windows(game, rounds, offsets, windows, "Best matrix for each segment", progress)


def best_for_window(
    game: Game,
    rounds: Rounds,
    offsets: FloatArray,
    start: int,
    stop: int,
    progress: ProgressCallback = ignore_progress,
) -> Hindsight:
    """Return the best matrix for `rounds[start:stop]`: the comparator of interval regret.

    The other arguments are those of `best_in_hindsight`.

    Raises:
        InputError: The window is empty or extends beyond `rounds`.
    """
    stage = "Best matrix for the window"
    return _solve_windows(game, rounds, offsets, [(start, stop)], stage, progress)[0]


def _solve_windows(
    game: Game,
    rounds: Rounds,
    offsets: FloatArray,
    windows: Sequence[tuple[int, int]],
    stage: str,
    progress: ProgressCallback,
) -> list[Hindsight]:
    """Solve each window with a part of the budget proportional to its length, at least a tenth."""
    for start, stop in windows:
        if not 0 <= start < stop <= len(rounds):
            raise InputError(
                f"expected 0 <= start < stop <= {len(rounds)}; got start={start}, stop={stop}"
            )
    total_length = sum(stop - start for start, stop in windows)
    results: list[Hindsight] = []
    completed_fraction = 0.0
    for start, stop in windows:
        fraction = (stop - start) / total_length
        best = best_in_hindsight(
            game,
            rounds[start:stop],
            offsets[start:stop],
            progress=create_subtask_progress(progress, stage, completed_fraction, fraction),
            budget=DEFAULT_BUDGET * max(fraction, 0.1),
            start=results[-1].fit if results and start == 0 else None,
        )
        results.append(best)
        completed_fraction += fraction
    return results
