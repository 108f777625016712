"""Dense steps of subspace iteration, computed from the Gram matrix of a tall matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import FloatArray

_Dense = NDArray[np.floating[Any]]


def compute_principal_axes(tall: _Dense) -> tuple[FloatArray, FloatArray]:
    """Return the singular values and right singular vectors of `tall`, of shape (n, k).

    Returns:
        The values in descending order, of shape (k,), and the vectors as the columns of a (k, k)
        matrix. A value within the rounding error of the Gram matrix is returned as 0.
    """
    eigenvalues, axes = np.linalg.eigh((tall.T @ tall).astype(np.float64))
    eigenvalues[eigenvalues <= 100 * np.finfo(tall.dtype).eps * eigenvalues[-1]] = 0.0
    return np.sqrt(eigenvalues[::-1]), axes[:, ::-1]


def orthonormalize_columns(tall: _Dense) -> _Dense:
    """Return an orthonormal basis of the column space, padded with zero columns to that shape."""
    values, axes = compute_principal_axes(tall)
    inverses = np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)
    return tall @ (axes * inverses).astype(tall.dtype)
