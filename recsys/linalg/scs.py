"""Solve a cvxpy problem with SCS, and check the solver status."""

import signal
import threading

import cvxpy as cp
import scs

from recsys.errors import SolverError

# SCS replaces the process-wide SIGINT handler during a solve, so solves must not overlap.
_solver_lock = threading.Lock()


def solve_with_scs(
    problem: cp.Problem,
    tolerance: float | None = None,
    max_iterations: int = 100_000,
    *,
    warm_start: bool = True,
) -> float:
    """Solve `problem`, set its primal and dual variables, and return the optimal value.

    Args:
        problem: The problem. cvxpy compiles it at the first solve only.
        tolerance: SCS's absolute and relative tolerance. Default: cvxpy's.
        max_iterations: The iteration limit.
        warm_start: Whether to start from the previous solution of `problem`.

    Raises:
        SolverError: SCS did not reach `tolerance`.
    """
    options: dict[str, float] = {"max_iters": max_iterations}
    if tolerance is not None:
        options |= {"eps_abs": tolerance, "eps_rel": tolerance}
    # `problem.solve` would discard an interrupt and only warn about an inaccurate solution.
    data, chain, inverse = problem.get_problem_data(cp.SCS, solver_opts=options)
    with _solver_lock:
        solution = chain.solve_via_data(problem, data, warm_start, solver_opts=options)
    status = solution["info"]
    if status["status_val"] == scs.SIGINT:
        signal.raise_signal(signal.SIGINT)  # Forward the intercepted signal to Python's handler.
    if status["status_val"] != scs.SOLVED:
        raise SolverError(
            f"SCS did not converge after {status['iter']} iterations: {status['status']}"
        )
    problem.unpack_results(solution, chain, inverse)
    return float(problem.value)
