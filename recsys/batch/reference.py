"""The reference solver: cvxpy with SCS, with the same certificate as the native solver."""

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from recsys._utils.arrays import FloatArray
from recsys._utils.option_names import format_option
from recsys._utils.validation import require_positive
from recsys.batch.box_constraints import restore_feasibility
from recsys.batch.canonical import CanonicalForm
from recsys.batch.certificate import DualPoint
from recsys.batch.low_rank import LowRankMatrix, create_zero_matrix
from recsys.batch.problem import Problem, Solution
from recsys.errors import InputError
from recsys.linalg.scs import solve_with_scs

MAX_TOTAL_SIZE = 200
"""The limit on users plus items: each SCS iteration is an eigendecomposition of that size."""

_MIN_SCS_TOLERANCE = 1e-9


def validate_size(shape: tuple[int, int]) -> None:
    """Raise `InputError` if a matrix of `shape` is too large for this solver."""
    if sum(shape) > MAX_TOTAL_SIZE:
        side = MAX_TOTAL_SIZE // 2
        raise InputError(
            f"{format_option('solver', 'cvxpy')} supports at most {MAX_TOTAL_SIZE} users and items "
            f"together; got {shape[0]:,} + {shape[1]:,}. Use {format_option('solver', 'native')}, "
            f"or select a submatrix with {format_option('top', (side, side))}"
        )


def solve(original: Problem, tolerance: float) -> Solution:
    """Decrease SCS's tolerance, which bounds no gap, until the certified gap is in `tolerance`."""
    require_positive("tolerance", tolerance)
    validate_size(original.shape)
    form = CanonicalForm(original)
    problem = form.problem
    row_scales, column_scales = np.split(np.sqrt(problem.norm_weights), [problem.shape[0]])
    scales = np.outer(row_scales, column_scales)

    matrix, errors = cp.Variable(problem.shape), cp.Variable(len(problem.targets))
    norm = cp.normNuc(cp.multiply(scales, matrix))
    loss = cp.norm1(errors) if problem.loss == "absolute" else cp.sum_squares(errors) / 2
    equality = matrix[problem.rows, problem.columns] - errors == problem.targets
    box = [matrix <= problem.box, -matrix <= problem.box] if problem.box else []
    if problem.penalty:
        program = cp.Problem(cp.Minimize(loss + problem.penalty * norm), [equality, *box])
    else:
        program = cp.Problem(cp.Minimize(loss), [equality, *box, norm <= problem.trace_bound])

    scs_tolerance = min(tolerance / 10, 1e-4)
    while True:
        solve_with_scs(program, scs_tolerance)
        left, values, right = np.linalg.svd(scales * matrix.value, full_matrices=False)
        is_kept = values > 10 * scs_tolerance * min(values[0], 1.0)
        left, right = left / row_scales[:, None], right.T / column_scales[:, None]
        fit = LowRankMatrix(left[:, is_kept], values[is_kept], right[:, is_kept])
        candidates = create_zero_matrix(problem.shape), restore_feasibility(fit, problem)
        fit = min(candidates, key=problem.compute_objective)
        objective = problem.compute_objective(fit)

        slopes = csr_array((_get_dual(equality), problem.columns, form.row_starts), problem.shape)
        multipliers = csr_array(_get_dual(box[0]) - _get_dual(box[1])) if box else None
        bound = DualPoint(problem, slopes, multipliers).certify(tolerance * objective / 100)
        solution = form.build_solution(fit, objective, bound, tolerance, "cvxpy with SCS")
        scs_tolerance /= 10
        if solution.converged or scs_tolerance < _MIN_SCS_TOLERANCE:
            return solution


def _get_dual(constraint: cp.Constraint) -> FloatArray:
    return np.asarray(constraint.dual_value, np.float64).reshape(constraint.shape)
