"""`fit_batch`: a trace-norm fit to a whole data set, with its certificate."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from recsys._jit.compile import Stopwatch
from recsys._utils.option_names import format_option
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys._utils.validation import require_choice, require_positive, require_seed
from recsys.batch import native
from recsys.batch.least_norm import LeastNormResult, UnconstrainedProblem
from recsys.batch.model_selection import run_validation, select_best_trial
from recsys.batch.offsets import (
    ColdStartRule,
    OffsetFunction,
    OnlineOffset,
    fit_offset,
    select_cold_start_rules,
)
from recsys.batch.problem import Problem, Solution, compute_frequency_weights, validate_box_size
from recsys.batch.result import BatchFit
from recsys.errors import InputError
from recsys.game import Game
from recsys.ratings.read import RatingsLike, read_ratings
from recsys.ratings.table import Ratings
from recsys.settings import LossName, OffsetName, Options, Rules, SplitName

SolverName = Literal["native", "cvxpy"]

# Under squared loss the error of the objective itself is about the square of the gap.
DEFAULT_TOLERANCES: dict[LossName, float] = {"squared": 0.002, "absolute": 0.01}


def fit_batch(
    ratings: RatingsLike,
    *,
    penalty: float | None = None,
    radius: float | None = None,
    loss: LossName | None = None,
    offset: OffsetName = Rules.offset,
    offset_forecaster: Callable[[Game], OnlineOffset] | None = None,
    cold_start_split: SplitName = "time",
    box: bool = False,
    weighted: bool | None = None,
    gain: float | None = None,
    binary: bool = False,
    solver: SolverName = "native",
    tolerance: float | None = None,
    seed: int = Options.seed,
    start: BatchFit | None = None,
    progress: ProgressCallback = ignore_progress,
) -> BatchFit:
    """Fit an m × n matrix W to y = rating − offset, with a penalty or a bound on its trace norm.

        min loss(W) + penalty · ‖W‖_*      (Soft-Impute: Mazumder, Hastie and Tibshirani, 2010)
        min loss(W) subject to ‖W‖_* ≤ radius · b · √(mn)

    b is half the width of the scale. With neither `penalty` nor `radius`, validation on a tenth of
    `ratings` selects the penalty, and also `weighted` and `gain` unless they are given.

    Args:
        ratings: Any source that `read_ratings` accepts. Events without a rating are ignored.
        penalty: The weight of the trace norm, in rating units.
        radius: The bound on the trace norm, as in a replay. If it does not bind, the result is
            the minimiser of least trace norm.
        loss: `squared`, ½Σ(w − y)², or `absolute`, Σ|w − y|. Default: absolute with a radius,
            otherwise squared.
        offset: `none` (the middle of the scale), `mean` or `biases`.
        offset_forecaster: Creates an online forecaster, which learns `ratings` in order and is then
            frozen as the offset. Pass `make_offset` to share the offset of `r2` and `tmd`.
        cold_start_split: How the ratings to be predicted relate to `ratings`. The biases of unknown
            users and items are validated on a split of this kind.
        box: Also require |W[i,j]| ≤ b in every cell.
        weighted: Weight the norm by the counts of ratings. Default: False, or validated.
        gain: Predict offset + `gain` · W. A gain above 1 offsets the shrinkage of the penalty.
            Default: 1, or validated.
        binary: Map ratings above the middle of the scale to +1, and all others to −1.
        solver: `native`, or `cvxpy` as a reference on small problems.
        tolerance: The relative duality gap to certify. Default: 0.002 squared, 0.01 absolute.
        seed: The seed of the validation splits.
        start: A fit with the same users and items, as the native solver's warm start.
        progress: Called with a stage name and the fraction done.

    Returns:
        The fit, with its certificate, predictions and scores.

    Raises:
        InputError: An argument is invalid, or the problem is too large for `box` or `solver`.
    """
    if penalty is not None and radius is not None:
        raise InputError(f"give {format_option('penalty')} or {format_option('radius')}, not both")
    require_seed(seed)
    require_choice("solver", solver, SolverName)
    require_choice("cold_start_split", cold_start_split, SplitName)
    loss = loss or ("squared" if radius is None else Rules.loss)
    rules = Rules(loss=loss, radius=radius, box=box, offset=offset, binary=binary)
    tolerance = DEFAULT_TOLERANCES[loss] if tolerance is None else tolerance
    for name, value in (("tolerance", tolerance), ("penalty", penalty), ("gain", gain)):
        if value is not None:
            require_positive(name, value)
    ratings = read_ratings(ratings).select_rated()
    if len(ratings) == 0:
        raise InputError("there are no ratings to fit")
    if start and start.game.shape != ratings.shape:
        raise InputError(f"start has the shape {start.game.shape}; expected {ratings.shape}")
    game = Game.of(ratings, rules)
    if box:
        validate_box_size(game.shape)

    solve: Callable[[Problem, float], Solution] = partial(native.solve, progress=progress)
    warm_solve = partial(native.solve, progress=progress, start=start.fit) if start else None
    solve_least_norm = partial(UnconstrainedProblem.solve_natively, progress=progress)
    if solver == "cvxpy":
        from recsys.batch import reference

        reference.validate_size(game.shape)
        solve, warm_solve = reference.solve, None
        solve_least_norm = partial(UnconstrainedProblem.solve_with, solve=solve)

    stopwatch = Stopwatch()
    with stopwatch.measure():
        training, trials = game.transform_ratings(ratings), []
        build_problem = partial(_build_problem, game, offset_forecaster)
        if penalty is None and radius is None:
            weightings = (False, True) if weighted is None else (weighted,)
            trials = run_validation(training, build_problem, weightings, gain, seed, progress)
            best = select_best_trial(trials)
            penalty, weighted, gain = best.penalty, best.weighted, best.gain
        cold_start = None
        if offset == "biases" and offset_forecaster is None:
            cold_start = select_cold_start_rules(training, cold_start_split, seed)
        problem, predict_offset = build_problem(training, bool(weighted), cold_start)
        if penalty is None:
            solution, radius_binds = _solve_with_radius(
                problem, tolerance, solve, warm_solve, solve_least_norm
            )
        else:
            solution = (warm_solve or solve)(problem.replace_penalty(penalty), tolerance)
            radius_binds = None
    return BatchFit(
        **vars(solution),
        game=game,
        penalty=penalty,
        radius_binds=radius_binds,
        weighted=bool(weighted),
        gain=gain or 1.0,
        trials=trials,
        cold_start=cold_start,
        shared_offset=offset_forecaster is not None,
        seconds=stopwatch.seconds,
        offset=predict_offset,
        training=ratings,
    )


def _build_problem(
    game: Game,
    offset_forecaster: Callable[[Game], OnlineOffset] | None,
    ratings: Ratings,
    weighted: bool,
    cold_start: tuple[ColdStartRule, ColdStartRule] | None = None,
) -> tuple[Problem, OffsetFunction]:
    """Fit the offset to `ratings`, and return the problem of their residuals with that offset."""
    predict_offset: OffsetFunction
    if offset_forecaster is None:
        model = fit_offset(ratings, game.offset)
        predict_offset = (
            model.replace_cold_start(ratings, cold_start) if cold_start else model
        ).predict
    else:
        forecaster = offset_forecaster(game)
        forecaster.observe(ratings)
        predict_offset = forecaster.predict
    problem = Problem(
        rows=ratings.users,
        columns=ratings.items,
        targets=ratings.values - predict_offset(ratings.users, ratings.items),
        shape=game.shape,
        loss=game.loss,
        trace_bound=game.trace_bound,
        box=game.scale.half_width if game.box else None,
        weights=compute_frequency_weights(ratings, game.shape) if weighted else None,
    )
    return problem, predict_offset


def _solve_with_radius(
    problem: Problem,
    tolerance: float,
    solve: Callable[[Problem, float], Solution],
    warm_solve: Callable[[Problem, float], Solution] | None,
    solve_least_norm: Callable[[UnconstrainedProblem], LeastNormResult],
) -> tuple[Solution, bool | None]:
    """Return the solution and whether the bound binds, or `None` if no solve could decide that."""
    solution = (warm_solve or solve)(problem, tolerance)
    unconstrained = UnconstrainedProblem(problem, tolerance)
    if solution.lower_bound > unconstrained.min_loss + 1e-9 * problem.objective_at_zero:
        return solution, True
    result, trace_bound = solve_least_norm(unconstrained), problem.trace_bound or 0.0
    least_norm = unconstrained.build_solution(result)
    is_binding = result.norm_lower_bound > trace_bound
    is_feasible = not is_binding and result.fit.trace_norm <= trace_bound
    if is_feasible and least_norm.gap <= max(tolerance, solution.gap):
        return least_norm, False
    # The optimum is nearly degenerate, so a warm start would affect the unrated cells.
    solution = solve(problem, tolerance) if warm_solve else solution
    return solution, True if is_binding or least_norm.converged else None
