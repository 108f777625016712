import numpy as np
import pytest

from recsys.forecasters.shrinkage import Shrinkage


@pytest.mark.parametrize(
    ("planted_factor", "expected"), [(0.4, 0.4), (3.0, 1.0), (0.0, 0.0), (-1.0, 0.0)]
)
def test_factor_is_planted_factor_clipped_to_unit_interval(planted_factor, expected):
    corrections, noise = np.random.default_rng(0).normal(0, 0.3, (2, 20_000))
    shrinkage = Shrinkage()
    shrinkage.apply(corrections, planted_factor * corrections + noise)
    assert shrinkage.factor == pytest.approx(expected, abs=0.02)


def test_apply_uses_factor_from_earlier_rounds():
    corrections, noise = np.random.default_rng(1).normal(0, 0.3, (2, 200))
    residuals, shrinkage, expected = corrections / 2 + noise, Shrinkage(), []
    for t in range(200):
        expected.append(shrinkage.factor * corrections[t])
        shrinkage.apply(corrections[t : t + 1], residuals[t : t + 1])
    np.testing.assert_array_equal(Shrinkage().apply(corrections, residuals), expected)
    assert 0.3 < shrinkage.factor < 0.7


def test_factor_is_zero_on_noise():
    corrections, noise = np.random.default_rng(2).normal(0, 0.3, (2, 20_000))
    assert not Shrinkage().apply(corrections, noise).any()
