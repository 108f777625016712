"""The native oracle for matrices of bounded trace norm, without the box constraint."""

import math

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.random import create_keyed_generator
from recsys._utils.validation import require_positive
from recsys.oracles.base import Oracle

_MIN_PARALLEL_CELL_COUNT = 10_000


class NativeBall(Oracle):
    """Solves max ⟨Z, W⟩ over ‖W‖_* ≤ r. The value is r·σ₁(Z), at W = r·u₁v₁ᵀ.

    Args:
        shape: The shape of W.
        trace_bound: r.

    Raises:
        InputError: `shape` is empty or `trace_bound` is not positive.
    """

    bounded = False

    def __init__(self, shape: tuple[int, int], trace_bound: float) -> None:
        super().__init__(*shape)
        require_positive("trace_bound", trace_bound)
        self.trace_bound = trace_bound
        self.parallel = shape[0] * shape[1] >= _MIN_PARALLEL_CELL_COUNT
        generator = create_keyed_generator(0, "inverse iteration")
        self._start_vector = generator.standard_normal(min(shape))

    def best_expert(self, labels: FloatArray) -> FloatArray:
        is_tall = labels.shape[0] > labels.shape[1]
        wide_labels = labels.T if is_tall else labels
        gram = wide_labels @ wide_labels.T
        max_eigenvalue = np.linalg.eigvalsh(gram)[-1]
        if max_eigenvalue == 0:
            return np.zeros(self.shape)
        # One step of inverse iteration is much cheaper than computing all eigenvectors.
        gram[np.diag_indices_from(gram)] -= max_eigenvalue * (1 + 1e-12)
        left = np.linalg.solve(gram, self._start_vector)
        right = left @ wide_labels
        left *= self.trace_bound / math.sqrt((left @ left) * (right @ right))
        return np.outer(right, left) if is_tall else np.outer(left, right)
