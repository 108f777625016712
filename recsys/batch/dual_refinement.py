"""A better dual point for a fit with a sparse term.

The sparse term limits the length of each column of Z, but leaves the longest columns correlated,
so ‖Z‖₂ exceeds that length. On those columns the term is −Z·diag(μ). Replacing diag(μ) by a dense
positive semidefinite matrix S of the same trace penalises the correlations too. A few primal-dual
steps on S and Z (Chambolle and Pock, 2011) remove much of the excess. Any Z gives a valid bound, so
they need not converge.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from recsys._jit.compile import kernel
from recsys._utils.arrays import Float32Array, IndexArray
from recsys.batch.certificate import DualPoint
from recsys.batch.entry_loss import replace_values
from recsys.batch.lagrangian import AugmentedLagrangian
from recsys.batch.low_rank import LowRankMatrix, RealArray
from recsys.linalg.projection import compute_simplex_threshold
from recsys.linalg.spectral_norm import MAX_GRAM_PRODUCTS, compute_upper_gram

# S covers the most rated columns: this multiple of the number that have a positive weight.
_BLOCK_RATIO = 1.5
_MAX_BLOCK_SIZE = 2048
_MIN_WEIGHT = 0.02
_MAX_STEPS = 8
_STEP_SIZE = 1.5


def refine_dual_point(
    lagrangian: AugmentedLagrangian,
    fit: LowRankMatrix,
    dual: DualPoint,
    on_step: Callable[[], None],
) -> DualPoint:
    """Return the iterate with the highest estimated bound, which may be `dual` itself.

    Args:
        lagrangian: The function of the last stage, after its multipliers were updated.
        fit: The matrix after that stage, with its sparse term.
        dual: The dual point after that stage.
        on_step: Called before each step. It may raise to cancel the refinement.
    """
    problem, multiplier = lagrangian.problem, lagrangian.multiplier
    weights = lagrangian.sparse_weights[problem.shape[0] :].astype(np.float64)
    size = min(int(_BLOCK_RATIO * np.count_nonzero(weights > _MIN_WEIGHT)), _MAX_BLOCK_SIZE)
    while size > 1:
        selected = np.flatnonzero(problem.columns < size)
        row_counts = np.bincount(problem.rows[selected], minlength=problem.shape[0])
        if row_counts @ row_counts <= MAX_GRAM_PRODUCTS:
            break
        size = size * 3 // 4
    else:
        return dual
    columns, weights = problem.columns[selected], weights[:size]
    row_starts = np.append(0, np.cumsum(row_counts)).astype(np.int32)
    shape = problem.shape[0], len(weights)
    block = csr_array((dual.slopes.data[selected], columns, row_starts), shape=shape)
    errors = fit.get_entries(problem.rows[selected], columns) - problem.targets[selected]

    # The conjugate of the loss is ½z², or 0 on |z| ≤ 1.
    quadratic, limit = (1.0, np.inf) if problem.loss == "squared" else (0.0, 1.0)
    best, coupling = dual, np.diag(weights)
    for _ in range(_MAX_STEPS):
        on_step()
        gram = compute_upper_gram(block) / multiplier**2
        values, vectors = np.linalg.eigh(coupling + _STEP_SIZE * gram, UPLO="U")
        values = np.maximum(values - compute_simplex_threshold(values, weights.sum()), 0)
        previous, coupling = coupling, (vectors * values) @ vectors.T
        change = (2 * coupling - previous - np.diag(weights)).astype(np.float32)
        gradient = errors - _multiply_on_pattern(row_starts, columns, block.data, change)
        gradient -= quadratic * block.data
        gradient /= 1 + quadratic + 2 * coupling.diagonal()[columns]
        block.data[:] = np.clip(block.data + gradient, -limit, limit)
        slopes = dual.slopes.data.copy()
        slopes[selected] = block.data
        candidate = DualPoint(problem, replace_values(dual.slopes, slopes))
        if candidate.estimated_lower_bound > best.estimated_lower_bound:
            best = candidate
        elif best is not dual:
            break
    return best


@kernel
def _multiply_on_pattern(
    row_starts: IndexArray, columns: IndexArray, values: RealArray, symmetric: Float32Array
) -> RealArray:
    """Return the entries of Z · symmetric at the stored cells of the CSR matrix Z."""
    products = np.empty_like(values)
    for row in range(len(row_starts) - 1):
        start, stop = np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])
        for t in range(start, stop):
            column, total = np.uint32(columns[t]), np.float32(0)
            for s in range(start, stop):
                total += values[s] * symmetric[column, np.uint32(columns[s])]
            products[t] = total
    return products
