import numpy as np
import pytest
from scipy.sparse import csr_array, diags_array, random_array

from recsys.linalg import spectral_norm
from recsys.linalg.spectral_norm import (
    bound_norm,
    compute_probabilistic_bound,
    compute_proved_bound,
    estimate_norm,
)


@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (1, 9), (300, 200), (40, 90)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norm_is_between_estimate_and_bounds(shape, dtype):
    random = np.random.default_rng(0)
    matrix = random_array(
        shape,
        density=0.6,
        format="csr",
        dtype=dtype,
        random_state=random,
        data_sampler=random.normal,
    )
    norm = np.linalg.norm(matrix.toarray().astype(np.float64), 2)
    assert 0.99 * norm <= estimate_norm(matrix) <= norm * (1 + 1e-12)
    assert norm <= compute_proved_bound(matrix, 1e-4) <= 1.001 * norm
    assert norm <= compute_probabilistic_bound(matrix, 0.01) <= 1.011 * norm


def test_probabilistic_bound_covers_value_above_cluster():
    values = np.append(np.linspace(0, 1, 1500), 1.0005)
    matrix = csr_array(diags_array(values))
    assert estimate_norm(matrix) < 1.0005
    assert 1.0005 <= compute_probabilistic_bound(matrix, 0.1) <= 1.1 * 1.0005


def test_proved_bound_is_valid_with_wrong_estimate(monkeypatch):
    monkeypatch.setattr(spectral_norm, "estimate_norm", lambda *_: 1.0)
    assert 30 <= compute_proved_bound(csr_array(np.ones((30, 30))), 1e-3) < 200


def test_duplicate_entries_are_summed():
    columns, starts = np.array([1, 0, 1], np.int32), np.array([0, 3], np.int32)
    matrix = csr_array((np.array([1.0, 4.0, 2.0]), columns, starts), shape=(1, 2))
    assert estimate_norm(matrix) == pytest.approx(5)
    assert 5 <= compute_proved_bound(matrix, 1e-6) <= 5.001


def test_zero_matrix_has_norm_zero():
    assert bound_norm(csr_array((4, 3)), 0.01) == (0, True)
    assert compute_probabilistic_bound(csr_array((4, 3)), 0.01) == 0


def test_large_matrix_uses_probabilistic_bound():
    bound = bound_norm(csr_array(diags_array(np.linspace(0, 2, 5000))), 0.01)
    assert not bound.proved and 2 <= bound.value <= 2.021
