"""The box |W[i,j]| ≤ b: penalty terms on the cells near it, and restoration of feasibility."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, vstack

from recsys._utils.arrays import FloatArray
from recsys.batch.entry_loss import EntryLoss
from recsys.batch.low_rank import LowRankMatrix, RealArray, decompose_factors
from recsys.batch.problem import Problem

_BLOCK_CELLS = 1 << 18
# A cell gets a penalty term once |W[i,j]| exceeds this fraction of the box.
_ACTIVE_FRACTION = 0.8


def build_box_terms(
    factors: RealArray, multipliers: csr_array, box: float, curvature: float
) -> tuple[EntryLoss, EntryLoss]:
    """Return the augmented Lagrangian's terms for W ≤ box and for W ≥ −box.

    Args:
        factors: [U; V], of shape (m + n, k).
        multipliers: Shape (m, n): positive for the upper limit, negative for the lower.
        box: The bound on each entry.
        curvature: The penalty parameter.
    """
    row_count = multipliers.shape[0]
    sign_blocks: list[csr_array] = []
    for block in _iterate_row_blocks(factors[:row_count], factors[row_count:]):
        cells = np.flatnonzero(np.abs(block) > _ACTIVE_FRACTION * box)
        indices = np.divmod(cells, block.shape[1])
        sign_blocks.append(csr_array((np.sign(block.ravel()[cells]), indices), shape=block.shape))
    signs = vstack(sign_blocks, format="csr")

    def build_side(sign: float, min_slope: float, max_slope: float) -> EntryLoss:
        magnitudes = (sign * multipliers).maximum(0)
        # Adding 1 keeps an active cell whose multiplier is 0 in the sparsity pattern.
        cells = magnitudes + ((magnitudes + (sign * signs).maximum(0)) > 0)
        centres = (sign * (box - (cells.data - 1) / curvature)).astype(factors.dtype)
        starts, columns = cells.indptr.astype(np.int32), cells.indices.astype(np.int32)
        return EntryLoss(cells.shape, starts, columns, centres, curvature, min_slope, max_slope)

    return build_side(1.0, 0.0, np.inf), build_side(-1.0, -np.inf, 0.0)


def restore_feasibility(fit: LowRankMatrix, problem: Problem) -> LowRankMatrix:
    """Return `fit`, scaled down as far as the box and the trace-norm bound require."""
    if problem.box:
        fit = _scale_rows_into_box(fit, problem.box, problem.norm_weights)
    if problem.trace_bound and fit.trace_norm > problem.trace_bound:
        return fit.scale(problem.trace_bound / fit.trace_norm)
    return fit


def _scale_rows_into_box(fit: LowRankMatrix, box: float, weights: FloatArray) -> LowRankMatrix:
    """Scale each row by its own factor of at most 1, which cannot increase the trace norm."""
    row_count, factors = len(fit.left), fit.stack_factors(np.float64)
    blocks = _iterate_row_blocks(factors[:row_count], factors[row_count:])
    row_maxima = np.concatenate([np.abs(block).max(axis=1) for block in blocks])
    if row_maxima.max() <= box:
        return fit
    factors[:row_count] /= np.maximum(row_maxima / box, 1.0)[:, None]
    return decompose_factors(factors, row_count, weights)


def _iterate_row_blocks(left: RealArray, right: RealArray) -> Iterator[RealArray]:
    block_rows = max(1, _BLOCK_CELLS // len(right))
    for start in range(0, len(left), block_rows):
        yield left[start : start + block_rows] @ right.T
