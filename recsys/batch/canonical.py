"""The form of a problem that the solvers work on."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recsys._jit.compile import kernel
from recsys._utils.arrays import FloatArray, IndexArray
from recsys.batch.low_rank import LowRankMatrix, LowRankPlusSparseMatrix, create_zero_matrix
from recsys.batch.problem import Problem, Solution
from recsys.linalg.spectral_norm import CertifiedBound


class CanonicalForm:
    """A problem that is equivalent to `original`, and the maps between their matrices.

    Empty rows and columns are removed, and the matrix is transposed if it is wide. Rows and
    columns are ordered by descending count, so that frequently read factors share the cache.

    Attributes:
        problem: The equivalent problem. Its ratings are sorted by row and then by column, and the
            mean absolute target is 1.
        row_starts: The CSR index pointer of those ratings.
        target_unit: The original target that corresponds to a canonical target of 1.
        penalty_unit: The same for the penalty.
    """

    def __init__(self, original: Problem) -> None:
        self._original_shape = original.shape
        sides = [(original.rows, original.shape[0]), (original.columns, original.shape[1])]
        counts = [np.bincount(indices, minlength=size) for indices, size in sides]
        self._orders = [np.argsort(-c, kind="stable")[: np.count_nonzero(c)] for c in counts]
        # As a slice step, −1 swaps the two sides.
        self._side_step = -1 if len(self._orders[0]) < len(self._orders[1]) else 1
        rows, columns = [
            _invert_order(order, size)[indices]
            for order, (indices, size) in zip(self._orders, sides, strict=True)
        ][:: self._side_step]
        row_count, column_count = [len(order) for order in self._orders][:: self._side_step]

        self.target_unit = unit = float(np.abs(original.targets).mean()) or 1.0
        self.penalty_unit = unit if original.loss == "squared" else 1.0
        self.row_starts = _compute_starts(rows)
        columns, rows, targets = _sort_by_key(
            _compute_starts(columns), columns, rows, original.targets / unit
        )
        rows, columns, targets = _sort_by_key(self.row_starts, rows, columns, targets)
        weights = self._select_sides(*np.split(original.norm_weights, [original.shape[0]]))
        self.problem = replace(
            original,
            rows=rows,
            columns=columns,
            targets=targets,
            shape=(row_count, column_count),
            penalty=original.penalty and original.penalty / self.penalty_unit,
            trace_bound=original.trace_bound and original.trace_bound / unit,
            box=original.box and original.box / unit,
            weights=None if original.weights is None else np.concatenate(weights),
        )

    def map_to_canonical(self, fit: LowRankMatrix | None) -> LowRankMatrix:
        """Return the low-rank term of `fit` in canonical coordinates, or zero for `None`."""
        if fit is None:
            return create_zero_matrix(self.problem.shape)
        left, right = self._select_sides(fit.left, fit.right)
        return LowRankMatrix(left, fit.singular_values / self.target_unit, right)

    def map_to_original(self, fit: LowRankMatrix) -> LowRankMatrix:
        """Return the canonical matrix `fit` in the original coordinates."""
        left, right = (np.zeros((size, fit.rank)) for size in self._original_shape)
        row_order, column_order = self._orders
        left[row_order], right[column_order] = [fit.left, fit.right][:: self._side_step]
        fit = replace(fit, left=left, right=right)
        if isinstance(fit, LowRankPlusSparseMatrix):
            cells = fit.sparse.tocoo()
            rows, columns = [cells.row, cells.col][:: self._side_step]
            indices = row_order.astype(np.int32)[rows], column_order.astype(np.int32)[columns]
            sparse = csr_array((cells.data, indices), shape=self._original_shape)
            sparse.sort_indices()
            fit = replace(fit, sparse=sparse)
        return fit.scale(self.target_unit)

    def build_solution(
        self,
        fit: LowRankMatrix,
        objective: float,
        bound: CertifiedBound,
        tolerance: float,
        solver: str,
    ) -> Solution:
        """Return the original problem's solution from a canonical fit, objective and bound."""
        gap = self.problem.compute_gap(objective, bound.value)
        objective_unit = self.target_unit * self.penalty_unit
        return Solution(
            fit=self.map_to_original(fit),
            objective=objective * objective_unit,
            lower_bound=min(bound.value, objective) * objective_unit,
            gap=gap,
            converged=gap <= tolerance,
            proved=bound.proved,
            solver=solver,
        )

    def _select_sides(self, by_row: FloatArray, by_column: FloatArray) -> list[FloatArray]:
        return [by_row[self._orders[0]], by_column[self._orders[1]]][:: self._side_step]


def _invert_order(order: NDArray[np.intp], size: int) -> IndexArray:
    positions = np.zeros(size, np.int32)
    positions[order] = np.arange(len(order))
    return positions


def _compute_starts(keys: IndexArray) -> IndexArray:
    return np.append(0, np.cumsum(np.bincount(keys))).astype(np.int32)


@kernel
def _sort_by_key(
    starts: IndexArray, keys: IndexArray, indices: IndexArray, values: FloatArray
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return `keys`, `indices` and `values` after a stable counting sort by `keys`."""
    cursors = starts.copy()
    sorted_keys, sorted_indices = np.empty_like(keys), np.empty_like(indices)
    sorted_values = np.empty_like(values)
    for t in range(len(keys)):
        position = cursors[keys[t]]
        sorted_indices[position], sorted_values[position] = indices[t], values[t]
        cursors[keys[t]] += 1
    for key in range(len(starts) - 1):
        for position in range(starts[key], starts[key + 1]):
            sorted_keys[position] = key
    return sorted_keys, sorted_indices, sorted_values
