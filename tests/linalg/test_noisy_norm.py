import numpy as np
import pytest

from recsys.linalg.noisy_norm import estimate_noisy_norm


def test_estimate_matches_worked_example():
    labels = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [0, 1, 0, -1]], float)
    left, values, right = np.linalg.svd(labels, full_matrices=False)
    norm, mu, gains = estimate_noisy_norm(values**2, np.ones(3), 3, 4, 0.5)
    assert (norm, mu) == pytest.approx((3.554055, 6.197315), abs=1e-6)
    assert (left * gains * values @ right)[0, 1] == pytest.approx(0.115188, abs=1e-6)


def test_pure_noise_matches_marchenko_pastur_edge():
    norm, _, _ = estimate_noisy_norm(np.zeros(1), np.array([30.0]), 30, 70, 0.64)
    assert norm == pytest.approx(0.8 * (np.sqrt(30) + np.sqrt(70)))
