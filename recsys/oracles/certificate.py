"""Primal and dual bounds on h(Z) = max ⟨Z, W⟩ over ‖W‖_* ≤ r and |W[i,j]| ≤ 1."""

import math

import numpy as np

from recsys._utils.arrays import FloatArray


def compute_value_bounds(
    labels: FloatArray, matrix: FloatArray, box_multipliers: FloatArray, trace_bound: float
) -> tuple[FloatArray, float, float]:
    """Return a feasible W near `matrix`, and the bounds ⟨Z, W⟩ ≤ h(Z) ≤ r·‖Z − Λ‖₂ + ‖Λ‖₁.

    The bounds are valid for any `matrix` and any multipliers Λ. All arrays have shape (m, n), and
    the computation is fastest if m ≤ n.
    """
    expert = np.clip(matrix, -1, 1)
    expert *= trace_bound / max(float(np.linalg.norm(expert, "nuc")), trace_bound)
    residual = labels - box_multipliers
    spectral_norm = math.sqrt(np.linalg.eigvalsh(residual @ residual.T)[-1])
    upper_bound = trace_bound * spectral_norm + float(np.abs(box_multipliers).sum())
    return expert, float(np.vdot(labels, expert)), upper_bound
